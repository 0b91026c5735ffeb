// The Grades screen: the product's pieces from best to worst, in their grades.

import { Button, Icon, IconButton } from "/shared/components.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html, signal, useLayoutEffect, useMemo, useRef, useState } from "/shared/preact.js";
import { product, sendProductCommand, useResource, withProduct } from "../api.js";
import { EmptyState, handleGradeShortcut, renderResource, Thumbnail } from "../components.js";
import { Grid, useSelection } from "../grid.js";
import { DropZone, pickPhotos } from "../photos.js";
import { addPhotos } from "../products.js";
import { openRig } from "../rig.js";
import { importProduct } from "../transfer.js";
import { BoundaryCard, GradeBar, getPreviewSections, getTintStyle, useBoundaryEditor } from "./boundaries.js";
import { Heads, openCloseUp } from "./close-up.js";
import { editGrade } from "./forms.js";
import { NextSteps, SelectionCard } from "./sidebar.js";

/** @import { GradesData, Piece } from "../types.js" */
/** @typedef {{ title: string, items: Piece[], grade?: string | null, class?: string }} Section `grade` is null for the unsorted pieces */

const PIECES_MIME_TYPE = "application/x-corkgrade-pieces";
const MAX_TILE_SCALE = 3;

const tileScale = signal(Number(localStorage.getItem("tileScale")) || 1);
tileScale.subscribe((scale) => localStorage.setItem("tileScale", String(scale)));

const ZoomControl = () =>
  html`<div class="toolbar">
    <span class="grow muted">${_("Size of the pictures")}</span>
    <${IconButton} class="repeatable" icon="minus" label=${_("Smaller pictures")} disabled=${tileScale.value <= 1} onClick=${() => tileScale.value--} />
    <${IconButton} class="repeatable" icon="plus" label=${_("Larger pictures")} disabled=${tileScale.value >= MAX_TILE_SCALE} onClick=${() => tileScale.value++} />
  </div>`;

/** A thumbnail has too few pixels to be enlarged. @param {{ piece: Piece }} props */
const TileImage = ({ piece }) => html`<${tileScale.value > 1 ? Heads : Thumbnail} piece=${piece} />`;

/** @param {GradesData} data @returns {Section[]} */
const getSections = (data) =>
  [
    { title: _("Unsorted, best first"), items: data.unsorted, grade: null },
    ...data.grades.map((grade, index) => ({ title: grade, items: data.graded[index], grade })),
    { title: _("Reference corks"), items: data.references, grade: undefined },
    { title: _("Cannot be used"), items: data.refused, grade: undefined },
  ].filter(({ items, grade }) => grade || items.length);

/** @param {Piece} piece */
const renderTile = (piece) =>
  html`${piece.trouble ? html`<p class="unusable"><b>${piece.id}</b>${piece.trouble}</p>` : html`<${TileImage} piece=${piece} />`}
    ${piece.exception && html`<span class="pin" title=${_("Placed by hand")}><${Icon} name="pin" /></span>`}
    ${piece.reference && !piece.trouble && html`<span class="badge taught">${_("Reference")} ${piece.number}</span>`}`;

