// Form controls, and a dialog that submits them. Controls are uncontrolled unless they are given a `value`.

import { Button } from "./components.js";
import { Dialog } from "./dialog.js";
import { _, capitalize } from "./i18n.js";
import { html, useState } from "./preact.js";

/** @import { Children } from "./preact.js" */
/** @typedef {Record<string, string>} FormValues the value of each control, by its `name` */
/** @typedef {{ title: string, submitLabel: string, children: Children, onSubmit: (values: FormValues) => unknown }} FormProps */

/** Labels the control `as`, which gets the other props. @param {{ label: string, as?: unknown }} props */
export const Field = ({ label, as: control = TextInput, ...props }) =>
  html`<label class="field"><span>${label}</span><${control} ...${props} /></label>`;

/** @param {object} props */
export const TextInput = (props) => html`<input type="text" autocomplete="off" ...${props} />`;

/**
 * An option is `[value, label]`, or a string that is both.
 * @param {{ options: (string | string[])[], defaultValue?: string, onSelect?: (value: string) => void }} props
 */
export function Select({ options, defaultValue, onSelect, ...props }) {
  const renderOption = (/** @type {string | string[]} */ option) => {
    const [value, label] = Array.isArray(option) ? option : [option, option];
    return html`<option key=${value} value=${value} defaultSelected=${value === defaultValue}>${label}</option>`;
  };
  const handleChange = (/** @type {{ target: HTMLSelectElement }} */ { target }) => onSelect?.(target.value);
  return html`<select onChange=${handleChange} ...${props}>${options.map(renderOption)}</select>`;
}

/**
 * Closes with the result of `onSubmit`, or `{}` if it has none. If that throws, stays open and shows the message.
 * @param {FormProps & { close: import("./dialog.js").Close }} props
 */
export function FormDialog({ title, submitLabel, children, onSubmit, close }) {
  const [isPending, setPending] = useState(false);
  const [errorMessage, setErrorMessage] = useState("");
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  async function handleSubmit(event) {
    event.preventDefault();
    setPending(true);
    try {
      close((await onSubmit(/** @type {FormValues} */ (Object.fromEntries(new FormData(event.target))))) ?? {});
    } catch (error) {
      setErrorMessage(/** @type {Error} */ (error).message);
    }
    setPending(false);
  }
  return html`<${Dialog} title=${title} class="compact" backButton=${false}>
    <form class="stack" onSubmit=${handleSubmit}>
      ${children}
      ${errorMessage && html`<p class="callout error" role="alert">${capitalize(errorMessage)}</p>`}
      <div class="button-row">
        <${Button} onClick=${() => close()}>${_("Cancel")}<//>
        <${Button} type="submit" class="primary" autofocus disabled=${isPending}>${submitLabel}<//>
      </div>
    </form>
  <//>`;
}
