// The phone's job, as both the phone and the workbench describe it.

import { _ } from "./i18n.js";

/** @typedef {{ kind: "lot" | "samples" | "trace", product: string, lot: string, lot_id: string | null, grade: string | null }} CaptureJob */
/** @typedef {{ position: string | null, origin: string | null }} TracedCork `origin` names its lot, tray and grade */
/**
 * `advice`, `summary` and `traced` are about the last photo.
 * @typedef {{ job: CaptureJob | null, revision: number, has_first_side: boolean, tray: { id: string, number: number } | null,
 *   advice: string | null, summary: string | null, traced: TracedCork[] }} Capture
 */

/** @param {CaptureJob} job */
export function formatJob({ kind, product, lot, grade }) {
  if (kind === "lot") return _("Lot {lot}", { lot });
  return kind === "trace"
    ? _("Trace corks")
    : _("Samples of {product}: {grade}", { product, grade: grade ?? _("Unsorted") });
}
