// The phone's page: take the first photo, turn the tray over, take the second, pick.

import { formatJob } from "/shared/capture.js";
import { Button, Icon, IconButton } from "/shared/components.js";
import { confirmAction, Dialog, openDialog, renderApp } from "/shared/dialog.js";
import { _, capitalize, locale, selectLanguage } from "/shared/i18n.js";
import { html, useLayoutEffect } from "/shared/preact.js";
import { StoredTrayPicker } from "/shared/stored-tray.js";
import {
  accessMessage,
  isSending,
  offlineMessage,
  pollState,
  refusal,
  request,
  restartTray,
  sendPhoto,
  state,
} from "./job.js";
import { LotSummary, loadSummary } from "./summary.js";

/** @import { Capture, TracedCork } from "/shared/capture.js" */
/** @import { Children } from "/shared/preact.js" */

// Outside a secure context this input is the only access to the camera. It is never rendered again, because
// replacing it while the camera is open would lose the photo.
const cameraInput = Object.assign(document.createElement("input"), { type: "file", accept: "image/*", hidden: true });
cameraInput.setAttribute("capture", "environment");
document.documentElement.append(cameraInput);

/** @param {Capture} capture @param {"a" | "b"} side */
function openCamera({ revision }, side) {
  cameraInput.value = "";
  cameraInput.onchange = () => cameraInput.files?.[0] && sendPhoto(cameraInput.files[0], side, revision);
  cameraInput.click();
}

/** @param {Capture} capture */
async function confirmRestart({ revision, has_first_side: hasFirstSide }) {
  const message = hasFirstSide ? _("Its first photo is discarded.") : _("Its corks are taken out of the lot.");
  if (await confirmAction(_("Take this tray again"), message, _("Start again"))) await restartTray(revision);
}

/** `text` has the form "cause; fix". @param {{ status?: string, icon: string, text: string, children: Children }} props */
function Instruction({ status = "info", icon, text, children }) {
  const [title, ...fix] = text.split("; ");
  return html`<div class="instruction ${status}" role="status">
    <${Icon} name=${icon} /><h2>${capitalize(title)}</h2><p>${capitalize(fix.join("; "))}</p>${children}
  </div>`;
}

/** @param {{ capture: Capture, side: "a" | "b", label: string }} props */
const ShootButton = ({ capture, side, label }) =>
  html`<${Button} class="primary shoot" icon="photo" onClick=${() => openCamera(capture, side)}>${label}<//>`;

/** @param {{ corks: TracedCork[] }} props */
function TraceResult({ corks }) {
  const rows = corks.map(
    ({ position, origin }) => html`<tr>
      ${position && html`<th>${position}</th>`}<td class=${!origin && "muted"}>${origin ?? _("Not in any lot")}</td>
    </tr>`,
  );
  return html`<div class="traced"><table><tbody>${rows}</tbody></table></div>`;
}

/** @param {{ capture: Capture, problem: string }} props */
function FirstSide({ capture, problem }) {
  const { traced, summary, job } = capture;
  const hint =
    job?.kind === "lot"
      ? _("fill the tray; hold the phone level above it, with all of it in view")
      : _("lay out a tray or one cork; hold the phone level above it");
  let content = html`<${Instruction} icon="place" text=${hint} />`;
  if (problem) content = html`<${Instruction} status="refused" icon="warning" text=${problem} />`;
  else if (traced.length) content = html`<${TraceResult} corks=${traced} />`;
  else if (summary) content = html`<${Instruction} status="graded" icon="check" text=${summary} />`;
  return html`${content}<${ShootButton} capture=${capture} side="a" label=${_("Take the first photo")} />`;
}

