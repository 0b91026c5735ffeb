// The lot's running mix, and whether its verdict is reached.

import { Button, Icon } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { requireHttpError } from "/shared/http.js";
import { _, formatNumber, formatPercent } from "/shared/i18n.js";
import { html, signal } from "/shared/preact.js";
import { request } from "./job.js";

/** @typedef {{ pieces: number, grades: [string, number][], unsure: number, refused: number, rejected: number, verdict: string | null, pieces_needed: number | null }} Summary */

const summary = signal(/** @type {Summary | null} */ (null));

export const loadSummary = () =>
  request("summary").then((response) => (summary.value = response.summary), requireHttpError);

/** Returns the status class, the icon and the text. @param {Summary} lot */
function describeVerdict({ verdict, pieces_needed: neededCount }) {
  if (verdict === "pass") return ["graded", "check", _("Verdict reached: pass")];
  if (verdict === "fail") return ["refused", "cross", _("Verdict reached: fail")];
  if (!verdict) return ["undone", "minus", _("No terms")];
  const text = neededCount
    ? _("No verdict yet: about {count} more", { count: formatNumber(neededCount) })
    : _("No verdict yet");
  return ["unsure", "question", text];
}

/** Fills run from light to dark with the grade, so they need no colour vision. @param {Summary} lot */
function listShares({ grades, unsure, refused, rejected }) {
  const graded = grades.map(([name, count], index) => {
    const rank = index / Math.max(1, grades.length - 1);
    return { name, count, fill: `hsl(${42 - 24 * rank} 60% ${88 - 56 * rank}%)` };
  });
  return [
    ...graded,
    { name: _("Unsure"), count: unsure, fill: "var(--unsure)" },
    { name: _("Rejected"), count: rejected, fill: "#c23a2c" },
    { name: _("Refused"), count: refused, fill: "var(--refused)" },
  ];
}

/** @param {{ lot: Summary }} props */
function Verdict({ lot }) {
  const [status, icon, text] = describeVerdict(lot);
  return html`<span class="verdict ${status}"><${Icon} name=${icon} />${text}</span>`;
}

/** @param {{ lot: Summary }} props */
function MixDialog({ lot }) {
  const rows = listShares(lot).map(
    ({ name, count, fill }) => html`<tr>
      <th><i style=${{ background: fill }} />${name}</th><td>${formatNumber(count)}</td><td>${formatPercent(count / (lot.pieces || 1))}</td>
    </tr>`,
  );
  return html`<${Dialog} title=${_("Grade mix")}><${Verdict} lot=${lot} /><table><tbody>${rows}</tbody></table><//>`;
}

export function LotSummary() {
  const lot = summary.value;
  if (!lot) return html`<div class="summary" />`;
  const segments = listShares(lot).map(
    ({ name, count, fill }) =>
      html`<span style=${{ flexGrow: count, background: fill }}>${count > 0.14 * lot.pieces && html`<small>${name}</small>`}</span>`,
  );
  return html`<${Button} class="summary" title=${_("Grade mix")} onClick=${() => openDialog(MixDialog, { lot })}>
    <span class="summary-text"><span>${_("In the lot: {count}", { count: formatNumber(lot.pieces) })}</span><${Verdict} lot=${lot} /></span>
    <span class="mix">${segments}</span>
  <//>`;
}
