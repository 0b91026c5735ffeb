// A virtualised grid of tiles in sections: only the rows near the viewport are in the DOM.
// Click or the arrow keys select, with Shift or Ctrl for several. Enter or a double click opens.

import { classNames } from "/shared/components.js";
import { html, useId, useImperativeHandle, useLayoutEffect, useMemo, useRef, useState } from "/shared/preact.js";

/** @import { Children } from "/shared/preact.js" */
/** @typedef {{ id: string }} Item */
/** @typedef {{ items: Item[] }} Section */
/** @typedef {{ shiftKey?: boolean, ctrlKey?: boolean, metaKey?: boolean, shouldScroll?: boolean }} SelectOptions */
/** @typedef {{ element: HTMLElement, scrollToSection: (section?: Section) => void }} GridHandle */
/** @typedef {{ section: Section, top: number, height: number, firstIndex: number, items?: Item[] }} Row a heading has no `items` */

const [MIN_TILE_WIDTH_PX, TILE_HEIGHT_PX, HEADING_HEIGHT_PX] = [144, 80, 52];
const OVERSCAN_PX = 3 * TILE_HEIGHT_PX;

/**
 * The selection of a Grid. `cursor` is the id of the keyboard's item, and `anchor` of the one that Shift extends from.
 * @template {Item} T @param {{ items: T[] }[]} sections must be memoised
 */
export function useSelection(sections) {
  const [state, setState] = useState({
    ids: new Set(/** @type {string[]} */ ([])),
    cursor: "",
    anchor: "",
    shouldScroll: false,
  });
  const items = useMemo(() => sections.flatMap((section) => section.items), [sections]);
  const selected = useMemo(() => items.filter(({ id }) => state.ids.has(id)), [items, state]);
  const findIndex = (/** @type {string} */ id) => items.findIndex((item) => item.id === id);
  // An item that has left the grid is not selected when it returns.
  if (selected.length < state.ids.size)
    setState({ ...state, ids: new Set(selected.map(({ id }) => id)), shouldScroll: false });

  /** Without `id`, clears the selection. @param {string} id @param {SelectOptions} options */
  function select(id = "", { shiftKey, ctrlKey, metaKey, shouldScroll = false } = {}) {
    setState(({ ids, cursor, anchor }) => {
      if (shiftKey && findIndex(anchor) >= 0) {
        const [first, last] = [anchor, id].map(findIndex).sort((a, b) => a - b);
        return { ids: new Set(items.slice(first, last + 1).map((item) => item.id)), cursor: id, anchor, shouldScroll };
      }
      const newIds = new Set(ctrlKey || metaKey ? ids : []);
      const isAdded = id && !newIds.delete(id) && newIds.add(id);
      return { ids: newIds, cursor: id || cursor, anchor: isAdded || !id ? id : anchor, shouldScroll };
    });
  }

  /** @param {Item} item @returns {T | undefined} */
  const getNext = (item) => items[findIndex(item.id) + 1];
  return { state, items, selected, select, findIndex, getNext };
}

/** @param {Section[]} sections @param {number} columnCount @param {number} tileHeight */
function layOutRows(sections, columnCount, tileHeight) {
  /** @type {Row[]} */
  const rows = [];
  let [top, firstIndex] = [0, 0];
  for (const section of sections) {
    rows.push({ section, top, height: HEADING_HEIGHT_PX, firstIndex });
    top += HEADING_HEIGHT_PX;
    for (let offset = 0; offset < section.items.length; offset += columnCount) {
      const items = section.items.slice(offset, offset + columnCount);
      rows.push({ section, top, height: tileHeight, firstIndex, items });
      [top, firstIndex] = [top + tileHeight, firstIndex + items.length];
    }
  }
  return { rows, totalHeight: top };
}

/** @param {Row[]} rows @param {number} itemIndex */
const findRowIndex = (rows, itemIndex) => rows.findLastIndex((row) => row.items && row.firstIndex <= itemIndex);

/**
 * Returns the index of the item that `key` moves the cursor to, or undefined for another key.
 * @param {string} key @param {number} index -1 without a cursor @param {Row[]} rows @param {number} itemCount @param {number} pageRowCount
 */
function navigate(key, index, rows, itemCount, pageRowCount) {
  const rowStep = { ArrowUp: -1, ArrowDown: 1, PageUp: -pageRowCount, PageDown: pageRowCount }[key];
  const target = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: itemCount - 1 }[key];
  if (!rowStep) return target && Math.max(0, Math.min(itemCount - 1, target));
  if (index < 0) return 0;
  const rowIndex = findRowIndex(rows, index);
  let targetRowIndex = rowIndex + rowStep;
  while (rows[targetRowIndex] && !rows[targetRowIndex].items) targetRowIndex += Math.sign(rowStep);
  const row = rows[targetRowIndex];
  if (!row?.items) return rowStep > 0 ? itemCount - 1 : 0;
  return row.firstIndex + Math.min(index - rows[rowIndex].firstIndex, row.items.length - 1);
}

