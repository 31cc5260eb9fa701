// A paged list from the server that keeps itself current.

import { readList } from "../http.js";
import { fill, h } from "./dom.js";
import { button, problem } from "./parts.js";

const PAGE = 100;
const TYPING_PAUSE = 200;

/**
 * @template Item
 * @typedef {object} Options
 * @property {string} path
 * @property {() => Record<string, string>} query
 * @property {HTMLElement} rows the element that holds the rows
 * @property {(item: Item) => string | number} key
 * @property {(item: Item) => string} [version] changes when an item's row must be drawn again
 * @property {(item: Item, earlier?: HTMLElement) => HTMLElement} row
 * @property {() => Child} nothing what to show in place of no rows
 * @property {(a: Item, b: Item) => number} [compare]
 * @property {() => void} [drawn]
 */

/** @template Item */
export class List {
  /** @type {Item[]} */
  items = [];
  more = false;
  /** For reviews: how many are open in the whole workspace. */
  open = 0;
  /** Goes after the rows. */
  footer = h("div", "list-footer", h("p", "loading", "Loading…"));

  #wanted = PAGE;
  #loading = new AbortController();
  #typing = 0;
  #footerShows = "";
  /** @type {Map<string | number, {version: string | undefined, element: HTMLElement}>} */
  #rows = new Map();
  #options;
  #signal;

  /** @param {Options<Item>} options @param {AbortSignal} signal */
  constructor(options, signal) {
    this.#options = options;
    this.#signal = signal;
    this.refresh();
  }

  /** Reads again as many items as are shown, and tells whether it could. The latest reading wins. */
  refresh = async () => {
    this.#loading.abort();
    this.#loading = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#loading.signal]);
    try {
      const page = await readList(this.#options.path, this.#options.query(), this.#wanted, signal);
      if (signal.aborted) return true;
      ({ items: this.items, more: this.more, open: this.open } = page);
      this.#options.rows.ariaBusy = null;
      this.#draw();
      return true;
    } catch (error) {
      if (!signal.aborted) this.#setFooter("failure", () => problem(error, this.refresh));
      return signal.aborted;
    }
  };

  /** Starts again from the first page, once the filters have stopped changing. */
  filter = () => {
    clearTimeout(this.#typing);
    this.#loading.abort();
    this.#options.rows.ariaBusy = "true";
    this.#wanted = PAGE;
    this.#typing = setTimeout(this.refresh, TYPING_PAUSE);
  };

  /** Takes items out at once, ahead of the server's word. @param {(string | number)[]} keys */
  drop(keys) {
    this.items = this.items.filter((item) => !keys.includes(this.#options.key(item)));
    this.#draw();
    return this.refresh();
  }

  /** Leaves unchanged rows where they are, so that they keep their focus and selection. */
  #draw() {
    const { rows, key, version, row, nothing, compare, drawn, query } = this.#options;
    if (compare) this.items.sort(compare);
    const earlier = this.#rows;
    this.#rows = new Map(this.items.map((item) => {
      const [known, now] = [earlier.get(key(item)), version?.(item)];
      return [key(item), known && known.version === now ? known : { version: now, element: row(item, known?.element) }];
    }));
    for (const [id, { element }] of earlier) if (this.#rows.get(id)?.element !== element) element.remove();
    let next = rows.firstElementChild;
    for (const { element } of this.#rows.values()) {
      if (element === next) next = element.nextElementSibling;
      else rows.insertBefore(element, next);
    }
    if (this.more) this.#setFooter("more", () => button("Show more", this.#showMore));
    else if (this.items.length > 0) this.#setFooter("end", () => undefined);
    else this.#setFooter(JSON.stringify([query(), this.open]), nothing);
    drawn?.();
  }

  #showMore = () => {
    this.#wanted += PAGE;
    return this.refresh();
  };

  /** @param {string} name @param {() => Child} content */
  #setFooter(name, content) {
    if (name !== this.#footerShows) fill(this.footer, content());
    this.#footerShows = name;
  }
}
