// Checking the rig's camera with the reference corks.

import { Button, Icon } from "/shared/components.js";
import { closeAllDialogs, Dialog, openDialog } from "/shared/dialog.js";
import { _, capitalize, formatDate } from "/shared/i18n.js";
import { effect, html } from "/shared/preact.js";
import { getState, isChecking, request, sendCommand } from "./rig.js";

/** @import { References } from "./types.js" */

export const startCheck = async () => (await sendCommand("start_check")) && closeAllDialogs();

/** @param {{ class?: string }} props */
export const CheckButton = (props) =>
  html`<${Button} onClick=${startCheck} ...${props}>${_("Check with reference corks")}<//>`;

/** @param {string} text */
export const renderNotice = (text) =>
  html`<p class="notice"><${Icon} name="warning" /><span>${capitalize(text)}</span></p>`;

/** @param {References | null} references */
export function formatCheckStatus(references) {
  if (!references) return _("the model has no reference corks");
  if (references.due || !references.passed_ms) return references.due ? _("a check is due") : _("not checked yet");
  return _("last passed {date}", {
    date: formatDate(references.passed_ms, { dateStyle: "short", timeStyle: "short" }),
  });
}

/** @param {References} references */
export function formatCheckProgress({ shown, count }) {
  if (getState().product.in_trays) return _("checking; show a tray that holds the reference corks");
  return _("reference corks shown: {shown} of {count}; show each one, in any order", { shown, count });
}

/** @param {{ passed: boolean, summary: string, left_out: string[], close: () => void }} props */
const CheckResultDialog = ({ passed, summary, left_out: excluded, close }) =>
  html`<${Dialog} title=${passed ? _("The check passed") : _("The check failed")} class="compact" backButton=${false}>
    <div class="check-result">
      <p class="callout ${passed ? "success" : "error"}">${capitalize(summary)}</p>${excluded.map(renderNotice)}
    </div>
    <div class="button-row">
      ${!passed && html`<${Button} onClick=${startCheck}>${_("Check again")}<//>`}
      <${Button} class="primary" onClick=${close}>${_("OK")}<//>
    </div>
  <//>`;

/** Shows the result when a check ends, here or on another screen. For a cancelled check the request fails. */
export function watchReferenceCheck() {
  let wasChecking = false;
  effect(() => {
    const hasEnded = wasChecking && !isChecking();
    wasChecking = isChecking();
    if (!hasEnded) return;
    request("finish_check", { body: {} }).then(
      ({ result }) => openDialog(CheckResultDialog, result),
      () => {},
    );
  });
}
