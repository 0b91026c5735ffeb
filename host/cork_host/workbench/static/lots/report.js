// Issuing the customer's report, with the workshop's letterhead, and saving the issued ones again.

import { Button } from "/shared/components.js";
import { Field, Select } from "/shared/forms.js";
import { _, formatDate, locale } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { downloadFile, getJson, openForm, postJson } from "../api.js";

/** @import { LotEntry } from "../types.js" */
/** @typedef {{ number: string, issued_ms: number, language: string }} IssuedReport */
/** @typedef {{ name: string, contact: string, has_logo: boolean, issued: IssuedReport[] }} Reports */

/** @param {Blob} file @returns {Promise<string>} */
const readBase64 = (file) =>
  new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result).replace(/^.*,/, ""));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });

/** @param {Reports} reports */
const LetterheadFields = ({ name, contact, has_logo: hasLogo }) =>
  html`<details open=${!name}>
    <summary>${name ? _("Letterhead: {name}", { name }) : _("Your letterhead")}</summary>
    <div class="stack">
      <${Field} label=${_("Name of your workshop")} name="workshop" maxlength="100" defaultValue=${name} />
      <${Field} as="textarea" label=${_("Address, telephone and email")} name="contact" rows="2" maxlength="400" defaultValue=${contact} />
      <${Field} as="input" type="file" accept="image/png,image/jpeg" label=${hasLogo ? _("Another logo") : _("Logo")} name="logo" />
      ${hasLogo && html`<label><input type="checkbox" name="removeLogo" /> ${_("Remove the logo")}</label>`}
    </div>
  </details>`;

/** @param {IssuedReport} issued */
function renderIssuedReport({ number, issued_ms: issuedMs, language }) {
  const save = () =>
    downloadFile("reports/page", { number, language }, `${number}.${language}.html`).catch((error) =>
      showToast(error.message, "error"),
    );
  return html`<${Button} class="small" icon="place" onClick=${save}>
    ${number} · ${formatDate(issuedMs, { dateStyle: "medium" })} · ${locale.value.languages[language]}
  <//>`;
}

/** @param {string} lot its id */
export async function saveReport(lot) {
  /** @type {[{ lots: LotEntry[] }, Reports]} */
  const [{ lots }, reports] = await Promise.all([getJson("lots"), getJson("reports", { lot })]);
  const current = lots.find((entry) => entry.lot_id === lot);
  if (!current) return;
  const { details, lot: lotName } = current;
  const { language, languages } = locale.value;
  const formats = Object.entries({ html: _("A page to print or send"), csv: _("A table of every piece (CSV)") });
  const issuedList = html`<h2>${_("Issued reports")}</h2>
    <p class="hint">${_("They are kept as they were. If anything has changed since, the next one is an amendment.")}</p>
    ${reports.issued.map(renderIssuedReport)}`;
  const fields = html`<${Field} label=${_("For")} name="customer" maxlength="100" defaultValue=${details.made_for || (details.party_is === "customer" ? details.party : "")} />
    <${Field} label=${_("Checked by")} name="inspector" maxlength="100" defaultValue=${details.checked_by || lots.map((entry) => entry.details.checked_by).find(Boolean)} />
    <div class="two-columns">
      <${Field} as=${Select} label=${_("Language")} name="language" options=${Object.entries(languages)} defaultValue=${language} />
      <${Field} as=${Select} label=${_("What to save")} name="format" options=${formats} />
    </div>
    <${LetterheadFields} ...${reports} />
    ${reports.issued.length > 0 && issuedList}`;
  openForm(_("Customer's report"), _("Save the report"), fields, async (values) => {
    const { customer, inspector, language, format, workshop, contact } = values;
    const file = /** @type {File} */ (/** @type {unknown} */ (values.logo));
    const unchangedLogo = values.removeLogo ? "" : null;
    await postJson("reports/letterhead", {
      name: workshop,
      contact,
      logo: file.size ? await readBase64(file) : unchangedLogo,
    });
    const changed = { made_for: customer.trim(), checked_by: inspector.trim() };
    if (changed.made_for !== details.made_for || changed.checked_by !== details.checked_by)
      await postJson("lots/details", { lot, changed });
    await downloadFile("lots/report", { lot, language, [format]: "" }, `${lotName}.${format}`);
    return { result: _("The report is among your downloads.") };
  });
}
