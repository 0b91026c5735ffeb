// The menu and its dialogs: bins, USB export, rollback, shutdown, and the list of notices.

import { Button, IconButton, ListButton } from "/shared/components.js";
import { closeAllDialogs, confirmAction, Dialog, mountDialog, openDialog } from "/shared/dialog.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html, useRef, useSignal } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { openCalibration } from "./calibration.js";
import { LanguageChoice } from "./keyboard.js";
import { CheckButton, formatCheckStatus, renderNotice, startCheck } from "./references.js";
import { getSetup, getState, isShuttingDown, sendCommand } from "./rig.js";
import { findMajorityReason } from "./tray.js";

/** @import { Model } from "./types.js" */

/** @param {Model} model */
const formatModel = ({ model_id, label }) => (label ? `${model_id} (${label})` : model_id);

/** @param {string} product @param {Model} model */
async function rollBackModel(product, model) {
  const message = _("Model {model} will grade the next pieces.", { model: formatModel(model) });
  if (!(await confirmAction(_("Go back to the previous model?"), message, _("Go back")))) return;
  if (await sendCommand("rollback", { product, to: model.model_id }))
    showToast(_("the previous model is in use again"), "success");
}

const ExportDialog = () =>
  html`<${Dialog} title=${_("Copy to a USB stick")} class="compact"><p>${_("Copying. Leave the stick in; grading goes on meanwhile.")}</p><//>`;

async function exportToUsb() {
  const { close } = mountDialog(ExportDialog);
  await sendCommand("export");
  close();
}

async function shutDown() {
  const message = _("Everything is saved, and an open lot stays open.");
  if (!(await confirmAction(_("Shut the rig down?"), message, _("Shut down")))) return;
  isShuttingDown.value = true;
  if (await sendCommand("shut_down")) closeAllDialogs();
  else isShuttingDown.value = false;
}

function BinsDialog() {
  const { product, wired_bins: wiredCount } = getState();
  // By grade, the bins that the rig has not confirmed yet. Rapid taps continue from these.
  const pendingBins = useSignal(/** @type {Map<string, number>} */ (new Map()));
  const queue = useRef(Promise.resolve());

  /** @param {string} grade @param {number} bin */
  function setBin(grade, bin) {
    pendingBins.value = new Map(pendingBins.value).set(grade, bin);
    queue.current = queue.current.then(async () => {
      await sendCommand("set_bins", { product: product.name, bins: { [grade]: bin } });
      pendingBins.value = new Map([...pendingBins.value].filter((entry) => entry[0] !== grade || entry[1] !== bin));
    });
  }

  const steppers = product.grades.map((grade, index) => {
    const bin = pendingBins.value.get(grade) ?? product.bins[index];
    const lacksPin = wiredCount !== null && bin > wiredCount && !product.in_trays;
    return html`<div key=${grade} class="stepper" data-target="${product.name} ${grade}">
      <b>${grade}${lacksPin && html`<small>${_("this bin has no pin")}</small>`}</b>
      <${IconButton} class="repeatable" icon="minus" label=${_("Lower bin for {grade}", { grade })}
        disabled=${bin <= 1} onClick=${() => setBin(grade, bin - 1)} />
      <span>${bin}</span>
      <${IconButton} class="repeatable" icon="plus" label=${_("Higher bin for {grade}", { grade })}
        disabled=${bin >= getSetup().most.bin} onClick=${() => setBin(grade, bin + 1)} />
    </div>`;
  });
  return html`<${Dialog} title=${_("Bins")}><div class="two-columns">${steppers}</div><//>`;
}

export function MenuDialog() {
  const { rig, product, replay, model, storage, references } = getState();
  const previous = product.previous_model;
  const calibrationStatus = product.calibration ? _("calibrated") : _("not calibrated yet");
  const count = formatNumber(storage.uncopied_pieces);
  return html`<${Dialog} title=${_("Menu")}>
    <${LanguageChoice} />
    <div class="two-columns">
      <${ListButton} title=${_("Calibrate")} detail=${replay ? _("a simulated rig needs none") : calibrationStatus}
        disabled=${replay} onClick=${openCalibration} />
      <${ListButton} title=${_("Check with reference corks")} detail=${formatCheckStatus(references)}
        disabled=${!references} onClick=${startCheck} />
      <${ListButton} title=${_("Bins")} detail=${_("where each grade goes")} onClick=${() => openDialog(BinsDialog)} />
      <${ListButton} title=${_("Copy to a USB stick")} onClick=${exportToUsb}
        detail=${storage.uncopied_pieces ? _("pieces not yet copied: {count}", { count }) : _("every piece is copied")} />
      <${ListButton} title=${_("Previous model")} detail=${previous ? formatModel(previous) : _("there is none")}
        disabled=${!previous} onClick=${() => previous && rollBackModel(product.name, previous)} />
    </div>
    <div class="button-row">
      <p class="hint">${rig} · ${model && product.model ? `${_("Model")} ${formatModel(product.model)}` : _("no model yet")}</p>
      ${getSetup().can_shut_down && html`<${Button} class="danger" icon="power" onClick=${shutDown}>${_("Shut down")}<//>`}
    </div>
  <//>`;
}

export function getNotices() {
  const { alerts, warnings, tray } = getState();
  const trayReason = tray && findMajorityReason(tray);
  return [...new Set([...alerts, ...warnings, ...(trayReason ? [trayReason] : [])])];
}

/** @param {{ close: () => void }} props */
export function NoticesDialog({ close }) {
  const { alerts, references } = getState();
  const dismissAlerts = async () => (await sendCommand("dismiss", { seen: alerts.length })) && close();
  return html`<${Dialog} title=${_("Notices")}>
    <div class="list">${getNotices().map(renderNotice)}</div>
    <div class="button-row" data-target=${alerts.length}>
      ${references?.due && html`<${CheckButton} />`}
      ${alerts.length > 0 && html`<${Button} class="primary" onClick=${dismissAlerts}>${_("Dismiss")}<//>`}
    </div>
  <//>`;
}
