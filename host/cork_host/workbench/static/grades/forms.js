// Forms that name, rename, merge, split and reorder grades.

import { Button } from "/shared/components.js";
import { Dialog, openDialog } from "/shared/dialog.js";
import { Field } from "/shared/forms.js";
import { _ } from "/shared/i18n.js";
import { html, useState } from "/shared/preact.js";
import { openForm, postJson, sendProductCommand, withProduct } from "../api.js";
import { splitLines } from "../products.js";

const GRADE_PRESETS = [
  ["Extra", "Superior", _("1st"), _("2nd")],
  ["A", "B", "C"],
  ["Flor", "Extra", "Superior", _("1st"), _("2nd"), _("3rd"), _("4th")],
];

function GradeNamesField() {
  const [text, setText] = useState(GRADE_PRESETS[0].join("\n"));
  const renderPreset = (/** @type {string[]} */ names) =>
    html`<${Button} class="small" onClick=${() => setText(names.join("\n"))}>
      ${names.length > 4 ? `${names[0]} … ${names.at(-1)}` : names.join(", ")}
    <//>`;
  return html`<${Field} as="textarea" label=${_("One grade on each line, the best first")} name="names" rows="7" required
      value=${text} onInput=${(/** @type {{ target: HTMLTextAreaElement }} */ { target }) => setText(target.value)} />
    <div class="actions">${GRADE_PRESETS.map(renderPreset)}</div>`;
}

export const nameGrades = () =>
  openForm(_("Name the grades"), _("Draw the lines"), html`<${GradeNamesField} />`, ({ names }) =>
    postJson("grades/name", withProduct({ names: splitLines(names) })),
  );

/** @param {{ title: string, submitLabel: string, path: string, grade?: string, label?: string, defaultValue?: string }} options */
function promptGradeName({ title, submitLabel, path, grade, label = _("Name of the grade"), defaultValue = "" }) {
  const field = html`<${Field} label=${label} name="name" required defaultValue=${defaultValue} />`;
  return openForm(title, submitLabel, field, ({ name }) => postJson(path, withProduct({ grade, name })));
}

export const addGrade = () => promptGradeName({ title: _("Add a grade"), submitLabel: _("Add"), path: "grades/add" });

/** @param {{ grades: string[], index: number, close: import("/shared/dialog.js").Close }} props */
function GradeDialog({ grades, index, close }) {
  const grade = grades[index];
  const neighbors = [grades[index - 1], grades[index + 1]].filter(Boolean);
  const rename = () =>
    promptGradeName({
      title: _("Rename"),
      submitLabel: _("Rename"),
      path: "grades/rename",
      grade,
      defaultValue: grade,
    });
  const label = _("Name for the poorer half of {grade}", { grade });
  const split = () =>
    promptGradeName({ title: _("Split in two"), submitLabel: _("Split"), path: "grades/split", grade, label });
  /** @param {string} text @param {() => unknown} action */
  const renderAction = (text, action) => html`<${Button} onClick=${() => close().then(action)}>${text}<//>`;
  const merges = neighbors.map((into) =>
    renderAction(_("Merge into {grade}", { grade: into }), () => sendProductCommand("grades/merge", { grade, into })),
  );
  const swaps = neighbors.map((other) => {
    const names = grades.with(index, other).with(grades.indexOf(other), grade);
    return renderAction(_("Swap places with {grade}", { grade: other }), () =>
      sendProductCommand("grades/order", { names, previous: grades }),
    );
  });
  return html`<${Dialog} title=${_("Change the grade {grade}", { grade })} class="compact">
    <div class="stack">
      <div class="actions even">${renderAction(_("Rename"), rename)}${renderAction(_("Split in two"), split)}</div>
      ${grades.length > 2 && html`<div class="actions even">${merges}</div>`}
      <div class="actions even">${swaps}</div>
      <p class="hint">${_("Old lots show a new name too, but keep their own grades after a merge or a split.")} ${_("The rig takes the change with the next model that you send it.")}</p>
    </div>
  <//>`;
}

/** @param {string[]} grades @param {number} index */
export const editGrade = (grades, index) => openDialog(GradeDialog, { grades, index });