/** @param {{ capture: Capture, problem: string }} props */
function SecondSide({ capture, problem }) {
  if (capture.advice && !problem) {
    return html`<${Instruction} status="unsure" icon="warning" text=${capture.advice} />
      <${Button} onClick=${() => openCamera(capture, "b")}>${_("Keep it, and take the other side")}<//>
      <${ShootButton} capture=${capture} side="a" label=${_("Take the first photo again")} />`;
  }
  const hint = _("turn it over; a tray with marks should then have its letters on the left and its numbers at the top");
  return html`<${Instruction} status=${problem ? "refused" : "graded"} icon=${problem ? "warning" : "turn"} text=${problem || hint} />
    <${Button} onClick=${() => confirmRestart(capture)}>${_("Start again")}<//>
    <${ShootButton} capture=${capture} side="b" label=${_("Take the second photo")} />`;
}

/** @param {{ capture: Capture, trayId: string }} props */
function Picking({ capture, trayId }) {
  useLayoutEffect(() => void loadSummary(), [capture.revision]);
  const notice = capture.advice ?? capture.summary;
  return html`<${LotSummary} />
    ${notice && html`<${Button} class="notice" icon="warning" onClick=${() => openDialog(MenuDialog)}>${capitalize(notice)}<//>`}
    <${StoredTrayPicker} key=${trayId} trayId=${trayId} request=${request} onCorrected=${loadSummary}
      finishLabel=${_("Next tray")} onFinish=${() => openCamera(capture, "a")} />`;
}

/** @param {{ close: () => Promise<void> }} props */
function MenuDialog({ close }) {
  const { capture } = state.value;
  const languages = Object.entries(locale.value.languages).map(
    ([code, name]) =>
      html`<${Button} aria-pressed=${code === locale.value.language} onClick=${() => selectLanguage(code)}>${name}<//>`,
  );
  const canRestart = capture && !isSending.value && (capture.tray || capture.has_first_side);
  return html`<${Dialog} title=${_("Menu")}>
    ${canRestart && html`<${Button} icon="undo" onClick=${() => close().then(() => confirmRestart(capture))}>${_("Take this tray again")}<//>`}
    <div class="segmented">${languages}</div>
    <p class="hint">${_("The link is not encrypted: others on this network could read or change what is sent. Use a network that you trust.")}</p>
  <//>`;
}

/** Returns the view, and whether it is the picking screen. */
function selectView() {
  const { check_number: checkNumber, capture } = state.value;
  if (accessMessage.value)
    return { view: html`<${Instruction} status="refused" icon="warning" text=${accessMessage.value} />` };
  if (checkNumber) {
    const text = _("accept this phone on the laptop; it must show the same number");
    return { view: html`<${Instruction} icon="phone" text=${text}><strong>${checkNumber}</strong><//>` };
  }
  if (!capture?.job)
    return { view: capture && html`<${Instruction} icon="phone" text=${_("choose a job on the laptop")} />` };
  if (isSending.value)
    return {
      view: html`<${Instruction} icon="photo" text=${_("sending the photo; leave the tray as it lies")}><progress /><//>`,
    };
  const problem = refusal.value.revision === capture.revision ? refusal.value.message : "";
  if (capture.has_first_side) return { view: html`<${SecondSide} capture=${capture} problem=${problem} />` };
  if (problem || !capture.tray) return { view: html`<${FirstSide} capture=${capture} problem=${problem} />` };
  return { view: html`<${Picking} capture=${capture} trayId=${capture.tray.id} />`, tray: capture.tray };
}

function App() {
  const [{ view, tray }, { capture }] = [selectView(), state.value];
  return html`<header id="header" data-target=${capture?.revision}>
      <h1>${tray && html`<b>${_("Tray {number}", { number: tray.number })}</b>`}${capture?.job ? formatJob(capture.job) : "Corkgrade"}</h1>
      ${capture && tray && html`<${IconButton} icon="photo" label=${_("Photograph the next tray")} onClick=${() => openCamera(capture, "a")} />`}
      <${IconButton} icon="menu" label=${_("Menu")} onClick=${() => openDialog(MenuDialog)} />
    </header>
    ${offlineMessage.value && html`<p id="offline" role="alert">${capitalize(offlineMessage.value)}</p>`}
    <main>${view}</main>`;
}

pollState();
renderApp(App);
