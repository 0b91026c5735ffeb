// Forms that edit a lot. Each sends only the changed values, so that another tab's edits are not overwritten.

import { Button, IconButton } from "/shared/components.js";
import { Field, Select, TextInput } from "/shared/forms.js";
import { _, capitalize, formatNumber, locale } from "/shared/i18n.js";
import { html, useLayoutEffect, useRef, useState } from "/shared/preact.js";
import { openForm, postJson } from "../api.js";
import { BasisField, formatDay, getOtherLotOptions, ORIGINS, PARTY_ROLES } from "./common.js";

/** @import { Json } from "/shared/http.js" */
/** @import { LotEntry, LotOverview, LotPart, Term } from "../types.js" */

const MAX_TERM_COUNT = 12;
// A comma or a point may be the decimal mark, or the thousands separator of an integer.
const DECIMAL_PATTERN = String.raw`\s*\d{1,9}([.,]\d{1,2})?\s*`;
const PERCENT_PATTERN = String.raw`\s*(100|\d{1,2}([.,]\d{1,3})?)\s*`;
const INTEGER_PATTERN = String.raw`\s*([1-9]\d{0,8}|[1-9]\d{0,2}([.,\s]\d{3}){1,2})\s*`;

/** @param {object} props */
const NameField = (props) => html`<${Field} maxlength="100" ...${props} />`;

/** @param {{ number: number | null }} props */
const DecimalInput = ({ number, ...props }) =>
  html`<${TextInput} inputmode="decimal" pattern=${DECIMAL_PATTERN}
    defaultValue=${number?.toLocaleString(locale.value.language, { useGrouping: false, maximumFractionDigits: 3 })}
    title=${_("A number such as {example}, with no mark between thousands", { example: formatNumber(12.5, 1) })} ...${props} />`;

/** @param {string} text */
const parseDecimal = (text) => (text.trim() ? Number(text.replace(",", ".")) : null);

/** @param {string} text */
const parseInteger = (text) => (text.trim() ? Number(text.replace(/\D/g, "")) : null);

/** @param {{ size?: number, price_paid?: number }} props */
const SizeAndPriceFields = ({ size, price_paid }) =>
  html`<div class="two-columns">
    <${Field} label=${_("Pieces in the whole lot")} name="size" inputmode="numeric" pattern=${INTEGER_PATTERN}
      placeholder=${_("Far more than were checked")} defaultValue=${size} />
    <${Field} as=${DecimalInput} label=${_("Price paid per thousand")} name="price_paid" number=${price_paid} />
  </div>`;

/** @param {LotEntry[]} lots newest first @param {string} name */
const findLatestOfParty = (lots, name) =>
  lots.find(({ details: { party } }) => party && party.toLowerCase() === name.trim().toLowerCase());

/** The details of a new lot. Naming a party fills in the rest from its latest lot. @param {{ lots: LotEntry[] }} props */
export function NewLotFields({ lots }) {
  const [latest, setLatest] = useState(/** @type {LotEntry | undefined} */ (undefined));
  const parties = [...new Set(lots.map(({ details }) => details.party).filter(Boolean))];
  return html`<${NameField} label=${_("Supplier or customer")} name="party" list="parties"
      onInput=${(/** @type {{ target: HTMLInputElement }} */ { target }) => setLatest(findLatestOfParty(lots, target.value))} />
    <datalist id="parties">${parties.map((party) => html`<option value=${party} />`)}</datalist>
    <${SizeAndPriceFields} size=${latest?.details.size} price_paid=${latest?.details.price_paid} />
    ${latest && latest.details.agreed.length > 0 && html`<p class="muted">${_("The terms will be those of lot {lot}.", { lot: latest.lot })}</p>`}`;
}

/** Returns the details that `NewLotFields` state or imply, leaving out the empty ones. @param {Record<string, string>} values @param {LotEntry[]} lots */
export function parseNewLotDetails({ party, size, price_paid }, lots) {
  const latest = findLatestOfParty(lots, party)?.details;
  const details = {
    party: latest?.party ?? party.trim(),
    party_is: latest?.party_is,
    agreed: latest?.agreed,
    basis: latest?.basis,
    reference_lot: latest?.reference_lot_id,
    size: parseInteger(size),
    price_paid: parseDecimal(price_paid),
  };
  return Object.fromEntries(Object.entries(details).filter(([, value]) => value));
}

