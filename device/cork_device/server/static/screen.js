// The main screen.

import { Button, classNames, FitText, Icon, IconButton } from "/shared/components.js";
import { openDialog } from "/shared/dialog.js";
import { _, capitalize, formatNumber } from "/shared/i18n.js";
import { html, useLayoutEffect, useRef } from "/shared/preact.js";
import { resetTapGuard } from "/shared/tap-guard.js";
import { confirmCancelCalibration, openCalibration } from "./calibration.js";
import { getRoleName } from "./corrections.js";
import { countPieces, endLot, startLot } from "./lots.js";
import { getNotices, MenuDialog, NoticesDialog } from "./menu.js";
import {
  CorrectionKeys,
  GradeKeys,
  getCorrectionHint,
  getPieceStatus,
  openPiece,
  PieceCard,
  UnsureDialog,
} from "./piece.js";
import { ProductsDialog } from "./products.js";
import { CheckButton, formatCheckProgress } from "./references.js";
import {
  connection,
  getOfflineMessage,
  getState,
  isChecking,
  isShuttingDown,
  isTeaching,
  LiveImage,
  sendCommand,
} from "./rig.js";
import { openTeaching, RunActions } from "./teaching.js";
import { TrayCard } from "./tray.js";

/** @import { Children } from "/shared/preact.js" */
/** @import { Piece, Tray } from "./types.js" */
/** @typedef {{ piece?: Piece, tray?: Tray }} LatestResult */

const SCROLL_RESET_DELAY_MS = 6000;

/** Ids are `session-sequence`. @param {{ id: string }} event */
function precedesLot({ id }) {
  const { lot } = getState();
  return lot !== null && Number(id.split("-")[1]) < Number(lot.id.split("-")[1]);
}

/** Returns the last piece or tray of the current mode. A tray outlasts a lot's start, since it may be half picked. @returns {LatestResult} */
function getLatestResult() {
  const { recent, tray, fault } = getState();
  const latest = tray ?? recent[0];
  if (fault || isChecking() || !latest || (!tray && precedesLot(latest))) return {};
  const statuses = tray ? tray.corks.map((cork) => cork.piece?.status) : [recent[0].status];
  const otherModeStatuses = isTeaching() ? ["graded", "unsure"] : ["taught"];
  if (statuses.some((status) => status && otherModeStatuses.includes(status))) return {};
  return tray ? { tray } : { piece: recent[0] };
}

function ModeButton() {
  if (!isChecking() && !isTeaching()) return html`<${Button} class="teach" onClick=${openTeaching}>${_("Teach")}<//>`;
  const stop = () => (isChecking() ? sendCommand("cancel_check") : sendCommand("teach", { grade: null }));
  return html`<${Button} class="teach active" onClick=${stop}>${isChecking() ? _("Cancel check") : _("Stop teaching")}<//>`;
}

function Header() {
  const { product, lot } = getState();
  return html`<header id="header">
    <img src="shared/icon.svg" alt="Corkgrade" />
    <${Button} class="field product" onClick=${() => openDialog(ProductsDialog)}>
      <small>${_("Product")}</small><b>${product.name}</b>
    <//>
    <${Button} class=${classNames("field lot", !lot && "empty")} onClick=${() => (lot ? endLot(lot) : startLot())}>
      <small>${lot ? _("Lot (tap to end)") : _("Lot")}</small><b>${lot ? lot.name : _("Start lot")}</b>
    <//>
    <${ModeButton} />
    <${IconButton} icon="menu" label=${_("Menu")} onClick=${() => openDialog(MenuDialog)} />
  </header>`;
}

function NoticeBar() {
  const [first, ...others] = getNotices();
  if (!first) return null;
  return html`<${Button} class="notice" icon="warning" onClick=${() => openDialog(NoticesDialog)}>
    <span>${capitalize(first)}</span>${others.length > 0 && html`<b>+${others.length}</b>`}
  <//>`;
}

