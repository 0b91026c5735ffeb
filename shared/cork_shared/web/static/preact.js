// The one import of the vendored libraries. A component re-renders when a signal that it has read changes.

import htm from "/shared/vendor/htm.js";
import { h } from "/shared/vendor/preact.js";

export {
  useContext,
  useEffect,
  useId,
  useImperativeHandle,
  useLayoutEffect,
  useMemo,
  useRef,
  useState,
} from "/shared/vendor/hooks.js";
export { createContext, h, render } from "/shared/vendor/preact.js";
export { batch, effect, signal, useSignal, useSignalEffect } from "/shared/vendor/signals.js";

/** @typedef {import("preact").ComponentChildren} Children */
/** @template T @typedef {import("@preact/signals").Signal<T>} Signal */

/** Template tag for markup. Interpolated strings become text nodes or attribute values, never HTML. */
export const html = htm.bind(h);
