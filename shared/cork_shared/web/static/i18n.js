// Translated text and localised numbers. tools/translations.py extracts every string literal passed to `_`.

import { signal } from "./preact.js";

/** @typedef {{ language: string, languages: Record<string, string>, words: Record<string, string> }} Locale */

export const locale = signal(/** @type {Locale} */ ({ language: "en", languages: {}, words: {} }));
/** The language code that the user selected; empty if the server decides. */
export const preferredLanguage = localStorage.getItem("language") ?? "";

/** @param {Locale} serverLocale as in the response to `api/setup` */
export function setLocale({ language, languages, words }) {
  locale.value = { language, languages, words };
  document.documentElement.lang = language;
}

/** @param {string} code */
export function selectLanguage(code) {
  localStorage.setItem("language", code);
  location.reload();
}

/** Translates `template` and fills its `{name}` placeholders. @param {string} template @param {Record<string, unknown>} values */
export const _ = (template, values = {}) =>
  (locale.value.words[template] ?? template).replace(/\{(\w+)\}/g, (_match, name) => String(values[name]));

/** @param {number} value */
export const formatNumber = (value, decimals = 0) =>
  value.toLocaleString(locale.value.language, { maximumFractionDigits: decimals });

/** @param {number} fraction from 0 to 1 */
export const formatPercent = (fraction, decimals = 0) =>
  fraction.toLocaleString(locale.value.language, { style: "percent", maximumFractionDigits: decimals });

/** @param {number} microns */
export const formatMillimetres = (microns) => `${formatNumber(microns / 1000, 2)} mm`;

/** @param {number} epochMs @param {Intl.DateTimeFormatOptions} options */
export const formatDate = (epochMs, options) => new Date(epochMs).toLocaleString(locale.value.language, options);

/** @param {string} text */
export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);
