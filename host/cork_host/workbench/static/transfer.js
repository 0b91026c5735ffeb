// Backing the workspace up and restoring it, and exporting and importing a product.

import { Button, classNames } from "/shared/components.js";
import { confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { Field } from "/shared/forms.js";
import { requireHttpError, sleep } from "/shared/http.js";
import { _, formatDate } from "/shared/i18n.js";
import { html, useEffect, useState } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { downloadFile, getJson, product, selectProduct, setup, withProduct, workspace } from "./api.js";
import { runJob } from "./jobs.js";
import { pickFiles } from "./photos.js";

/** @import { Backup, BackupList } from "./types.js" */

const DRIVE_POLL_INTERVAL_MS = 1500;
const MAX_BACKUP_AGE_MS = 7 * 86_400_000;

/** @param {number} epochMs */
const formatTime = (epochMs) => formatDate(epochMs, { dateStyle: "medium", timeStyle: "short" });

const isBackupCurrent = () => workspace.value.backup?.revision === workspace.value.revision;

function formatBackupStatus() {
  const { backup } = workspace.value;
  if (!backup) return _("This folder has never been backed up.");
  const values = { date: formatTime(backup.created_ms), name: backup.directory };
  return isBackupCurrent()
    ? _("Last backup: {date}, in {name}. Nothing has changed since.", values)
    : _("Last backup: {date}, in {name}. There are changes since.", values);
}

/** Polls the drives, so that a stick appears once it is plugged in. @param {string} directory */
function useBackupList(directory) {
  const [list, setList] = useState(/** @type {BackupList} */ ({ drives: [], directory: "", backups: [] }));
  useEffect(() => {
    let isMounted = true;
    (async () => {
      for (; isMounted; await sleep(DRIVE_POLL_INTERVAL_MS)) {
        const response = await getJson("backups", { directory }).catch(() => null);
        if (isMounted && response) setList(response);
      }
    })();
    return () => (isMounted = false);
  }, [directory, workspace.value.backup?.created_ms]);
  return list;
}

/** @param {{ close: () => void }} props */
function BackupDialog({ close }) {
  const [typedDirectory, setTypedDirectory] = useState("");
  const { drives, directory, backups } = useBackupList(typedDirectory);
  const target = typedDirectory.trim() || directory;

  /** @param {Backup} backup */
  async function restoreBackup({ path, created_ms }) {
    const message = _(
      "All products, samples and lots go back to how they were on {date}. What is here now is set aside, and Undo brings it back.",
      { date: formatTime(created_ms) },
    );
    if (!(await confirmAction(_("Restore this backup?"), message, _("Restore")))) return;
    if (await runJob(_("Restoring the backup"), "backups/restore", { path })) close();
  }

  const renderDrive = (/** @type {string} */ drive) =>
    html`<${Button} key=${drive} aria-pressed=${drive === target} onClick=${() => setTypedDirectory(drive)}>${drive}<//>`;
  const renderBackup = (/** @type {Backup} */ backup) =>
    html`<div key=${backup.path} class="rule" data-target=${backup.path}>
      <p class="grow"><b>${backup.created_ms ? formatTime(backup.created_ms) : _("Cannot be used")}</b> · ${backup.name}</p>
      <${Button} class="small" disabled=${!backup.created_ms} onClick=${() => restoreBackup(backup)}>${_("Restore")}<//>
    </div>`;
  return html`<${Dialog} title=${_("Backup")} class="compact"><div class="stack">
    <p class=${classNames("callout", isBackupCurrent() ? "success" : "unsure")} role="status">${formatBackupStatus()}</p>
    ${drives.length ? html`<div class="actions">${drives.map(renderDrive)}</div>` : html`<p>${_("Plug in a USB stick, and wait a moment.")}</p>`}
    <${Field} label=${_("Or type another folder")} value=${typedDirectory} onInput=${(/** @type {{ target: HTMLInputElement }} */ event) => setTypedDirectory(event.target.value)} />
    <${Button} class="primary large" disabled=${!target} data-target=${target} onClick=${() => runJob(_("Backing up"), "backups/create", { path: target })}>${_("Back up now")}<//>
    ${backups.length > 0 && html`<h2>${_("Backups in {name}", { name: directory })}</h2>${backups.map(renderBackup)}`}
  </div><//>`;
}

export function BackupButton() {
  const { backup, products } = workspace.value;
  const isDue = backup ? !isBackupCurrent() && Date.now() - backup.created_ms > MAX_BACKUP_AGE_MS : products.length > 0;
  return html`<${Button} class=${classNames("backup fixed", isDue && "due")} aria-label=${_("Backup")} title=${formatBackupStatus()} onClick=${() => openDialog(BackupDialog)}>
    <span>${_("Backup")}<small>${backup ? formatDate(backup.created_ms, { dateStyle: "short" }) : _("none yet")}</small></span>
  <//>`;
}

export async function exportProduct() {
  try {
    await downloadFile("products/export", withProduct(), product.value + setup.product_suffix);
    showToast(_("The product's file is among your downloads. Send the reference corks with it."), "success");
  } catch (error) {
    showToast(requireHttpError(error).message, "error");
  }
}

export const importProduct = () =>
  pickFiles(setup.product_suffix, async (uploads) => {
    const job = await runJob(_("Importing the product"), "products/import", {}, uploads);
    if (!job) return;
    await selectProduct(job.result.name);
    location.hash = "#/model";
  });
