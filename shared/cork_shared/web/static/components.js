// Icons, buttons and text. Props that a component does not name go to its root element.

import { html, useLayoutEffect, useRef } from "./preact.js";

/** @import { Children } from "./preact.js" */

// SVG paths in a view box of 24 by 24.
const ICONS = {
  back: "M15 5l-7 7 7 7",
  camera: "M4 21h16M18 21V5h-4M6 3h8v6H6zM8 17h4v4H8z",
  check: "M5 13l5 5 9-11",
  cross: "M6 6l12 12M18 6L6 18",
  erase: "M9 5h12v14H9l-6-7zM12 9l6 6M18 9l-6 6",
  menu: "M4 6h16M4 12h16M4 18h16",
  minus: "M5 12h14",
  next: "M9 5l7 7-7 7",
  pencil: "M4 20l1-5L16 4l4 4L9 19z",
  phone: "M7 2h10v20H7zM11 18h2",
  photo: "M3 7h4l2-3h6l2 3h4v13H3zM16 13a4 4 0 1 1-8 0 4 4 0 0 1 8 0",
  pin: "M12 15v7M9 3h6l-1 6 4 6H6l4-6z",
  place: "M12 3v12M7 10l5 5 5-5M4 20h16",
  plus: "M12 5v14M5 12h14",
  power: "M12 3v9M7 6.5a8 8 0 1 0 10 0",
  question: "M8 8a4 4 0 1 1 6 3.5c-1.5 1-2 1.5-2 3.5M12 20v.1",
  redo: "M15 4l5 5-5 5M20 9H10a5.5 5.5 0 0 0 0 11h4",
  remove: "M12 15V3M7 8l5-5 5 5M4 20h16",
  rotate: "M4 11h9v9H4zM9 5h5a5 5 0 0 1 5 5v3M16 11l3 3 3-3",
  shift: "M12 4l8 9h-4v7H8v-7H4z",
  turn: "M4 11a8 8 0 0 1 15-3M19 3v5h-5M20 13a8 8 0 0 1-15 3M5 21v-5h5",
  undo: "M9 4L4 9l5 5M4 9h10a5.5 5.5 0 0 1 0 11h-4",
  warning: "M12 3l10 18H2zM12 10v5M12 18v.1",
  zoom: "M16 16l5 5M18 11a7 7 0 1 1-14 0 7 7 0 0 1 14 0",
};
const MIN_FONT_SIZE_PX = 14;

/** @typedef {keyof typeof ICONS} IconName */

/** Joins the truthy `names` into a class attribute. @param {unknown[]} names */
export const classNames = (...names) => names.filter(Boolean).join(" ");

/** @param {{ name: IconName }} props */
export const Icon = ({ name }) => html`<svg viewBox="0 0 24 24"><path d=${ICONS[name]} /></svg>`;

/** @param {{ icon?: IconName, children: Children }} props */
export const Button = ({ icon, children, ...props }) =>
  html`<button type="button" ...${props}>${icon && html`<${Icon} name=${icon} />`}${children}</button>`;

/** @param {{ icon: IconName, label: string, class?: string }} props */
export const IconButton = ({ label, class: className, ...props }) =>
  html`<${Button} class=${classNames("icon-button", className)} aria-label=${label} title=${label} ...${props} />`;

/** A button of two lines. @param {{ title: string, detail: string }} props */
export const ListButton = ({ title, detail, ...props }) =>
  html`<${Button} class="list-button" ...${props}><b>${title}</b><span>${detail}</span><//>`;

/** @param {HTMLElement} box */
function shrinkToFit(box) {
  box.style.fontSize = "";
  let size = parseFloat(getComputedStyle(box).fontSize);
  // Descenders may overflow a tight line box by up to a quarter of the font size.
  const overflows = () => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight + size / 4;
  while (size > MIN_FONT_SIZE_PX && overflows()) {
    size = Math.max(0.92 * size, MIN_FONT_SIZE_PX);
    box.style.fontSize = `${size}px`;
  }
}

/** Reduces the font size until the text fits. The parent's size must not depend on it. @param {{ as?: string, class?: string }} props */
export function FitText({ as: tag = "div", class: className, ...props }) {
  const ref = useRef(/** @type {HTMLElement | null} */ (null));
  // A new observer reports once before the next paint, and then at each resize.
  useLayoutEffect(() => {
    const box = ref.current;
    if (!box?.parentElement) return;
    const observer = new ResizeObserver(() => shrinkToFit(box));
    observer.observe(box.parentElement);
    return () => observer.disconnect();
  });
  return html`<${tag} ref=${ref} class=${classNames("fit-text", className)} ...${props} />`;
}