/** @param {string} lot @param {Json} stored @param {Json} edited */
function saveDetails(lot, stored, edited) {
  const changed = Object.entries(edited).filter(
    ([name, value]) => JSON.stringify(value) !== JSON.stringify(stored[name]),
  );
  return changed.length ? postJson("lots/details", { lot, changed: Object.fromEntries(changed) }) : {};
}

/** @param {string} lot its id @param {string} currentName */
export function renameLot(lot, currentName) {
  const field = html`<${NameField} label=${_("Name of the lot")} name="name" required defaultValue=${currentName} />`;
  return openForm(_("Rename the lot"), _("Rename"), field, ({ name }) => postJson("lots/rename", { lot, name }));
}

/** @param {LotOverview} overview @param {LotEntry[]} lots */
export function joinLot({ lot, lot_id }, lots) {
  const options = getOtherLotOptions(lots, lot_id);
  const fields = html`<${Field} as=${Select} label=${_("The other lot")} name="name" options=${options} />
    <p class="muted">${_("Its pieces become part of lot {lot}. You can separate them again.", { lot })}</p>`;
  openForm(_("Join another lot"), _("Join"), fields, ({ name }) => postJson("lots/join", { lot: lot_id, name }));
}

/** @param {LotOverview} overview @param {LotPart} part */
export function splitLot({ lot, lot_id }, { id, part, pieces, date, joined_lot }) {
  const text = joined_lot
    ? _("Lot {lot} stands alone again, as it was before it was joined.", { lot: joined_lot })
    : _("The {count} pieces of {day} become a lot of their own.", {
        count: formatNumber(pieces),
        day: formatDay(date),
      });
  const fields = html`<p>${text}</p>
    <${NameField} label=${_("Name of the new lot")} name="name" required defaultValue=${joined_lot ?? `${lot} (${part})`} />`;
  openForm(_("Separate"), _("Separate"), fields, ({ name }) => postJson("lots/part", { lot: lot_id, part: id, name }));
}

/** @param {LotOverview} overview @param {LotEntry[]} lots */
export function editDetails({ lot_id: lot, details, origin }, lots) {
  const parties = [...new Set(lots.map((other) => other.details.party).filter(Boolean))];
  const fields = html`<div class="two-columns">
      <${NameField} label=${_("Supplier or customer")} name="party" list="parties" defaultValue=${details.party} />
      <${Field} as=${Select} label=${_("Who they are")} name="party_is" options=${Object.entries(PARTY_ROLES)} defaultValue=${details.party_is} />
    </div>
    <datalist id="parties">${parties.map((party) => html`<option value=${party} />`)}</datalist>
    <${SizeAndPriceFields} ...${details} />
    ${details.basis !== "model" && details.agreed.length > 0 && html`<${Field} as=${Select} label=${_("Buying or selling?")} name="origin" options=${Object.entries(ORIGINS)} defaultValue=${origin} />`}
    <${Field} as=${Select} label=${_("Agreed reference lot")} name="reference_lot" options=${[["", "–"], ...getOtherLotOptions(lots, lot)]} defaultValue=${details.reference_lot_id} />`;
  openForm(_("About this lot"), _("Save"), fields, ({ party, size, price_paid, reference_lot, ...others }) => {
    const parsed = {
      party: party.trim(),
      size: parseInteger(size),
      price_paid: parseDecimal(price_paid),
      reference_lot: reference_lot || null,
    };
    return saveDetails(lot, { ...details, origin, reference_lot: details.reference_lot_id }, { ...others, ...parsed });
  });
}

