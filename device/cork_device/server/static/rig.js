// The rig's last known state, its live view, and the commands that change it.

import { createClient, sleep } from "/shared/http.js";
import { _, setLocale } from "/shared/i18n.js";
import { batch, html, signal, useSignalEffect, useState } from "/shared/preact.js";
import { waitForPointerRelease } from "/shared/tap-guard.js";

/** @import { Json } from "/shared/http.js" */
/** @import { Setup, Snapshot } from "./types.js" */

const FRAME_INTERVAL_MS = 220;
const FRAME_TIMEOUT_MS = 5000;

const setup = signal(/** @type {Setup | null} */ (null));
const frameUrl = signal("");
/** Retained while the rig is offline, so that open dialogs keep their input. */
export const snapshot = signal(/** @type {Snapshot | null} */ (null));
export const connection = signal(/** @type {"connecting" | "online" | "offline"} */ ("connecting"));
export const isShuttingDown = signal(false);

// Components that call these are mounted only after the first response.
export const getSetup = () => /** @type {Setup} */ (setup.value);
export const getState = () => /** @type {Snapshot} */ (snapshot.value);
export const isTeaching = () => Boolean(getState().teaching || getState().collecting);
export const isChecking = () => Number.isInteger(snapshot.value?.references?.shown);

export const getOfflineMessage = () => _("the rig does not answer; check that it is switched on");
const client = createClient(getOfflineMessage);
export const { request } = client;

export async function loadSetup() {
  setup.value = await request("setup");
  setLocale(getSetup());
}

/** Stores `state` unless a newer one is known: responses can arrive out of order. @param {Snapshot} state */
export async function updateState(state) {
  await waitForPointerRelease();
  if (connection.value === "online" && state.revision <= getState().revision) return;
  batch(() => {
    snapshot.value = state;
    connection.value = "online";
  });
}

/** Resolves to the response, or to null after an error toast. @param {string} operation @param {Json} [fields] */
export async function sendCommand(operation, fields) {
  const response = await client.postWithToast(operation, fields);
  if (response?.state) await updateState(response.state);
  return response;
}

/**
 * Returns the result of a read-only request, which is repeated when the state or a signal in `getFields` changes.
 * @template T @param {string} operation @param {() => Json} getFields @param {T} initialResult
 */
export function useQuery(operation, getFields, initialResult) {
  const [result, setResult] = useState(initialResult);
  useSignalEffect(() => {
    let isCurrent = Boolean(snapshot.value);
    request(operation, { body: getFields() }).then(
      (response) => waitForPointerRelease().then(() => isCurrent && setResult(response.result)),
      () => {}, // The main screen reports a lost connection.
    );
    return () => (isCurrent = false);
  });
  return result;
}

async function fetchFrame() {
  const response = await fetch("api/live", { signal: AbortSignal.timeout(FRAME_TIMEOUT_MS) });
  return response.status === 200 ? URL.createObjectURL(await response.blob()) : "";
}

/** Requests each frame after the previous one has arrived, so that requests never queue. */
export async function pollLiveView() {
  for (; ; await sleep(FRAME_INTERVAL_MS)) {
    if (document.hidden || connection.value !== "online") continue;
    const previousUrl = frameUrl.value;
    frameUrl.value = await fetchFrame().catch(() => "");
    URL.revokeObjectURL(previousUrl);
  }
}

export const LiveImage = () => frameUrl.value && html`<img alt="" src=${frameUrl.value} />`;
