// Grading photos as a new lot, or as an addition to an existing one.

import { Field, Select } from "/shared/forms.js";
import { _, formatNumber } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { getJson, openForm, postJson, product, withProduct } from "../api.js";
import { runJob } from "../jobs.js";
import { formatDay, getLotUrl } from "./common.js";
import { NewLotFields, parseNewLotDetails } from "./forms.js";

/** @typedef {{ lot: string, lot_id: string }} ExistingLot */

/** Resolves to the body for `lots/grade` and the lots that have its name, or undefined if cancelled. @param {number} photoCount @param {ExistingLot} [existingLot] */
async function promptLot(photoCount, existingLot) {
  const { lots } = await getJson("lots");
  const summary = _("Photos: {count}. They are graded by the model of {product}.", {
    count: formatNumber(photoCount),
    product: product.value || "–",
  });
  const fields = html`<p class="muted">${summary}</p>
    <${Field} label=${_("Name of the lot")} name="lot" required maxlength="100" readOnly=${Boolean(existingLot)} defaultValue=${existingLot?.lot} />
    ${!existingLot && html`<${NewLotFields} lots=${lots} />`}`;
  return openForm(
    existingLot ? _("Add photos") : _("Grade a lot from photos"),
    _("Grade them"),
    fields,
    async ({ lot, ...values }) => {
      const details = existingLot ? {} : parseNewLotDetails(values, lots);
      const body = withProduct({ lot: existingLot?.lot_id ?? lot, origin: null, details, is_new: !existingLot });
      const { namesakes } = await postJson("lots/grade/check", body);
      return { body, namesakes };
    },
  );
}

/** Resolves to `body` for a new lot or for one of `namesakes`. @param {{ lot: string }} body @param {string[][]} namesakes `[id, ISO date]` */
function promptNamesake(body, namesakes) {
  const options = [
    ["", _("A new lot")],
    ...namesakes.map(([id, date], index) => [
      id,
      _("More of the lot of {name}", { name: formatDay(date) }) + (namesakes.length > 1 ? ` (${index + 1})` : ""),
    ]),
  ];
  const field = html`<${Field} as=${Select} label=${_("These photos are")} name="lot" options=${options} />`;
  return openForm(_("There is a lot {lot} already", { lot: body.lot }), _("Grade them"), field, ({ lot }) =>
    lot ? { ...body, lot, is_new: false } : body,
  );
}

/** @param {import("../types.js").Upload[]} photos @param {ExistingLot} [existingLot] */
export async function gradePhotos(photos, existingLot) {
  const answer = await promptLot(photos.length, existingLot);
  const body = answer?.namesakes.length ? await promptNamesake(answer.body, answer.namesakes) : answer?.body;
  const job = body && (await runJob(_("Grading"), "lots/grade", body, photos));
  if (!job) return;
  const { lot_id: lot, news: message, tray_id: trayId } = job.result;
  showToast(message, "success");
  if (trayId) localStorage.setItem(`tray of ${lot}`, trayId);
  location.hash = getLotUrl(lot, trayId ? "trays" : undefined);
}
