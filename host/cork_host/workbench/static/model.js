// The Model screen: training, its results, the rules, and sending the model to the rig.

import { Button, classNames, IconButton } from "/shared/components.js";
import { confirmAction } from "/shared/dialog.js";
import { Field, Select } from "/shared/forms.js";
import { _, capitalize, formatNumber, formatPercent, locale } from "/shared/i18n.js";
import { html, useEffect } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import { openForm, postJson, product, sendProductCommand, useResource, withProduct, workspace } from "./api.js";
import { EmptyState, NoGradesYet, renderResource, Thumbnail, VerdictCard } from "./components.js";
import { openCloseUp } from "./grades/close-up.js";
import { runJob } from "./jobs.js";
import { openRig, sendRigCommand, useRig } from "./rig.js";
import { exportProduct } from "./transfer.js";

/** @import { ModelComparison, ModelData, Piece, Rig, Training } from "./types.js" */

/** @type {Record<string, { status: string, title: string }>} */
const LEVELS = {
  good: { status: "graded", title: _("The model has learned your grades") },
  weak: { status: "unsure", title: _("The model has learned only a part") },
  guessing: { status: "refused", title: _("The model is only guessing") },
  unknown: { status: "taught", title: _("The model is ready, but not yet tested") },
};

export const trainModel = () => runJob(_("Training"), "model/train", withProduct());

export async function trainAndShowModel() {
  if (await trainModel()) location.hash = "#/model";
}

/** @param {ModelComparison} comparison */
function renderComparison({ verdict, notice, pieces, better, poorer }) {
  const counts = { pieces: formatNumber(pieces), better: formatNumber(better), poorer: formatNumber(poorer) };
  return html`<p class="callout ${{ better: "graded", worse: "refused" }[verdict] ?? "info"}">${capitalize(notice)}</p>
    ${pieces > 0 && html`<p>${_("Of your {pieces} samples, the new model grades {better} better and {poorer} poorer.", counts)}</p>`}`;
}

/** @param {Training} props */
function ConfusionMatrix({ grades, confusion }) {
  const renderHeading = (/** @type {string} */ grade) => html`<th title=${grade}>${grade}</th>`;
  const rows = confusion.map((counts, actual) => {
    const cells = counts.map(
      (
        count,
        predicted,
      ) => html`<td class=${predicted === actual && "correct"} style=${{ "--fraction": `${(100 * count) / Math.max(1, ...counts)}%` }}>
        ${count > 0 && formatNumber(count)}
      </td>`,
    );
    return html`<tr>${renderHeading(grades[actual])}${cells}</tr>`;
  });
  return html`<table class="confusion">
    <caption class="hint">${_("Rows: your grade. Columns: the model's, for pieces that it had not seen.")}</caption>
    <thead><tr><td />${grades.map(renderHeading)}</tr></thead>
    <tbody>${rows}</tbody>
  </table>`;
}

/** @param {{ value: string, label: string }} props */
const Metric = ({ value, label }) => html`<div><dd>${value}</dd><dt>${label}</dt></div>`;

/** @param {number[][]} confusion */
function formatErrorDistances(confusion) {
  const counts = [0, 0, 0];
  for (const [actual, row] of confusion.entries())
    for (const [predicted, count] of row.entries()) counts[Math.min(Math.abs(actual - predicted), 2)] += count;
  const [same, near, count, pieces] = [...counts, counts[0] + counts[1] + counts[2]].map((n) => formatNumber(n));
  return _(
    "Of {pieces} test pieces, {same} got your grade and {near} the grade next to it. Off by more than one grade: {count}.",
    { same, near, count, pieces },
  );
}

