// The Phone screen: choose the phone's job, pair it by QR code, and follow its last tray.

import { formatJob } from "/shared/capture.js";
import { Button } from "/shared/components.js";
import { Field, Select } from "/shared/forms.js";
import { requireHttpError } from "/shared/http.js";
import { _ } from "/shared/i18n.js";
import { html, signal, useLayoutEffect, useState } from "/shared/preact.js";
import { waitForPointerRelease } from "/shared/tap-guard.js";
import { getJson, openForm, postJson, product, sendCommand, withProduct } from "./api.js";
import { getLotUrl, getOtherLotOptions } from "./lots/common.js";
import { WorkbenchPicker } from "./lots/trays.js";

/** @import { Capture, CaptureJob } from "/shared/capture.js" */
/** @import { LotEntry } from "./types.js" */
/** @typedef {{ status: string, address: string, invitation: string | null, check_number: string, phone_address: string }} Link */
/** @typedef {{ link: Link | null, capture: Capture, networks: string[][] }} PhoneState a network is `[address, interface]` */

const POLL_INTERVAL_MS = 700;

const phoneState = signal(/** @type {PhoneState | null} */ (null));

async function loadState() {
  // The page's banner reports a lost connection.
  const state = await getJson("phone").catch((error) => requireHttpError(error) && null);
  await waitForPointerRelease();
  if (state && JSON.stringify(state) !== JSON.stringify(phoneState.peek())) phoneState.value = state;
}

/** @param {string} path @param {object} [body] */
const sendPhoneCommand = (path, body) => sendCommand(`phone/${path}`, body).then(loadState);

/** @param {{ lots: LotEntry[], grades: string[] }} props */
function JobFields({ lots, grades }) {
  const kinds = [
    ["lot", _("Grade a lot")],
    ["samples", _("Take samples for training")],
    ["trace", _("Trace corks")],
  ];
  const [kind, setKind] = useState(grades.length ? "lot" : "samples");
  const [lotId, setLotId] = useState("");
  const lotOptions = [["", _("A new lot")], ...getOtherLotOptions(lots, "")];
  return html`<${Field} as=${Select} label=${_("Job")} name="kind" options=${kinds} defaultValue=${kind} onSelect=${setKind} />
    ${kind === "lot" && html`<${Field} as=${Select} label=${_("Lot")} name="lot_id" options=${lotOptions} defaultValue=${lotId} onSelect=${setLotId} />`}
    ${kind === "lot" && !lotId && html`<${Field} label=${_("Name of the lot")} name="lot" required maxlength="100" />`}
    ${kind === "samples" && html`<${Field} as=${Select} label=${_("Grade")} name="grade" options=${[["", _("Unsorted")], ...grades]} />`}`;
}

async function chooseJob() {
  const { lots } = await getJson("lots");
  const { grades } = product.value ? await getJson("phone/grades", withProduct()) : { grades: [] };
  const fields = html`<${JobFields} lots=${lots} grades=${grades} />`;
  await openForm(_("The phone's job"), _("Save"), fields, ({ kind, lot = "", lot_id, grade }) =>
    postJson("phone/job", withProduct({ kind, lot, lot_id: lot_id || null, grade: grade || null })),
  );
  await loadState();
}

/** @param {{ job: CaptureJob | null }} props */
const JobCard = ({ job }) =>
  html`<div class="card">
    <h2>${_("The phone's job")}</h2>
    ${job && html`<p>${job.lot_id ? html`<a href=${getLotUrl(job.lot_id)}>${formatJob(job)}</a>` : formatJob(job)}</p>`}
    <${Button} class=${!job && "primary"} onClick=${chooseJob}>${job ? _("Change the job") : _("Choose the job")}<//>
  </div>`;

/** @param {{ networks: string[][], hasJob: boolean }} props */
function NetworkChoice({ networks, hasJob }) {
  if (!networks.length) return html`<p class="callout error">${_("This laptop is on no private network.")}</p>`;
  const buttons = networks.map(
    ([
      address,
      name,
    ]) => html`<${Button} class="primary large" disabled=${!hasJob} onClick=${() => sendPhoneCommand("invite", { address })}>
      ${_("Show the code for {network}", { network: name ? `${name} (${address})` : address })}
    <//>`,
  );
  return html`<p>${_("Choose the network that the phone is on. Only that one is opened.")}</p>${buttons}`;
}

/** @param {{ link: Link }} props */
function LinkStatus({ link: { status, invitation, check_number: checkNumber, phone_address: address } }) {
  /** @param {string} label */
  const renderEndButton = (label) => html`<${Button} onClick=${() => sendPhoneCommand("end")}>${label}<//>`;
  if (status === "invited") {
    return html`<img class="qr-code" src="api/phone/code?${checkNumber}" alt=${_("QR code")} />
      <p>${_("Scan this with the phone's camera. It works once, for ten minutes.")}</p>
      <small class="invitation">${invitation}</small>${renderEndButton(_("Cancel"))}`;
  }
  if (status === "waiting") {
    return html`<p>${_("A phone at {address} asks to be paired. Accept it only if your phone shows this number.", { address })}</p>
      <strong class="check-number">${checkNumber}</strong>
      <${Button} class="primary large" data-target=${checkNumber} onClick=${() => sendPhoneCommand("accept", { check_number: checkNumber })}>${_("Accept the phone")}<//>
      ${renderEndButton(_("Refuse the phone"))}`;
  }
  return html`<p class="callout success">${_("The phone at {address} is paired, until it has been idle for two hours.", { address })}</p>
    ${renderEndButton(_("Disconnect the phone"))}`;
}

/** @param {{ link: Link | null }} props */
const Help = ({ link }) =>
  html`<div class="card">
    <p class="callout unsure">${_("The link is not encrypted: others on this network could read or change what is sent. Use a network that you trust.")}</p>
    <p>${_("The phone can send photos to its job, and see and correct that job's last tray. It cannot see prices, other lots or settings.")}</p>
    <h2>${_("If the phone cannot open the page")}</h2>
    <p>${_("Put the phone on the same Wi-Fi, not on a guest network. In the laptop's firewall, allow Python, or TCP port {port}, on private networks.", { port: link ? new URL(link.address).port : 8471 })}</p>
    <h2>${_("If there is no Wi-Fi")}</h2>
    <p>${_("Turn on the phone's hotspot and join it from this laptop. No mobile data is needed.")}</p>
  </div>`;

export function PhoneScreen() {
  useLayoutEffect(() => {
    const timer = setInterval(() => document.hidden || loadState(), POLL_INTERVAL_MS);
    loadState();
    return () => clearInterval(timer);
  }, []);
  if (!phoneState.value) return null;
  const { link, capture, networks } = phoneState.value;
  const { job, tray } = capture;
  const picker =
    tray &&
    link?.status === "paired" &&
    html`<div class="picking-page"><h1>${_("Tray {number}", { number: tray.number })}</h1><${WorkbenchPicker} trayId=${tray.id} /></div>`;
  return html`<div class="screen phone">
    <aside class="stack">
      <${JobCard} job=${job} />
      <div class="card">
        <h2>${_("Use a phone")}</h2>
        ${link ? html`<${LinkStatus} link=${link} />` : html`<${NetworkChoice} networks=${networks} hasJob=${Boolean(job)} />`}
      </div>
    </aside>
    ${picker || html`<${Help} link=${link} />`}
  </div>`;
}
