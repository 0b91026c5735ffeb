// The picking screen of the panel, the workbench and the phone: it highlights one bin of a tray at a time.
//
// A step's key is a bin number or one of the negative codes below. A cork counts as picked only in the step that it
// has now, so one that is corrected into a finished bin is highlighted again.

import { Button, classNames, FitText, Icon, IconButton } from "./components.js";
import { Dialog, openDialog } from "./dialog.js";
import { requireHttpError } from "./http.js";
import { _, formatNumber } from "./i18n.js";
import { html, useLayoutEffect, useRef, useSignal, useState } from "./preact.js";
import { TrayMap } from "./tray-map.js";

/** @import { IconName } from "./components.js" */
/** @import { Children, Signal } from "./preact.js" */
/** @import { MapCork, MapTray, Marker } from "./tray-map.js" */
/** @typedef {[grade: string, bin: number][]} Bins best grade first; several grades may have one bin */
/** @typedef {{ step: number, picked: number[], quarter_turns: number }} Progress as in web/picking.py */
/** @typedef {{ key: number, title: string, detail: string, status: string, icon?: IconName }} Step */
/** @typedef {ReturnType<typeof import("./http.js").createClient>["request"]} Request */
/**
 * `CorkDetails` is a component with the props `piece` and `close`, which shows a cork and corrects it.
 * `children` follow the row of steps. `onFinish` is called when Next is activated after the last step.
 * @typedef {{ tray: MapTray, bins: Bins, pictureUrl: string, request: Request, CorkDetails: unknown,
 *   finishLabel?: string, onFinish?: () => void, children?: Children }} PickerProps
 */

const [NO_STEP, REFERENCES, UNSURE, REFUSED, TURN_OVER, FINISHED, UNSORTED, REJECTED] = [0, -1, -2, -3, -4, -5, -6, -7];
const ROTATION_STORAGE_KEY = "tray-quarter-turns";
// A USB or Bluetooth pedal is a keyboard that sends one of these keys.
const NEXT_KEYS = [" ", "Enter", "ArrowRight", "ArrowDown", "PageDown"];
const PREVIOUS_KEYS = ["ArrowLeft", "ArrowUp", "PageUp"];

/** @param {MapCork} cork @param {Bins} bins */
function getStepKey({ piece }, bins) {
  if (!piece) return REFERENCES;
  if (piece.undone) return NO_STEP;
  if (piece.rejection) return REJECTED;
  if (piece.status === "refused") return REFUSED;
  return bins.find(([grade]) => grade === piece.final_grade)?.[1] ?? (piece.status === "taught" ? UNSORTED : UNSURE);
}

/** The map shows head "b". @param {MapCork} cork */
const isFaceDown = ({ piece }) => piece?.better_head === "a" && !piece.undone;

/** Returns every possible step in order. Unsure corks precede the bins, so that a resolved one joins its bin. @param {Bins} bins @returns {Step[]} */
function listSteps(bins) {
  const binSteps = [...new Set(bins.map(([, bin]) => bin))]
    .sort((a, b) => a - b)
    .map((key) => {
      const grades = bins.filter(([, bin]) => bin === key).map(([grade]) => grade);
      return { key, title: _("Bin {bin}", { bin: key }), detail: grades.join(" + "), status: "info" };
    });
  return [
    { key: REFERENCES, title: _("Leave these in"), detail: _("Reference corks"), status: "taught", icon: "pin" },
    {
      key: TURN_OVER,
      title: _("Turn these over"),
      detail: _("The better face is below"),
      status: "info",
      icon: "turn",
    },
    {
      key: UNSURE,
      title: _("Unsure"),
      detail: _("Tap each to grade it, or set it aside"),
      status: "unsure",
      icon: "question",
    },
    ...binSteps,
    { key: UNSORTED, title: _("Unsorted"), detail: _("Kept as samples"), status: "taught", icon: "plus" },
    { key: REJECTED, title: _("Rejected"), detail: "", status: "refused", icon: "remove" },
    { key: REFUSED, title: _("Refused"), detail: _("Put these in the next tray"), status: "refused", icon: "cross" },
    { key: FINISHED, title: _("Tray finished"), detail: "", status: "graded", icon: "check" },
  ];
}

/** @param {MapCork} cork @param {Step | undefined} step the cork's own @returns {Marker} */
function describeCork({ piece }, step) {
  if (!step) return { label: _("Undone"), class: "undone", icon: "undo" };
  const label = piece ? (piece.final_grade ?? step.title) : _("Reference");
  return { label, class: piece ? step.status : "taught reference", icon: step.icon, text: step.key };
}

