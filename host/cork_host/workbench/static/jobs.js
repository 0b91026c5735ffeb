// Long-running server jobs, with a progress dialog.

import { Button } from "/shared/components.js";
import { Dialog, mountDialog, openDialog } from "/shared/dialog.js";
import { HttpError, requireHttpError } from "/shared/http.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, signal } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { formatProgress, getJson, postJson, refresh, setup } from "./api.js";

/** @import { Signal } from "/shared/preact.js" */
/** @import { Problem, Progress, Upload } from "./types.js" */
/** @typedef {{ progress: Signal<Progress>, isStopping: Signal<boolean> }} JobControl */

/** @param {Problem} problem */
export const formatProblem = ({ file, text }) => (file ? `${file}: ${text}` : capitalize(text));

/** @param {JobControl & { title: string }} props */
function ProgressDialog({ title, progress, isStopping }) {
  const { stage, done = 0, total = 0 } = progress.value;
  return html`<${Dialog} title=${title} class="compact" persistent>
    <div class="stack">
      <progress aria-label=${title} value=${total ? done / total : undefined} />
      <p class="muted">${stage ? formatProgress(total > 1 ? progress.value : { stage }) : _("Starting")}</p>
    </div>
    <div class="button-row"><${Button} disabled=${isStopping.value} onClick=${() => (isStopping.value = true)}>${_("Stop")}<//></div>
  <//>`;
}

/** @param {{ title: string, error?: Problem, warnings: Problem[], message: string, close: () => void }} props */
const JobResultDialog = ({ title, error, warnings, message, close }) =>
  html`<${Dialog} title=${title} class="compact" backButton=${false}>
    ${error && html`<p class="callout error" role="alert">${formatProblem(error)}</p>`}
    ${message && html`<p class="callout success">${capitalize(message)}</p>`}
    ${warnings.length > 0 && html`<ul class="warnings">${warnings.map((warning) => html`<li>${formatProblem(warning)}</li>`)}</ul>`}
    <div class="button-row"><${Button} class="primary" autofocus onClick=${close}>${_("Close")}<//></div>
  <//>`;

/** Resolves to the id of the uploaded batch. @param {Upload[]} uploads @param {JobControl} control */
async function uploadFiles(uploads, { progress, isStopping }) {
  // The server closes the connection on an oversized body, and a browser then reports no reason.
  const oversized = uploads.find(({ file }) => file.size > setup.max_upload_bytes);
  if (oversized) {
    const size = formatNumber(setup.max_upload_bytes / 2 ** 30, 1);
    const message = _("this file is larger than {size} GB; leave it out, or use the cork command", { size });
    throw new HttpError(message, 413, { file: oversized.name });
  }
  const batch = crypto.randomUUID();
  for (const [done, { name, file }] of uploads.entries()) {
    if (isStopping.value) throw new HttpError(_("stopped before the end"));
    progress.value = { stage: _("Copying the photos"), done, total: uploads.length };
    await postJson(`uploads/${batch}`, file, { name });
  }
  return batch;
}

/**
 * POSTs to a route that starts a job. `uploads` are sent first, and the route gets their `batch`.
 * Resolves to `{ result }`, or to null after an error or a stop.
 * @param {string} title @param {string} path @param {object} body @param {Upload[]} [uploads]
 */
export async function runJob(title, path, body = {}, uploads) {
  /** @type {JobControl} */
  const control = { progress: signal({}), isStopping: signal(false) };
  const dialog = mountDialog(ProgressDialog, { title, ...control });
  let job;
  try {
    const { job: id } = await postJson(path, { ...body, batch: uploads && (await uploadFiles(uploads, control)) });
    do {
      if (control.isStopping.value) await postJson(`jobs/${id}/stop`);
      ({ job } = await getJson(`jobs/${id}`));
      if (job.stage) control.progress.value = job;
    } while (!job.finished);
  } catch (error) {
    const { body, message } = requireHttpError(error);
    job = { warnings: [], error: { file: body.file, text: message } };
  }
  await Promise.all([dialog.close(), refresh()]);
  const { result, error, warnings } = job;
  const message = typeof result === "string" ? result : "";
  if (warnings.length || (error && !control.isStopping.value))
    await openDialog(JobResultDialog, { title, error, warnings, message });
  else if (message) showToast(message, "success");
  return error ? null : { result };
}
