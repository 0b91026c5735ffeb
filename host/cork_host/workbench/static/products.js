// Selecting, creating and renaming a product, and adding photos to it.

import { IconButton } from "/shared/components.js";
import { Field, Select } from "/shared/forms.js";
import { _ } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { openForm, postJson, product, selectProduct, sendProductCommand, withProduct, workspace } from "./api.js";
import { runJob } from "./jobs.js";
import { importProduct } from "./transfer.js";

/** @import { Upload } from "./types.js" */

// No product has these names, because names are trimmed.
const [NEW_PRODUCT, IMPORTED_PRODUCT] = [" new", " import"];

/** @param {string} text */
export const splitLines = (text) => text.split("\n").filter((line) => line.trim());

export function ProductSelect() {
  /** @param {{ target: HTMLSelectElement }} event */
  function handleChange({ target }) {
    const { value } = target;
    if (value !== NEW_PRODUCT && value !== IMPORTED_PRODUCT) return selectProduct(value);
    target.value = product.value;
    return value === NEW_PRODUCT ? createProduct() : importProduct();
  }
  return html`<div class="product">
    <${Select} options=${[...workspace.value.products, [NEW_PRODUCT, _("New product…")], [IMPORTED_PRODUCT, _("Import a product…")]]} value=${product.value}
      aria-label=${_("Product")} onChange=${handleChange} />
    <${IconButton} icon="pencil" label=${_("Rename the product")} onClick=${() => renameProduct(product.value)} />
  </div>`;
}

async function createProduct() {
  const fields = html`<${Field} label=${_("Name of the product")} name="name" required defaultValue=${product.value ? "" : _("Stoppers")} />
    <${Field} label=${_("Diameter, in mm")} name="diameter" required inputmode="decimal" defaultValue="24" />`;
  const created = await openForm(_("What are these corks?"), _("Continue"), fields, (values) =>
    postJson("products", values),
  );
  if (created) await selectProduct(created.name);
  return created;
}

/** @param {string} oldName */
function renameProduct(oldName) {
  const field = html`<${Field} label=${_("Name of the product")} name="name" required defaultValue=${oldName} />`;
  openForm(_("Rename the product"), _("Rename"), field, async ({ name }) => {
    selectProduct((await postJson("products/rename", { product: oldName, name })).name);
  });
}

/** Asks whether the photos' directories are grades. Resolves to the grades, or undefined if cancelled. @param {Upload[]} photos */
async function confirmDirectoryGrades(photos) {
  const directories = [...new Set(photos.map(({ name }) => name.split("/").at(-2)).filter(Boolean))];
  const names = directories.length > 1 && (await sendProductCommand("grades/suggest", { names: directories }))?.names;
  if (!names) return [];
  const fields = html`<p>${_("If these folders are your grades, put the best first. If they are not, delete the lines.")}</p>
    <${Field} as="textarea" label=${_("One grade on each line, the best first")} name="names" rows="7" defaultValue=${names.join("\n")} />`;
  return openForm(_("Are these your grades?"), _("Continue"), fields, ({ names }) => splitLines(names));
}

/** @param {Upload[]} photos */
export async function addPhotos(photos) {
  if (!product.value && !(await createProduct())) return;
  const grades = await confirmDirectoryGrades(photos);
  if (grades) await runJob(_("Adding photos"), "pieces/add", withProduct({ grades }), photos);
}
