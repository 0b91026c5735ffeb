// Components that several screens use.

import { Button, Icon } from "/shared/components.js";
import { _, capitalize } from "/shared/i18n.js";
import { html } from "/shared/preact.js";
import { formatProgress, withProduct } from "./api.js";

/** @import { Children } from "/shared/preact.js" */
/** @import { Piece } from "./types.js" */

const DIGIT_KEYS = [..."1234567890"];

/** @param {{ title: string, text: string, children: Children }} props */
export const EmptyState = ({ title, text, children }) =>
  html`<div class="empty-state"><h1>${title}</h1><p>${text}</p><div class="actions">${children}</div></div>`;

export const NoGradesYet = () =>
  html`<${EmptyState} title=${_("Start with the grades")} text=${_("Add photos of your corks and name your grades. Then come back here.")}>
    <a class="button primary" href="#/grades">${_("Go to the grades")}</a>
  <//>`;

/** Returns `renderData(data)`, or else the error or the progress. @param {import("./api.js").Resource} resource @param {(data: any) => Children} renderData */
export function renderResource({ data, error, measuring }, renderData) {
  if (data) return renderData(data);
  if (error) return html`<${EmptyState} title=${_("This cannot be shown")} text=${capitalize(error.message)} />`;
  if (!measuring) return null;
  const { done = 0, total } = measuring;
  return html`<${EmptyState} title=${_("Measuring the pieces")} text=${formatProgress(measuring)}>
    <progress class="wide" aria-label=${formatProgress(measuring)} value=${total ? done / total : undefined} />
  <//>`;
}

/** @type {Record<string, string>} */
const STATUS_ICONS = { graded: "check", unsure: "warning", refused: "cross", taught: "question" };

/** @param {{ status: string, title: string, children: Children }} props */
export const VerdictCard = ({ status, title, children }) =>
  html`<div class="card verdict ${status}"><h1><${Icon} name=${STATUS_ICONS[status]} />${title}</h1>${children}</div>`;

/** The URL of both heads side by side. `stamp` changes with the photos. @param {Piece} piece */
export const getThumbnailUrl = ({ id, stamp }) =>
  `api/pieces/picture?${new URLSearchParams(withProduct({ id, stamp }))}`;

/** @param {Piece} piece @param {number} side 0 or 1 */
export const getHeadUrl = ({ id, stamp }, side, outlined = false) =>
  `api/pieces/head?${new URLSearchParams(withProduct({ id, stamp, side, outlined }))}`;

/** Keyed, so that a previous piece's image is never displayed while this one loads. @param {{ piece: Piece, alt?: string }} props */
export const Thumbnail = ({ piece, alt = piece.id }) =>
  html`<img key=${piece.id} src=${getThumbnailUrl(piece)} alt=${alt} draggable=${false} />`;

/** Returns each grade's key: the digit that it starts with, or else a free letter of its name, or a free digit. @param {string[]} grades */
export function getShortcuts(grades) {
  const digits = grades.map((grade) => /^\d(?!\d)/.exec(grade)?.[0] ?? "");
  if (!digits.some(Boolean)) return DIGIT_KEYS;
  const keys = digits.map((digit, index) => (digits.indexOf(digit) === index ? digit : ""));
  for (const [index, grade] of grades.entries())
    keys[index] ||=
      [...(grade.toUpperCase().match(/[A-Z]/g) ?? []), ...DIGIT_KEYS].find((key) => !keys.includes(key)) ?? "";
  return keys;
}

/** Calls `onSelect` if `event` is a grade's shortcut. @param {KeyboardEvent} event @param {string[]} grades @param {(grade: string) => void} onSelect */
export function handleGradeShortcut(event, grades, onSelect) {
  const grade = grades[getShortcuts(grades).indexOf(event.key.toUpperCase())];
  if (grade && !(event.repeat || event.ctrlKey || event.altKey || event.metaKey)) onSelect(grade);
}

/** @param {{ grades: string[], selected?: string, onSelect: (grade: string) => void }} props */
export function GradeKeys({ grades, selected, onSelect }) {
  const shortcuts = getShortcuts(grades);
  const buttons = grades.map(
    (
      grade,
      index,
    ) => html`<${Button} key=${grade} aria-pressed=${grade === selected} aria-label=${grade} title=${grade} onClick=${() => onSelect(grade)}>
      ${shortcuts[index] && (/\D/.test(shortcuts[index]) || !grade.startsWith(shortcuts[index])) && html`<kbd>${shortcuts[index]}</kbd>`}<span>${grade}</span>
    <//>`,
  );
  return html`<div class="grade-keys" role="group" aria-label=${_("Grade")}>${buttons}</div>`;
}

/** Returns the grade that all `pieces` share, if any. @param {{ grade: string | null }[]} pieces */
export const getCommonGrade = (pieces) => pieces.every(({ grade }) => grade === pieces[0].grade) && pieces[0]?.grade;

/** @param {{ headings: Children[], children: Children }} props */
export const Table = ({ headings, children, ...props }) =>
  html`<table ...${props}><thead><tr>${headings.map((heading) => html`<th>${heading}</th>`)}</tr></thead><tbody>${children}</tbody></table>`;

/** @param {Children[]} cells */
export const renderCells = (...cells) => cells.map((cell) => html`<td>${cell}</td>`);