/** @param {Training} training */
function AssessmentCard(training) {
  const { level, rests_on: features, by_line: pseudoLabelCount, against_previous: previous } = training;
  const untestedGrades = training.grades.filter((_grade, index) => !training.confusion[index]?.some(Boolean));
  const isPseudoLabelled = level === "unknown" && pseudoLabelCount > 0;
  const summary = isPseudoLabelled
    ? html`<p>${_("It follows the lines that you drew. A line uses our own score, so these pieces cannot show how often the model is wrong. Until a blind test by your sorters shows that, the verdict on a lot stays open.")}</p>
        <div class="actions"><a class="button" href="#/sorters">${_("Test it against your sorters")}</a></div>`
    : html`<p>${training.verdict}</p>
        ${level !== "unknown" && training.grades.length > 2 && html`<p><b>${formatErrorDistances(training.confusion)}</b></p>`}
        ${features.length > 0 && html`<p>${_("What your grades rest on: {name}.", { name: features.join("; ") })}</p>`}`;
  return html`<${VerdictCard} ...${LEVELS[level]}>
    <div class="metrics">
      <div class="stack">
        ${training.imported_from && html`<p class="callout info">${_("This model was imported. Its figures are from the site that trained it.")}</p>`}
        ${summary}
        <dl>
          <${Metric} value=${formatNumber(training.pieces)} label=${_("pieces taught")} />
          ${pseudoLabelCount > 0 && html`<${Metric} value=${formatNumber(pseudoLabelCount)} label=${_("graded by a line")} />`}
          ${!training.imported_from && html`<${Metric} value=${formatPercent(training.unsure)} label=${_("go to a person as unsure")} />`}
          <${Metric} value=${formatNumber(training.references)} label=${_("reference corks")} />
        </dl>
        ${level !== "unknown" && untestedGrades.length > 0 && html`<p class="callout unsure">${_("These figures leave out {grades}, where no piece was graded by eye. A test under Sorters can measure them.", { grades: untestedGrades.join(", ") })}</p>`}
        ${training.advice.map((text) => html`<p class="callout unsure hint">${capitalize(text)}</p>`)}
      </div>
      ${level !== "unknown" && html`<${ConfusionMatrix} ...${training} />`}
    </div>
    ${previous && html`<div class="stack comparison"><h2>${_("Against the model before it")}</h2>${renderComparison(previous)}</div>`}
  <//>`;
}

/** @param {{ training: Training, grades: string[] }} props */
function SampleCards({ training: { typical, misfiled, misfiled_count: count }, grades }) {
  /** @param {Piece} piece @param {Piece[]} pieces */
  const renderThumbnail = (piece, pieces) =>
    html`<${Button} class="thumbnail-button" title=${_("Look closely")} onClick=${() => openCloseUp(piece, pieces, grades)}><${Thumbnail} piece=${piece} /><//>`;
  const renderMisfiled = (/** @type {Piece} */ piece) =>
    html`<div key=${piece.id} class="sample" data-target=${piece.id}>
      ${renderThumbnail(piece, misfiled)}
      <p class="hint">${_("Filed as {grade}", { grade: piece.grade })}</p>
      <${Button} class="small" disabled=${!piece.movable} onClick=${() => sendProductCommand("pieces/refile", { ids: [piece.id], grade: piece.looks_like })}>
        ${_("Move to {grade}", { grade: piece.looks_like })}
      <//>
    </div>`;
  const truncation =
    count > misfiled.length &&
    _("The likeliest {count} of {pieces} are shown.", { count: misfiled.length, pieces: formatNumber(count) });
  const misfiledCard = html`<div class="card">
    <h2>${_("Likely misfiled")}</h2>
    <p class="hint">${_("These look like another grade. Move one only if you agree.")} ${truncation}</p>
    <div class="samples">${misfiled.map(renderMisfiled)}</div>
  </div>`;
  if (!typical.length) return null;
  return html`<div class="card">
      <h2>${_("A typical piece of each grade")}</h2>
      <div class="samples typical">${typical.map((piece) => html`<div class="sample">${renderThumbnail(piece, typical)}<b>${piece.grade}</b></div>`)}</div>
    </div>
    ${count > 0 && misfiledCard}`;
}

/** @param {ModelData} data */
function addRule({ defects, grades }) {
  const fields = html`<${Field} as=${Select} label=${_("If this defect")} name="defect" options=${defects.map(([name, label]) => [name, capitalize(label)])} />
    <${Field} label=${_("is larger than, in mm")} name="size" required inputmode="decimal" defaultValue="3" />
    <${Field} as=${Select} label=${_("the piece is at best")} name="grade" options=${grades.slice(1)} defaultValue=${grades.at(-1)} />`;
  openForm(_("Add a rule"), _("Add"), fields, (values) => postJson("rules/add", withProduct(values)));
}

