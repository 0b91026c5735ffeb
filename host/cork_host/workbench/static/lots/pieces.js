// A lot's Pieces tab: browsing its pieces, and grading some of them by eye.

import { Button } from "/shared/components.js";
import { _, capitalize, formatMillimetres, formatNumber, formatPercent } from "/shared/i18n.js";
import { html, useMemo, useRef, useState } from "/shared/preact.js";
import { sendCommand, useResource } from "../api.js";
import { getCommonGrade, getShortcuts, handleGradeShortcut, renderResource } from "../components.js";
import { Grid, useSelection } from "../grid.js";

/** @import { LotPieces } from "../types.js" */
/** @typedef {{ id: string, status: string, grade: string | null, predicted: string | null, isManual: boolean }} LotPiece */

/** The image may not have been pulled yet. @param {{ id: string }} props */
function PieceImage({ id }) {
  const [isMissing, setMissing] = useState(false);
  if (isMissing) return html`<div class="image-placeholder">${_("No picture")}</div>`;
  return html`<img src="api/lots/pictures/${id}" alt="" draggable=${false} onError=${() => setMissing(true)} />`;
}

/** @param {LotPiece} piece */
const renderTile = ({ id, status, grade, predicted, isManual }) =>
  html`<${PieceImage} id=${id} /><span class="visually-hidden">${grade ?? predicted ?? _("refused")}</span>
    ${status === "unsure" ? html`<div class="badge unsure">${predicted}?</div>` : isManual && html`<div class="badge taught">${_("By eye")}</div>`}`;

/** @param {{ title: string, items: LotPiece[] }} section */
const renderHeading = ({ title, items }) =>
  html`<h2>${title}</h2><span class="muted">${formatNumber(items.length)}</span>`;

/** @param {{ lotId: string, ids: string[], children: string }} props `ids` are of pieces or trays */
const RemoveButton = ({ lotId, ids, children }) =>
  html`<${Button} class="small" icon="cross" onClick=${() => sendCommand("lots/remove", { lot: lotId, pieces: ids })}>${children}<//>`;

/** @param {{ id: string }} props */
function GradeReasons({ id }) {
  const { data } = useResource("lots/piece/why", { piece: id });
  return html`${data?.grade && html`<b>${_("Why the model says {grade}", { grade: data.grade })}</b>`}
    ${data?.reasons.map((/** @type {string} */ reason) => html`<p class="hint">${capitalize(reason)}</p>`)}`;
}

/** @param {LotPiece & { lotId: string }} props */
function PieceDetails({ lotId, id, status, grade, predicted }) {
  const { data } = useResource("lots/piece", { piece: id });
  const entries = data && [
    [_("Piece"), data.name],
    [_("Grade by the model"), predicted && `${predicted} (${formatPercent(data.confidence ?? 0)})`],
    [_("Porosity"), data.porosity !== null && formatPercent(data.porosity / 100, 1)],
    [_("Diameter"), data.diameter_um > 0 && formatMillimetres(data.diameter_um)],
  ];
  return html`<${PieceImage} id=${id} />
    <h2>${grade ?? { unsure: _("Unsure"), rejected: _("Rejected for the body") }[status] ?? _("Refused")}</h2>
    <div class="stack details">
      ${entries && html`<dl>${entries.map((/** @type {string[]} */ [label, value]) => value && html`<dt>${label}</dt><dd>${value}</dd>`)}</dl>`}
      <${GradeReasons} id=${id} />
      <div class="actions">
        <${RemoveButton} lotId=${lotId} ids=${[id]}>${_("Remove from the lot")}<//>
        ${data?.tray && html`<${RemoveButton} lotId=${lotId} ids=${[data.tray]}>${_("Remove its whole tray")}<//>`}
      </div>
    </div>`;
}

/** @param {string} lotId @param {LotPiece[]} pieces */
function renderSelection(lotId, pieces) {
  if (pieces.length === 1) return html`<${PieceDetails} key=${pieces[0].id} lotId=${lotId} ...${pieces[0]} />`;
  if (pieces.length)
    return html`<h2>${_("Pieces: {count}", { count: formatNumber(pieces.length) })}</h2>
      <${RemoveButton} lotId=${lotId} ids=${pieces.map(({ id }) => id)}>${_("Remove from the lot")}<//>`;
  return html`<p class="muted">${_("Choose a piece to look at it. Then press a grade, or its key on the keyboard.")}</p>`;
}

