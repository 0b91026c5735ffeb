// A transient success or error message above all other content.

import { Icon } from "./components.js";
import { capitalize } from "./i18n.js";
import { html, signal, useLayoutEffect, useRef } from "./preact.js";
import { GUARD_DELAY_MS } from "./tap-guard.js";

const TOAST_DURATION_MS = 6000;

const currentToast = signal(/** @type {{ text: string, status: string, shownAt: number } | null} */ (null));

/** @param {string} text @param {"success" | "error"} status */
export function showToast(text, status) {
  currentToast.value = { text, status, shownAt: performance.now() };
}

export function Toast() {
  const toast = currentToast.value;
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  useLayoutEffect(() => {
    const popover = ref.current;
    if (!toast || !popover) return;
    const hide = () => (currentToast.value = null);
    // The second tap of a double tap must not dismiss the result of the first.
    const dismiss = (/** @type {Event} */ event) => event.timeStamp - toast.shownAt > GUARD_DELAY_MS && hide();
    const timer = setTimeout(hide, TOAST_DURATION_MS);
    addEventListener("pointerdown", dismiss);
    popover.showPopover();
    return () => {
      clearTimeout(timer);
      removeEventListener("pointerdown", dismiss);
      popover.hidePopover();
    };
  }, [toast]);
  return html`<div id="toast" ref=${ref} role="alert" popover="manual" class=${toast?.status}>
    ${toast && html`<${Icon} name=${toast.status === "success" ? "check" : "warning"} /><span>${capitalize(toast.text)}</span>`}
  </div>`;
}
