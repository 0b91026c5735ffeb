// Getting photos from the user: the file picker, drag and drop, and the demo's synthetic photos.

import { Button, classNames } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { _ } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { getJson, setup } from "./api.js";

/** @import { Upload } from "./types.js" */
/** @typedef {(uploads: Upload[]) => unknown} OnUploads */

/** @param {DragEvent} event */
const hasFiles = (event) => Boolean(event.dataTransfer?.types.includes("Files"));

// A photo that is dropped outside a drop zone must not replace the page.
for (const type of /** @type {const} */ (["dragover", "drop"])) {
  addEventListener(type, (event) => hasFiles(event) && event.preventDefault());
}

/** @param {string} accept comma-separated suffixes @param {OnUploads} onFiles */
export function pickFiles(accept, onFiles) {
  const input = Object.assign(document.createElement("input"), { type: "file", multiple: true, accept });
  input.onchange = () => onFiles([...(input.files ?? [])].map((file) => ({ name: file.name, file })));
  input.click();
}

/** Passes on `uploads` without hidden files. Other files go empty, so that the server names them as unused. @param {Upload[]} uploads @param {OnUploads} onPhotos */
function forwardPhotos(uploads, onPhotos) {
  const hasPhotoSuffix = (/** @type {string} */ name) =>
    setup.suffixes.some((suffix) => name.toLowerCase().endsWith(suffix));
  const visible = uploads
    .map(({ name, file }) => ({ name: name.replace(/(^|\/)\.(?=[^/]*\.icloud$)/, "$1"), file }))
    .filter(({ name }) => !/(^|\/)\./.test(name));
  const isExplained = (/** @type {string} */ name) => hasPhotoSuffix(name) || /\.(pdf|zip|icloud)$/i.test(name);
  if (visible.some(({ name }) => isExplained(name)))
    onPhotos(visible.map(({ name, file }) => ({ name, file: hasPhotoSuffix(name) ? file : new Blob() })));
  else showToast(_("there are no photos among these files; drop photos of cork"), "error");
}

/** @param {{ sets: { title: string, files: string[] }[], pickOwn: () => void, close: (paths?: string[]) => void }} props */
function DemoPhotosDialog({ sets, pickOwn, close }) {
  function handlePickOwn() {
    close();
    pickOwn();
  }
  return html`<${Dialog} title=${_("Photos of synthetic cork to try")} class="compact">
    <div class="stack">
      ${sets.map(({ title, files }) => html`<${Button} class="large" onClick=${() => close(files)}>${title}<//>`)}
      <${Button} onClick=${handlePickOwn}>${_("Choose my own photos")}<//>
    </div>
  <//>`;
}

/** @param {string} path */
const fetchDemoPhoto = async (path) => ({
  name: path.replace(/.*\//, ""),
  file: await (await fetch(`api/demo/${path}`)).blob(),
});

/** @param {OnUploads} onPhotos */
export async function pickPhotos(onPhotos) {
  const pickOwn = () => pickFiles(setup.suffixes.join(), (uploads) => forwardPhotos(uploads, onPhotos));
  if (!setup.is_demo) return pickOwn();
  const paths = await openDialog(DemoPhotosDialog, { sets: (await getJson("demo")).sets, pickOwn });
  if (paths) onPhotos(await Promise.all(paths.map(fetchDemoPhoto)));
}

/** Lists the files under `entry`, recursively. @param {FileSystemEntry} entry @returns {Promise<Upload[]>} */
async function readEntry(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) =>
      /** @type {FileSystemFileEntry} */ (entry).file(resolve, reject),
    );
    return [{ name: entry.fullPath, file }];
  }
  const reader = /** @type {FileSystemDirectoryEntry} */ (entry).createReader();
  const uploads = [];
  // Each call of readEntries returns at most 100.
  for (;;) {
    const children = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!children.length) return uploads;
    for (const child of children) uploads.push(...(await readEntry(child)));
  }
}

/** @param {DataTransferItem} item */
function readDroppedItem(item) {
  const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
  if (entry) return readEntry(entry);
  return file ? [{ name: file.name, file }] : [];
}

/** Accepts dropped files and directories. @param {{ class: string, onPhotos: OnUploads }} props */
export function DropZone({ class: className, onPhotos, ...props }) {
  const [isDragOver, setDragOver] = useState(false);
  /** @param {DragEvent} event */
  async function handleDrop(event) {
    setDragOver(false);
    if (!hasFiles(event)) return;
    forwardPhotos((await Promise.all([...(event.dataTransfer?.items ?? [])].map(readDroppedItem))).flat(), onPhotos);
  }
  return html`<div class=${classNames(className, isDragOver && "drag-over")} onDrop=${handleDrop} onDragLeave=${() => setDragOver(false)}
    onDragOver=${(/** @type {DragEvent} */ event) => setDragOver(hasFiles(event))} ...${props} />`;
}