/** @param {ModelData} data */
function addCouncilRules({ grades }) {
  const options = grades.slice(1);
  const defaultGrade = (/** @type {number} */ thirds) => grades[Math.max(Math.floor((grades.length * thirds) / 3), 1)];
  const fields = html`<p>${_("The Cork Quality Council allows no worm hole and no pore over 2 mm in its grade A, and no pore over 5 mm in its grade B.")}</p>
    <${Field} as=${Select} label=${_("With a worm hole or a pore over 2 mm, a piece is at best")} name="below_a" options=${options} defaultValue=${defaultGrade(1)} />
    <${Field} as=${Select} label=${_("With a pore over 5 mm, a piece is at best")} name="below_b" options=${options} defaultValue=${defaultGrade(2)} />
    <p class="hint">${_("Heads only: the Council also judges the body, its cracks and green wood, so these rules do not certify its grades.")}</p>`;
  openForm(_("Cork Quality Council limits (heads only)"), _("Add"), fields, (values) =>
    postJson("rules/council", withProduct(values)),
  );
}

/** @param {ModelData} data */
function PitchCard({ pitch }) {
  const field = html`<${Field} label=${_("From the centre of one hole to the centre of the next, in mm")} name="pitch" inputmode="decimal" defaultValue=${pitch} />`;
  const editPitch = () =>
    openForm(_("Set the tray's pitch"), _("Save"), field, (values) => postJson("pitch", withProduct(values)));
  return html`<div class="card">
    <h2>${_("Diameter and ovality")}</h2>
    <p class="hint">${pitch ? _("They are measured in trays whose holes are {pitch} mm apart.", { pitch }) : _("They are measured once the distance between the tray's holes is known.")}</p>
    <${Button} onClick=${editPitch}>${_("Set the tray's pitch")}<//>
  </div>`;
}

/** @param {ModelData} data */
function RulesCard(data) {
  const rules = data.rules.map(
    ({ line, words }) => html`<div key=${line} class="rule" data-target=${line}>
      <p class=${words ? "grow" : "grow callout error"}>${words ? capitalize(words) : _("This rule cannot be read: {name}", { name: line })}</p>
      <${IconButton} icon="cross" label=${_("Remove the rule")} onClick=${() => sendProductCommand("rules/remove", { line })} />
    </div>`,
  );
  return html`<div class="card">
    <h2>${_("Rules")}</h2>
    ${rules.length ? rules : html`<p class="hint">${_("A rule keeps a piece with one large defect out of the better grades, whatever the model thinks.")}</p>`}
    <${Button} icon="plus" onClick=${() => addRule(data)}>${_("Add a rule")}<//>
    <${Button} icon="plus" onClick=${() => addCouncilRules(data)}>${_("Cork Quality Council limits (heads only)")}<//>
  </div>`;
}

/** @param {Rig | null} rig @param {string} modelId */
function formatDeployment(rig, modelId) {
  if (!rig) return _("Looking for the rig");
  if (rig.absent) return _("No rig answers. Tray photos need none.");
  if (rig.product?.model_id === modelId) return _("{rig} has this model.", { rig: rig.name });
  return rig.product?.model_id
    ? _("{rig} has another model.", { rig: rig.name })
    : _("{rig} has no model for this product.", { rig: rig.name });
}

/** @param {string} modelId */
async function sendModel(modelId) {
  const body = withProduct({ model_id: modelId });
  const job = await runJob(_("Comparing the models"), "rig/compare", body);
  const isConfirmed =
    job &&
    (!job.result ||
      (await openForm(
        _("Against the model on the rig"),
        _("Send to the rig"),
        renderComparison(job.result),
        () => null,
      )));
  if (isConfirmed) await runJob(_("Sending the model"), "rig/send", body);
}

