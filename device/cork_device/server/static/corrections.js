// Correcting, undoing and restoring logged pieces. Changing an ended lot needs a confirmation that names it.

import { confirmAction } from "/shared/dialog.js";
import { _, formatNumber } from "/shared/i18n.js";
import { showToast } from "/shared/toast.js";
import { getState, sendCommand } from "./rig.js";

/** @import { Lot, Piece, Tray, Undo } from "./types.js" */

/** @param {string} role */
export const getRoleName = (role) => (role === "reference" ? _("Reference corks") : _("Unsorted"));
/** @param {{ grade: string, role: string | null }} run */
export const getRunName = (run) => (run.role ? getRoleName(run.role) : run.grade);

/** @param {string} operation @param {object} fields @param {Lot | null} endedLot */
async function sendChange(operation, fields, endedLot) {
  if (endedLot) {
    const title = _("Change lot {lot}, which has ended?", { lot: endedLot.name });
    const message = _("Its report will change, and will say that the lot was amended.");
    if (!(await confirmAction(title, message, _("Change the lot")))) return null;
  }
  return sendCommand(operation, { ...fields, ended_lot: endedLot?.id ?? null });
}

/** @param {Piece} piece @param {string} grade */
export async function correctGrade(piece, grade) {
  const response = await sendChange("correct", { piece: piece.id, grade }, piece.ended_lot);
  if (response?.result === false) showToast(_("the grade is logged, but the piece is not kept as a sample"), "success");
  return response;
}

/** @param {Piece} piece */
export const undoPiece = (piece) => sendChange("undo_piece", { piece: piece.id }, piece.ended_lot);

/** @param {Tray} tray @param {Piece[]} pieces those that still count */
export async function undoTray(tray, pieces) {
  const [{ ended_lot: endedLot }] = pieces;
  const message = _("Corks that will no longer count: {count}.", { count: formatNumber(pieces.length) });
  if (endedLot || (await confirmAction(_("Undo the whole tray?"), message, _("Undo tray")))) {
    await sendChange("undo_tray", { tray: tray.id }, endedLot);
  }
}

/** @param {Undo} undo */
export async function revertUndo({ id, pieces, ended_lot: endedLot, run }) {
  const count = formatNumber(pieces);
  const message = run
    ? _("Samples of {grade} that will come back: {count}.", { grade: getRunName(run), count })
    : _("Pieces that will count again: {count}.", { count });
  if (endedLot || (await confirmAction(_("Take the undo back?"), message, _("Take back")))) {
    await sendChange("take_back", { change: id }, endedLot);
  }
}

/** @param {Piece} piece */
export function revertLastChange(piece) {
  const undo = getState().last_undo;
  if (undo && undo.id === piece.last_change && undo.pieces > 1) return revertUndo(undo);
  return sendChange("take_back", { change: piece.last_change }, piece.ended_lot);
}
