// The last tray, on the shared picking screen.

import { Button } from "/shared/components.js";
import { _ } from "/shared/i18n.js";
import { TrayPicker } from "/shared/picking.js";
import { html } from "/shared/preact.js";
import { revertUndo, undoTray } from "./corrections.js";
import { CorrectionKeys, getCorrectionHint, PieceCard } from "./piece.js";
import { getState, request } from "./rig.js";

/** @import { Piece, Tray } from "./types.js" */

/** @param {Tray} tray */
const getCountedPieces = (tray) => tray.corks.flatMap(({ piece }) => (piece && !piece.undone ? [piece] : []));

/** @param {{ piece: Piece, close: () => void }} props */
const CorkDetails = ({ piece, close }) =>
  html`<${PieceCard} piece=${piece} />
    <p class="hint">${getCorrectionHint(piece)}</p>
    <${CorrectionKeys} piece=${piece} onCorrected=${close} />`;

/** @param {{ tray: Tray }} props */
export function TrayCard({ tray }) {
  const [pieces, { product, last_undo: undo }] = [getCountedPieces(tray), getState()];
  const action =
    !pieces.length && undo && tray.corks.some(({ piece }) => piece?.last_change === undo.id)
      ? html`<${Button} key="revert" class="tray-undo" onClick=${() => revertUndo(undo)}>${_("Take back")}<//>`
      : html`<${Button} class="tray-undo" disabled=${!pieces.length} onClick=${() => undoTray(tray, pieces)}>${_("Undo tray")}<//>`;
  const bins = product.grades.map((grade, index) => [grade, product.bins[index]]);
  return html`<${TrayPicker} key=${tray.id} tray=${tray} bins=${bins} pictureUrl="api/tray/${tray.id}" request=${request}
    CorkDetails=${CorkDetails}>${action}<//>`;
}

/** Returns the tray's advice, or a reason that holds back more than half of its corks. @param {Tray} tray */
export function findMajorityReason(tray) {
  if (tray.advice) return tray.advice;
  const reasons = getCountedPieces(tray).map((piece) => (piece.final_grade ? null : piece.reason));
  return reasons.find((reason) => reason && 2 * reasons.filter((other) => other === reason).length > tray.corks.length);
}