/** @param {{ name: string, previous_id: string, previous_has_other_grades: boolean }} rigProduct */
async function rollBackModel({ name: product, previous_id: to, previous_has_other_grades: hasOtherGrades }) {
  let message = _("The rig will grade {product} with the model that it had before.", { product });
  if (hasOtherGrades)
    message += ` ${_("That model learned the grades before you changed them, and gives no grade that you have made since.")}`;
  if (!(await confirmAction(_("Go back to the model before?"), message, _("Go back")))) return;
  if (await sendRigCommand("rollback", { product, to }))
    showToast(_("The rig has gone back to the model before."), "success");
}

/** @param {{ training: Training, isCurrent: boolean }} props */
function DeploymentCard({ training, isCurrent }) {
  const { rig, reloadRig } = useRig();
  // Searching for an absent rig can take seconds, so it is not repeated.
  useEffect(() => void (rig?.absent || reloadRig()), [training]);
  const isUsable = isCurrent && training.level !== "guessing";
  const rigProduct = rig?.product;
  // After a rollback the previous model is this one, which only sending should bring back.
  const canRollBack = rigProduct?.previous_id && rigProduct.previous_id !== training.model_id;
  const reportUrl = `api/model/report?${new URLSearchParams(withProduct({ language: locale.value.language }))}`;
  const connectButton = html`<${Button} key="connect" icon="camera" onClick=${() => openRig().then(reloadRig)}>${_("Connect a rig")}<//>`;
  const mainButton =
    rigProduct?.model_id === training.model_id
      ? html`<${Button} key="open" class="primary" onClick=${() => openRig().then(reloadRig)}>${_("Grade a lot on the rig")}<//>`
      : html`<${Button} class=${rig?.name && "primary"} disabled=${!isUsable} onClick=${() => sendModel(training.model_id).then(reloadRig)}>${_("Send to the rig")}<//>`;
  return html`<div class=${classNames("card", isUsable && "next")}>
    <h2>${_("Use the model")}</h2>
    <p class="hint" role="status">${formatDeployment(rig, training.model_id)}</p>
    ${rig?.name || workspace.value.has_rig ? mainButton : connectButton}
    ${canRollBack && html`<${Button} onClick=${() => rollBackModel(rigProduct).then(reloadRig)}>${_("Go back to the model before")}<//>`}
    ${isUsable && html`<a class=${classNames("button", rig?.absent && "primary")} href="#/lots">${_("Grade a lot from tray photos")}</a>`}
    ${isUsable && html`<${Button} icon="remove" onClick=${exportProduct}>${_("Export for another site")}<//>`}
    ${isCurrent && !training.imported_from && html`<a class="button" href=${reportUrl} target="_blank">${_("Open the training report")}</a>`}
  </div>`;
}

/** @param {ModelData} data */
function renderModel(data) {
  const { training, state, grades } = data;
  if (grades.length < 2) return html`<${NoGradesYet} />`;
  const outdated = html`<div class="card next"><div class="toolbar">
    <p class="grow">${_("The samples, the rules or the pitch have changed since this model was trained.")}</p>
    <${Button} class="primary" onClick=${trainAndShowModel}>${_("Train again")}<//>
  </div></div>`;
  const results = training
    ? html`${state === "outdated" && outdated}<${AssessmentCard} ...${training} /><${SampleCards} training=${training} grades=${grades} />`
    : html`<${EmptyState} title=${_("Teach the model your grades")} text=${_("It learns from the pieces as you have sorted them. That takes a few seconds.")}>
        <${Button} class="primary large" onClick=${trainAndShowModel}>${_("Train")}<//>
      <//>`;
  return html`<div class="stack">${results}</div>
    <aside class="stack">
      ${training && html`<${DeploymentCard} training=${training} isCurrent=${state === "current"} />`}<${RulesCard} ...${data} /><${PitchCard} ...${data} />
    </aside>`;
}

export function ModelScreen() {
  const resource = useResource(product.value && "model", withProduct());
  return html`<div class="screen model">${product.value ? renderResource(resource, renderModel) : html`<${NoGradesYet} />`}</div>`;
}
