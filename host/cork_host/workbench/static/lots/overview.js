// A lot's Overview tab: its verdict, grade mix, value and details.

import { Button, IconButton } from "/shared/components.js";
import { _, capitalize, formatNumber, formatPercent } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { sendCommand, useResource } from "../api.js";
import { renderCells, renderResource, Table } from "../components.js";
import { pickPhotos } from "../photos.js";
import { formatDay, formatMoney, getLotUrl, getMix, ORIGINS, Outcome, PARTY_ROLES } from "./common.js";
import { PhotosCard, watchDirectory } from "./evidence.js";
import { editDetails, editPrices, editTerms, joinLot, splitLot } from "./forms.js";
import { gradePhotos } from "./grading.js";

/** @import { Children } from "/shared/preact.js" */
/** @import { LotEntry, LotOverview, TermResult } from "../types.js" */
/** @typedef {{ lot: LotOverview, lots: LotEntry[] }} CardProps */

/** @param {{ title: Children, action: Children, children: Children }} props */
const Card = ({ title, action, children }) =>
  html`<section class="card"><div class="toolbar"><h2>${title}</h2>${action}</div>${children}</section>`;

/** @param {string} label @param {() => void} onClick */
const renderEditButton = (label, onClick) =>
  html`<${Button} class="small" icon="pencil" onClick=${onClick}>${label}<//>`;

/** The confidence interval, with a mark at the agreed limit. @param {TermResult} props */
function IntervalBar({ low, high, percent }) {
  const limit = percent / 100;
  const scale = 100 / Math.min(1, Math.max(2 * limit, 1.25 * high, 0.01));
  return html`<div class="interval-bar" aria-hidden="true">
    <i style=${{ left: `${scale * low}%`, width: `${scale * (high - low)}%` }} /><b style=${{ left: `${scale * limit}%` }} />
  </div>`;
}

/** @param {TermResult} term @param {string} lotBasis */
function renderTermNote(
  { sample_size: size, acceptance_number: number, nonconforming: count, basis, defect },
  lotBasis,
) {
  if (size)
    return html`<p class="hint">${_("Accepts {number} in {size} pieces. Found: {count}.", { number, size, count })}</p>`;
  return (
    basis !== lotBasis && !defect.startsWith("body") && html`<p class="hint">${_("As the camera measured it.")}</p>`
  );
}

/** @param {{ lotId: string }} props */
const OriginQuestion = ({ lotId }) =>
  html`<div class="actions"><b>${_("Buying or selling?")}</b>
    ${["received", "sorted"].map((origin) => html`<${Button} class="small" onClick=${() => sendCommand("lots/details", { lot: lotId, changed: { origin } })}>${ORIGINS[origin]}<//>`)}
  </div>`;

/** @param {CardProps} props */
function DefectsCard({ lot }) {
  const counts = { ...lot.defects, ...lot.rejections };
  const rows = lot.defect_labels
    .filter(([name]) => counts[name])
    .map(([name, label]) => html`<dt>${capitalize(label)}</dt><dd>${formatNumber(counts[name])}</dd>`);
  return rows.length > 0 && html`<${Card} title=${_("Pieces with a defect")}><dl>${rows}</dl><//>`;
}

/** @param {LotOverview} props */
function WorthComparison({ worth_range: range, worth_per_thousand: worth, price_paid, sample_worth }) {
  if (!range || worth === null) return null;
  const [low, high] = range;
  /** @param {string} label @param {number | null} amount */
  function renderAmount(label, amount) {
    if (amount === null) return null;
    const values = { amount: formatMoney(Math.abs((worth ?? 0) - amount)) };
    let text = _("within this lot's range");
    if (amount < low) text = _("this lot is worth {amount} more", values);
    if (amount > high) text = _("this lot is worth {amount} less", values);
    return html`<dt>${label}</dt><dd>${formatMoney(amount)} (${text})</dd>`;
  }
  return html`<dl class="worth-comparison">
    <dt>${_("In the whole lot")}</dt><dd>${_("{low} to {high}", { low: formatMoney(low), high: formatMoney(high) })}</dd>
    ${renderAmount(_("Price paid per thousand"), price_paid)}${renderAmount(_("Agreed sample"), sample_worth)}
  </dl>`;
}