/** @param {LotOverview} overview */
export function editPrices({ lot_id: lot, prices }) {
  const fields = prices.map(
    ([
      product,
      grades,
    ]) => html`<p class="muted">${_("For a thousand pieces of {product}. These prices hold for all its lots.", { product })}</p>
      <div class="price-fields">
        ${grades.map(([grade, price]) => html`<${Field} as=${DecimalInput} label=${grade} name=${JSON.stringify([product, grade])} number=${price} />`)}
      </div>`,
  );
  openForm(_("Prices"), _("Save"), fields, (values) => {
    const changes = prices.map(([product, grades]) => {
      const entered = grades.map(([grade]) => [grade, parseDecimal(values[JSON.stringify([product, grade])])]);
      return [product, Object.fromEntries(entered.filter(([, price], index) => price !== grades[index][1]))];
    });
    return postJson("lots/prices", { lot, prices: Object.fromEntries(changes) });
  });
}

/** Returns a typical first term, or a typical further one. @param {string[]} grades @param {boolean} isFirst @returns {Term} */
const createExampleTerm = (grades, isFirst) =>
  isFirst
    ? { at_least: true, percent: 65, grade: grades[Math.floor(grades.length / 4)], reach: "or better" }
    : { at_least: false, percent: 5, grade: grades[Math.floor(((grades.length - 1) * 2) / 3)], reach: "below" };

/** The names of its controls end in `index`. @param {{ term: Term, index: number, grades: string[], defects: string[][], isNew: boolean, onRemove: () => void }} props */
function TermRow({ term, index, grades, defects, isNew, onRemove }) {
  const firstControl = useRef(/** @type {HTMLElement | null} */ (null));
  const [grade, setGrade] = useState(grades.includes(term.grade) ? term.grade : grades[0]);
  useLayoutEffect(() => void (isNew && firstControl.current?.focus()), [isNew]);
  const bounds = Object.entries({ min: _("At least"), max: _("At most") });
  const operators = [
    ["or better", _("{grade} or better", { grade })],
    ["or worse", _("{grade} or worse", { grade })],
    ["above", _("above {grade}", { grade })],
    ["below", _("below {grade}", { grade })],
    ["only", _("only {grade}", { grade })],
  ];
  const [kind, setKind] = useState(term.kind ?? "grade");
  const [bound, setBound] = useState(term.is_aql ? "aql" : "max");
  const kinds = Object.entries({
    grade: _("Grade"),
    sample: _("Agreed sample"),
    defect: _("Defect"),
    diameter: _("Diameter"),
    ovality: _("Ovality"),
    better_face: _("Better face"),
    poorer_face: _("Poorer face"),
  });
  const renderPercent = (/** @type {number | null} */ number) =>
    html`<${DecimalInput} name="percent${index}" aria-label=${_("Percent")} required pattern=${PERCENT_PATTERN} number=${number} />`;
  const percent = (/** @type {number} */ typical) =>
    renderPercent(kind === (term.kind ?? "grade") ? term.percent : typical);
  /** @param {"min_um" | "max_um"} name @param {string} label */
  const renderSize = (name, label) =>
    html`<label>${label} <${DecimalInput} name="${name}${index}" number=${term[name] ? term[name] / 1000 : null} /> mm</label>`;
  /** @param {"sample_size" | "acceptance_number"} name @param {string} label */
  const renderCount = (name, label) =>
    html`<label>${label} <${TextInput} name="${name}${index}" inputmode="numeric" pattern="\\d*" defaultValue=${term[name]} /></label>`;
  let controls = html`<${Select} name="bound${index}" aria-label=${_("Limit")} options=${bounds} defaultValue=${term.at_least ? "min" : "max"} />
    ${percent(65)}%
    <${Select} name="grade${index}" aria-label=${_("Grade")} options=${grades} value=${grade} onSelect=${setGrade} />
    <${Select} name="reach${index}" aria-label=${_("Which grades count")} options=${operators} defaultValue=${term.reach} />`;
  if (kind === "sample") controls = html`${_("No poorer than it by more than")} ${percent(10)} ${_("points")}`;
  else if (["defect", "diameter", "ovality"].includes(kind))
    controls = html`<${Select} name="bound${index}" aria-label=${_("Limit")} options=${[bounds[1], ["aql", _("AQL")]]} value=${bound} onSelect=${setBound} />
      ${percent(2.5)}%
      ${kind === "defect" && html`<${Select} name="defect${index}" aria-label=${_("Defect")} options=${defects.map(([name, label]) => [name, capitalize(label)])} defaultValue=${term.defect} />`}
      ${kind === "diameter" && renderSize("min_um", _("under"))}
      ${kind !== "defect" && renderSize("max_um", _("over"))}
      ${bound === "aql" && html`${renderCount("sample_size", _("Sample size"))}${renderCount("acceptance_number", _("Acceptance number"))}<small>${_("Leave both empty to use the standard table.")}</small>`}`;
  return html`<div class="term-row">
    <${Select} ref=${firstControl} name="kind${index}" aria-label=${_("What the term is about")} options=${kinds} value=${kind} onSelect=${setKind} />
    <div key=${kind}>${controls}</div>
    <${IconButton} icon="cross" label=${_("Remove this term")} onClick=${onRemove} />
  </div>`;
}

