// The Grades screen's sidebar: the selected pieces, or else the recommended next steps.

import { Button, IconButton } from "/shared/components.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { sendProductCommand, withProduct, workspace } from "../api.js";
import { GradeKeys, getCommonGrade, Thumbnail } from "../components.js";
import { formatProblem, runJob } from "../jobs.js";
import { trainAndShowModel } from "../model.js";
import { pickPhotos } from "../photos.js";
import { addPhotos } from "../products.js";
import { openRig } from "../rig.js";
import { MAX_COMPARED_PIECES, openComparison } from "./close-up.js";
import { addGrade, nameGrades } from "./forms.js";
import { groupByTray, markReferences, selectReferences } from "./references.js";

/** @import { GradesData, Piece } from "../types.js" */

/** @param {{ piece: Piece, onOpen: (piece: Piece) => void }} props */
function SelectedPiece({ piece, onOpen }) {
  if (piece.trouble) return html`<p class="callout error">${capitalize(piece.trouble)}</p>`;
  const trayActions = html`<p class="hint">${_("This cork lies in the photos of a whole tray. Cut the tray up to move it alone.")}</p>
    <${Button} onClick=${() => runJob(_("Cutting up the tray"), "pieces/cut", withProduct({ id: piece.id }))}>${_("Cut up the tray")}<//>`;
  return html`<${Thumbnail} piece=${piece} />
    <${Button} icon="zoom" onClick=${() => onOpen(piece)}>${_("Look closely")}<//>
    ${piece.in_tray && trayActions}`;
}

/** @param {{ pieces: Piece[], grades: string[], onMove: (grade: string | null) => void, onOpen: () => void, onClose: () => void }} props */
export function SelectionCard({ pieces, grades, onMove, onOpen, onClose }) {
  const single = pieces.length === 1 ? pieces[0] : null;
  const ids = pieces.filter((piece) => piece.movable).map(({ id }) => id);
  const areGradable = pieces.every((piece) => piece.movable && !piece.trouble);
  const areComparable = !single && pieces.length <= MAX_COMPARED_PIECES && !pieces.some((piece) => piece.trouble);
  const actions = html`<div class="actions">
    ${areGradable && pieces.some((piece) => piece.grade !== null) && html`<${Button} class="small grow" onClick=${() => onMove(null)}>${_("Make unsorted")}<//>`}
    <${Button} class="small grow" onClick=${() => sendProductCommand("pieces/remove", { ids })}>${_("Take out")}<//>
  </div>`;
  return html`<div class="card selection" data-target="${pieces[0].id} ${pieces.length}">
    <div class="toolbar">
      <h2>${single ? single.name : _("Selected: {count}", { count: formatNumber(pieces.length) })}</h2>
      <${IconButton} icon="cross" label=${_("Close")} onClick=${onClose} />
    </div>
    ${single && html`<${SelectedPiece} piece=${single} onOpen=${onOpen} />`}
    ${areComparable && html`<${Button} icon="zoom" onClick=${() => openComparison(pieces, grades)}>${_("Compare side by side")}<//>`}
    ${areGradable && grades.length > 0 && html`<${GradeKeys} grades=${grades} selected=${getCommonGrade(pieces)} onSelect=${onMove} />`}
    ${areGradable && !pieces.some((piece) => piece.reference) && html`<${Button} class="small" onClick=${() => markReferences(ids)}>${_("Mark as a reference cork")}<//>`}
    ${single?.reference && html`<${Button} class="small" onClick=${() => sendProductCommand("references/unmark", { id: single.reference })}>${_("No longer a reference cork")}<//>`}
    ${ids.length > 0 && actions}
  </div>`;
}

/** Returns whether choosing reference corks is all that is left before the first training. @param {GradesData} data */
const needsReferencesNext = ({ grades, unsorted, model, repeated, possible_references: suggestedIds }) =>
  grades.length > 1 && !unsorted.length && model === "none" && !repeated.length && suggestedIds.length > 0;

/** @param {GradesData} data */
function MainStep(data) {
  const { grades, unsorted, model } = data;
  if (needsReferencesNext(data)) {
    return html`<h2>${_("Choose reference corks")}</h2>
      <p>${_("Before you empty the tray, keep some reference corks. Without them, later photos are not graded alike.")}</p>
      <${Button} key="references" class="primary" onClick=${() => selectReferences(data)}>${_("Choose reference corks")}<//>
      <${Button} key="skip" onClick=${trainAndShowModel}>${_("Train without them")}<//>`;
  }
  if (!grades.length) {
    return html`<h2>${_("Name your grades")}</h2>
      <p>${_("The pieces are lined up from best to worst. Say which grades you sell, and then move the lines between them.")}</p>
      <${Button} key="name" class="primary" onClick=${nameGrades}>${_("Name the grades")}<//>`;
  }
  if (grades.length === 1) {
    return html`<h2>${_("Add a second grade")}</h2>
      <p>${_("A model needs at least two grades. Add one here, or teach it on the rig and pull again.")}</p>
      <${Button} key="add" class="primary" onClick=${addGrade}>${_("Add a grade")}<//>`;
  }
  if (unsorted.length) {
    return html`<h2>${_("Sort the new pieces")}</h2><p>${_("Let your lines sort them, or drag each one to its grade.")}</p>
      <${Button} key="sort" class="primary" onClick=${() => sendProductCommand("lines/sort")}>${_("Sort by the lines")}<//>`;
  }
  if (model === "current") {
    return html`<h2>${_("The model is up to date")}</h2><p>${_("It has learned from these pieces as they stand now.")}</p>
      <a class="button primary" href="#/model">${_("See the model")}</a>`;
  }
  return html`<h2>${_("Check the grades, then train")}</h2>
    <ol><li>${_("Drag each line in the bar above to where the grade ends.")}</li><li>${_("Drag any piece that is in the wrong grade to the right one.")}</li></ol>
    <${Button} key="train" class="primary" onClick=${trainAndShowModel}>${model === "none" ? _("Train") : _("Train again")}<//>`;
}

