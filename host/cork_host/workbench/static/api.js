// The HTTP client, and the workspace's state, which other tabs and pulls also change.

import { openDialog } from "/shared/dialog.js";
import { FormDialog } from "/shared/forms.js";
import { createClient, HttpError, requireHttpError, sleep } from "/shared/http.js";
import { _, capitalize, formatNumber, locale, setLocale } from "/shared/i18n.js";
import { batch, signal, useLayoutEffect, useState } from "/shared/preact.js";
import { waitForPointerRelease } from "/shared/tap-guard.js";
import { showToast } from "/shared/toast.js";

/** @import { Json } from "/shared/http.js" */
/** @import { Progress, Setup, Workspace } from "./types.js" */

const POLL_INTERVAL_MS = 1500;
// The first scan of a large workspace may have to wait for the disk.
const GET_TIMEOUT_MS = 120_000;

const getOfflineMessage = () =>
  _("the workbench does not answer; start it again with its icon, or with cork workbench");
const client = createClient(getOfflineMessage);

/** @param {string} path @param {Json} [query] */
export const getJson = (path, query) => client.request(path, { query, timeoutMs: GET_TIMEOUT_MS });
/** Rejects with an HttpError, for a form to display. @param {string} path @param {Json | Blob} body @param {Json} [query] */
export const postJson = (path, body = {}, query) => client.request(path, { body, query });

/** Saves the response of a GET route as `fileName`. Rejects with an HttpError. @param {string} path @param {Json} query @param {string} fileName */
export async function downloadFile(path, query, fileName) {
  const url = `api/${path}?${new URLSearchParams({ language: locale.value.language, ...query })}`;
  const response = await fetch(url).catch(() => Promise.reject(new HttpError(getOfflineMessage())));
  if (!response.ok) throw new HttpError((await response.json()).error, response.status);
  const href = URL.createObjectURL(await response.blob());
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
}

/** @type {Setup & import("/shared/i18n.js").Locale} */
export const setup = await getJson("setup");
setLocale(setup);

/** `revision` is empty until the first response. */
export const workspace = signal(/** @type {Workspace} */ ({ revision: "", products: [], product_ids: {}, jobs: [] }));
/** The name of this tab's product; empty if the workspace has none. */
export const product = signal("");
export const offlineMessage = signal("");
/** The progress of measuring new pieces behind a screen that stays in use. */
export const measuringMessage = signal("");

/** Adds this tab's product to a query or a body. @param {Json} [fields] */
export const withProduct = (fields) => ({
  product: product.value,
  product_id: workspace.peek().product_ids[product.value] ?? "",
  ...fields,
});

/** One for each mounted `useResource`. @type {Set<() => Promise<void>>} */
const reloaders = new Set();
let isReloadPaused = false;
let refreshQueue = Promise.resolve();

/** Resolves once the state and all resources are current. Calls are serialised, so that no old response wins. */
export const refresh = () => (refreshQueue = refreshQueue.then(loadWorkspace, loadWorkspace));

async function loadWorkspace() {
  try {
    /** @type {Workspace} */
    const state = await getJson("state");
    await waitForPointerRelease();
    // Another tab, a pull or an undo may have renamed this tab's product, which keeps its id.
    const selected = sessionStorage.getItem("product") ?? product.value;
    const id = workspace.value.product_ids[selected] ?? workspace.value.product_ids[product.value];
    const isNewSelection = selected !== product.value && state.products.includes(selected);
    const retained = isNewSelection
      ? selected
      : (state.products.find((name) => id && state.product_ids[name] === id) ??
        state.products.find((name) => name === selected));
    if (retained) sessionStorage.setItem("product", retained);
    batch(() => {
      product.value = retained ?? state.products[0] ?? "";
      if (JSON.stringify(state) !== JSON.stringify(workspace.value)) workspace.value = state;
      offlineMessage.value = "";
    });
  } catch (error) {
    offlineMessage.value = requireHttpError(error).message;
    return;
  }
  await Promise.all([...reloaders].map((reload) => reload()));
}

export async function pollWorkspace() {
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    if (!document.hidden || !workspace.value.revision) await refresh().catch(reportError);
  }
}

/** @param {string} name */
export function selectProduct(name) {
  sessionStorage.setItem("product", name);
  return refresh();
}

/** Keeps loaded resources as they are until `task` settles. @template T @param {Promise<T>} task */
export function pauseReloadsDuring(task) {
  isReloadPaused = true;
  return task.finally(() => (isReloadPaused = false));
}

/** @param {Progress} progress */
export const formatProgress = ({ stage = "", done = 0, total }) =>
  [capitalize(stage), total && `${formatNumber(done)} / ${formatNumber(total)}`].filter(Boolean).join(" · ");

/** @typedef {{ data?: any, query?: Json, error?: HttpError, measuring?: Progress }} Resource */

/**
 * GETs `path`, and again when `query` or the workspace changes. Until then the previous `data` stays, with its `query`.
 * `measuring` is set while the server must first measure the pieces. A null `path` loads nothing.
 * @param {string | null} path @param {Json} query @returns {Resource}
 */
export function useResource(path, query = {}) {
  const [resource, setResource] = useState(/** @type {Resource} */ ({}));
  const queryJson = JSON.stringify(query);
  useLayoutEffect(() => {
    if (!path) return;
    let [isMounted, loadedRevision, queue] = [true, "", Promise.resolve()];
    const load = async () => {
      const [{ revision }, query] = [workspace.value, JSON.parse(queryJson)];
      if (!isMounted || revision === loadedRevision || (isReloadPaused && loadedRevision)) return;
      const { data, error } = await getJson(path, query).then(
        (data) => ({ data, error: undefined }),
        (error) => ({ data: undefined, error: requireHttpError(error) }),
      );
      await waitForPointerRelease();
      if (!isMounted) return;
      const measuring = data?.measuring;
      if (loadedRevision) measuringMessage.value = measuring ? formatProgress(measuring) : "";
      setResource((previous) => (measuring ? { ...previous, error, measuring } : { data, query, error }));
      // The route blocks briefly while measuring, so this is no busy loop. A request without a response is retried.
      if (measuring) refresh();
      else if (error?.status !== 0) loadedRevision = revision;
    };
    const reload = () => (queue = queue.then(load, load));
    reloaders.add(reload);
    reload();
    return () => {
      isMounted = false;
      reloaders.delete(reload);
      measuringMessage.value = "";
    };
  }, [path, queryJson]);
  return resource;
}

/** Resolves to the response once the screen is current, or to null after an error toast. @param {string} path @param {Json} [body] */
export async function sendCommand(path, body) {
  const response = await client.postWithToast(path, body);
  await refresh();
  return response;
}

/** @param {string} path @param {Json} [body] */
export const sendProductCommand = (path, body) => sendCommand(path, withProduct(body));

/**
 * Resolves to the result of `onSubmit` once the screen is current, or to undefined if the user cancelled.
 * @param {string} title @param {string} submitLabel @param {import("/shared/preact.js").Children} children
 * @param {(values: import("/shared/forms.js").FormValues) => unknown} onSubmit
 */
export async function openForm(title, submitLabel, children, onSubmit) {
  const response = await openDialog(FormDialog, { title, submitLabel, children, onSubmit });
  if (response) await refresh();
  if (typeof response?.result === "string") showToast(response.result, "success");
  return response;
}
