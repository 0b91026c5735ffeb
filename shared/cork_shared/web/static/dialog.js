// A stack of modal dialogs. Escape and the browser's Back button close the top one.

import { Button, IconButton } from "./components.js";
import { _ } from "./i18n.js";
import { createContext, h, html, render, signal, useContext, useLayoutEffect, useRef } from "./preact.js";
import { Toast } from "./toast.js";

/** @import { Children } from "./preact.js" */
/** @typedef {(result?: unknown) => Promise<void>} Close resolves once the browser's history is up to date */
/** @typedef {{ content?: Children, close: Close, persistent?: boolean }} DialogEntry */

/** The top dialog is last. */
const dialogs = signal(/** @type {DialogEntry[]} */ ([]));
const DialogContext = createContext(/** @type {DialogEntry} */ ({}));

// The history holds one entry for each open dialog.
const getHistoryDepth = () => history.state?.dialogCount ?? 0;
/** @type {((value?: unknown) => void) | null} */
let resolveNavigation = null;
let historySynced = Promise.resolve();
if (getHistoryDepth()) history.replaceState(null, "");

function syncHistory() {
  historySynced = historySynced.then(async () => {
    if (getHistoryDepth() > dialogs.peek().length) {
      history.go(dialogs.peek().length - getHistoryDepth());
      await new Promise((resolve) => (resolveNavigation = resolve));
    }
    while (getHistoryDepth() < dialogs.peek().length) history.pushState({ dialogCount: getHistoryDepth() + 1 }, "");
  });
  return historySynced;
}

addEventListener("popstate", () => {
  const top = dialogs.peek().at(-1);
  if (resolveNavigation) resolveNavigation();
  else if (top && !top.persistent && getHistoryDepth() < dialogs.peek().length) top.close();
  else syncHistory();
  resolveNavigation = null;
});

/**
 * Mounts `component`, which renders a Dialog, with `props` and `close`. `closed` resolves to the argument of `close`.
 * @template P @param {(props: P) => Children} component @param {Omit<P, "close">} [props]
 */
export function mountDialog(component, props) {
  /** @type {(result: unknown) => void} */
  let resolveClosed;
  /** @type {Promise<any>} */
  const closed = new Promise((resolve) => (resolveClosed = resolve));
  /** @type {DialogEntry} */
  const entry = { close };
  /** @type {Close} */
  async function close(result) {
    if (!dialogs.peek().includes(entry)) return;
    dialogs.value = dialogs.peek().filter((other) => other !== entry);
    await syncHistory();
    resolveClosed(result);
  }
  entry.content = h(/** @type {any} */ (component), { ...props, close });
  dialogs.value = [...dialogs.peek(), entry];
  syncHistory();
  return { close, closed };
}

/**
 * Like `mountDialog`. Resolves to the dialog's result, which is undefined if the user dismissed it.
 * @template P @param {(props: P) => Children} component @param {Omit<P, "close">} [props]
 */
export const openDialog = (component, props) => mountDialog(component, props).closed;

export const closeAllDialogs = () => Promise.all(dialogs.peek().map((entry) => entry.close()));

export const hasOpenDialog = () => dialogs.value.length > 0;

/**
 * Full-screen, or small with class `compact`. Only the page can close a `persistent` dialog.
 * The first form field, or control with `autofocus`, gets the focus.
 * @param {{ title: string, backButton?: boolean, persistent?: boolean, children: Children }} props
 */
export function Dialog({ title, persistent = false, backButton = !persistent, children, ...props }) {
  const entry = useContext(DialogContext);
  const ref = useRef(/** @type {HTMLDialogElement | null} */ (null));
  entry.persistent = persistent;
  useLayoutEffect(() => {
    const dialog = /** @type {HTMLDialogElement} */ (ref.current);
    const focusTarget = /** @type {HTMLElement} */ (
      dialog.querySelector("form :is(input, select, textarea), [autofocus]") ?? dialog
    );
    dialog.showModal();
    focusTarget.focus();
    if (focusTarget.matches("input, textarea")) /** @type {HTMLInputElement} */ (focusTarget).select();
    // Closing, unlike removal, returns the focus to the opener.
    return () => dialog.close();
  }, []);
  const handleClose = () => (persistent ? ref.current?.showModal() : entry.close());
  return html`<dialog ref=${ref} aria-label=${title} tabindex="-1" onClose=${handleClose} ...${props}>
    <header>
      ${backButton && html`<${IconButton} icon="back" label=${_("Back")} onClick=${() => entry.close()} />`}
      <h1>${title}</h1>
    </header>
    <div class="dialog-body">${children}</div>
  </dialog>`;
}

/** @typedef {string | (() => string | null)} ConfirmMessage */

/** @param {{ title: string, message: ConfirmMessage, confirmLabel: string, close: Close }} props */
function ConfirmDialog({ title, message, confirmLabel, close }) {
  const text = typeof message === "function" ? message() : message;
  useLayoutEffect(() => void (text || close()));
  return html`<${Dialog} title=${title} class="compact" backButton=${false}>
    <p>${text}</p>
    <div class="button-row">
      <${Button} onClick=${() => close()}>${_("Cancel")}<//>
      <${Button} class="danger" data-target=${text} onClick=${() => close(true)}>${confirmLabel}<//>
    </div>
  <//>`;
}

/**
 * Resolves to whether the user confirmed. A function `message` follows the signals that it reads, and cancels the
 * dialog by returning null.
 * @param {string} title @param {ConfirmMessage} message @param {string} confirmLabel
 */
export const confirmAction = async (title, message, confirmLabel) =>
  Boolean(await openDialog(ConfirmDialog, { title, message, confirmLabel }));

const DialogStack = () =>
  dialogs.value.map((entry) => html`<${DialogContext.Provider} key=${entry} value=${entry}>${entry.content}<//>`);

/** Renders the page's root component, with the toast and the dialogs above it. @param {() => Children} App */
export const renderApp = (App) => render(html`<${App} /><${Toast} /><${DialogStack} />`, document.body);