/** Returns a function that gives the props of a grade's drop target. @param {(grade: string | null) => void} onDrop */
function useDropTargets(onDrop) {
  const [hoveredGrade, setHoveredGrade] = useState(/** @type {string | null | undefined} */ (undefined));
  const hasPieces = (/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes(PIECES_MIME_TYPE);
  return (/** @type {string | null} */ grade) => ({
    class: grade === hoveredGrade ? "drop-target" : "",
    onDragOver(/** @type {DragEvent} */ event) {
      if (!hasPieces(event)) return;
      event.preventDefault();
      setHoveredGrade(grade);
    },
    onDragLeave: () => setHoveredGrade(undefined),
    onDrop(/** @type {DragEvent} */ event) {
      setHoveredGrade(undefined);
      if (hasPieces(event)) onDrop(grade);
    },
  });
}

/** @param {{ data: GradesData }} props */
function GradesEditor({ data }) {
  const { grades } = data;
  const grid = useRef(/** @type {import("../grid.js").GridHandle | null} */ (null));
  const editor = useBoundaryEditor(data);
  const { preview } = editor;
  const sections = useMemo(() => (preview ? getPreviewSections(preview) : getSections(data)), [preview, data]);
  const selection = useSelection(sections);
  const getDropProps = useDropTargets(moveSelected);
  useLayoutEffect(() => void (preview && grid.current?.element.scrollTo(0, 0)), [preview]);

  /** After moving a single piece, selects the next. @param {string | null} grade */
  async function moveSelected(grade) {
    const pieces = selection.selected.filter((piece) => piece.movable);
    if (!pieces.length || editor.position) return;
    const next = pieces.length === 1 ? selection.getNext(pieces[0]) : undefined;
    if (await sendProductCommand("pieces/refile", { ids: pieces.map(({ id }) => id), grade }))
      selection.select(next?.id);
  }

  /** @param {Piece} piece */
  async function openPiece(piece) {
    const lastPiece = await openCloseUp(piece, selection.items, grades);
    if (lastPiece) selection.select(lastPiece.id, { shouldScroll: true });
  }

  /** @param {DragEvent} event @param {Piece} piece */
  function startDrag(event, piece) {
    if (!piece.movable || !event.dataTransfer) return event.preventDefault();
    if (!selection.selected.includes(piece)) selection.select(piece.id);
    event.dataTransfer.setData(PIECES_MIME_TYPE, piece.id);
    event.dataTransfer.effectAllowed = "move";
  }

  /** @param {KeyboardEvent} event */
  function handleGridKeyDown(event) {
    handleGradeShortcut(event, grades, moveSelected);
    editor.cancelOnEscape(event);
  }

  /** @param {Section} section */
  function renderHeading({ title, items, grade }) {
    const heading = html`<h2>${title}</h2>${!preview && html`<span class="muted">${formatNumber(items.length)}</span>`}`;
    if (!grade) return heading;
    const index = grades.indexOf(grade);
    return html`<div class="grade-heading" style=${getTintStyle(index, grades.length)}>
      ${heading}
      <${IconButton} icon="pencil" label=${_("Change the grade {grade}", { grade })} onClick=${() => editGrade(grades, index)} />
      <hr />
      ${index > 0 && html`<${Button} class="small" data-target=${grade} onClick=${() => editor.move(index - 1, 0)}>${_("Move this line")}<//>`}
    </div>`;
  }

  function renderSidebar() {
    if (preview) return html`<${BoundaryCard} editor=${editor} preview=${preview} />`;
    if (!selection.selected.length) return html`<${NextSteps} ...${data} />`;
    return html`<${SelectionCard} pieces=${selection.selected} grades=${grades} onMove=${moveSelected} onOpen=${openPiece} onClose=${() => selection.select()} />`;
  }

  const scrollToGrade = (/** @type {string} */ grade) =>
    grid.current?.scrollToSection(sections.find((section) => section.grade === grade));
  return html`${grades.length > 0 && html`<${GradeBar} data=${data} editor=${editor} getDropProps=${getDropProps} onSelect=${scrollToGrade} />`}
    <${Grid} ref=${grid} scale=${tileScale.value} label=${_("Pieces, best first")} sections=${sections} selection=${selection} renderHeading=${renderHeading} renderTile=${renderTile}
      getRowProps=${(/** @type {Section} */ section) => (section.grade === undefined ? { class: section.class } : getDropProps(section.grade))}
      onOpen=${openPiece} onKeyDown=${handleGridKeyDown} onDragStart=${startDrag} />
    <aside class="stack" onKeyDown=${editor.cancelOnEscape}>${renderSidebar()}<${ZoomControl} /></aside>`;
}

const Welcome = () =>
  html`<div class="welcome">
    <${EmptyState} title=${_("Start with photos of your corks")}
      text=${_("Drop two photos of a tray here, one of each side. Photos of single corks work too. They need not be sorted: they will line up from best to worst.")}>
      <${Button} class="primary large" icon="plus" onClick=${() => pickPhotos(addPhotos)}>${_("Choose photos")}<//>
      <${Button} class="large" icon="camera" onClick=${openRig}>${_("Use the rig")}<//>
      <${Button} class="large" onClick=${importProduct}>${_("Import a product…")}<//>
    <//>
  </div>`;

export function GradesScreen() {
  const resource = useResource(product.value && "grades", withProduct());
  const renderData = (/** @type {GradesData} */ data) =>
    data.count ? html`<${GradesEditor} data=${data} />` : html`<${Welcome} />`;
  return html`<${DropZone} class="screen grades" onPhotos=${addPhotos}>${product.value ? renderResource(resource, renderData) : html`<${Welcome} />`}<//>`;
}
