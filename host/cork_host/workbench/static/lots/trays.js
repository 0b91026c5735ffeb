// A lot's trays, each on the picking screen, and the form for the grades' bins.

import { Button } from "/shared/components.js";
import { Field, Select } from "/shared/forms.js";
import { _ } from "/shared/i18n.js";
import { html, signal, useState } from "/shared/preact.js";
import { StoredTrayPicker } from "/shared/stored-tray.js";
import { getJson, openForm, postJson, refresh, useResource, workspace } from "../api.js";
import { EmptyState, renderResource } from "../components.js";

/** @import { Bins, Request } from "/shared/picking.js" */
/** @typedef {{ id: string, number: number, name: string | null }} TrayEntry */

// The workspace's revision does not cover the bins.
const binsRevision = signal(0);

/** @type {Request} */
const request = (path, { body } = {}) => (body ? postJson(path, body) : getJson(path));

/** @param {string} trayId */
async function editBins(trayId) {
  /** @type {{ bins: Bins }} */
  const { bins } = await getJson(`trays/${trayId}`);
  const fields = html`<p class="muted">${_("Give several grades the same number to pick them into one bin.")}</p>
    <div class="two-columns">
      ${bins.map(([grade, bin], index) => html`<${Field} label=${grade} name=${index} type="number" min="1" max="99" required defaultValue=${bin} />`)}
    </div>`;
  await openForm(_("Bins"), _("Save"), fields, (values) =>
    postJson("lots/bins", {
      tray: trayId,
      bins: Object.fromEntries(bins.map(([grade], index) => [grade, Number(values[index])])),
    }),
  );
  binsRevision.value++;
}

/** The picking screen of tray `trayId`. Other props go to TrayPicker. @param {{ trayId: string }} props */
export const WorkbenchPicker = ({ trayId, ...props }) =>
  html`<${StoredTrayPicker} key=${trayId} trayId=${trayId} revision="${workspace.value.revision} ${binsRevision.value}"
    request=${request} onCorrected=${refresh} ...${props}>
    <${Button} onClick=${() => editBins(trayId)}>${_("Bins")}<//>
  <//>`;

/** @param {{ lotId: string, trays: TrayEntry[] }} props */
function TrayList({ lotId, trays }) {
  const storageKey = `tray of ${lotId}`;
  const [selectedId, setSelectedId] = useState(localStorage.getItem(storageKey));
  const tray = trays.find(({ id }) => id === selectedId) ?? trays[0];
  const next = trays[trays.indexOf(tray) + 1];
  /** @param {string} id */
  function selectTray(id) {
    localStorage.setItem(storageKey, id);
    setSelectedId(id);
    // The pedal's keys must reach the picking screen.
    /** @type {HTMLElement} */ (document.activeElement).blur();
  }
  const options = trays.map(({ id, number, name }) => [
    id,
    [_("Tray {number}", { number }), name].filter(Boolean).join(" · "),
  ]);
  return html`<div class="picking-page">
    <div class="toolbar">
      <${Select} aria-label=${_("Trays")} options=${options} value=${tray.id} onSelect=${selectTray} />
      <p class="hint">${_("The space bar or a pedal moves on. Click a cork to correct it.")}</p>
    </div>
    <${WorkbenchPicker} trayId=${tray.id} finishLabel=${_("Next tray")} onFinish=${next && (() => selectTray(next.id))} />
  </div>`;
}

/** @param {{ lotId: string }} props */
export const TraysTab = ({ lotId }) =>
  renderResource(useResource("lots/trays", { lot: lotId }), ({ trays }) =>
    trays.length
      ? html`<${TrayList} lotId=${lotId} trays=${trays} />`
      : html`<${EmptyState} title=${_("This lot has no trays")} text="" />`,
  );
