// Single pieces: the result card, the grade keys, and the list of unsure pieces.

import { Button, classNames, FitText, Icon } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { _, capitalize, formatDate, formatMillimetres, formatNumber } from "/shared/i18n.js";
import { html, useSignal, useState } from "/shared/preact.js";
import { correctGrade, revertLastChange, undoPiece } from "./corrections.js";
import { getState, useQuery } from "./rig.js";

/** @import { Close } from "/shared/dialog.js" */
/** @import { Piece } from "./types.js" */

/** @param {Piece} piece */
const isCorrectable = (piece) => !piece.undone && piece.status !== "refused" && piece.role !== "reference";
/** @param {Piece} piece */
const isUnresolved = (piece) => piece.status === "unsure" && piece.final_grade === null;
/** @param {Piece} piece */
const formatTime = (piece) => formatDate(piece.time_ms, { timeStyle: "medium" });

/** `status` is the class that sets the colour; `icon` and `label` convey the same without it. @param {Piece} piece */
export function getPieceStatus(piece) {
  if (piece.undone) return { status: "undone", icon: "undo", label: _("Undone") };
  if (piece.status === "refused") return { status: "refused", icon: "cross", label: _("Refused") };
  if (isUnresolved(piece)) return { status: "unsure", icon: "question", label: _("Unsure") };
  if (piece.status === "taught") {
    const role = piece.role === "reference" ? _("Reference") : _("Unsorted");
    return { status: "taught", icon: "plus", label: piece.correction ?? piece.grade ?? role };
  }
  return { status: "graded", icon: piece.correction ? "pencil" : "check", label: piece.final_grade ?? "" };
}

/** Returns the bin that the piece goes to, if it has one. @param {Piece} piece */
function getBin(piece) {
  const { product } = getState();
  if (getPieceStatus(piece).status !== "graded") return null;
  return piece.correction ? product.bins[product.grades.indexOf(piece.correction)] : piece.bin;
}

/** @param {Piece} piece */
function formatHeadline(piece) {
  if (piece.undone) return _("It does not count");
  if (piece.status === "taught") return _("Kept as a sample");
  return isUnresolved(piece) && _("Best guess: {grade}", { grade: piece.grade });
}

/** @param {Piece} piece */
const getReason = ({ reason, correction, undone }) => !correction && !undone && reason;

/** @param {Piece} piece */
function formatDetails({ status, grade, correction, confidence, diameter_um, ovality_um, ended_lot, seen_before }) {
  const formatSize = (/** @type {number | null} */ microns) =>
    formatMillimetres(microns ?? 0).replace(" mm", "\u00a0mm");
  return [
    status === "graded" && !correction && _("{percent}% sure", { percent: formatNumber(100 * (confidence ?? 0)) }),
    correction && grade && _("Set by the operator (was {grade})", { grade }),
    diameter_um !== null && `Ø ${formatSize(diameter_um)}, ${_("ovality {size}", { size: formatSize(ovality_um) })}`,
    seen_before && _("Seen before; it counts once"),
    ended_lot && _("Lot {lot} has ended", { lot: ended_lot.name }),
  ].filter(Boolean);
}

/** @param {{ src: string }} props */
function Head({ src }) {
  const [isMissing, setMissing] = useState(false);
  return html`<div class="head">${!isMissing && html`<img alt="" loading="lazy" src=${src} onError=${() => setMissing(true)} />`}</div>`;
}

/** @param {{ piece: Piece }} props */
const Heads = ({ piece }) =>
  html`<div class="heads" key=${piece.id}>${[0, 1].map((side) => html`<${Head} src="api/head/${piece.id}/${side}" />`)}</div>`;