/** @returns {{ text: string, icon?: string }} */
function getPrompt() {
  const { fault, replay, prompt: icon, product, teaching: grade, collecting } = getState();
  if (fault) return { text: _("Not ready") };
  if (replay && !isTeaching() && !isChecking()) return { text: _("Simulated rig") };
  if (icon !== "place") return { icon, text: icon === "turn" ? _("Turn it over") : _("Take it out") };
  if (product.in_trays) return { icon, text: grade ? _("Place a tray of {grade}", { grade }) : _("Place a tray") };
  if (isChecking() || collecting === "reference") return { icon, text: _("Place a reference cork") };
  return { icon, text: grade ? _("Place a piece of {grade}", { grade }) : _("Place a piece") };
}

function Station() {
  const { fault, replay, practice, product, prompt } = getState();
  const { icon, text } = getPrompt();
  const replayLabel = product.in_trays ? _("Next tray") : _("Next piece");
  return html`<section id="station">
    <div class="live-view"><${LiveImage} />${practice && html`<small class="simulation-label">${_("Simulated rig")}</small>`}</div>
    <p id="prompt" role="status" class=${!fault && prompt}>
      ${icon && html`<${Icon} name=${icon} />`}<${FitText} as="span" class=${!icon && "muted"}>${text}<//>
    </p>
    <div id="feed">
      <${Button} class=${replay && "primary"} disabled=${Boolean(fault)} onClick=${() => sendCommand("trigger", { wait: false })}>
        ${replay ? replayLabel : _("Capture")}
      <//>
      ${!replay && html`<${IconButton} icon="undo" label=${_("Start again")} onClick=${() => sendCommand("start_again")} />`}
    </div>
  </section>`;
}

/** `text` has the form "cause; fix". @param {{ status?: string, icon: string, text: string, children: Children }} props */
function Message({ status = "info", icon, text, children }) {
  const [cause, ...fix] = text.split("; ");
  return html`<div class="message ${status}">
    <${Icon} name=${icon} />
    <${FitText}><h2>${capitalize(cause)}</h2><p>${capitalize(fix.join("; "))}</p><//>
    <div class="button-row">${children}</div>
  </div>`;
}

/** Returns the buttons that resolve the current fault, if the operator can. */
function renderFaultActions() {
  const { replay, product, calibration_step: step } = getState();
  if (step) {
    return html`<${Button} onClick=${confirmCancelCalibration}>${_("Cancel")}<//>
      <${Button} class="primary" onClick=${openCalibration}>${_("Continue")}<//>`;
  }
  if (!replay && !product.calibration)
    return html`<${Button} class="primary" onClick=${openCalibration}>${_("Calibrate")}<//>`;
  return !product.model && !isTeaching() && html`<${Button} class="primary" onClick=${openTeaching}>${_("Teach")}<//>`;
}

function getTeachingHint() {
  const { collecting } = getState();
  if (collecting === "reference") return _("teaching reference corks; show each one once, and keep them safe");
  if (collecting) return _("taking unsorted pieces; each is kept, to be sorted on the laptop");
  return _("teaching; each piece is kept as a sample of the marked grade");
}

/** @param {LatestResult} props */
function Result({ piece, tray }) {
  const { fault, starting, references, product, replay } = getState();
  if (starting) return html`<${Message} icon="turn" text=${fault} />`;
  if (fault) {
    const actions = renderFaultActions();
    return html`<${Message} status=${actions ? "info" : "refused"} icon="warning" text=${fault}>${actions}<//>`;
  }
  if (references && isChecking()) {
    const { rejection, shown } = references;
    const icon = rejection ? "warning" : shown ? "check" : "plus";
    return html`<${Message} status=${rejection ? "refused" : "taught"} icon=${icon} text=${rejection ?? formatCheckProgress(references)}>
      ${shown !== 0 && html`<${Button} onClick=${() => sendCommand("finish_check")}>${_("Finish with these")}<//>`}
    <//>`;
  }
  if (tray) return html`<${TrayCard} key=${tray.id} tray=${tray} />`;
  if (piece) return html`<${PieceCard} piece=${piece} />`;
  if (isTeaching()) return html`<${Message} status="taught" icon="plus" text=${getTeachingHint()} />`;
  // A tray that holds the reference corks needs no separate check.
  if (product.in_trays)
    return html`<${Message} icon="check" text=${_("ready; place a tray, press, turn it over and press again")} />`;
  if (references?.due)
    return html`<${Message} status="unsure" icon="warning" text=${references.due}><${CheckButton} class="primary" /><//>`;
  return html`<${Message} icon="check" text=${replay ? _("ready; tap Next piece") : _("ready; place the first piece")} />`;
}

