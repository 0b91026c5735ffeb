// A tray's picture, cropped to its corks and rotated, with a marker on each cork and labels for rows and columns.

import { classNames, Icon } from "./components.js";
import { html } from "./preact.js";

/** @import { IconName } from "./components.js" */
/**
 * @typedef {{ id: string, status: string, undone: boolean, better_head?: string | null, rejection?: string | null }
 *   & Record<"grade" | "final_grade" | "reason", string | null>} MapPiece
 */
/** @typedef {{ place: string, circle: number[], piece: MapPiece | null }} MapCork `piece` is null for a reference cork */
/**
 * `circle` (x, y, radius) and `height` are in 1/10,000 of the picture's width. With `height` 0 there is no picture.
 * @typedef {{ id: string, height: number, corks: MapCork[] }} MapTray
 */
/** @typedef {{ label: string, class?: string, text?: string | number, icon?: IconName }} Marker */

const PICTURE_WIDTH = 10000;
const PITCH_SAMPLE_COUNT = 25;
const MAX_AXIS_LABEL_COUNT = 20;
// In pitches: the extent of the map beyond the outermost centres, and of a close-up around its centre.
const [MAP_MARGIN, CLOSE_UP_MARGIN] = [0.55, 1.55];

/** Returns the point rotated clockwise about the origin. @param {number[]} point @param {number} quarterTurns @returns {number[]} */
const rotatePoint = ([x, y], quarterTurns) => (quarterTurns ? rotatePoint([-y, x], quarterTurns - 1) : [x, y]);

/** Returns the median distance to the nearest neighbour, limited to 3 radii for a sparse tray. @param {MapCork[]} corks */
function estimatePitch(corks) {
  const distances = corks.slice(0, PITCH_SAMPLE_COUNT).map(({ circle: [x, y, radius] }) => {
    const others = corks.map(({ circle }) => Math.hypot(circle[0] - x, circle[1] - y)).filter(Boolean);
    return Math.min(3 * radius, ...others);
  });
  return distances.sort((a, b) => a - b)[distances.length >> 1];
}

/**
 * Returns `[name, coordinate]` for each row or column: the coordinate along `axis` of its cork nearest to the labels.
 * @param {{ cork: MapCork, point: number[] }[]} items @param {RegExp} namePattern @param {number} axis
 */
function listAxisLabels(items, namePattern, axis) {
  const farthestFirst = items.toSorted((a, b) => b.point[1 - axis] - a.point[1 - axis]);
  const labels = [
    ...new Map(farthestFirst.map(({ cork, point }) => [cork.place.match(namePattern)?.[0], point[axis]])),
  ];
  const stride = Math.ceil(labels.length / MAX_AXIS_LABEL_COUNT);
  return labels.sort((a, b) => a[1] - b[1]).filter((_label, index) => index % stride === 0);
}

/**
 * With `focus`, a tray position, shows only that cork and its neighbours. Each cork's target fills its whole cell.
 * @param {{ tray: MapTray, pictureUrl: string, quarterTurns?: number, focus?: string,
 *   getMarker: (cork: MapCork) => Marker, onSelect?: (cork: MapCork) => void }} props
 */
export function TrayMap({ tray, pictureUrl, quarterTurns = 0, focus, getMarker, onSelect }) {
  const pitch = estimatePitch(tray.corks);
  const allItems = tray.corks.map((cork) => ({ cork, point: rotatePoint(cork.circle, quarterTurns) }));
  const framed = allItems.filter(({ cork }) => !focus || cork.place === focus);
  const margin = pitch * (focus ? CLOSE_UP_MARGIN : MAP_MARGIN);
  const origin = [0, 1].map((axis) => Math.min(...framed.map(({ point }) => point[axis])) - margin);
  const size = [0, 1].map((axis) => Math.max(...framed.map(({ point }) => point[axis])) + margin - origin[axis]);
  const items = allItems.filter(({ point }) =>
    point.every((value, axis) => value > origin[axis] && value < origin[axis] + size[axis]),
  );
  /** @param {number} value @param {number} axis */
  const toPercent = (value, axis) => `${(100 * (value - origin[axis])) / size[axis]}%`;
  /** @param {number[]} center @param {number} width */
  const getStyle = ([x, y], width) => ({
    left: toPercent(x, 0),
    top: toPercent(y, 1),
    width: `${(100 * width) / size[0]}%`,
  });

  const markers = items.map(({ cork, point }) => {
    const { label, class: className, text, icon } = getMarker(cork);
    const props = onSelect && cork.piece ? { type: "button", onClick: () => onSelect(cork) } : { role: "img" };
    return html`<${props.role ? "div" : "button"} key=${cork.place} class=${classNames("cork", className)} ...${props}
      aria-label="${cork.place} ${label}" data-target=${cork.piece?.id} style=${getStyle(point, pitch)}>
      <span>${icon ? html`<${Icon} name=${icon} />` : text}</span>
    <//>`;
  });
  const patterns = quarterTurns % 2 ? [/\D+/, /\d+/] : [/\d+/, /\D+/];
  const axes = ["left", "top"].map(
    (property, axis) => html`<div class="tray-axis along-${"xy"[axis]}" aria-hidden="true">
      ${listAxisLabels(items, patterns[axis], axis).map(([name, value]) => html`<b style=${{ [property]: toPercent(value, axis) }}>${name}</b>`)}
    </div>`,
  );
  const pictureCenter = rotatePoint([PICTURE_WIDTH / 2, tray.height / 2], quarterTurns);
  const pictureStyle = { ...getStyle(pictureCenter, PICTURE_WIDTH), rotate: `${90 * quarterTurns}deg` };
  return html`<div class="tray-map">
    <div class="tray-frame" style=${{ "--aspect-ratio": size[0] / size[1] }}>
      ${axes}
      <div class="tray-image">${tray.height > 0 && html`<img alt="" src=${pictureUrl} style=${pictureStyle} />`}${markers}</div>
    </div>
  </div>`;
}
