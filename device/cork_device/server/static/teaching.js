// Collecting samples of a grade, reference corks and unsorted pieces.

import { Button, ListButton } from "/shared/components.js";
import { confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { getRoleName, getRunName, revertUndo } from "./corrections.js";
import { GradeKeys } from "./piece.js";
import { getState, sendCommand } from "./rig.js";

/** @param {string} runId */
async function undoRun(runId) {
  // The count that the operator confirmed. The rig rejects the request if the run has grown since.
  let count = 0;
  function getMessage() {
    const run = getState().last_run;
    if (run?.id !== runId) return null;
    count = run.count;
    return _("Samples of {grade} that will be removed: {count}.", {
      grade: getRunName(run),
      count,
    });
  }
  if (await confirmAction(_("Undo the last teaching run?"), getMessage, _("Undo run")))
    await sendCommand("undo_run", { run: runId, count });
}

export function RunActions() {
  const { last_run: run, last_undo: undo } = getState();
  return html`${undo?.run && html`<${Button} icon="redo" data-target=${undo.id} onClick=${() => revertUndo(undo)}>${_("Take back")}<//>`}
    <${Button} icon="undo" disabled=${!run} onClick=${() => run && undoRun(run.id)}>${_("Undo run")}<//>`;
}

/** @param {{ close: () => void }} props */
function TeachingDialog({ close }) {
  const { samples, collected } = getState();
  const teach = async (/** @type {string} */ grade) => (await sendCommand("teach", { grade })) && close();
  /** @param {string} role @param {string} purpose */
  const renderRole = (role, purpose) =>
    html`<${ListButton} title="${getRoleName(role)} (${formatNumber(collected[role] ?? 0)})" detail=${purpose}
      aria-label=${getRoleName(role)} onClick=${async () => (await sendCommand("collect", { role })) && close()} />`;
  return html`<${Dialog} title=${_("Teach")} class="teach">
    <p>${_("Pick a grade, then show the rig pieces that were sorted as that grade.")}</p>
    <${GradeKeys} counts=${samples} onSelect=${teach} />
    <div class="two-columns">
      ${renderRole("reference", _("About seven, kept to check the camera"))}
      ${renderRole("unsorted", _("To be sorted later, on the laptop"))}
    </div>
    <div class="button-row"><${RunActions} /></div>
  <//>`;
}

export const openTeaching = () => openDialog(TeachingDialog);