/** Magnifies a cork with its neighbours, any of which can be selected instead. @param {{ view: Signal<any>, place: string, close: () => void }} props */
function CorkDialog({ view, place: initialPlace, close }) {
  const [place, setPlace] = useState(initialPlace);
  const { CorkDetails, getOwnMarker, ...mapProps } = view.value;
  const piece = mapProps.tray.corks.find((/** @type {MapCork} */ cork) => cork.place === place).piece;
  /** @param {MapCork} cork */
  function getMarker(cork) {
    const marker = getOwnMarker(cork);
    return { ...marker, class: classNames(marker.class, "tagged", cork.place === place && "selected") };
  }
  return html`<${Dialog} title=${_("Cork {place}", { place })} class="cork-dialog">
    <${TrayMap} ...${mapProps} focus=${place} getMarker=${getMarker} onSelect=${(/** @type {MapCork} */ cork) => setPlace(cork.place)} />
    <div class="cork-details"><${CorkDetails} key=${piece.id} piece=${piece} close=${close} /></div>
  <//>`;
}

/** Returns the tray's progress, which is undefined while it loads, and its setter. @param {string} trayId @param {Request} request */
function useProgress(trayId, request) {
  const [progress, setProgress] = useState(/** @type {Progress | undefined} */ (undefined));
  const queue = useRef(Promise.resolve());
  const path = `picking/${trayId}`;
  useLayoutEffect(() => {
    const initialize = (/** @type {Progress | null} */ saved) => {
      const quarterTurns = Number(localStorage.getItem(ROTATION_STORAGE_KEY) ?? saved?.quarter_turns ?? 0);
      setProgress({ step: NO_STEP, picked: [], ...saved, quarter_turns: quarterTurns });
    };
    request(path).then(
      (response) => initialize(response.progress),
      () => initialize(null),
    );
  }, [path, request]);
  /** Each request holds the whole progress, so the next one makes up for one that failed. @param {Progress} next */
  function saveProgress(next) {
    setProgress(next);
    queue.current = queue.current.then(() => request(path, { body: next })).catch(requireHttpError);
  }
  return /** @type {const} */ ([progress, saveProgress]);
}

/** Calls the handlers for the keys of a pedal, while no other dialog covers `ref`. @param {{ current: HTMLElement | null }} ref @param {() => void} onNext @param {() => void} onPrevious */
function usePedal(ref, onNext, onPrevious) {
  useLayoutEffect(() => {
    /** @param {KeyboardEvent} event */
    function handleKey(event) {
      const target = /** @type {Element} */ (event.target);
      const topLayer = [...document.querySelectorAll("dialog:modal")].at(-1) ?? document.body;
      const isForControl = target.matches(event.key === "Enter" ? "button, a, input, select" : "input, select");
      const handler = NEXT_KEYS.includes(event.key) ? onNext : PREVIOUS_KEYS.includes(event.key) && onPrevious;
      if (!handler || isForControl || event.altKey || event.ctrlKey || event.metaKey) return;
      if ((ref.current?.closest("dialog") ?? document.body) !== topLayer) return;
      event.preventDefault();
      if (!event.repeat) handler();
    }
    addEventListener("keydown", handleKey);
    return () => removeEventListener("keydown", handleKey);
  });
}

/** A tapped button must not keep the focus, or a pedal that sends Enter would activate it again. @param {MouseEvent} event */
const releaseFocus = (event) => event.detail && /** @type {HTMLElement} */ (document.activeElement).blur();

/** Give it the tray's id as its `key`. @param {PickerProps} props */
export function TrayPicker(props) {
  const [progress, saveProgress] = useProgress(props.tray.id, props.request);
  return progress && html`<${LoadedPicker} ...${props} progress=${progress} saveProgress=${saveProgress} />`;
}

