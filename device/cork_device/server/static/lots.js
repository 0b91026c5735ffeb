// Starting and ending a lot.

import { Button, ListButton } from "/shared/components.js";
import { confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { promptText } from "./keyboard.js";
import { getState, sendCommand } from "./rig.js";

export function countPieces() {
  const { grades, unsure, refused } = getState().counts;
  return Object.values(grades).reduce((total, count) => total + count, unsure + refused);
}

/**
 * The report needs the origin, because a lot that the rig sorted contains the model's own errors.
 * @param {{ name: string, earlier: import("./types.js").EarlierLot | null, start: (origin: string, mode: string) => Promise<unknown>, close: () => void }} props
 */
function OriginDialog({ name, earlier, start, close }) {
  const [mode, setMode] = useState(earlier?.is_recent ? "continue" : "new");
  const count = formatNumber(earlier?.piece_count ?? 0);
  return html`<${Dialog} title=${_("Where does lot {lot} come from?", { lot: name })} class="compact">
    ${
      earlier &&
      html`<p class="callout">${_("This name was used before (pieces: {count}).", { count })}</p>
      <div class="segmented">
        <${Button} aria-pressed=${mode === "continue"} onClick=${() => setMode("continue")}>${_("Continue that lot")}<//>
        <${Button} aria-pressed=${mode === "new"} onClick=${() => setMode("new")}>${_("Begin a new lot")}<//>
      </div>`
    }
    <div class="list">
      <${ListButton} title=${_("As received")} detail=${_("No rig has sorted it")} onClick=${() => start("received", mode).then(close)} />
      <${ListButton} title=${_("Sorted by the rig")} detail=${_("Pieces that the rig put in one bin or a few")}
        onClick=${() => start("sorted", mode).then(close)} />
    </div>
  <//>`;
}

export const startLot = () =>
  promptText(_("Name of the lot"), "", _("Start lot"), async (name) => {
    const earlier = await sendCommand("find_lot", { name });
    // Kept outside the dialog, which the user may dismiss while the request is pending.
    let started = null;
    const start = (/** @type {string} */ origin, /** @type {string} */ mode) =>
      (started = sendCommand("start_lot", { name, origin, mode }));
    if (earlier) await openDialog(OriginDialog, { name, earlier: earlier.result, start });
    return started;
  });

/** @param {import("./types.js").Lot} lot */
export async function endLot({ id, name }) {
  function getMessage() {
    const counts = { pieces: formatNumber(countPieces()), unsure: formatNumber(getState().counts.unsure) };
    return getState().lot?.id === id
      ? _("Pieces: {pieces}. Still unsure: {unsure}. The counts go back to zero.", counts)
      : null;
  }
  if (await confirmAction(_("End lot {lot}?", { lot: name }), getMessage, _("End lot")))
    await sendCommand("end_lot", { lot: id });
}
