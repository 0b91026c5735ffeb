// A lot's stored photos, and grading from a watched directory.

import { Button } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { Field } from "/shared/forms.js";
import { requireHttpError } from "/shared/http.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, useLayoutEffect, useState } from "/shared/preact.js";
import { openForm, postJson, refresh, useResource, withProduct } from "../api.js";
import { formatProblem, runJob } from "../jobs.js";
import { getLotUrl } from "./common.js";
import { WorkbenchPicker } from "./trays.js";

/** @typedef {{ tray?: { id: string, number: number }, advice?: string, problems: import("../types.js").Problem[] }} WatchState */

const POLL_INTERVAL_MS = 500;

/** @param {{ lotId: string }} props */
export function PhotosCard({ lotId }) {
  const [isPruned, setPruned] = useState(false);
  const bytes = useResource("lots/photos", { lot: lotId }).data?.bytes;
  if (!bytes || isPruned) return null;
  async function regrade() {
    const job = await runJob(_("Grading"), "lots/regrade", { lot: lotId });
    if (job) location.hash = getLotUrl(job.result.lot_id);
  }
  function prune() {
    const warning = html`<p>${_("This cannot be undone. Grades, maps and tracing stay, but the lot cannot be graded again.")}</p>`;
    return openForm(_("Delete the photos"), _("Delete the photos"), warning, async () => {
      await postJson("lots/prune", { lot: lotId });
      setPruned(true);
    });
  }
  return html`<section class="card">
    <h2>${_("Stored photos: {size} MB", { size: formatNumber(bytes / 1e6, 1) })}</h2>
    <div class="actions">
      <${Button} class="small" onClick=${regrade}>${_("Grade again, as a new version")}<//>
      <${Button} class="small" icon="cross" onClick=${prune}>${_("Delete the photos")}<//>
    </div>
  </section>`;
}

/** @param {{ directory: string, close: () => void }} props */
function WatchDialog({ directory, close }) {
  const [{ tray, advice, problems }, setState] = useState(/** @type {WatchState} */ ({ problems: [] }));
  useLayoutEffect(() => {
    let isOpen = true;
    async function pollUntilClosed() {
      while (isOpen) {
        try {
          setState(await postJson("watch/poll", {}));
        } catch (error) {
          const problem = { text: requireHttpError(error).message };
          setState((state) => ({ ...state, problems: [problem] }));
        }
        await new Promise((resolve) => setTimeout(resolve, POLL_INTERVAL_MS));
      }
    }
    void pollUntilClosed();
    return () => (isOpen = false);
  }, []);
  return html`<${Dialog} title=${tray ? _("Tray {number}", { number: tray.number }) : _("Watch a folder")}>
    <div class="picking-page">
      <div class="toolbar">
        <p class="hint grow">${_("Waiting for new photos in {folder}", { folder: directory })}</p>
        <${Button} onClick=${close}>${_("Stop")}<//>
      </div>
      ${advice && html`<p class="callout unsure">${capitalize(advice)}</p>`}
      ${problems.map((problem) => html`<p class="hint">${formatProblem(problem)}</p>`)}
      ${tray && html`<${WorkbenchPicker} trayId=${tray.id} />`}
    </div>
  <//>`;
}

/** Grades the trays that arrive in a directory, into a new lot or lot `lotId`. @param {string} [lotId] */
export async function watchDirectory(lotId) {
  const fields = html`<${Field} label=${_("The folder that the scanner or phone saves to")} name="directory" required
      defaultValue=${localStorage.getItem("watched directory") ?? ""} />
    ${!lotId && html`<${Field} label=${_("Name of the lot")} name="lot" required maxlength="100" />`}`;
  const directory = await openForm(_("Watch a folder"), _("Watch a folder"), fields, async (values) => {
    const lot = lotId ? { lot_id: lotId } : { lot: values.lot };
    await postJson("watch/start", { directory: values.directory, job: withProduct({ kind: "lot", ...lot }) });
    localStorage.setItem("watched directory", values.directory);
    return values.directory;
  });
  if (directory) await openDialog(WatchDialog, { directory });
  await refresh();
}
