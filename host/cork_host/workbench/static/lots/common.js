// URLs, formatting and small components that the lot screens share.

import { Icon } from "/shared/components.js";
import { Field, Select } from "/shared/forms.js";
import { _, formatDate, formatNumber, formatPercent, locale } from "/shared/i18n.js";
import { html } from "/shared/preact.js";

/** @import { LotEntry, LotSummary } from "../types.js" */

const MIN_LABELLED_FRACTION = 0.045;

/** @type {Record<string, string>} */
export const ORIGINS = {
  received: _("Buying: it is as it was received"),
  sorted: _("Selling: this model sorted it"),
  unknown: _("Not known"),
};
/** @type {Record<string, string>} */
export const PARTY_ROLES = { supplier: _("Supplier"), customer: _("Customer") };
/** @type {Record<string, string[]>} */
const OUTCOMES = {
  pass: ["graded", "check", _("Pass")],
  fail: ["refused", "cross", _("Fail")],
  "too close to call": ["unsure", "question", _("Too close to call")],
};

/** @param {string} lot its id, or a unique name @param {string} [tab] */
export const getLotUrl = (lot, tab) => ["#/lots", encodeURIComponent(lot), tab].filter(Boolean).join("/");

/**
 * Returns `[id, label]` for each lot but `lotId`. A name that several have gets its date.
 * @param {LotEntry[]} lots @param {string} lotId
 */
export function getOtherLotOptions(lots, lotId) {
  const isUnique = (/** @type {string} */ name) => lots.filter(({ lot }) => lot === name).length === 1;
  return lots
    .filter(({ lot_id }) => lot_id !== lotId)
    .map(({ lot_id, lot, date }) => [lot_id, isUnique(lot) ? lot : `${lot} (${formatDay(date)}, ${lot_id})`]);
}

/** @param {string} isoDate such as 2027-01-31 */
export const formatDay = (isoDate) =>
  isoDate ? formatDate(Date.parse(`${isoDate}T12:00`), { dateStyle: "medium" }) : _("date unknown");

/** @param {number} amount */
export const formatMoney = (amount) =>
  amount.toLocaleString(locale.value.language, { minimumFractionDigits: 2, maximumFractionDigits: 2 });

/** The first is offered first. @type {Record<string, string>} */
const BASES = { model: _("The model that both sides agreed on"), sorter: _("A person who sorts by eye") };

/** @param {object} props */
export const BasisField = (props) =>
  html`<${Field} as=${Select} label=${_("Whose grades decide?")} name="basis" options=${Object.entries(BASES)} ...${props} />`;

/** @param {{ outcome: string }} props */
export function Outcome({ outcome }) {
  const [status, icon, label] = OUTCOMES[outcome];
  return html`<span class="status ${status}"><${Icon} name=${icon} />${label}</span>`;
}

/** Returns the lot's proportions, best grade first. Fills run from light to dark, so they need no colour vision. @param {LotSummary} lot */
export function getMix({ grades, unsure, refused, rejected, pieces }) {
  const graded = grades.map(([name, count], index) => {
    const rank = index / Math.max(1, grades.length - 1);
    return { name, count, fill: `hsl(${42 - 24 * rank} 60% ${88 - 56 * rank}%)`, isDark: rank > 0.7 };
  });
  const ungraded = [
    { name: _("Unsure"), count: unsure, fill: "var(--unsure-fill)", isDark: true },
    { name: _("Rejected for the body"), count: rejected, fill: "var(--refused-fill)", isDark: true },
  ];
  return [...graded, ...ungraded.filter(({ count }) => count)].map((part) => ({
    ...part,
    // A cork that could not be read does not lower a grade's share.
    fraction: part.count / (pieces - refused || 1),
  }));
}

/** @param {{ lot: LotSummary, labelled?: boolean }} props */
export function MixBar({ lot, labelled }) {
  const parts = getMix(lot).filter(({ count }) => count);
  const titles = parts.map(
    ({ name, fraction, count }) => `${name}: ${formatPercent(fraction, 1)} (${formatNumber(count)})`,
  );
  const segments = parts.map(
    (
      { name, count, fraction, fill, isDark },
      index,
    ) => html`<span class=${isDark && "dark"} title=${titles[index]} style=${{ flexGrow: count, background: fill }}>
      ${labelled && fraction >= MIN_LABELLED_FRACTION && html`<small>${name}</small>${formatPercent(fraction)}`}
    </span>`,
  );
  return html`<div class="mix-bar" role="img" aria-label=${titles.join(", ")}>${segments}</div>`;
}
