// The Sorters screen: a blind test in which each sorter grades the same pieces, compared with the model.

import { Button, Icon } from "/shared/components.js";
import { confirmAction, Dialog, openDialog } from "/shared/dialog.js";
import { Field } from "/shared/forms.js";
import { requireHttpError } from "/shared/http.js";
import { _, formatPercent } from "/shared/i18n.js";
import { html, useLayoutEffect, useRef, useState } from "/shared/preact.js";
import { showToast } from "/shared/toast.js";
import {
  getJson,
  openForm,
  pauseReloadsDuring,
  postJson,
  product,
  refresh,
  sendProductCommand,
  useResource,
  withProduct,
} from "./api.js";
import {
  EmptyState,
  GradeKeys,
  getHeadUrl,
  handleGradeShortcut,
  NoGradesYet,
  renderResource,
  VerdictCard,
} from "./components.js";
import { trainAndShowModel, trainModel } from "./model.js";

/** @import { Agreement, Interval, RaterComparison, RaterTest, Turn } from "./types.js" */

/** @type {Record<string, { status: string, title: string }>} */
const OUTCOMES = {
  better: { status: "graded", title: _("The model agrees with your sorters more than they do with each other") },
  "no clear difference": { status: "graded", title: _("No clear difference between the model and your sorters") },
  poorer: { status: "unsure", title: _("Your sorters agree with each other more than with the model") },
};

/** @param {unknown} error */
const showError = (error) => showToast(requireHttpError(error).message, "error");

/** One sorter's turn. It covers the page, and reveals no piece's name or grade. @param {Turn & { sorter: string, close: () => void }} props */
function RatingDialog({ sorter, test, grades, showings, answered, close }) {
  const [current, setCurrent] = useState(
    /** @type {{ index: number, isRepeat: boolean, images: HTMLImageElement[] } | null} */ (null),
  );
  // Input is ignored until the next piece's images are displayed.
  const isLoading = useRef(true);

  /** @param {number} index @returns {Promise<void>} */
  async function showPiece(index) {
    isLoading.current = true;
    if (index === showings.length) {
      showToast(_("Thank you, {name}. That was the last piece.", { name: sorter }), "success");
      return close();
    }
    const piece = showings[index];
    if (!piece) return submitAnswer(index, null);
    // A repeated piece has its heads swapped and rotated, so that it is not recognised.
    const isRepeat = showings.findIndex((other) => other?.id === piece.id) < index;
    const images = (isRepeat ? [1, 0] : [0, 1]).map((side) =>
      Object.assign(new Image(), { src: getHeadUrl(piece, side) }),
    );
    await Promise.allSettled(images.map((image) => image.decode()));
    setCurrent({ index, isRepeat, images });
    isLoading.current = false;
  }

  /** @param {number} index @param {string | null} grade null skips a piece that no longer exists */
  async function submitAnswer(index, grade) {
    isLoading.current = true;
    try {
      await postJson("sorters/answer", withProduct({ test, sorter, showing: index, grade }));
      await showPiece(index + 1);
    } catch (error) {
      showError(error);
      isLoading.current = false;
    }
  }

  useLayoutEffect(() => void showPiece(answered), []);
  const index = current?.index ?? answered;
  const answer = (/** @type {string} */ grade) => current && !isLoading.current && submitAnswer(index, grade);
  const goBack = () => isLoading.current || showPiece(Math.max(0, showings.slice(0, index).findLastIndex(Boolean)));
  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    handleGradeShortcut(event, grades, answer);
    if (event.key === "Backspace" && !event.repeat) goBack();
  }
  const content = html`<div class="heads" key=${index}>
    ${current?.images.map(({ src }, side) => html`<img src=${src} alt=${_("Head {count}", { count: side + 1 })} class=${current.isRepeat && "rotated"} />`)}
  </div>
  <div class="stack" data-target=${index}>
    <${GradeKeys} grades=${grades} onSelect=${answer} />
    <div class="toolbar">
      <${Button} class="small" disabled=${index === 0} onClick=${goBack}>${_("Previous piece")}<//>
      <progress class="grow" value=${index / showings.length} aria-label=${_("Pieces graded")} />
      <span class="muted">${index + 1} / ${showings.length}</span>
    </div>
  </div>`;
  return html`<${Dialog} title=${_("{name}, which grade is this?", { name: sorter })} class="rating" onKeyDown=${handleKeyDown}>
    ${current && content}
  <//>`;
}

/** @param {string} sorter */
async function startTurn(sorter) {
  const turn = await getJson("sorters/turn", withProduct({ sorter })).catch(showError);
  // Each answer changes the workspace, and the screen is covered meanwhile.
  if (turn) await pauseReloadsDuring(openDialog(RatingDialog, { ...turn, sorter })).then(refresh);
}

async function addSorter() {
  const field = html`<${Field} label=${_("Name of the sorter")} name="name" required />`;
  const added = await openForm(_("Who is sorting?"), _("Start"), field, (values) =>
    postJson("sorters/add", withProduct(values)),
  );
  if (added) startTurn(added.name);
}

const startTest = async () => (await sendProductCommand("sorters/start")) && addSorter();
const restartTest = async () =>
  (await confirmAction(_("Start a new test?"), _("It replaces this test and its answers."), _("Start a test"))) &&
  startTest();
const labelAndTrain = async () => (await sendProductCommand("sorters/file")) && trainAndShowModel();