/** @param {GradesData} data */
function ReferencesCard(data) {
  if (data.repeated.length) {
    return html`<div class="card">
      <p>${_("Corks that stand in more than one tray: {count}. If they are your reference corks, mark them, so that the trays are graded alike.", { count: formatNumber(data.repeated.length) })}</p>
      <${Button} onClick=${() => markReferences(data.repeated)}>${_("Mark as reference corks")}<//>
    </div>`;
  }
  if (data.references.length && groupByTray(data).size) {
    return html`<${Button} icon="plus" onClick=${() => selectReferences(data)}>${_("Add spare reference corks")}<//>`;
  }
  if (!data.possible_references.length || needsReferencesNext(data)) return null;
  return html`<div class="card">
    <p class="callout unsure">${_("Before you empty the tray, keep some reference corks. Without them, later photos are not graded alike.")}</p>
    <${Button} onClick=${() => selectReferences(data)}>${_("Choose reference corks")}<//>
  </div>`;
}

/** @param {{ names: string[], grades: string[] }} props */
const OrderCard = ({ names, grades }) =>
  html`<div class="card">
    <p class="callout unsure">${_("From the best-looking pieces to the worst, the order is {grades}.", { grades: names.join(", ") })}</p>
    <${Button} onClick=${() => sendProductCommand("grades/order", { names, previous: grades })}>${_("Use this order")}<//>
  </div>`;

/** @param {GradesData} data */
export const NextSteps = (data) =>
  html`${data.order_by_looks && html`<${OrderCard} names=${data.order_by_looks} grades=${data.grades} />`}
    <div class="card next"><small>${_("Next")}</small><${MainStep} ...${data} /></div>
    <${ReferencesCard} ...${data} />
    ${data.warnings.map((warning) => html`<p class="callout unsure hint">${formatProblem(warning)}</p>`)}
    <${Button} icon="plus" onClick=${() => pickPhotos(addPhotos)}>${_("Add photos")}<//>
    ${data.grades.length > 1 && html`<${Button} icon="plus" onClick=${addGrade}>${_("Add a grade")}<//>`}
    ${!workspace.value.has_rig && html`<${Button} icon="camera" onClick=${openRig}>${_("Connect a rig")}<//>`}
    <p><span class="hint">${_("Click a piece to see it closely. Hold Shift or Ctrl to pick several.")}</span></p>`;