/** @param {HTMLElement | null} list */
function scrollToNewest(list) {
  if (!list?.scrollLeft) return;
  list.scrollLeft = 0;
  resetTapGuard(list);
}

function RecentPieces() {
  const { recent } = getState();
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  const timer = useRef(0);
  useLayoutEffect(() => scrollToNewest(ref.current), [recent[0]?.id]);
  function handleScroll() {
    clearTimeout(timer.current);
    timer.current = setTimeout(() => scrollToNewest(ref.current), SCROLL_RESET_DELAY_MS);
  }
  const buttons = recent.map((piece) => {
    const { status, icon, label } = getPieceStatus(piece);
    const className = classNames(status, (precedesLot(piece) || piece.ended_lot) && "previous-lot");
    return html`<${Button} key=${piece.id} class=${className} icon=${icon} data-target=${piece.id} onClick=${() => openPiece(piece)}>
      <span>${label}</span>
    <//>`;
  });
  return html`<nav id="recent" ref=${ref} onScroll=${handleScroll}>${buttons}</nav>`;
}

function TeachingControls() {
  const { teaching, collecting, collected, samples } = getState();
  const hint = collecting
    ? `${getRoleName(collecting)}: ${formatNumber(collected[collecting] ?? 0)}`
    : _("Samples of each grade. Tap one to teach it");
  const teach = (/** @type {string} */ grade) => sendCommand("teach", { grade });
  return html`<div class="stats"><p class="hint">${hint}</p><${RunActions} /></div>
    <${GradeKeys} counts=${samples} selected=${teaching} target="teaching" onSelect=${teach} />`;
}

/** @param {{ as?: unknown, label: string, value: number }} props */
const Stat = ({ as: tag = "div", label, value, ...props }) =>
  html`<${tag} class="stat" ...${props}><small>${label}</small><b>${formatNumber(value)}</b><//>`;

/** @param {LatestResult} props */
function GradingControls({ piece, tray }) {
  const { counts, pieces_per_minute: rate } = getState();
  return html`<div class="stats">
      <p class="hint">${tray ? _("Tap a cork to correct it") : getCorrectionHint(piece)}</p>
      <${Stat} label=${_("Pieces")} value=${countPieces()} />
      <${Stat} as=${Button} label=${_("Unsure")} value=${counts.unsure} aria-label=${_("Unsure pieces")}
        disabled=${!counts.unsure} onClick=${() => openDialog(UnsureDialog)} />
      <${Stat} label=${_("Refusals")} value=${counts.refused} />
      <${Stat} label=${_("Per minute")} value=${rate} />
    </div>
    ${!tray && html`<${CorrectionKeys} piece=${piece} counts=${counts.grades} />`}`;
}

export function Screen() {
  if (connection.value === "connecting") return null;
  // Show nothing but the message, so that a stale grade is never read as the current one.
  if (isShuttingDown.value || connection.value === "offline") {
    const shutdownText = _("the rig is shutting down; wait until its green light stops blinking, then unplug it");
    const message = isShuttingDown.value
      ? html`<${Message} icon="power" text=${shutdownText} />`
      : html`<${Message} status="refused" icon="warning" text=${getOfflineMessage()} />`;
    return html`<div id="screen" class="offline"><section key="result" id="result" aria-live="polite">${message}</section></div>`;
  }
  const latest = getLatestResult();
  return html`<div id="screen" class=${classNames(isTeaching() && "teaching", latest.tray && "with-tray")}>
    <${Header} />
    <div id="notices"><${NoticeBar} /></div>
    <${Station} />
    <section key="result" id="result" aria-live="polite" class=${getState().prompt === "turn" && "stale"}><${Result} ...${latest} /></section>
    <${RecentPieces} />
    <section id="grades"><${isTeaching() ? TeachingControls : GradingControls} ...${latest} /></section>
  </div>`;
}
