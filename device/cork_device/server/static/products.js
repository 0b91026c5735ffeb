// Selecting, creating and editing products.

import { Button, IconButton, ListButton } from "/shared/components.js";
import { closeAllDialogs, confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { _, formatMillimetres } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { promptMillimetres, promptText } from "./keyboard.js";
import { getSetup, getState, sendCommand } from "./rig.js";

/** @import { Product } from "./types.js" */
/** @typedef {ReturnType<typeof createDraft>} Draft */

/** @param {Product} product */
function renderProductButton({ name, diameter_um, grades, model, in_trays }) {
  const details = [
    formatMillimetres(diameter_um),
    in_trays && _("In trays"),
    !model && _("no model yet"),
    grades.join(", "),
  ];
  return html`<${ListButton} title=${name} detail=${details.filter(Boolean).join(" · ")} aria-pressed=${name === getState().product.name}
    onClick=${async () => (await sendCommand("pick_product", { name })) && closeAllDialogs()} />`;
}

/** @param {{ products: Product[] }} props */
const RemovedProductsDialog = ({ products }) =>
  html`<${Dialog} title=${_("Removed products")}><div class="list">${products.map(renderProductButton)}</div><//>`;

export function ProductsDialog() {
  const { products } = getState();
  const removed = products.filter((product) => product.removed);
  const renderRow = (/** @type {Product} */ product) =>
    html`<div key=${product.name} class="product-row">
      ${renderProductButton(product)}
      <${IconButton} icon="pencil" label=${_("Change {product}", { product: product.name })} onClick=${() => openDialog(ProductEditor, { product })} />
    </div>`;
  return html`<${Dialog} title=${_("Product")}>
    <div class="list">${products.filter((product) => !product.removed).map(renderRow)}</div>
    <div class="button-row">
      ${removed.length > 0 && html`<${Button} onClick=${() => openDialog(RemovedProductsDialog, { products: removed })}>${_("Removed products")}<//>`}
      <${Button} class="primary" icon="plus" onClick=${() => openDialog(ProductEditor)}>${_("New product")}<//>
    </div>
  <//>`;
}

/** Each grade's `was` holds its stored name, so that its samples and bin follow a rename. @param {Product} [product] */
function createDraft(product) {
  const names = product?.grades ?? ["Flor", "Extra", "Superior", _("1st"), _("2nd"), _("3rd"), _("4th")];
  return {
    name: product?.name ?? "",
    diameter_um: (product ?? getState().product).diameter_um,
    grades: names.map((name) => ({ name, was: product ? [name] : [] })),
    in_trays: product?.in_trays ?? false,
  };
}

/** Resolves to whether the draft was stored. @param {Product | undefined} product @param {Draft} draft */
async function saveProduct(product, { in_trays, ...fields }) {
  const { in_trays: wasInTrays, ...storedFields } = createDraft(product);
  const isUnchanged = JSON.stringify(fields) === JSON.stringify(storedFields);
  const isSaved = product
    ? isUnchanged || (await sendCommand("edit_product", { product: product.name, ...fields }))
    : await sendCommand("create_product", { ...fields, grades: fields.grades.map((grade) => grade.name) });
  if (isSaved && in_trays !== wasInTrays) await sendCommand("set_trays", { product: fields.name, in_trays });
  return isSaved;
}

/** @param {Product} product */
async function removeProduct({ name }) {
  const message = _("If it has samples, a model or a calibration, it stays under Removed products.");
  const isConfirmed = await confirmAction(_("Remove {product}?", { product: name }), message, _("Remove"));
  return isConfirmed && sendCommand("remove_product", { name });
}

/** Creates a product, or edits `product`. @param {{ product?: Product, close: () => void }} props */
function ProductEditor({ product, close }) {
  const [draft, setDraft] = useState(() => createDraft(product));
  const { name, diameter_um, grades, in_trays } = draft;

  /** Returns true, which closes the keyboard's dialog. @param {Partial<Draft>} changes */
  function updateDraft(changes) {
    setDraft({ ...draft, ...changes });
    return true;
  }

  /** Renames the grade at `index`, or appends one. @param {number} index */
  const editGrade = (index) =>
    promptText(_("Name of the grade"), grades[index]?.name ?? "", _("OK"), (text) => {
      const name = text.trim();
      // A grade that is removed and added again keeps its identity.
      const isRestored = product?.grades.includes(name) && !grades.some(({ was }) => was.includes(name));
      const was = grades[index]?.was ?? (isRestored ? [name] : []);
      return !name || updateDraft({ grades: grades.toSpliced(index, 1, { name, was }) });
    });

  const save = async () => (await saveProduct(product, draft)) && (product ? close() : closeAllDialogs());
  const chips = grades.map(
    (grade, index) => html`<div key=${grade} class="chip">
      <${Button} onClick=${() => editGrade(index)}>${grade.name}<//>
      <${IconButton} icon="cross" label=${_("Remove {grade}", { grade: grade.name })} onClick=${() => updateDraft({ grades: grades.toSpliced(index, 1) })} />
    </div>`,
  );
  return html`<${Dialog} title=${product ? _("Change {product}", { product: product.name }) : _("New product")}>
    <div class="two-columns">
      <${ListButton} title=${_("Name")} detail=${name || _("tap to enter")}
        onClick=${() => promptText(_("Name"), name, _("OK"), (name) => updateDraft({ name }))} />
      <${ListButton} title=${_("Diameter (mm)")} detail=${formatMillimetres(diameter_um)}
        onClick=${() => promptMillimetres(_("Diameter (mm)"), diameter_um, (diameter_um) => updateDraft({ diameter_um }))} />
    </div>
    <div class="segmented">
      <${Button} aria-pressed=${!in_trays} onClick=${() => updateDraft({ in_trays: false })}>${_("Single pieces")}<//>
      <${Button} aria-pressed=${in_trays} onClick=${() => updateDraft({ in_trays: true })}>${_("In trays")}<//>
    </div>
    <p class="hint">${_("Grades, best first. Tap one to rename it; it keeps its samples and its bin.")}</p>
    <div class="chips">
      ${chips}
      ${grades.length < getSetup().most.grades && html`<${Button} icon="plus" onClick=${() => editGrade(grades.length)}>${_("Add a grade")}<//>`}
    </div>
    <div class="button-row">
      ${product && html`<${Button} class="danger" onClick=${async () => (await removeProduct(product)) && close()}>${_("Remove")}<//>`}
      <${Button} class="primary" disabled=${!name.trim()} onClick=${save}>${product ? _("Save") : _("Create product")}<//>
    </div>
  <//>`;
}
