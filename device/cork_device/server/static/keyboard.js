// Text and number input with an on-screen keyboard. A physical keyboard works too.

import { Button } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { _, formatNumber, locale, selectLanguage } from "/shared/i18n.js";
import { html, useRef, useState } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { getSetup } from "./rig.js";

/** @template T @typedef {(value: T) => unknown} Submit returns, or resolves to, whether the dialog may close */
/** @typedef {{ insertText: (text: string) => void, extraKey?: string }} KeysProps */

const LETTERS = ["1234567890", "qwertyuiop", "asdfghjklç", "zxcvbnmñ-/"].join("");
const SYMBOLS = ["1234567890", "áàâãéêíóôõ", "úüºª+×%&#_", ".,:;()'\"!?"].join("");

/** @param {[string, string]} language */
const renderLanguageButton = ([code, name]) =>
  html`<${Button} lang=${code} aria-pressed=${code === locale.value.language} onClick=${() => selectLanguage(code)}>${name}<//>`;

export const LanguageChoice = () =>
  html`<div class="segmented">${Object.entries(locale.value.languages).sort().map(renderLanguageButton)}</div>`;

/** @param {KeysProps} props */
function LetterKeys({ insertText }) {
  const [isShifted, setShifted] = useState(true);
  const [showsSymbols, setShowsSymbols] = useState(false);
  const keys = [...(showsSymbols ? SYMBOLS : LETTERS)].map((character) => {
    const text = isShifted ? character.toUpperCase() : character;
    function handleClick() {
      insertText(text);
      setShifted(false);
    }
    return html`<${Button} class="repeatable" onClick=${handleClick}>${text}<//>`;
  });
  return html`${keys}
    <${Button} class="repeatable" icon="shift" aria-label=${_("Capitals")} aria-pressed=${isShifted} onClick=${() => setShifted(!isShifted)} />
    <${Button} class="small" onClick=${() => setShowsSymbols(!showsSymbols)}>${showsSymbols ? "abc" : "á.º"}<//>
    <${Button} class="space repeatable" onClick=${() => insertText(" ")}>${_("Space")}<//>`;
}

/** @param {KeysProps} props */
const DigitKeys = ({ insertText, extraKey }) =>
  [..."123456789", extraKey, "0"].map((text) =>
    text ? html`<${Button} class="repeatable" onClick=${() => insertText(text)}>${text}<//>` : html`<div />`,
  );

/**
 * @param {{ title: string, submitLabel: string, inputProps: object, isNumeric?: boolean, extraKey?: string,
 *   isPin?: boolean, onSubmit: Submit<string>, close: () => void }} props
 */
function KeyboardDialog({ title, submitLabel, inputProps, isNumeric, extraKey, isPin, onSubmit, close }) {
  const ref = useRef(/** @type {HTMLInputElement | null} */ (null));
  const [isPending, setPending] = useState(false);

  /** Replaces the selection with `text`. Without a selection, "" erases the character before the caret. @param {string} text */
  function insertText(text) {
    const input = /** @type {HTMLInputElement} */ (ref.current);
    const [start, end] = [input.selectionStart ?? 0, input.selectionEnd ?? 0];
    if (text && input.value.length - (end - start) + text.length > input.maxLength) return;
    input.setRangeText(text, !text && start === end ? Math.max(0, start - 1) : start, end, "end");
  }

  /** @param {SubmitEvent} event */
  async function handleSubmit(event) {
    event.preventDefault();
    if (isPending || !ref.current) return;
    const { value } = ref.current;
    if (isPin) ref.current.value = "";
    setPending(true);
    if (await onSubmit(value)) close();
    setPending(false);
    ref.current?.focus();
  }

  // Cancelling mousedown keeps the focus and the caret in the input.
  return html`<${Dialog} title=${title} class=${isNumeric && "narrow"} persistent=${isPin}>
    ${isPin && html`<${LanguageChoice} />`}
    <form aria-busy=${isPending} onSubmit=${handleSubmit}>
      <input ref=${ref} inputmode="none" autocomplete="off" spellcheck=${false} aria-label=${title} ...${inputProps} />
      <div class=${isNumeric ? "keyboard digits" : "keyboard"} onMouseDown=${(/** @type {Event} */ event) => event.preventDefault()}>
        <${isNumeric ? DigitKeys : LetterKeys} insertText=${insertText} extraKey=${extraKey} />
        <${Button} class="repeatable" icon="erase" aria-label=${_("Erase")} onClick=${() => insertText("")} />
        <${Button} type="submit" class="primary submit">${submitLabel}<//>
      </div>
    </form>
  <//>`;
}

/** @param {string} title @param {string} defaultValue @param {string} submitLabel @param {Submit<string>} onSubmit */
export const promptText = (title, defaultValue, submitLabel, onSubmit) =>
  openDialog(KeyboardDialog, {
    title,
    submitLabel,
    onSubmit,
    inputProps: { defaultValue, maxLength: getSetup().most.name },
  });

/** @param {string} title @param {number} defaultMicrons @param {Submit<number>} submitMicrons */
export function promptMillimetres(title, defaultMicrons, submitMicrons) {
  const extraKey = formatNumber(0.5, 1)[1];
  const inputProps = { defaultValue: String(defaultMicrons / 1000).replace(".", extraKey), maxLength: 7 };
  const onSubmit = (/** @type {string} */ text) =>
    /^\d{1,3}([.,]\d*)?$/.test(text.trim())
      ? submitMicrons(Math.round(1000 * Number(text.replace(",", "."))))
      : showToast(_("that is not a size; give millimetres, such as 24"), "error");
  return openDialog(KeyboardDialog, { title, submitLabel: _("OK"), inputProps, isNumeric: true, extraKey, onSubmit });
}

/** @param {Submit<string>} onSubmit */
export function promptPin(onSubmit) {
  const options = { inputProps: { type: "password", maxLength: 12 }, isNumeric: true, isPin: true };
  return openDialog(KeyboardDialog, { title: _("Enter the PIN"), submitLabel: _("Unlock"), onSubmit, ...options });
}
