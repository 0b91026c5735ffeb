// The picking screen for a tray of a workspace's lot, in the workbench and on the phone.

import { Button } from "./components.js";
import { requireHttpError } from "./http.js";
import { _, capitalize } from "./i18n.js";
import { TrayPicker } from "./picking.js";
import { html, useLayoutEffect, useMemo, useSignal } from "./preact.js";
import { waitForPointerRelease } from "./tap-guard.js";
import { showToast } from "./toast.js";

/** @import { Bins, Request } from "./picking.js" */
/** @import { MapPiece, MapTray } from "./tray-map.js" */
/** @typedef {MapTray & { bins: Bins }} StoredTray */

const RETRY_INTERVAL_MS = 2000;

/** @param {{ tray: StoredTray, piece: MapPiece, onCorrect: (grade: string) => void }} props */
function CorkDetails({ tray, piece, onCorrect }) {
  const isCorrectable = !piece.undone && piece.status !== "refused";
  const isUnresolved = isCorrectable && !piece.final_grade;
  const keys = tray.bins.map(
    ([
      grade,
      bin,
    ]) => html`<${Button} aria-label=${grade} aria-pressed=${grade === piece.final_grade} disabled=${!isCorrectable}
      class=${isUnresolved && grade === piece.grade && "predicted"} onClick=${() => onCorrect(grade)}>
      <b>${grade}</b><small>${_("Bin {bin}", { bin })}</small>
    <//>`,
  );
  const hide = (/** @type {{ target: HTMLElement }} */ { target }) => (target.style.visibility = "hidden");
  return html`<div class="cork-heads">
      ${[0, 1].map((side) => html`<img alt="" src="api/trays/${tray.id}/heads/${piece.id}/${side}" onError=${hide} />`)}
    </div>
    ${isUnresolved && html`<b>${_("Best guess: {grade}", { grade: piece.grade })}</b>`}
    ${piece.reason && html`<p>${capitalize(piece.reason)}</p>`}
    <div class="cork-grades" data-target=${piece.id}>${keys}</div>`;
}

/**
 * Loads tray `trayId`, and again when `revision` changes. Give it `trayId` as its `key`. Other props go to TrayPicker.
 * @param {{ trayId: string, revision?: unknown, request: Request, onCorrected?: () => void }} props
 */
export function StoredTrayPicker({ trayId, revision, request, onCorrected, ...props }) {
  const tray = useSignal(/** @type {StoredTray | null} */ (null));
  const errorMessage = useSignal("");
  useLayoutEffect(() => {
    let [isCurrent, timer] = [true, 0];
    async function load() {
      try {
        const response = await request(`trays/${trayId}`);
        await waitForPointerRelease();
        if (isCurrent) [tray.value, errorMessage.value] = [response, ""];
      } catch (error) {
        const { status, message } = requireHttpError(error);
        if (status || !tray.peek()) errorMessage.value = message;
        if (isCurrent && !status) timer = setTimeout(load, RETRY_INTERVAL_MS);
      }
    }
    load();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [trayId, revision, request]);

  const Details = useMemo(
    () =>
      (/** @type {{ piece: MapPiece, close: () => void }} */ { piece, close }) => {
        /** @param {string} grade */
        async function correct(grade) {
          if (grade === piece.final_grade) return close();
          try {
            tray.value = await request(`trays/${trayId}/correct`, { body: { piece: piece.id, grade } });
          } catch (error) {
            return showToast(requireHttpError(error).message, "error");
          }
          onCorrected?.();
          close();
        }
        return html`<${CorkDetails} tray=${tray.value} piece=${piece} onCorrect=${correct} />`;
      },
    [trayId, request],
  );
  if (errorMessage.value) return html`<p class="picker-error" role="alert">${capitalize(errorMessage.value)}</p>`;
  return (
    tray.value &&
    html`<${TrayPicker} tray=${tray.value} bins=${tray.value.bins} pictureUrl="api/trays/${trayId}/picture" request=${request}
      CorkDetails=${Details} ...${props} />`
  );
}