/** @param {CardProps} props */
function VerdictCard({ lot, lots }) {
  const edit = () => editTerms(lot, lots);
  if (!lot.verdict) {
    return html`<${Card} title=${_("Verdict")} action=${lot.pieces > 0 && html`<${Button} class="primary" onClick=${edit}>${_("Set the agreed terms")}<//>`}>
      <p class="muted">${_("Say which mix was agreed, to see whether this lot meets it.")}</p>
    <//>`;
  }
  const rows = lot.terms.map(
    (term) => html`<tr>
      ${renderCells(html`${capitalize(term.words)}${renderTermNote(term, lot.basis)}`, formatPercent(term.counted, 1), term.range)}
      <td><${IntervalBar} ...${term} /></td><td><${Outcome} outcome=${term.outcome} /></td>
    </tr>`,
  );
  return html`<${Card} title=${html`<${Outcome} outcome=${lot.verdict} />`} action=${renderEditButton(_("Agreed terms"), edit)}>
    <p class="next-step"><b>${capitalize(lot.next_step)}.</b> <span class="muted">${capitalize(lot.basis_text)}.</span></p>
    <${Table} class="terms" headings=${[_("Agreed"), _("Counted"), _("In the whole lot"), "", ""]}>${rows}<//>
    ${lot.origin_matters && html`<${OriginQuestion} lotId=${lot.lot_id} />`}
    ${lot.advice.length > 0 && html`<div class="advice"><b>${_("To decide:")}</b><ul>${lot.advice.map((text) => html`<li>${capitalize(text)}</li>`)}</ul></div>`}
  <//>`;
}

/** @param {CardProps} props */
function MixCard({ lot }) {
  const mix = getMix(lot);
  const maxFraction = Math.max(0.01, ...mix.map(({ fraction }) => fraction));
  const rows = mix.map(({ name, count, fraction, fill }) => {
    const bar = html`<div class="fraction-bar" style=${{ width: `${(100 * fraction) / maxFraction}%`, background: fill }} />`;
    return html`<tr>${renderCells(name, bar, formatNumber(count), formatPercent(fraction, 1))}</tr>`;
  });
  const worth =
    lot.worth_per_thousand === null
      ? html`<span class="muted">${_("Give each grade a price, to see what this lot is worth.")}</span>`
      : html`${_("Worth per thousand")} <b class="worth">${formatMoney(lot.worth_per_thousand)}</b>`;
  return html`<${Card} title=${_("Grade mix of {count} pieces", { count: formatNumber(lot.pieces) })}
    action=${lot.unsure > 0 && html`<a class="button small" href=${getLotUrl(lot.lot_id, "unsure")}>${_("Settle the unsure pieces")}</a>`}>
    <table class="mix"><tbody>${rows}</tbody></table>
    ${lot.refused > 0 && html`<p class="hint">${_("Pieces that could not be read, and are left out of these shares: {count}.", { count: formatNumber(lot.refused) })}</p>`}
    ${lot.pieces > 0 && html`<div class="toolbar"><p class="grow">${worth}</p>${renderEditButton(_("Prices"), () => editPrices(lot))}</div>`}
    <${WorthComparison} ...${lot} />
  <//>`;
}

