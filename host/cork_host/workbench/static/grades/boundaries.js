// Moving the boundary ("line") between two grades: the bar with its sliders, and the preview of the pieces that cross.

import { Button, classNames } from "/shared/components.js";
import { requireHttpError } from "/shared/http.js";
import { _, formatNumber, formatPercent } from "/shared/i18n.js";
import { html, useLayoutEffect, useRef, useSignal } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { getJson, sendProductCommand, withProduct } from "../api.js";
import { Table } from "../components.js";

/** @import { BoundaryPreview, GradesData } from "../types.js" */
/** @typedef {{ index: number, offset: number }} Position the boundary below grade `index`, moved down by `offset` pieces */
/** @typedef {BoundaryPreview & { better: string, poorer: string }} Preview */
/** @typedef {ReturnType<typeof useBoundaryEditor>} Editor */

/** @type {Record<string, number>} */
const KEY_STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -10, PageDown: 10 };

/** Pale for the best grade and dark for the worst, like the cork. @param {number} index @param {number} count */
export const getTintStyle = (index, count) => ({
  "--tint": `hsl(${38 - (16 * index) / count} 62% ${80 - (30 * index) / Math.max(1, count - 1)}%)`,
});

/** `position` follows the user at once, and `preview` once the server responds. New `data` cancels both. @param {GradesData} data */
export function useBoundaryEditor(data) {
  const position = useSignal(/** @type {Position | null} */ (null));
  const preview = useSignal(/** @type {Preview | null} */ (null));
  const pendingLoad = useRef(/** @type {Promise<unknown> | null} */ (null));
  const isApplying = useRef(false);
  const countMovable = (/** @type {number} */ index) =>
    data.graded[index].filter((piece) => piece.movable && !piece.exception).length;
  const getRange = (/** @type {number} */ index) => ({ min: -countMovable(index), max: countMovable(index + 1) });

  function cancel() {
    position.value = null;
    preview.value = null;
  }
  useLayoutEffect(cancel, [data]);

  // One request at a time, always for the latest position.
  async function loadPreviews() {
    for (let requested = null; position.value && requested !== position.value;) {
      requested = position.value;
      const [better, poorer] = data.grades.slice(requested.index);
      try {
        const response = await getJson("lines", withProduct({ grade: better, steps: requested.offset }));
        if (position.value) preview.value = { ...response, better, poorer };
      } catch (error) {
        showToast(requireHttpError(error).message, "error");
        cancel();
      }
    }
  }

  /** @param {number} index @param {number} requestedOffset */
  function move(index, requestedOffset) {
    const { min, max } = getRange(index);
    const offset = Math.max(min, Math.min(max, requestedOffset));
    if (position.value?.index === index && position.value.offset === offset) return;
    position.value = { index, offset };
    pendingLoad.current ??= loadPreviews().finally(() => (pendingLoad.current = null));
  }

  async function apply() {
    await pendingLoad.current;
    if (!preview.value?.pieces.length || isApplying.current) return;
    const { source, target, pieces } = preview.value;
    isApplying.current = true;
    await sendProductCommand("lines/move", { source, target, ids: pieces.map(({ id }) => id) });
    isApplying.current = false;
    cancel();
  }

  const getOffset = (/** @type {number} */ index) => (position.value?.index === index ? position.value.offset : 0);
  const nudge = (/** @type {number} */ step) =>
    position.value && move(position.value.index, position.value.offset + step);
  const cancelOnEscape = (/** @type {KeyboardEvent} */ event) => event.key === "Escape" && cancel();
  return {
    position: position.value,
    preview: preview.value,
    getRange,
    getOffset,
    move,
    nudge,
    apply,
    cancel,
    cancelOnEscape,
  };
}