/**
 * `getRowProps` adds props to each row of a section. Tiles are draggable if there is an `onDragStart`.
 * @param {{ label: string, scale?: number, sections: Section[], selection: ReturnType<typeof useSelection>, ref: { current: GridHandle | null },
 *   renderHeading: (section: Section) => Children, renderTile: (item: Item) => Children, getRowProps?: (section: Section) => { class?: string },
 *   onOpen: (item: Item) => void, onKeyDown?: (event: KeyboardEvent) => void, onDragStart?: (event: DragEvent, item: Item) => void }} props
 */
export function Grid({
  label,
  scale = 1,
  sections,
  selection,
  ref,
  renderHeading,
  renderTile,
  getRowProps,
  onOpen,
  onKeyDown,
  onDragStart,
}) {
  const elementRef = useRef(/** @type {HTMLElement | null} */ (null));
  const getElement = () => /** @type {HTMLElement} */ (elementRef.current);
  const idPrefix = useId();
  const [{ width, height }, setSize] = useState({ width: 0, height: 0 });
  // Rounded down to whole tiles, so that scrolling renders once for each row.
  const [scrollTop, setScrollTop] = useState(0);
  const columnCount = Math.max(1, Math.floor(width / (scale * MIN_TILE_WIDTH_PX)));
  const tileHeight = scale * TILE_HEIGHT_PX;
  const { rows, totalHeight } = useMemo(
    () => layOutRows(sections, columnCount, tileHeight),
    [sections, columnCount, tileHeight],
  );
  const { state, items, select } = selection;
  const cursorIndex = state.cursor ? selection.findIndex(state.cursor) : -1;

  useLayoutEffect(() => {
    const measure = () => setSize({ width: getElement().clientWidth, height: getElement().clientHeight });
    const observer = new ResizeObserver(measure);
    observer.observe(getElement());
    measure();
    return () => observer.disconnect();
  }, []);

  // Only a new selection scrolls; new data under the same selection must not.
  useLayoutEffect(() => {
    const row = state.shouldScroll && rows[findRowIndex(rows, cursorIndex)];
    if (row)
      getElement().scrollTop = Math.min(row.top, Math.max(getElement().scrollTop, row.top + row.height - height));
  }, [state]);

  useImperativeHandle(ref, () => ({
    element: getElement(),
    scrollToSection: (section) => (getElement().scrollTop = rows.find((row) => row.section === section)?.top ?? 0),
  }));

  /** @param {KeyboardEvent} event */
  function handleKeyDown(event) {
    onKeyDown?.(event);
    if (event.target !== event.currentTarget) return;
    const target = items[navigate(event.key, cursorIndex, rows, items.length, Math.floor(height / tileHeight)) ?? -1];
    if (target) select(target.id, { shiftKey: event.shiftKey, shouldScroll: true });
    else if (event.key === "Enter" && cursorIndex >= 0) onOpen(items[cursorIndex]);
    else if (event.key === "Escape") select();
    else return;
    event.preventDefault();
  }

  /** @param {Item} item @param {number} index */
  const renderOption = (item, index) =>
    html`<div key=${item.id} id="${idPrefix}-${index}" class="tile" role="option" aria-selected=${state.ids.has(item.id)}
      data-cursor=${index === cursorIndex || null} draggable=${Boolean(onDragStart)} onDblClick=${() => onOpen(item)}
      onClick=${(/** @type {MouseEvent} */ event) => select(item.id, event)}
      onDragStart=${(/** @type {DragEvent} */ event) => onDragStart?.(event, item)}>${renderTile(item)}</div>`;

  /** @param {Row} row */
  function renderRow({ section, top, height, firstIndex, items }) {
    const props = getRowProps?.(section);
    const style = { top: `${top}px`, height: `${height}px`, gridTemplateColumns: `repeat(${columnCount}, 1fr)` };
    const key = items ? top : `heading ${sections.indexOf(section)}`;
    return html`<div key=${key} ...${props} class=${classNames(items ? "tiles" : "heading", props?.class)} role="presentation" style=${style}>
      ${items?.map((item, column) => renderOption(item, firstIndex + column)) ?? renderHeading(section)}
    </div>`;
  }

  const isNearViewport = (/** @type {Row} */ { top }) =>
    top >= scrollTop - OVERSCAN_PX && top <= scrollTop + height + OVERSCAN_PX;
  return html`<div ref=${elementRef} class="grid" role="listbox" aria-label=${label} aria-multiselectable="true" tabindex="0"
    aria-activedescendant=${cursorIndex >= 0 ? `${idPrefix}-${cursorIndex}` : null} onKeyDown=${handleKeyDown}
    onScroll=${() => setScrollTop(TILE_HEIGHT_PX * Math.floor(getElement().scrollTop / TILE_HEIGHT_PX))}>
    <div class="grid-content" role="presentation" style=${{ height: `${totalHeight}px` }}>${width > 0 && rows.filter(isNearViewport).map(renderRow)}</div>
  </div>`;
}
