// The rig's dialog: its status, and the commands that the owner gives from the laptop.

import { Button } from "/shared/components.js";
import { confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { Field, Select } from "/shared/forms.js";
import { sleep } from "/shared/http.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, useEffect, useState } from "/shared/preact.js";
import { waitForPointerRelease } from "/shared/tap-guard.js";
import {
  getJson,
  openForm,
  postJson,
  selectProduct,
  sendCommand,
  sendProductCommand,
  setup,
  withProduct,
  workspace,
} from "./api.js";
import { runJob } from "./jobs.js";
import { pickFiles } from "./photos.js";

/** @import { Rig, Upload } from "./types.js" */
/** @typedef {{ label: string, run: () => unknown, isPrimary?: boolean }} Action */

const POLL_INTERVAL_MS = 3000;
const [SIMULATED_PIECE_COUNT, SIMULATED_REFERENCE_COUNT] = [60, 7];

/** @param {string} op @param {object} fields */
export const sendRigCommand = (op, fields = {}) => sendCommand("rig/do", { op, fields });

/** Returns the rig's status (null before the first response; `absent` gives the reason if it is) and its reload function. */
export function useRig() {
  const [rig, setRig] = useState(/** @type {Rig | null} */ (null));
  async function reloadRig() {
    const status = await getJson("rig", withProduct()).catch((error) => ({ absent: error.message }));
    await waitForPointerRelease();
    setRig(status);
  }
  return { rig, reloadRig };
}

/** Returns the progress of the reference check, or null if none is running. @param {Rig} rig */
const getCheck = ({ references }) =>
  references?.shown == null ? null : { shown: references.shown, count: references.count };

/** @param {Rig} rig */
function formatActivity(rig) {
  const { collecting, teaching, lot } = rig;
  const [check, count] = [getCheck(rig), formatNumber(rig.collected ?? 0)];
  if (check)
    return _("It is being checked. Show it reference cork {count} of {pieces}.", {
      count: check.shown + 1,
      pieces: check.count,
    });
  if (collecting === "unsorted")
    return _("It is taking unsorted pieces, and has {count}. Feed it corks of all kinds, and then pull.", { count });
  if (collecting)
    return _("It is taking reference corks, and has {count}. Feed it one cork of each grade, and then pull.", {
      count,
    });
  if (teaching) return _("It is taking samples of grade {grade}.", { grade: teaching });
  if (lot)
    return _("It is grading lot {lot}. Pieces so far: {count}.", { lot: lot.name, count: formatNumber(lot.pieces) });
  if (rig.references?.is_due) return _("It must see the reference corks before it can grade.");
  return rig.can_grade
    ? _("It is ready to grade.")
    : _("It has no model yet. Let it take unsorted pieces to learn from.");
}

function startLot() {
  const fields = html`<${Field} label=${_("Name of the lot")} name="name" required />`;
  return openForm(_("Start a lot"), _("Start"), fields, async ({ name }) => {
    const start = (/** @type {string} */ mode) => postJson("rig/do", { op: "start_lot", fields: { name, mode } });
    const { earlier } = await getJson("rig/lot", { name });
    if (!earlier) return start("new");
    const label = _("This name was used before (pieces: {count}).", { count: formatNumber(earlier.piece_count) });
    const options = [
      ["continue", _("Continue that lot")],
      ["new", _("Begin a new lot")],
    ];
    const choice = html`<${Field} as=${Select} label=${label} name="mode" options=${options}
      defaultValue=${earlier.is_recent ? "continue" : "new"} />`;
    return openForm(_("Start a lot"), _("Start"), choice, ({ mode }) => start(mode));
  });
}

/** @param {{ id: string, name: string }} lot */
const endLot = async ({ id, name }) =>
  (await confirmAction(
    _("End lot {lot}?", { lot: name }),
    _("Later pieces will not count in it."),
    _("End the lot"),
  )) && sendRigCommand("end_lot", { lot: id });

/** @param {Rig} rig @returns {(Action | false | undefined)[]} */
function getModeActions(rig) {
  const { lot, references, can_grade: canGrade, unpulled } = rig;
  if (getCheck(rig)) return [{ label: _("Stop the check"), run: () => sendRigCommand("cancel_check") }];
  if (rig.collecting || rig.teaching) return [{ label: _("Stop taking samples"), run: () => sendRigCommand("teach") }];
  const check = references && {
    label: _("Check with reference corks"),
    run: () => sendRigCommand("start_check"),
    isPrimary: references.is_due,
  };
  if (lot) return [check, { label: _("End the lot"), run: () => endLot(lot) }];
  return [
    {
      label: _("Take unsorted pieces"),
      run: () => sendRigCommand("collect", { role: "unsorted" }),
      isPrimary: !canGrade && !unpulled,
    },
    check || { label: _("Take reference corks"), run: () => sendRigCommand("collect", { role: "reference" }) },
    canGrade && { label: _("Start a lot"), run: startLot, isPrimary: !unpulled && !references?.is_due },
  ];
}

/** Returns how many pieces a simulated rig should be fed next. @param {Rig} rig */
function getFeedCount(rig) {
  const check = getCheck(rig);
  if (check) return check.count - check.shown;
  if (rig.collecting === "reference") return SIMULATED_REFERENCE_COUNT;
  return rig.collecting || rig.teaching || rig.lot ? SIMULATED_PIECE_COUNT : 0;
}

/** @param {{ rig: Rig, reloadRig: () => void, pull: (path: string, uploads?: Upload[]) => void }} props */
function RigStatus({ rig, reloadRig, pull }) {
  // Only a stick that the server reads itself gets the receipt, which lets the rig evict what was pulled.
  const pullFromStick = () =>
    rig.has_stick ? pull("rig/stick") : pickFiles(setup.export_suffix, (uploads) => pull("rig/stick", uploads));
  const usbButton = html`<${Button} class=${rig.has_stick && rig.absent && "primary"} onClick=${pullFromStick}>${_("Pull from a USB stick")}<//>`;
  if (rig.absent) {
    return html`<p class="callout unsure">${capitalize(rig.absent)}</p>
      <p class="hint">${_("You need no rig to sort, train, or grade trays from photos.")}</p>${usbButton}`;
  }
  const renderAction = (/** @type {Action | false | undefined} */ action) =>
    action &&
    html`<${Button} key=${action.label} class=${action.isPrimary && "primary"} onClick=${() => Promise.resolve(action.run()).then(reloadRig)}>${action.label}<//>`;
  const name = rig.product?.name;
  const count = rig.simulated ? getFeedCount(rig) : 0;
  const isPullNext = rig.unpulled > 0 && !getCheck(rig);
  const feed = () => runJob(_("Feeding the simulated rig"), "rig/feed", { count });
  const oldNames = html`<div class="toolbar">
    <p class="callout grow">${_("The rig still has the old names.")}</p>
    ${renderAction({ label: _("Send the new names"), run: () => sendProductCommand("rig/names") })}
  </div>`;
  return html`<div class="card">
      <h2>${rig.name}<span class="muted"> · ${rig.picked}</span></h2>
      <p role="status">${formatActivity(rig)}</p>
      ${rig.references?.outcome && html`<p class="hint">${_("Last check: {name}", { name: rig.references.outcome })}</p>`}
    </div>
    ${rig.troubles.map((text) => html`<p class="callout unsure hint">${capitalize(text)}</p>`)}
    ${rig.product?.has_old_names && oldNames}
    ${name && name !== rig.picked && renderAction({ label: _("Switch the rig to {product}", { product: name }), run: () => sendRigCommand("pick_product", { name }) })}
    <div class="actions even">${getModeActions(rig).map(renderAction)}</div>
    ${count > 0 && renderAction({ label: _("Feed the simulated rig {count} pieces", { count }), run: feed, isPrimary: !isPullNext })}
    <p class="hint">${_("Pieces that are not pulled yet: {count}", { count: formatNumber(rig.unpulled) })}</p>
    <div class="actions even">${usbButton}<${Button} class=${isPullNext && "primary"} onClick=${() => pull("rig/pull")}>${_("Pull from the rig")}<//></div>`;
}

/** @param {{ close: import("/shared/dialog.js").Close }} props */
function RigDialog({ close }) {
  const { rig, reloadRig } = useRig();
  useEffect(() => {
    let isMounted = true;
    (async () => {
      // A running job may hold the serial port.
      for (; isMounted; await sleep(POLL_INTERVAL_MS))
        if (!document.hidden && !workspace.value.jobs.length) await reloadRig();
    })();
    return () => (isMounted = false);
  }, []);

  /** @param {string} path @param {Upload[]} [uploads] */
  async function pull(path, uploads) {
    await close();
    const previousProducts = workspace.value.products;
    await runJob(_("Pulling"), path, {}, uploads);
    const added = workspace.value.products.find((name) => !previousProducts.includes(name));
    if (added) selectProduct(added);
  }

  return html`<${Dialog} title=${_("The rig")} class="compact rig">
    <div class="stack">${rig ? html`<${RigStatus} rig=${rig} reloadRig=${reloadRig} pull=${pull} />` : html`<p class="muted">${_("Looking for the rig")}</p>`}</div>
  <//>`;
}

export const openRig = () => openDialog(RigDialog);