/** @param {{ data: GradesData, editor: Editor, index: number }} props */
function BoundarySlider({ data, editor, index }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const dragStart = useRef({ x: 0, offset: 0 });
  const [isActive, offset, { min, max }] = [
    editor.position?.index === index,
    editor.getOffset(index),
    editor.getRange(index),
  ];
  useLayoutEffect(() => void (isActive && ref.current?.focus()), [isActive]);

  /** @param {PointerEvent} event */
  function handlePointerDown(event) {
    ref.current?.setPointerCapture(event.pointerId);
    dragStart.current = { x: event.clientX, offset };
    editor.move(index, offset);
  }

  /** @param {PointerEvent} event */
  function handlePointerMove(event) {
    if (!ref.current?.hasPointerCapture(event.pointerId) || !ref.current.parentElement) return;
    const piecesPerPixel = Math.max(1, data.graded.flat().length) / ref.current.parentElement.clientWidth;
    editor.move(index, dragStart.current.offset + Math.round((event.clientX - dragStart.current.x) * piecesPerPixel));
  }

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    if (event.key === "Enter") editor.apply();
    if (!KEY_STEPS[event.key]) return;
    event.preventDefault();
    editor.move(index, offset + KEY_STEPS[event.key]);
  }

  const label = _("Line between {name} and {grade}", { name: data.grades[index], grade: data.grades[index + 1] });
  return html`<div ref=${ref} class=${classNames("handle", isActive && "active")} role="slider" tabindex="0" aria-label=${label} title=${label}
    aria-valuemin=${min} aria-valuemax=${max} aria-valuenow=${offset}
    onPointerDown=${handlePointerDown} onPointerMove=${handlePointerMove} onKeyDown=${handleKeyDown} />`;
}

/**
 * All grades in one bar, each as wide as its share of the pieces.
 * @param {{ data: GradesData, editor: Editor, getDropProps: (grade: string) => { class: string }, onSelect: (grade: string) => void }} props
 */
export function GradeBar({ data, editor, getDropProps, onSelect }) {
  const segments = data.grades.map((grade, index) => {
    const count = data.graded[index].length + editor.getOffset(index) - editor.getOffset(index - 1);
    const dropProps = getDropProps(grade);
    return html`${index > 0 && html`<${BoundarySlider} data=${data} editor=${editor} index=${index - 1} />`}
      <${Button} ...${dropProps} class="segment repeatable ${dropProps.class}" title=${grade} aria-label=${grade}
        style=${{ ...getTintStyle(index, data.grades.length), flexGrow: count || 0.01 }} onClick=${() => editor.position || onSelect(grade)}>
        <b>${grade}</b><span>${formatNumber(count)}</span>
      <//>`;
  });
  return html`<div class="grade-bar" onKeyDown=${editor.cancelOnEscape}>${segments}</div>`;
}

/** @param {Preview} preview */
const formatCrossing = ({ source, target, pieces }) =>
  _("From {name} to {grade}: {count}", { name: source, grade: target, count: formatNumber(pieces.length) });

/** @param {Preview} preview @returns {import("./index.js").Section[]} */
export const getPreviewSections = (preview) =>
  [
    { title: _("The last that stay in {grade}", { grade: preview.better }), items: preview.above },
    { title: formatCrossing(preview), items: preview.pieces, class: "crossing" },
    { title: _("The first that stay in {grade}", { grade: preview.poorer }), items: preview.below },
  ].filter(({ items }) => items.length);

/** @param {{ editor: Editor, preview: Preview }} props */
export function BoundaryCard({ editor, preview }) {
  const { better, poorer, pieces, lots } = preview;
  const rows = lots.map(({ name, before, after }) => {
    const renderCell = (/** @type {string} */ grade) =>
      html`<td>${before[grade] !== after[grade] && html`<span class="muted">${formatPercent(before[grade])} → </span>`}${formatPercent(after[grade])}</td>`;
    return html`<tr><th>${name}</th>${[better, poorer].map(renderCell)}</tr>`;
  });
  return html`<div class="card">
    <h2>${_("Line between {name} and {grade}", { name: better, grade: poorer })}</h2>
    <p role="status">${pieces.length ? formatCrossing(preview) : _("Drag the line in the bar above, or use these buttons.")}</p>
    <${Button} class="repeatable" onClick=${() => editor.nudge(-1)}>${_("Make {grade} stricter", { grade: better })}<//>
    <${Button} class="repeatable" onClick=${() => editor.nudge(1)}>${_("Make {grade} looser", { grade: better })}<//>
    <div class="two-columns">
      <${Button} onClick=${editor.cancel}>${_("Cancel")}<//>
      <${Button} class="primary" disabled=${!pieces.length} onClick=${editor.apply}>${_("Apply")}<//>
    </div>
    ${rows.length > 0 && html`<${Table} class="lot-preview" headings=${[_("Recent lots"), better, poorer]}>${rows}<//>`}
  </div>`;
}
