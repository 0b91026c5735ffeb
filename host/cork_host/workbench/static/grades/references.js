// Choosing reference corks and spares on the map of a tray.

import { Button } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { Field, Select } from "/shared/forms.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { TrayMap } from "/shared/tray-map.js";
import { withProduct } from "../api.js";
import { Thumbnail } from "../components.js";
import { runJob } from "../jobs.js";

/** @import { GradesData, Piece } from "../types.js" */
/** @import { MapCork } from "/shared/tray-map.js" */

const MIN_REFERENCE_COUNT = 3;
const GRID_PITCH = 100;
// A cork that was cropped from a tray has an id like `monday@C7`.
const TRAY_CORK_ID = /^(.+)@(([A-Z]+)(\d+))$/s;

/** @param {string[]} ids */
export const markReferences = (ids) =>
  runJob(_("Marking the reference corks"), "references/mark", withProduct({ ids }));

/** Returns the pieces that were cropped from each tray, best first, by tray name. @param {GradesData} data */
export function groupByTray({ unsorted, graded }) {
  const trays = /** @type {Map<string, Piece[]>} */ (new Map());
  for (const piece of [...graded.flat(), ...unsorted]) {
    const name = TRAY_CORK_ID.exec(piece.id)?.[1];
    if (name) trays.set(name, [...(trays.get(name) ?? []), piece]);
  }
  return trays;
}

/** Returns `piece` on a regular grid, since a tray's crops keep only their positions. @param {Piece} piece @returns {MapCork} */
function toMapCork({ id }) {
  const [, , place, letters, column] = TRAY_CORK_ID.exec(id) ?? [];
  const row = [...letters].reduce((index, letter) => 26 * index + Number.parseInt(letter, 36) - 9, 0);
  const piece = { id, status: "taught", undone: false, grade: null, final_grade: null, reason: null };
  return { place, circle: [Number(column) * GRID_PITCH, row * GRID_PITCH, GRID_PITCH / 2], piece };
}

/** @param {{ data: GradesData, close: (ids?: string[]) => void }} props */
function ReferenceDialog({ data, close }) {
  const trays = groupByTray(data);
  const names = [...trays.keys()].sort();
  const areSpares = data.references.length > 0;
  const [trayName, setTrayName] = useState(names[areSpares ? names.length - 1 : 0]);
  const [selectedIds, setSelectedIds] = useState(data.possible_references);
  const pieces = new Map(trays.get(trayName)?.map((piece) => [piece.id, piece]));
  const corks = [...pieces.values()]
    .map(toMapCork)
    .sort((a, b) => a.circle[1] - b.circle[1] || a.circle[0] - b.circle[0]);
  const firstNumber = Math.max(data.references.length, ...data.references.map(({ number }) => number ?? 0)) + 1;

  /** @param {MapCork} cork */
  function getMarker(cork) {
    const id = cork.piece?.id ?? "";
    const index = selectedIds.indexOf(id);
    const number = index < 0 ? "" : formatNumber(firstNumber + index);
    const text = html`<${Thumbnail} piece=${pieces.get(id)} alt="" />${number && html`<b>${number}</b>`}`;
    return { label: number, class: number ? "selected" : "", text: /** @type {any} */ (text) };
  }

  /** @param {MapCork} cork */
  function toggleCork({ piece }) {
    const id = piece?.id ?? "";
    setSelectedIds((ids) => (ids.includes(id) ? ids.filter((other) => other !== id) : [...ids, id]));
  }

  /** @param {string} name */
  function selectTray(name) {
    setTrayName(name);
    setSelectedIds([]);
  }

  const hint = areSpares
    ? _("Click the corks to keep as spares. The tray must also hold three or more of your reference corks.")
    : _("The numbered corks run from the best to the worst. Click a cork to add it or to leave it out.");
  return html`<${Dialog} title=${areSpares ? _("Add spare reference corks") : _("Choose reference corks")} class="reference-dialog" backButton=${false}>
    <${TrayMap} tray=${{ id: trayName, height: 0, corks }} pictureUrl="" getMarker=${getMarker} onSelect=${toggleCork} />
    <div class="stack">
      <p>${hint}</p>
      <${Field} as=${Select} label=${_("Tray")} options=${names} defaultValue=${trayName} onSelect=${selectTray} />
      <ol>${selectedIds.map(
        (id, index) =>
          html`<li key=${id}><b>${formatNumber(firstNumber + index)}</b><${Thumbnail} piece=${pieces.get(id)} alt="" />${TRAY_CORK_ID.exec(id)?.[2]}</li>`,
      )}</ol>
      <p class="hint">${_("The map shows the tray as in its second photo. Write each number on its cork's side, keep the corks safe, and stand them in every tray.")}</p>
      <div class="button-row">
        <${Button} onClick=${() => close()}>${_("Cancel")}<//>
        <${Button} class="primary" disabled=${selectedIds.length < (areSpares ? 1 : MIN_REFERENCE_COUNT)} onClick=${() => close(selectedIds)}>${_("Mark as reference corks")}<//>
      </div>
    </div>
  <//>`;
}

/** @param {GradesData} data */
export async function selectReferences(data) {
  const ids = await openDialog(ReferenceDialog, { data });
  if (ids) markReferences(ids);
}
