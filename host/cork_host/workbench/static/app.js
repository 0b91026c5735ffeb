// The root component: the header, undo and redo, and the hash router.

import { Button, IconButton } from "/shared/components.js";
import { confirmAction, hasOpenDialog } from "/shared/dialog.js";
import { Select } from "/shared/forms.js";
import { _, capitalize, selectLanguage } from "/shared/i18n.js";
import { html, signal } from "/shared/preact.js";
import { measuringMessage, offlineMessage, product, refresh, sendCommand, setup, workspace } from "./api.js";
import { GradesScreen } from "./grades/index.js";
import { LotsScreen } from "./lots/index.js";
import { ModelScreen } from "./model.js";
import { PhoneScreen } from "./phone.js";
import { ProductSelect } from "./products.js";
import { openRig } from "./rig.js";
import { SortersScreen } from "./sorters.js";
import { BackupButton } from "./transfer.js";

// The first is the default. One without a title is not a numbered step.
// `#/lots/a/b` gives LotsScreen the `params` ["a", "b"].
const ROUTES = [
  { name: "grades", title: _("Grades"), Screen: GradesScreen },
  { name: "model", title: _("Model"), Screen: ModelScreen },
  { name: "sorters", title: _("Sorters"), Screen: SortersScreen },
  { name: "lots", title: _("Lots"), Screen: LotsScreen },
  { name: "phone", title: "", Screen: PhoneScreen },
];
const hash = signal(location.hash);

function matchRoute() {
  const [name, ...params] = hash.value.split("/").slice(1).map(decodeURIComponent);
  const route = ROUTES.find((route) => route.name === name);
  return route ? { route, params } : { route: ROUTES[0], params: [] };
}

/** @param {"undo" | "redo"} direction */
const stepHistory = (direction) =>
  workspace.value[direction] && sendCommand(direction, { id: workspace.value[direction].id });

async function quit() {
  const title = _("Close the workbench");
  const isConfirmed = await confirmAction(title, _("Finished work is saved. Its icon opens it again."), title);
  if (isConfirmed) await sendCommand("quit");
}

function Header() {
  const { undo, redo, jobs } = workspace.value;
  const activity = measuringMessage.value || jobs[0]?.title;
  const links = ROUTES.filter(({ title }) => title).map(
    (route, index) =>
      html`<a href="#/${route.name}" aria-current=${route === matchRoute().route ? "page" : null}><i>${index + 1}</i>${route.title}</a>`,
  );
  return html`<header id="header">
    <img src="shared/icon.svg" alt="Corkgrade" title=${setup.folder} />
    <nav>${links}</nav>
    <span class="busy" role="status">${activity && html`<progress /><span title=${activity}>${activity}</span>`}</span>
    <${Button} class="undo" icon="undo" disabled=${!undo} title=${undo?.label} data-target=${undo?.id} onClick=${() => stepHistory("undo")}>
      <span>${_("Undo")}${undo && html`<small>${undo.label}</small>`}</span>
    <//>
    <${IconButton} icon="redo" label=${redo ? _("Redo: {name}", { name: redo.label }) : _("Redo")} disabled=${!redo} onClick=${() => stepHistory("redo")} />
    ${product.value && html`<${ProductSelect} />`}
    <${Button} class="fixed use-phone" icon="phone" aria-label=${_("Use a phone")} title=${_("Use a phone")} onClick=${() => (location.hash = "#/phone")}>
      <span>${_("Use a phone")}</span>
    <//>
    <${BackupButton} />
    ${workspace.value.has_rig && html`<${Button} class="fixed" icon="camera" onClick=${openRig}>${_("Rig")}<//>`}
    <${Select} options=${Object.entries(setup.languages)} defaultValue=${setup.language} aria-label=${_("Language")} onSelect=${selectLanguage} />
    ${setup.can_quit && html`<${IconButton} icon="power" label=${_("Close the workbench")} onClick=${quit} />`}
  </header>`;
}

function Router() {
  const { route, params } = matchRoute();
  // A new key discards the state of the previous address or product.
  return html`<${route.Screen} key=${JSON.stringify([params, product.value])} params=${params} />`;
}

export const App = () =>
  html`${workspace.value.revision && html`<${Header} />`}
    ${offlineMessage.value && html`<p id="offline" role="alert">${capitalize(offlineMessage.value)}</p>`}
    <main id="screen">${workspace.value.revision && html`<${Router} />`}</main>`;

addEventListener("hashchange", () => {
  hash.value = location.hash;
  refresh();
});
addEventListener("focus", refresh);
addEventListener("keydown", (event) => {
  const isTyping = /** @type {Element} */ (event.target).matches("input[type=text], textarea");
  const key = (event.ctrlKey || event.metaKey) && event.key.toLowerCase();
  if ((key !== "z" && key !== "y") || isTyping || hasOpenDialog() || event.repeat) return;
  event.preventDefault();
  stepHistory(key === "y" || event.shiftKey ? "redo" : "undo");
});
