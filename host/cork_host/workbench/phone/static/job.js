// The pairing and the open job as the laptop reports them, and the upload of photos.

import { createClient, requireHttpError, sleep } from "/shared/http.js";
import { _, formatNumber, setLocale } from "/shared/i18n.js";
import { signal } from "/shared/preact.js";
import { waitForPointerRelease } from "/shared/tap-guard.js";
import { deletePendingPhoto, loadPendingPhoto, savePendingPhoto } from "./outbox.js";

/** @import { Capture } from "/shared/capture.js" */
/** @import { PendingPhoto } from "./outbox.js" */
/** @typedef {{ check_number?: string, capture?: Capture }} State `check_number` is set until the owner accepts */

const POLL_INTERVAL_MS = 1500;
// A connection that drops silently would block an upload for minutes. Each retry gets twice the time.
const FIRST_UPLOAD_TIMEOUT_MS = 30_000;
const [NO_RESPONSE, UNAUTHORIZED, TOO_MANY_REQUESTS] = [0, 401, 429];

export const { request } = createClient(() =>
  _("the laptop does not answer; stay on its network, and check under Use a phone that this one is still paired"),
);
const setup = await request("setup");
setLocale(setup);

export const state = signal(/** @type {State} */ ({}));
/** Why this phone has no access; empty if it has. */
export const accessMessage = signal("");
export const offlineMessage = signal("");
export const isSending = signal(false);
/** Why the last photo was refused, and the revision that it was taken in. */
export const refusal = signal({ message: "", revision: -1 });

/** Stores `next` unless it is older than the known state: responses can arrive out of order. @param {State} next */
async function updateState(next) {
  await waitForPointerRelease();
  [offlineMessage.value, accessMessage.value] = ["", ""];
  const known = state.peek();
  const isOlder = known.capture && next.capture && next.capture.revision < known.capture.revision;
  if (!isOlder && JSON.stringify(next) !== JSON.stringify(known)) state.value = next;
}

/** Returns whether `error` is temporary, and displays it if it concerns the link. @param {unknown} error */
function reportLinkError(error) {
  const { status, message } = requireHttpError(error);
  const isOffline = status === NO_RESPONSE || status === TOO_MANY_REQUESTS;
  offlineMessage.value = isOffline ? message : "";
  if (status === UNAUTHORIZED) accessMessage.value ||= message;
  return isOffline || status === UNAUTHORIZED;
}

/** Redeems the token in the address's fragment, if there is one. */
async function redeemToken() {
  const token = location.hash.slice(1);
  const nonce = sessionStorage.getItem("nonce") ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  sessionStorage.setItem("nonce", nonce);
  if (!token) return;
  try {
    await request("pair", { body: { token, nonce } });
  } catch (error) {
    if (requireHttpError(error).status === NO_RESPONSE) throw error;
    reportLinkError(error);
  }
  history.replaceState(null, "", location.pathname);
}

/** Repeats the upload until the laptop answers it. The laptop ignores a repeat. @param {PendingPhoto} photo */
async function uploadPhoto({ content, ...query }) {
  const body = new Blob([content]);
  for (let timeoutMs = FIRST_UPLOAD_TIMEOUT_MS; ; await sleep(POLL_INTERVAL_MS)) {
    const startMs = performance.now();
    try {
      await updateState(await request("photo", { query, body, timeoutMs }));
      break;
    } catch (error) {
      if (performance.now() - startMs >= timeoutMs) timeoutMs *= 2;
      if (reportLinkError(error)) continue;
      await request("state").then(updateState, reportLinkError);
      refusal.value = { message: requireHttpError(error).message, revision: state.peek().capture?.revision ?? -1 };
      break;
    }
  }
  isSending.value = false;
  deletePendingPhoto();
}

/** @param {File} file @param {string} side "a" or "b" @param {number} revision the job's when the camera opened */
export async function sendPhoto(file, side, revision) {
  if (isSending.peek()) return;
  const size = formatNumber(setup.max_photo_bytes / 2 ** 20);
  const isTooLarge = file.size > setup.max_photo_bytes;
  const message = _("the photo is larger than {size} MB; set the camera to 12 megapixels", { size });
  refusal.value = { message: isTooLarge ? message : "", revision };
  if (isTooLarge) return;
  const photo = { revision, side, name: file.name, content: await file.arrayBuffer() };
  if (isSending.peek()) return;
  isSending.value = true;
  await savePendingPhoto(photo);
  await uploadPhoto(photo);
}

/** @param {number} revision */
export const restartTray = (revision) =>
  request("restart", { body: { revision } }).then(updateState, (error) => {
    if (!reportLinkError(error)) refusal.value = { message: error.message, revision };
  });

/** Resumes an upload that a reload interrupted, and then follows the laptop. */
export async function pollState() {
  const photo = await loadPendingPhoto();
  isSending.value = Boolean(photo);
  if (photo) uploadPhoto(photo);
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    if (document.hidden) continue;
    await redeemToken()
      .then(() => request("state"))
      .then(updateState, reportLinkError);
  }
}