/** @param {RaterTest} props */
function Sidebar({ answered, showings, results, unfiled }) {
  const needsSorters = results.sorters.length < 2;
  const renderSorter = (/** @type {[string, number]} */ [name, count]) => {
    const progress =
      count === showings
        ? html`<span class="finished" role="img" aria-label=${_("Finished")}><${Icon} name="check" /></span>`
        : html`<span class="muted">${count} / ${showings}</span><${Button} class="small" onClick=${() => startTurn(name)}>${_("Continue")}<//>`;
    return html`<div key=${name} class="toolbar" data-target=${name}><p class="grow">${name}</p>${progress}</div>`;
  };
  const labellingCard = html`<div class="card">
    <p>${_("No person had graded {count} of these pieces. File them as your sorters did, and the model's error can be measured. A lot's verdict needs that.", { count: unfiled })}</p>
    <${Button} class=${!needsSorters && "primary"} onClick=${labelAndTrain}>${_("File them and train")}<//>
  </div>`;
  return html`<aside class="stack">
    <div class="card">
      <h2>${_("Sorters")}</h2>${answered.map(renderSorter)}
      <${Button} class=${needsSorters && "primary"} icon="plus" onClick=${addSorter}>${_("Next sorter")}<//>
    </div>
    ${unfiled > 0 && labellingCard}
    <${Button} onClick=${restartTest}>${_("Start a new test")}<//>
  </aside>`;
}

/** @param {Interval} props */
const IntervalCells = ({ share, low, high }) =>
  html`<td class="bar"><div class="interval" style=${{ "--low": `${100 * low}%`, "--fraction": `${100 * share}%`, "--high": `${100 * high}%` }} /></td>
    <td><b>${formatPercent(share)}</b><span class="muted"> (${formatPercent(low)} – ${formatPercent(high)})</span></td>`;

/** @param {{ comparison: RaterComparison, outcome: string }} props */
function ConclusionCard({ comparison: { model_with_sorters, sorters_with_each_other, difference, pieces }, outcome }) {
  const [poorer, better] = [difference.low, difference.high].map((fraction) => Math.round(100 * Math.abs(fraction)));
  const margin = _("On {pieces} pieces, the model may be up to {poorer} points poorer or {better} points better.", {
    pieces,
    poorer,
    better,
  });
  return html`<${VerdictCard} ...${OUTCOMES[outcome]}>
    <table class="agreements"><tbody>
      <tr class="model-row"><th>${_("The model agrees with a sorter")}</th><${IntervalCells} ...${model_with_sorters} /></tr>
      <tr><th>${_("Two sorters agree")}</th><${IntervalCells} ...${sorters_with_each_other} /></tr>
    </tbody></table>
    ${outcome === "no clear difference" && html`<p class="hint">${margin}</p>`}
  <//>`;
}

/** @param {{ sorterCount: number, model: string }} props */
function NextStep({ sorterCount, model }) {
  if (sorterCount < 2) return html`<h2>${_("Let at least two sorters grade the pieces")}</h2>`;
  if (model === "current") return html`<h2>${_("Too many pieces or grades have changed; start a new test")}</h2>`;
  return html`<div class="toolbar">
    <h2>${_("Train the model, to compare it with the sorters")}</h2><${Button} class="primary" onClick=${trainModel}>${_("Train")}<//>
  </div>`;
}

/** @param {string} title @param {{ name: string, agreement: Agreement }[]} entries @param {string} [rowClass] */
function renderAgreementGroup(title, entries, rowClass) {
  const rows = entries.map(
    ({ name, agreement }) =>
      agreement &&
      html`<tr class=${rowClass}><th>${name}</th><${IntervalCells} ...${agreement.same} /><td>${formatPercent(agreement.within_one)}</td></tr>`,
  );
  return rows.some(Boolean) && html`<tbody><tr><th class="group" colspan="4">${title}</th></tr>${rows}</tbody>`;
}

/** @param {{ test?: RaterTest, model: string, has_grades: boolean }} data */
function renderTest({ test, model, has_grades: hasGrades }) {
  if (!test && !hasGrades) return html`<${NoGradesYet} />`;
  if (!test) {
    return html`<${EmptyState} title=${_("Is the model as good as your sorters?")}
      text=${_("Each sorter grades the same 50 pieces on this screen, without seeing anyone else's answer. Some pieces come twice. It takes about five minutes each, and you need two sorters or more.")}>
      <${Button} class="primary large" onClick=${startTest}>${_("Start a test")}<//>
    <//>`;
  }
  const { sorters, between, with_model: withModel, comparison } = test.results;
  const pairs = sorters.flatMap((first, row) =>
    sorters.map((second, column) => ({ name: `${first} · ${second}`, agreement: between[row][column] })).slice(row + 1),
  );
  const groups = [
    renderAgreementGroup(_("Sorter against sorter"), pairs),
    renderAgreementGroup(
      _("Against themselves, on the pieces that came twice"),
      sorters.map((name, index) => ({ name, agreement: between[index][index] })),
    ),
    renderAgreementGroup(
      _("Against the model"),
      sorters.map((name, index) => ({ name, agreement: withModel[index] })),
      "model-row",
    ),
  ];
  const nextStep = html`<div class="card next"><small>${_("Next")}</small><${NextStep} sorterCount=${sorters.length} model=${model} /></div>`;
  const agreementsCard = html`<div class="card"><table class="agreements">
    <thead><tr><td /><th colspan="2">${_("Same grade, with its 95% range")}</th><th>${_("At most one grade apart")}</th></tr></thead>${groups}
  </table></div>`;
  return html`<div class="stack">
      ${comparison ? html`<${ConclusionCard} comparison=${comparison} outcome=${test.outcome} />` : nextStep}
      ${groups.some(Boolean) && agreementsCard}
    </div>
    <${Sidebar} ...${test} />`;
}

export function SortersScreen() {
  const resource = useResource(product.value && "sorters", withProduct());
  return html`<div class="screen sorters">${product.value ? renderResource(resource, renderTest) : html`<${NoGradesYet} />`}</div>`;
}
