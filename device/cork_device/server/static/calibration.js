// The calibration wizard. The rig decides which step is due; the operator may go back to earlier ones.

import { Button, classNames } from "/shared/components.js";
import { closeAllDialogs, confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, signal, useLayoutEffect } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { promptMillimetres } from "./keyboard.js";
import { getSetup, getState, LiveImage, sendCommand } from "./rig.js";

/** @import { CalibrationReply } from "./types.js" */
/** @typedef {{ index: number, isPending?: boolean, reply?: CalibrationReply }} WizardState */

const cancelCalibration = () => sendCommand("calibrate", { step: getSetup().cancel });

/** For a calibration that another screen or the laptop may be running. */
export async function confirmCancelCalibration() {
  const getMessage = () =>
    getState().calibration_step
      ? _("Someone may be calibrating on another screen. The steps done so far will be lost.")
      : null;
  if (await confirmAction(_("Cancel the calibration?"), getMessage, _("Stop calibrating"))) await cancelCalibration();
}

const getSteps = () => (getState().product.in_trays ? getSetup().tray_steps : getSetup().steps);
const getDueIndex = () =>
  Math.max(
    0,
    getSteps()
      .map((step) => step.name)
      .indexOf(getState().calibration_step ?? ""),
  );

/** Returns the reading `name` of each camera. @param {CalibrationReply | undefined} reply @param {string} name */
const formatReading = (reply, name) =>
  Object.entries(reply?.readings ?? {})
    .filter(([key]) => key.replace(/^camera_\d_/, "") === name)
    .map(([, value]) => formatNumber(value))
    .join(" / ");

/** Returns `state`, or the due step if the rig has gone back before it. @param {WizardState} state @returns {WizardState} */
function reconcileWithRig(state) {
  if (state.isPending || state.index <= getDueIndex()) return state;
  const advice = _("the rig has cancelled this calibration; start again from the first step");
  return { index: getDueIndex(), reply: getState().calibration_step ? undefined : { advice } };
}

/** @param {{ wizard: import("/shared/preact.js").Signal<WizardState>, runStep: (diameterUm: number | null) => unknown }} props */
function CalibrationDialog({ wizard, runStep }) {
  const state = reconcileWithRig(wizard.value);
  useLayoutEffect(() => {
    wizard.value = state;
  });
  const { index, isPending, reply } = state;
  const step = getSteps()[index];
  const [sharpness, bestSharpness] = ["sharpness", "best_sharpness"].map((name) => formatReading(reply, name));
  const isRepeat = index < getDueIndex() && !isPending;
  // The prompt closes at once: it does not await the step.
  const promptDiameter = () =>
    promptMillimetres(_("Measured diameter (mm)"), getState().product.diameter_um, (microns) =>
      Boolean(runStep(microns)),
    );
  const startStep = () => (step.asks_diameter ? promptDiameter() : runStep(null));
  return html`<${Dialog} title=${_("Calibrate")}>
    <div class="two-columns step">
      <div class="live-view"><${LiveImage} /></div>
      <div class="instructions">
        <p class="hint">${_("Step {step} of {steps}", { step: index + 1, steps: getSteps().length })}</p>
        <p class="instruction">${step.instruction}</p>
        ${reply && html`<p class=${classNames("callout", !reply.done && "error")}>${capitalize(reply.advice)}</p>`}
        ${sharpness && html`<b>${_("Sharpness: {value}", { value: sharpness })}</b>`}
        ${bestSharpness && html`<p class="hint">${_("Best so far: {value}", { value: bestSharpness })}</p>`}
      </div>
    </div>
    <div class="button-row" data-target=${index}>
      ${index > 0 && html`<${Button} disabled=${isPending} onClick=${() => (wizard.value = { index: index - 1 })}>${_("Previous step")}<//>`}
      ${isRepeat && html`<${Button} onClick=${startStep}>${_("Repeat")}<//>`}
      ${isRepeat && html`<${Button} class="primary" onClick=${() => (wizard.value = { index: index + 1 })}>${_("Next")}<//>`}
      ${!isRepeat && html`<${Button} class="primary" disabled=${isPending} onClick=${startStep}>${isPending ? _("Working…") : _("Ready")}<//>`}
    </div>
  <//>`;
}

export async function openCalibration() {
  const wizard = signal(/** @type {WizardState} */ ({ index: getDueIndex() }));
  let isOpen = true;
  // Closing the dialog cancels only a calibration of which this screen has run a step.
  let isOwner = false;

  /** @param {number | null} diameterUm */
  async function runStep(diameterUm) {
    const { index } = wizard.value;
    isOwner = true;
    wizard.value = { index, isPending: true };
    const reply = (await sendCommand("calibrate", { step: getSteps()[index].name, diameter_um: diameterUm }))?.result;
    if (reply?.calibration) {
      wizard.value = { index: 0 };
      if (isOpen) closeAllDialogs();
      showToast(reply.advice, "success");
    } else wizard.value = reply?.done && !reply.readings.by_hand ? { index: index + 1 } : { index, reply };
  }

  await openDialog(CalibrationDialog, { wizard, runStep });
  isOpen = false;
  if (isOwner && (wizard.value.isPending || getState().calibration_step)) await cancelCalibration();
}