/** @param {PickerProps & { progress: Progress, saveProgress: (progress: Progress) => void }} props */
function LoadedPicker({
  tray,
  bins,
  pictureUrl,
  CorkDetails,
  finishLabel,
  onFinish,
  children,
  progress,
  saveProgress,
}) {
  const keys = tray.corks.map((cork) => getStepKey(cork, bins));
  const picked = keys.map((key, index) => (progress.picked[index] === key ? key : NO_STEP));
  const isUndone = keys.every((key) => key === NO_STEP || key === REFERENCES);
  /** @param {number} key */
  const listMembers = (key) =>
    [...keys.keys()].filter((index) => (key === TURN_OVER ? isFaceDown(tray.corks[index]) : keys[index] === key));
  // Turning over concerns only disks, so it is offered but is not in the sequence.
  const isPending = (/** @type {Step} */ { key }) =>
    key !== TURN_OVER && listMembers(key).some((index) => !picked[index]);
  const allSteps = listSteps(bins);
  const steps = allSteps.filter(({ key }) => key === progress.step || key === FINISHED || listMembers(key).length);
  const finished = steps[steps.length - 1];
  const selected = steps.find(({ key }) => key === progress.step && key !== FINISHED);
  const step = isUndone ? finished : (selected ?? steps.find(isPending) ?? finished);
  const highlighted = new Set(listMembers(step.key).filter((index) => !picked[index]));

  /** Selects step `key`, whose corks are then all highlighted again. @param {number} key */
  const selectStep = (key) =>
    saveProgress({ ...progress, step: key, picked: picked.map((value) => (value === key ? NO_STEP : value)) });
  function selectNext() {
    if (step === finished) return onFinish?.();
    const index = steps.indexOf(step);
    const next = [...steps.slice(index + 1), ...steps.slice(0, index)].find(isPending) ?? finished;
    saveProgress({ ...progress, step: next.key, picked: keys.map((key, i) => (key === step.key ? key : picked[i])) });
  }
  const previous = steps.slice(0, steps.indexOf(step)).findLast(({ key }) => key !== TURN_OVER && !isUndone);
  const selectPrevious = () => previous && selectStep(previous.key);
  function rotate() {
    const quarterTurns = (progress.quarter_turns + 1) % 4;
    localStorage.setItem(ROTATION_STORAGE_KEY, String(quarterTurns));
    saveProgress({ ...progress, quarter_turns: quarterTurns });
  }
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  usePedal(ref, selectNext, selectPrevious);

  const getOwnMarker = (/** @type {MapCork} */ cork) =>
    describeCork(
      cork,
      allSteps.find(({ key }) => key === getStepKey(cork, bins)),
    );
  /** @param {MapCork} cork */
  function getMarker(cork) {
    const [index, marker] = [tray.corks.indexOf(cork), getOwnMarker(cork)];
    const isTagged = step === finished || !cork.piece || cork.piece.undone;
    const state = highlighted.has(index) ? "highlighted" : isTagged ? "tagged" : picked[index] ? "picked" : "dimmed";
    const icon = highlighted.has(index) ? step.icon : marker.icon;
    return { ...marker, icon, class: classNames(marker.class, state) };
  }
  const mapProps = { tray, pictureUrl, quarterTurns: progress.quarter_turns };
  // The dialog is mounted outside this component, and follows it through this signal.
  const view = useSignal({});
  useLayoutEffect(() => {
    view.value = { ...mapProps, getOwnMarker, CorkDetails };
  });
  /** @param {MapCork} cork */
  function openCork({ place }) {
    // Resolving the last unsure cork must not move on by itself.
    if (progress.step !== step.key) saveProgress({ ...progress, step: step.key });
    openDialog(CorkDialog, { view, place });
  }

  const stepButtons = steps.slice(0, -1).map((other) => {
    const isDone = other.key !== TURN_OVER && !isPending(other);
    return html`<${Button} key=${other.key} class=${classNames(other.status, isDone && "done")} aria-label=${other.title}
      aria-pressed=${other === step} disabled=${isUndone} onClick=${() => selectStep(other.key)}>
      <b>${other.icon ? html`<${Icon} name=${other.icon} />` : other.key}</b><small>${formatNumber(listMembers(other.key).length)}</small>
    <//>`;
  });
  const shown = isUndone ? { ...step, title: _("Undone"), status: "undone", icon: "undo" } : step;
  return html`<div class="picker" ref=${ref} data-target=${tray.id} onClick=${releaseFocus}><div class="picker-layout">
    <div class="picker-step ${shown.status}" role="status" aria-label=${shown.title}>
      <strong>${shown.icon ? html`<${Icon} name=${shown.icon} />` : shown.key}</strong>
      <${FitText}>
        <h2>${shown.title}</h2><p>${shown.detail}</p>
        ${step !== finished && html`<p class="picker-count">${_("Corks: {count}", { count: formatNumber(highlighted.size) })}</p>`}
      <//>
    </div>
    <${TrayMap} ...${mapProps} getMarker=${getMarker} onSelect=${openCork} />
    <div class="picker-steps">${stepButtons}${children}</div>
    <div class="picker-actions" data-target="${tray.id} ${step.key}">
      <${IconButton} icon="back" label=${_("Previous bin")} disabled=${!previous} onClick=${selectPrevious} />
      <${IconButton} icon="rotate" label=${_("Turn the map")} onClick=${rotate} />
      <${Button} class="primary" disabled=${step === finished && !onFinish} onClick=${selectNext}>
        ${(step === finished && finishLabel) || _("Next")}
      <//>
    </div>
  </div></div>`;
}
