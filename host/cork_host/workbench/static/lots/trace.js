// Tracing returned corks: each new picture beside the one that its lot holds.

import { Button } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { runJob } from "../jobs.js";
import { pickPhotos } from "../photos.js";
import { formatDay, getLotUrl } from "./common.js";

/** @typedef {{ lot_id: string, piece_id: string, date: string | null, other_lots: string[] }} Trace */
/** @typedef {{ name: string, answer: string, jpeg: string, trace: Trace | null }} TraceRow `jpeg` is in base64 */

/** @param {TraceRow & { url: string, close: () => void }} props */
function TraceCard({ name, answer, url, trace, close }) {
  return html`<li>
    <p>${trace ? html`<a href=${getLotUrl(trace.lot_id)} onClick=${() => close()}><b>${answer}</b></a>` : html`<b>${capitalize(answer)}</b>`}</p>
    <figure><img src=${url} alt="" /><figcaption>${_("Now")} · ${name}</figcaption></figure>
    ${
      trace &&
      html`<figure><img src="api/lots/pictures/${trace.piece_id}" alt="" loading="lazy" />
        <figcaption>${_("When it was graded")}${trace.date && ` · ${formatDay(trace.date)}`}</figcaption></figure>`
    }
    ${Boolean(trace?.other_lots.length) && html`<p class="hint">${_("Also in: {name}", { name: trace?.other_lots.join(", ") ?? "" })}</p>`}
  </li>`;
}

/** @param {{ rows: (TraceRow & { url: string })[], close: () => void }} props */
function TraceDialog({ rows, close }) {
  const [count, total] = [rows.filter((row) => row.trace).length, rows.length];
  return html`<${Dialog} title=${_("Corks found: {count} of {total}", { count: formatNumber(count), total: formatNumber(total) })}>
    ${count < total && html`<p class="hint">${_("Washing or printing since the first photo may hide a cork.")}</p>`}
    <ul class="traces">${rows.map((row) => html`<${TraceCard} ...${row} close=${close} />`)}</ul>
  <//>`;
}

/** @param {import("../types.js").Upload[]} photos */
async function tracePhotos(photos) {
  const job = await runJob(_("Tracing"), "trace", {}, photos);
  if (!job?.result.length) return;
  const rows = job.result.map((/** @type {TraceRow} */ row) => {
    const bytes = Uint8Array.from(atob(row.jpeg), (byte) => byte.charCodeAt(0));
    return { ...row, url: URL.createObjectURL(new Blob([bytes], { type: "image/jpeg" })) };
  });
  await openDialog(TraceDialog, { rows });
  for (const { url } of rows) URL.revokeObjectURL(url);
}

export const TraceButton = () =>
  html`<${Button} title=${_("Photograph the returned corks on a dark board. One head is enough, and both are better.")}
    onClick=${() => pickPhotos(tracePhotos)}>${_("Trace a cork")}<//>`;