/** @param {LotPieces} data */
const getSections = (data) =>
  data.sections.map(({ status, grade, pieces }) => ({
    title: grade ?? { unsure: _("Unsure pieces"), rejected: _("Rejected for the body") }[status] ?? _("Refused pieces"),
    items: pieces.map(([id, predicted, isManual]) => ({ id, status, grade, predicted, isManual })),
  }));

/** @param {{ lotId: string, data: LotPieces, order: string, onOrderChange: (order: string) => void }} props */
function PieceBrowser({ lotId, data, order, onOrderChange }) {
  const grid = useRef(/** @type {import("../grid.js").GridHandle | null} */ (null));
  const firstButton = useRef(/** @type {HTMLElement | null} */ (null));
  // One request at a time, so that rapid keystrokes keep their order.
  const queue = useRef(/** @type {Promise<unknown>} */ (Promise.resolve()));
  const sections = useMemo(() => getSections(data), [data]);
  const selection = useSelection(sections);
  const gradable = selection.selected.filter(({ status }) => status !== "refused");

  /** @param {string} grade */
  function assignGrade(grade) {
    if (!gradable.length) return;
    selection.select(selection.getNext(gradable[gradable.length - 1])?.id, {
      shouldScroll: gradable.at(-1) !== selection.items.at(-1),
    });
    grid.current?.element.focus({ preventScroll: true });
    queue.current = queue.current.then(() =>
      sendCommand("lots/settle", { pieces: gradable.map(({ id }) => id), grade }),
    );
  }

  /** @param {string} newOrder */
  function changeOrder(newOrder) {
    selection.select();
    grid.current?.element.scrollTo(0, 0);
    onOrderChange(newOrder);
  }

  const handleKeyDown = (/** @type {KeyboardEvent} */ event) => handleGradeShortcut(event, data.grades, assignGrade);
  const shortcuts = getShortcuts(data.grades);
  const orders = {
    grade: _("By grade"),
    worst: _("Worst first"),
    unsure: _("Unsure ({count})", { count: formatNumber(data.unsure) }),
  };
  const commonGrade = getCommonGrade(selection.selected);
  const gradeButtons = data.grades.map(
    (
      grade,
      index,
    ) => html`<${Button} ref=${index ? null : firstButton} aria-pressed=${grade === commonGrade} aria-keyshortcuts=${shortcuts[index]} onClick=${() => assignGrade(grade)}>
      <kbd aria-hidden="true">${shortcuts[index]}</kbd><span>${grade}</span>
    <//>`,
  );
  /** @param {string | null} reason */
  function reject(reason) {
    const pieces = selection.selected.map(({ id }) => id);
    queue.current = queue.current.then(() => sendCommand("lots/reject", { pieces, reason }));
  }
  const rejectButtons = html`<p class="hint">${_("Or reject it for its body:")}</p>
    ${data.rejection_labels.map(([reason, label]) => html`<${Button} class="small reject" onClick=${() => reject(reason)}>${capitalize(label)}<//>`)}
    ${selection.selected.some(({ status }) => status === "rejected") && html`<${Button} class="small reject" onClick=${() => reject(null)}>${_("Accept it again")}<//>`}`;
  return html`<div class="browser" onKeyDown=${handleKeyDown}>
      <div class="actions">
        ${Object.entries(orders).map(([name, label]) => html`<${Button} aria-pressed=${name === order} onClick=${() => changeOrder(name)}>${label}<//>`)}
      </div>
      ${!sections.length && html`<p class="empty-message muted">${order === "unsure" ? _("No piece of this lot is unsure.") : _("This lot has no pieces yet.")}</p>`}
      <${Grid} ref=${grid} label=${_("Pieces")} sections=${sections} selection=${selection} renderHeading=${renderHeading} renderTile=${renderTile}
        onOpen=${() => firstButton.current?.focus()} />
    </div>
    <aside class="card" onKeyDown=${handleKeyDown}>
      <div class="stack close-up">${renderSelection(lotId, selection.selected)}</div>
      <div class="grade-buttons">${gradable.length > 0 && html`<p class="hint">${_("Give it a grade:")}</p>${gradeButtons}`}${selection.selected.length > 0 && rejectButtons}</div>
    </aside>`;
}

/** @param {{ lotId: string, initialOrder: string }} props */
export function PiecesTab({ lotId, initialOrder }) {
  const [order, setOrder] = useState(initialOrder);
  const resource = useResource("lots/pieces", { lot: lotId, order });
  return renderResource(
    resource,
    (data) =>
      html`<${PieceBrowser} lotId=${lotId} data=${data} order=${resource.query?.order} onOrderChange=${setOrder} />`,
  );
}
