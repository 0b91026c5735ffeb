// A lot's Compare tab: beside the agreed reference lot, the same supplier's earlier lots, and any other.

import { Select } from "/shared/forms.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { sendCommand, useResource } from "../api.js";
import { renderResource } from "../components.js";
import { formatDay, formatMoney, getLotUrl, getOtherLotOptions, MixBar } from "./common.js";

/** @import { Children } from "/shared/preact.js" */
/** @import { ComparedLot, LotEntry } from "../types.js" */

/** @param {string} difference of the current lot from another @param {string} lot the current lot's name */
function renderDifference(difference, lot) {
  if (difference === "better")
    return html`<span class="status graded">${_("{lot} is better, by more than luck.", { lot })}</span>`;
  if (difference === "poorer")
    return html`<span class="status refused">${_("{lot} is poorer, by more than luck.", { lot })}</span>`;
  return html`<span class="status undone">${_("There is no clear difference.")}</span>`;
}

/** @param {{ lot: ComparedLot, currentName: string }} props */
function ComparisonRow({ lot, currentName }) {
  const { difference, worth_per_thousand: worth } = lot;
  return html`<div class="comparison-row">
    <div>
      ${difference ? html`<a href=${getLotUrl(lot.lot_id, "compare")}>${lot.lot}</a>` : html`<b>${lot.lot}</b>`}
      <p class="hint">${formatDay(lot.date)} · ${_("Pieces: {count}", { count: formatNumber(lot.pieces) })}</p>
    </div>
    <${MixBar} lot=${lot} labelled />
    <div>
      ${difference ? renderDifference(difference, currentName) : html`<b>${_("This lot")}</b>`}
      ${worth !== null && html`<p class="hint">${_("{amount} per thousand", { amount: formatMoney(worth) })}</p>`}
    </div>
    ${difference && lot.basis !== "grades" && html`<p class="hint explanation">${capitalize(lot.why)}.</p>`}
  </div>`;
}

/** Has a lot selector if there are `lotOptions`. @param {{ title: string, lotOptions?: string[][], children: Children }} props */
const Group = ({ title, lotOptions, children, ...selectProps }) =>
  html`<section class="stack">
    <div class="toolbar">
      <h2>${title}</h2>
      ${Boolean(lotOptions?.length) && html`<${Select} options=${[["", _("Choose a lot")], ...(lotOptions ?? [])]} aria-label=${title} ...${selectProps} />`}
    </div>
    ${children}
  </section>`;

/** @param {{ lotId: string, lots: LotEntry[] }} props */
export function ComparisonTab({ lotId, lots }) {
  const name = lots.find(({ lot_id }) => lot_id === lotId)?.lot;
  const [selectedId, setSelectedId] = useState("");
  const lotOptions = getOtherLotOptions(lots, lotId);
  const otherId = lotOptions.some(([id]) => id === selectedId) ? selectedId : "";
  const renderRow = (/** @type {ComparedLot} */ lot) => html`<${ComparisonRow} lot=${lot} currentName=${name} />`;
  const setReference = (/** @type {string} */ other) =>
    sendCommand("lots/details", { lot: lotId, changed: { reference_lot: other || null } });
  return renderResource(
    useResource("lots/comparisons", { lot: lotId, with: otherId }),
    ({ lot, reference, earlier, chosen }) => {
      const noEarlierLots = lot.party
        ? _("There are no earlier lots of {name}.", { name: lot.party })
        : _("Name the supplier under Overview, to see their earlier lots here.");
      return html`<div class="current-lot">${renderRow(lot)}</div>
      <${Group} title=${_("Agreed reference lot")} lotOptions=${lotOptions} value=${reference?.lot_id ?? ""} onSelect=${setReference}>
        ${reference ? renderRow(reference) : html`<p class="muted">${_("Grade the sample that was agreed as a lot of its own, and choose it here.")}</p>`}
      <//>
      <${Group} title=${lot.party ? _("Earlier lots of {name}", { name: lot.party }) : _("Earlier lots")}>
        ${earlier.length ? earlier.map(renderRow) : html`<p class="muted">${noEarlierLots}</p>`}
      <//>
      ${lotOptions.length > 0 && html`<${Group} title=${_("Another lot")} lotOptions=${lotOptions} value=${otherId} onSelect=${setSelectedId}>${chosen && renderRow(chosen)}<//>`}`;
    },
  );
}