/** @param {CardProps} props */
function DetailsCard({ lot, lots }) {
  const { party, party_is, size, reference_lot, reference_lot_id } = lot.details;
  const entries = [
    [party ? PARTY_ROLES[party_is] : _("Supplier or customer"), party],
    ...(lot.origin === "unknown" ? [] : [[_("Origin"), ORIGINS[lot.origin]]]),
    [_("Pieces in the whole lot"), size && formatNumber(size)],
    [_("Agreed reference lot"), reference_lot_id && html`<a href=${getLotUrl(reference_lot_id)}>${reference_lot}</a>`],
    [_("Product"), lot.products.join(", ")],
  ];
  const amendment = _("Pieces regraded or taken out after the lot had ended: {count}", {
    count: formatNumber(lot.amended),
  });
  return html`<${Card} title=${_("About this lot")} action=${renderEditButton(_("Details"), () => editDetails(lot, lots))}>
    <dl>${entries.map(([label, value]) => html`<dt>${label}</dt><dd>${value || "–"}</dd>`)}</dl>
    ${lot.amended > 0 && html`<p class="callout">${amendment}</p>`}
  <//>`;
}

/** @param {CardProps} props */
function PartsCard({ lot, lots }) {
  const { lot_id: lotId, parts } = lot;
  function removeLot() {
    location.hash = "#/lots";
    return sendCommand("lots/remove", { lot: lotId });
  }
  const rows = parts.map(
    (part) => html`<tr key=${part.id}>
      ${renderCells(formatDay(part.date), part.rig === "Photos" ? _("Photos") : part.rig, formatNumber(part.pieces))}
      ${
        parts.length > 1 &&
        html`<td><${Button} class="small" data-target=${part.id} onClick=${() => splitLot(lot, part)}>${_("Separate")}<//></td>
        <td><${IconButton} icon="cross" label=${_("Remove from the lot")} onClick=${() => sendCommand("lots/remove", { lot: lotId, part: part.id })} /></td>`
      }
    </tr>`,
  );
  return html`<${Card} title=${_("When it was checked")}>
    <table class="parts"><tbody>${rows}</tbody></table>
    <div class="actions">
      <${Button} class="small" icon="plus" onClick=${() => pickPhotos((photos) => gradePhotos(photos, lot))}>${_("Add photos")}<//>
      <${Button} class="small" onClick=${() => watchDirectory(lotId)}>${_("Watch a folder")}<//>
      ${lots.length > 1 && html`<${Button} class="small" onClick=${() => joinLot(lot, lots)}>${_("Join another lot")}<//>`}
      <${Button} class="small" icon="cross" onClick=${removeLot}>${_("Remove the lot")}<//>
    </div>
  <//>`;
}

/** @param {LotOverview} props */
function ModelDetails({ models, rules, reference_checks: checks }) {
  const lines = [
    ...models.map(({ model_id: name, pieces, error }) =>
      pieces
        ? _("Model {name} got {share} of {count} test pieces wrong.", {
            name,
            share: formatPercent(error),
            count: formatNumber(pieces),
          })
        : _("The error of model {name} has not been measured.", { name }),
    ),
    ...rules.map((rule) => `${capitalize(rule)}.`),
    ...checks.map(
      ({ rig, date }) =>
        date && _("{rig} last passed its check with reference corks on {day}.", { rig, day: formatDay(date) }),
    ),
  ];
  return (
    models.length > 0 &&
    html`<div class="model-details">${lines.map((line) => line && html`<p class="hint">${line}</p>`)}</div>`
  );
}

/** @param {{ lotId: string, lots: LotEntry[] }} props */
export const OverviewTab = ({ lotId, lots }) =>
  renderResource(
    useResource("lots/overview", { lot: lotId }),
    (/** @type {LotOverview} */ lot) => html`<div class="stack">
        ${lot.warnings.map((text) => html`<p class="callout unsure">${capitalize(text)}</p>`)}
        <${VerdictCard} lot=${lot} lots=${lots} /><${MixCard} lot=${lot} />
      </div>
      <div class="stack"><${DetailsCard} lot=${lot} lots=${lots} /><${DefectsCard} lot=${lot} /><${PartsCard} lot=${lot} lots=${lots} /><${PhotosCard} key=${lotId} lotId=${lotId} /><${ModelDetails} ...${lot} /></div>`,
  );
