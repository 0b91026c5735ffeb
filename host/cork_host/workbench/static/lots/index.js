// The Lots screen: `#/lots` is the list, and `#/lots/ID/TAB` is one lot. A unique name may stand for the id.

import { Button, Icon, IconButton } from "/shared/components.js";
import { requireHttpError } from "/shared/http.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html, useLayoutEffect, useMemo, useRef, useState } from "/shared/preact.js";
import { getJson, sendCommand, useResource } from "../api.js";
import { EmptyState, renderCells, renderResource, Table } from "../components.js";
import { DropZone, pickPhotos } from "../photos.js";
import { formatDay, formatMoney, getLotUrl, MixBar, Outcome, PARTY_ROLES } from "./common.js";
import { ComparisonTab } from "./comparison.js";
import { watchDirectory } from "./evidence.js";
import { renameLot } from "./forms.js";
import { gradePhotos } from "./grading.js";
import { OverviewTab } from "./overview.js";
import { PiecesTab } from "./pieces.js";
import { saveReport } from "./report.js";
import { TraceButton } from "./trace.js";
import { TraysTab } from "./trays.js";

/** @import { LotEntry, LotSummary, Upload } from "../types.js" */

const SUMMARY_BATCH_SIZE = 8;
// The first is the default. `unsure` in the address opens `pieces` with that filter.
const TABS = [
  { name: "overview", title: _("Overview"), Tab: OverviewTab },
  { name: "pieces", title: _("Pieces"), Tab: PiecesTab },
  { name: "trays", title: _("Trays"), Tab: TraysTab },
  { name: "compare", title: _("Compare"), Tab: ComparisonTab },
];

/**
 * Loads a lot's summary once its row is near the viewport. After a change, old summaries stay until new ones arrive.
 * @param {LotEntry[]} lots those that have a row; must be memoised @param {{ current: HTMLElement | null }} listRef
 */
function useSummaries(lots, listRef) {
  const [summaries, setSummaries] = useState(/** @type {Map<string, LotSummary>} */ (new Map()));
  const loaded = useRef(/** @type {WeakSet<LotEntry>} */ (new WeakSet()));
  useLayoutEffect(() => {
    const rows = [...(listRef.current?.querySelectorAll("tbody tr") ?? [])];
    const lotsByRow = new Map(rows.map((row, index) => [row, lots[index]]));
    /** @type {Set<LotEntry>} */
    const queued = new Set();
    let requests = Promise.resolve();
    async function loadQueued() {
      while (queued.size) {
        const batch = [...queued].slice(0, SUMMARY_BATCH_SIZE);
        for (const lot of batch) queued.delete(lot);
        /** @type {{ lots: LotSummary[] }} */
        const response = await getJson("lots/summaries", { lots: batch.map(({ lot_id }) => lot_id).join("\n") });
        for (const lot of batch) loaded.current.add(lot);
        setSummaries((previous) =>
          response.lots.reduce((map, summary) => map.set(summary.lot_id, summary), new Map(previous)),
        );
      }
    }
    /** @param {IntersectionObserverEntry[]} entries */
    function handleIntersection(entries) {
      for (const { target, isIntersecting } of entries) {
        const lot = /** @type {LotEntry} */ (lotsByRow.get(target));
        if (isIntersecting && !loaded.current.has(lot)) queued.add(lot);
        else queued.delete(lot);
      }
      // The page's banner reports a lost connection.
      requests = requests.then(loadQueued).catch((error) => void requireHttpError(error));
    }
    const observer = new IntersectionObserver(handleIntersection, {
      root: listRef.current?.parentElement,
      rootMargin: "200px",
    });
    for (const row of rows) observer.observe(row);
    return () => {
      observer.disconnect();
      queued.clear();
    };
  }, [lots, listRef]);
  return summaries;
}

/** @param {{ entry: LotEntry, summary?: LotSummary }} props */
function LotRow({ entry: { lot, lot_id, date, open, details }, summary }) {
  const cells = renderCells(
    html`<a href=${getLotUrl(lot_id)}>${lot}</a>${open && html`<small> ${_("still open")}</small>`}`,
    details.party && html`${details.party}<small> ${PARTY_ROLES[details.party_is]}</small>`,
    formatDay(date),
    summary && formatNumber(summary.pieces),
    summary && html`<${MixBar} lot=${summary} />`,
    summary &&
      (summary.verdict
        ? html`<${Outcome} outcome=${summary.verdict} />`
        : html`<span class="muted">${_("No terms")}</span>`),
    summary?.worth_per_thousand != null && formatMoney(summary.worth_per_thousand),
  );
  return html`<tr onClick=${() => (location.hash = getLotUrl(lot_id))}>${cells}</tr>`;
}

/** Removes accents and case. @param {string} text */
const foldText = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();

