// Discards taps that were aimed at something else. Importing this module guards every control of the page.
//
// A control accepts a tap or a click only after it has kept its position and meaning, uncovered, for longer than a
// double tap lasts, and the delay restarts after each tap. Its meaning is its label and the nearest `data-target`,
// which identifies what it acts on. Class `repeatable` allows rapid taps. Keyboard activation is never delayed.

export const GUARD_DELAY_MS = 450;
const MAX_TAP_DURATION_MS = 1000;
const CONTROLS = "button, a[href], summary, [role=button]";

/** When each control of the top layer appeared, by its identity. @type {Map<string | null, number>} */
let appearanceTimes = new Map();
/** @type {Element | null} */
let topLayer = null;
/** @type {string | null} */
let pressedIdentity = null;
let scanTimer = 0;
let pointerReleased = Promise.resolve();

/** @param {Element} root */
const findControls = (root) => /** @type {HTMLElement[]} */ ([...root.querySelectorAll(CONTROLS)]);

/** @param {Event} event */
const getEventControl = (event) =>
  /** @type {HTMLElement | null} */ (/** @type {Element} */ (event.target).closest(CONTROLS));

/** Returns the control's position, in steps of 8 px, and its meaning. @param {HTMLElement} control */
function getIdentity(control) {
  let [x, y] = [0, 0];
  // Offsets, unlike viewport coordinates, do not change while the user scrolls.
  for (let box = control; box; box = /** @type {HTMLElement} */ (box.offsetParent)) {
    [x, y] = [x + box.offsetLeft, y + box.offsetTop];
  }
  const label = control.matches(".repeatable") ? "" : (control.ariaLabel ?? control.textContent);
  return [x >> 3, y >> 3, control.closest("[data-target]")?.getAttribute("data-target"), label].join("\n");
}

/** @param {DOMRect} a @param {DOMRect} b */
const intersects = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Updates `appearanceTimes`, and sets `data-guarded` on the controls that do not accept a tap yet. */
function scanControls() {
  const layer = [...document.querySelectorAll("dialog:modal")].at(-1) ?? document.body;
  const previousTimes = layer === topLayer ? appearanceTimes : new Map();
  const now = performance.now();
  const toastRect = document.querySelector(":popover-open")?.getBoundingClientRect();
  // Read the whole layout before the first write, so that it is computed once.
  const controls = findControls(layer)
    .filter((control) => control.offsetWidth && !control.matches(":disabled"))
    .map((control) => {
      const isCovered = toastRect && intersects(toastRect, control.getBoundingClientRect());
      return { control, identity: getIdentity(control), isCovered };
    });
  [topLayer, appearanceTimes] = [layer, new Map()];
  let nextScanMs = Infinity;
  for (const { control, identity, isCovered } of controls) {
    if (!isCovered) appearanceTimes.set(identity, previousTimes.get(identity) ?? now);
    const remainingMs = (appearanceTimes.get(identity) ?? Infinity) + GUARD_DELAY_MS - now;
    control.toggleAttribute("data-guarded", remainingMs > 0);
    if (remainingMs > 0) nextScanMs = Math.min(nextScanMs, remainingMs);
  }
  clearTimeout(scanTimer);
  if (nextScanMs < Infinity) scanTimer = setTimeout(scanControls, nextScanMs);
}

/** @param {PointerEvent} event */
function handlePointerDown(event) {
  scanControls();
  const control = getEventControl(event);
  const identity = control && getIdentity(control);
  // Use the event's timestamp, because a busy page handles it late.
  pressedIdentity = event.timeStamp - (appearanceTimes.get(identity) ?? Infinity) >= GUARD_DELAY_MS ? identity : null;
  pointerReleased = new Promise((resolve) => {
    for (const type of ["click", "pointercancel"]) {
      addEventListener(type, () => setTimeout(resolve), { once: true, capture: true });
    }
    setTimeout(resolve, MAX_TAP_DURATION_MS);
  });
}

/** @param {MouseEvent} event */
function handleClick(event) {
  const control = getEventControl(event);
  const isFromKeyboard = event.detail === 0;
  if (!control || isFromKeyboard) return;
  if (getIdentity(control) !== pressedIdentity) {
    event.preventDefault();
    event.stopImmediatePropagation();
  } else if (!control.matches(".repeatable")) {
    appearanceTimes.delete(pressedIdentity);
    scanControls();
  }
}

/** Await this before a state change that the user did not request, so that nothing changes during a tap. */
export const waitForPointerRelease = () => pointerReleased;

/** Restarts the delay of the controls in `root`, after the page has scrolled them. @param {Element} root */
export function resetTapGuard(root) {
  for (const control of findControls(root)) appearanceTimes.delete(getIdentity(control));
  scanControls();
}

addEventListener("pointerdown", handlePointerDown, true);
addEventListener("click", handleClick, true);
addEventListener("resize", scanControls);
addEventListener("scrollend", scanControls, true);
new MutationObserver(scanControls).observe(document.body, {
  subtree: true,
  childList: true,
  characterData: true,
  attributeFilter: ["open", "hidden", "disabled", "class", "aria-label", "data-target"],
});