/** @param {{ piece: Piece }} props */
export function PieceCard({ piece }) {
  const { status, icon, label } = getPieceStatus(piece);
  const version = `${piece.id} ${piece.last_change}`;
  const [bin, reason] = [getBin(piece), getReason(piece)];
  // A new key restarts the verdict's animation.
  return html`<div class=${classNames("card", status, reason && "with-reason")} data-target=${version}>
    <div class="banner" key=${version}>
      <div class="verdict"><${Icon} name=${icon} /><${FitText} as="strong">${label}<//></div>
      ${bin && html`<p class="bin" aria-label=${_("Bin {bin}", { bin })}><small>${_("Bin")} </small>${bin}</p>`}
    </div>
    <${Heads} piece=${piece} />
    <${FitText} class="details">
      <b>${formatHeadline(piece)}</b>${reason && html`<p class="reason">${capitalize(reason)}</p>`}
      ${!piece.undone && formatDetails(piece).map((line) => html`<p>${line}</p>`)}
    <//>
    <div class="undo-actions">
      <${Button} icon="undo" disabled=${piece.undone} onClick=${() => undoPiece(piece)}>${_("Undo")}<//>
      ${piece.last_change && html`<${Button} icon="redo" onClick=${() => revertLastChange(piece)}>${_("Take back")}<//>`}
    </div>
  </div>`;
}

/** `fraction` is the length of the key's bar. @param {{ label: string, count?: number, fraction: number }} props */
export const GradeKey = ({ label, count, fraction, ...props }) =>
  html`<${Button} aria-label=${label} style=${{ "--fraction": fraction }} ...${props}>
    <${FitText} as="b">${label}<//>${count !== undefined && html`<span>${formatNumber(count)}</span>`}
  <//>`;

/**
 * A key for each grade, disabled without `onSelect`. `target` identifies what the keys act on.
 * @param {{ counts?: Record<string, number>, selected?: string, predicted?: string, target?: string, onSelect?: (grade: string) => void }} props
 */
export function GradeKeys({ counts, selected, predicted, target = "", onSelect }) {
  const maxCount = Math.max(1, ...Object.values(counts ?? {}));
  const keys = getState().product.grades.map((grade) => {
    const count = counts && (Object.hasOwn(counts, grade) ? counts[grade] : 0);
    return html`<${GradeKey} key=${grade} label=${grade} count=${count} fraction=${(count ?? 0) / maxCount} disabled=${!onSelect}
      class=${grade === predicted && "predicted"} aria-pressed=${grade === selected} onClick=${() => onSelect?.(grade)} />`;
  });
  return html`<div class="grade-keys" data-target=${target}>${keys}</div>`;
}

/** @param {{ piece?: Piece, counts?: Record<string, number>, onCorrected?: () => void }} props */
export function CorrectionKeys({ piece, counts, onCorrected }) {
  if (!piece || !isCorrectable(piece)) return html`<${GradeKeys} counts=${counts} />`;
  const selected = piece.status === "taught" ? (piece.correction ?? piece.grade) : piece.final_grade;
  // Selecting the current grade is not a correction, and creates no sample.
  const correct = async (/** @type {string} */ grade) =>
    (grade === selected || (await correctGrade(piece, grade))) && onCorrected?.();
  return html`<${GradeKeys} counts=${counts} selected=${selected} predicted=${isUnresolved(piece) && piece.grade}
    target=${piece.id} onSelect=${correct} />`;
}

/** @param {Piece} [piece] */
export function getCorrectionHint(piece) {
  if (!piece || !isCorrectable(piece)) return "";
  return isUnresolved(piece) ? _("Tap its grade to settle it") : _("Tap a grade to correct it");
}

/** Stays on its piece while later ones are graded. @param {{ initialPiece: Piece, close: Close }} props */
function PieceDialog({ initialPiece, close }) {
  const piece = useQuery("piece", () => ({ piece: initialPiece.id }), initialPiece);
  const title = piece.place
    ? _("Cork {place}", { place: piece.place })
    : _("Piece taken at {time}", { time: formatTime(piece) });
  return html`<${Dialog} title=${title} class="piece">
    <${PieceCard} piece=${piece} />
    <p class="hint">${getCorrectionHint(piece)}</p>
    <${CorrectionKeys} piece=${piece} onCorrected=${close} />
  <//>`;
}

/** @param {Piece} piece */
export const openPiece = (piece) => openDialog(PieceDialog, { initialPiece: piece });

/** @param {Piece} piece */
const renderTile = (piece) =>
  html`<${Button} key=${piece.id} class="tile" data-target=${piece.id} onClick=${() => openPiece(piece)}>
    <${Heads} piece=${piece} />
    <span>${_("Best guess: {grade}", { grade: piece.grade })}</span><small>${piece.place ?? formatTime(piece)}</small>
  <//>`;

export function UnsureDialog() {
  // The current page is first. Each starts before the piece with id `before`, after `offset` newer pieces.
  const pages = useSignal([{ before: /** @type {string | null} */ (null), offset: 0 }]);
  const pieces = useQuery("unsure", () => ({ before: pages.value[0].before }), /** @type {Piece[] | null} */ (null));
  if (!pieces) return html`<${Dialog} title=${_("Unsure pieces")} />`;
  const offset = pages.value[0].offset + pieces.length;
  const showOlder = () => (pages.value = [{ before: pieces[pieces.length - 1].id, offset }, ...pages.value]);
  return html`<${Dialog} title=${_("Unsure pieces")}>
    ${pieces.length ? html`<div class="tiles">${pieces.map(renderTile)}</div>` : html`<p>${_("No unsure piece is waiting.")}</p>`}
    <div class="button-row">
      ${pages.value.length > 1 && html`<${Button} onClick=${() => (pages.value = pages.value.slice(1))}>${_("Newer")}<//>`}
      ${pieces.length > 0 && offset < getState().counts.unsure && html`<${Button} onClick=${showOlder}>${_("Older")}<//>`}
    </div>
  <//>`;
}