/** @param {{ lots: LotEntry[] }} props */
function LotList({ lots }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const [search, setSearch] = useState("");
  const matches = useMemo(
    () => lots.filter(({ lot, details }) => foldText(`${lot} ${details.party}`).includes(foldText(search.trim()))),
    [lots, search],
  );
  const summaries = useSummaries(matches, ref);
  const newLotButton = html`<${Button} class=${lots.length ? "primary" : "primary large"} icon="plus" onClick=${() => pickPhotos(gradePhotos)}>${_("Grade a lot from photos")}<//>
    <${Button} onClick=${() => watchDirectory()}>${_("Watch a folder")}<//>`;
  if (!lots.length) {
    return html`<${EmptyState} title=${_("No lots yet")}
      text=${_("Drop photos of trays here to grade a lot. Lots that a rig has graded appear here once you pull from it.")}>${newLotButton}<//>`;
  }
  const searchLabel = _("Find a lot, supplier or customer");
  return html`<div ref=${ref} class="stack">
    <div class="toolbar">
      <h1>${_("Lots")}</h1>
      <input type="search" placeholder=${searchLabel} aria-label=${searchLabel} value=${search}
        onInput=${(/** @type {{ target: HTMLInputElement }} */ { target }) => setSearch(target.value)} />
      <${TraceButton} />
      ${newLotButton}
    </div>
    <${Table} class="lot-list" headings=${[_("Lot"), _("Supplier or customer"), _("Date"), _("Pieces"), _("Grade mix"), _("Verdict"), _("Worth per thousand")]}>
      ${matches.map((entry) => html`<${LotRow} key=${entry.lot_id} entry=${entry} summary=${summaries.get(entry.lot_id)} />`)}
    <//>
    ${!matches.length && html`<p class="muted">${_("No lot matches.")}</p>`}
  </div>`;
}

/** @param {{ lots: LotEntry[], entry?: LotEntry, lotKey: string, tabName?: string }} props */
function LotPage({ lots, entry, lotKey, tabName }) {
  if (!entry) {
    return html`<${EmptyState} title=${_("There is no lot {lot}", { lot: lotKey })} text=${_("It may have been removed, or joined to another.")}>
      <a class="button primary" href="#/lots">${_("All lots")}</a>
    <//>`;
  }
  const { lot, lot_id: lotId } = entry;
  const isUnsureFilter = tabName === "unsure";
  const current = TABS.find(({ name }) => name === (isUnsureFilter ? "pieces" : tabName)) ?? TABS[0];
  function rename() {
    // An address with the name would be wrong after the rename, or after its undo.
    location.replace(getLotUrl(lotId, tabName));
    return renameLot(lotId, lot);
  }
  return html`<div class="lot-page">
    <div class="toolbar">
      <a class="button" href="#/lots"><${Icon} name="back" />${_("All lots")}</a>
      <h1 title=${lot}>${lot}</h1>
      <${IconButton} icon="pencil" label=${_("Rename the lot")} onClick=${rename} />
      <nav class="lot-tabs">${TABS.map((tab) => html`<a href=${getLotUrl(lotId, tab.name)} aria-current=${tab === current ? "page" : null}>${tab.title}</a>`)}</nav>
      <${Button} class="primary" icon="place" onClick=${() => saveReport(lotId)}>${_("Customer's report")}<//>
    </div>
    <div class="lot-tab lot-${current.name}"><${current.Tab} lotId=${lotId} lots=${lots} initialOrder=${isUnsureFilter ? "unsure" : "grade"} /></div>
  </div>`;
}

/** @param {{ names: string[] }} props */
const LogCopyWarning = ({ names }) =>
  html`<div class="callout unsure toolbar log-copy">
    <p class="grow">${_("The log has another copy, {name}, as a cloud drive leaves after a conflict. What only that copy holds is not counted yet.", { name: names.join(", ") })}</p>
    <${Button} onClick=${() => sendCommand("lots/merge-copies")}>${_("Merge the copy")}<//>
  </div>`;

/** @param {LotEntry[]} lots @param {string} key an id, or a name */
function findLot(lots, key) {
  const matches = lots.filter(({ lot, lot_id }) => key === lot_id || key === lot);
  return matches.length === 1 ? matches[0] : undefined;
}

/** @param {{ params: string[] }} props */
export function LotsScreen({ params: [lotKey, tabName] }) {
  const resource = useResource("lots");
  const entry = findLot(resource.data?.lots ?? [], lotKey);
  const content = renderResource(
    resource,
    ({ lots, log_copies: copies }) => html`${copies.length > 0 && html`<${LogCopyWarning} names=${copies} />`}
      ${lotKey ? html`<${LotPage} lots=${lots} entry=${entry} lotKey=${lotKey} tabName=${tabName} />` : html`<${LotList} lots=${lots} />`}`,
  );
  return html`<${DropZone} class="screen lots" onPhotos=${(/** @type {Upload[]} */ photos) => gradePhotos(photos, entry)}>${content}<//>`;
}
