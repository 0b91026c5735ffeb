// One piece at full size, with its measurements and the model's prediction.

import { Button, IconButton } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { _, capitalize } from "/shared/i18n.js";
import { html, signal, useState } from "/shared/preact.js";
import { sendProductCommand, useResource, withProduct } from "../api.js";
import { GradeKeys, getHeadUrl, handleGradeShortcut, Table, Thumbnail } from "../components.js";

/** @import { Piece, PieceDetails } from "../types.js" */

/** @param {PieceDetails} props */
function Prediction({ model, typical }) {
  if (!model) return null;
  const renderExample = (/** @type {Piece} */ piece) =>
    html`<figure class="sample"><${Thumbnail} piece=${piece} alt="" /><figcaption class="hint">${_("A typical piece of grade {grade}", { grade: piece.grade })}</figcaption></figure>`;
  return html`<div class="card">
    <h2>${model.verdict}</h2>
    ${model.question && html`<b>${model.question}</b>`}
    ${model.reasons.map((reason) => html`<p>${capitalize(reason)}</p>`)}
    <div class="actions even">${typical.filter(({ grade }) => grade && model.grades.includes(grade)).map(renderExample)}</div>
  </div>`;
}

/** @param {PieceDetails} details */
function MeasurementTable({ measurements }) {
  const rows = measurements.map(
    ({ name, unit, values, is_cited: isCited }) =>
      html`<tr class=${isCited && "cited"}><th>${capitalize(name)}</th>${values.map((value) => html`<td>${value} ${unit}</td>`)}</tr>`,
  );
  return html`<${Table} class="measurements" headings=${["", ...[1, 2].map((count) => _("Head {count}", { count }))]}>${rows}<//>`;
}

/** @param {PieceDetails} details */
const Details = (details) =>
  html`<p class="hint">${details.graded_how}</p><${Prediction} ...${details} /><${MeasurementTable} ...${details} />`;

/** @param {{ piece: Piece, isOutlined?: boolean }} props */
export const Heads = ({ piece, isOutlined }) =>
  html`<div class="heads" key=${piece.id}>
    ${[0, 1].map((side) => html`<img src=${getHeadUrl(piece, side, isOutlined)} alt=${_("Head {count}", { count: side + 1 })} draggable=${false} />`)}
  </div>`;

/** @param {{ piece: Piece, grades: string[], isOutlined: boolean }} props */
function ComparedPiece({ piece, grades, isOutlined }) {
  const { data } = useResource("pieces/facts", withProduct({ id: piece.id }));
  const moveToGrade = (/** @type {string} */ grade) => sendProductCommand("pieces/refile", { ids: [piece.id], grade });
  return html`<div class="stack" data-target=${piece.id}>
    <${Heads} piece=${piece} isOutlined=${isOutlined} />
    <h2>${piece.name}</h2>
    ${data && piece.movable && html`<${GradeKeys} grades=${grades} selected=${data.grade} onSelect=${moveToGrade} />`}
    ${data?.model && html`<p>${data.model.verdict}</p>`}
    ${data && html`<${MeasurementTable} ...${data} />`}
  </div>`;
}

/** @param {{ pieces: Piece[], grades: string[] }} props */
function ComparisonDialog({ pieces, grades }) {
  const [isOutlined, setOutlined] = useState(false);
  return html`<${Dialog} title=${_("Compare side by side")} class="side-by-side">
    <div class="actions"><${Button} aria-pressed=${isOutlined} onClick=${() => setOutlined(!isOutlined)}>${_("Outline the defects")}<//></div>
    <div class="columns">${pieces.map((piece) => html`<${ComparedPiece} key=${piece.id} piece=${piece} grades=${grades} isOutlined=${isOutlined} />`)}</div>
  <//>`;
}

export const MAX_COMPARED_PIECES = 4;

/** @param {Piece[]} pieces @param {string[]} grades */
export const openComparison = (pieces, grades) => openDialog(ComparisonDialog, { pieces, grades });

/** @param {{ pieces: Piece[], index: import("/shared/preact.js").Signal<number>, grades: string[], close: () => void }} props */
function CloseUpDialog({ pieces, index, grades, close }) {
  const [isOutlined, setOutlined] = useState(false);
  const { data, error, query } = useResource("pieces/facts", withProduct({ id: pieces[index.value].id }));
  // The images change together with the details.
  const displayedPiece = pieces.find(({ id }) => id === query?.id);
  const step = (/** @type {number} */ offset) => {
    if (pieces[index.value + offset]) index.value += offset;
  };

  /** @param {string} grade */
  async function moveToGrade(grade) {
    const { id, movable } = pieces[index.value];
    // A piece whose name is not unique is identified by its path, which the move changes.
    if (movable && (await sendProductCommand("pieces/refile", { ids: [id], grade })) && id.includes("/")) close();
  }

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    step({ ArrowLeft: -1, ArrowRight: 1 }[event.key] ?? 0);
    handleGradeShortcut(event, grades, moveToGrade);
  }

  const renderPiece = (/** @type {Piece} */ piece) => html`<div class="stack">
    <${Heads} piece=${piece} isOutlined=${isOutlined} />
    <div class="toolbar">
      <${IconButton} class="repeatable" icon="back" label=${_("Previous piece")} disabled=${piece === pieces[0]} onClick=${() => step(-1)} />
      <${IconButton} class="repeatable" icon="next" label=${_("Next piece")} disabled=${piece === pieces.at(-1)} onClick=${() => step(1)} />
      <h2>${piece.name}</h2>
      <${Button} aria-pressed=${isOutlined} onClick=${() => setOutlined(!isOutlined)}>${_("Outline the defects")}<//>
    </div>
  </div>
  <aside class="stack" data-target=${piece.id}>
    ${error && html`<p class="callout error">${capitalize(error.message)}</p>`}
    ${data && piece.movable && grades.length > 0 && html`<${GradeKeys} grades=${grades} selected=${data.grade} onSelect=${moveToGrade} />`}
    ${data && html`<${Details} ...${data} />`}
  </aside>`;
  return html`<${Dialog} title=${_("Look closely")} class="close-up" onKeyDown=${handleKeyDown}>
    ${displayedPiece && renderPiece(displayedPiece)}
  <//>`;
}

/** The arrow keys step through `siblings`. Resolves to the last piece displayed. @param {Piece} piece @param {Piece[]} siblings @param {string[]} grades */
export async function openCloseUp(piece, siblings, grades) {
  const pieces = siblings.filter(({ trouble }) => !trouble);
  const index = signal(pieces.findIndex(({ id }) => id === piece.id));
  if (index.value < 0) return undefined;
  await openDialog(CloseUpDialog, { pieces, index, grades });
  return pieces[index.value];
}