/** Returns the term of the `TermRow` with `index`. @param {Record<string, string>} values @param {number} index */
function parseTerm(values, index) {
  const getValue = (/** @type {string} */ name) => values[name + index] ?? "";
  const parseSize = (/** @type {string} */ name) => Math.round(1000 * (parseDecimal(getValue(name)) ?? 0)) || null;
  return {
    at_least: getValue("bound") === "min",
    percent: parseDecimal(getValue("percent")),
    grade: getValue("grade"),
    reach: getValue("reach") || "only",
    kind: getValue("kind"),
    defect: getValue("defect") || "any",
    min_um: parseSize("min_um"),
    max_um: parseSize("max_um"),
    is_aql: getValue("bound") === "aql",
    sample_size: parseInteger(getValue("sample_size")),
    acceptance_number: parseInteger(getValue("acceptance_number")),
  };
}

/** @param {{ initialTerms: Term[], grades: string[], defects: string[][] }} props */
function TermFields({ initialTerms, grades, defects }) {
  const [terms, setTerms] = useState(initialTerms);
  const addButton = useRef(/** @type {HTMLElement | null} */ (null));
  const previousCount = useRef(terms.length);
  useLayoutEffect(() => {
    // The removed row had the focus.
    if (terms.length < previousCount.current) addButton.current?.focus();
    previousCount.current = terms.length;
  });
  const rows = terms.map(
    (
      term,
      index,
    ) => html`<${TermRow} key=${term} term=${term} index=${index} grades=${grades} defects=${defects} isNew=${!initialTerms.includes(term)}
      onRemove=${() => setTerms(terms.toSpliced(index, 1))} />`,
  );
  return html`<div class="stack">${rows}</div>
    <div class="actions">
      <${Button} ref=${addButton} class="small" icon="plus" hidden=${terms.length >= MAX_TERM_COUNT}
        onClick=${() => setTerms([...terms, createExampleTerm(grades, !terms.length)])}>${_("Add a term")}<//>
    </div>`;
}

/** A lot without terms starts from those of the same party's other lot. @param {LotOverview} overview @param {LotEntry[]} lots */
export function editTerms({ lot_id: lot, details, grades: counts, defect_labels }, lots) {
  const grades = counts.map(([grade]) => grade);
  const isTemplate = (/** @type {LotEntry} */ { details: { party, agreed } }) =>
    party &&
    party === details.party &&
    agreed.length > 0 &&
    agreed.every(({ grade }) => !grade || grades.includes(grade));
  const template = details.agreed.length ? undefined : lots.find(isTemplate);
  const terms = details.agreed.length
    ? details.agreed
    : (template?.details.agreed ?? [createExampleTerm(grades, true)]);
  const fields = html`${template && html`<p class="muted">${_("These are the terms of lot {lot}.", { lot: template.lot })}</p>`}
    <${BasisField} defaultValue=${details.basis ?? (details.agreed.length ? "sorter" : template?.details.basis)} />
    <p class="hint">${_("The model's grades decide after a few trays. A person's grades must be estimated from them, which is less sure.")}</p>
    <${TermFields} initialTerms=${terms} grades=${grades} defects=${defect_labels} />`;
  openForm(_("Agreed terms"), _("Save"), fields, (values) => {
    const agreed = [];
    for (let index = 0; `kind${index}` in values; index++) agreed.push(parseTerm(values, index));
    return saveDetails(lot, details, { agreed, basis: values.basis });
  });
}
