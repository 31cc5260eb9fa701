// A paged list from the server that keeps itself current.

import { readList, sleep } from "../http.js";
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
  #latest = Promise.resolve(true);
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

  /** Reads again as many items as are shown, and tells whether it could. */
  refresh = () => (this.#latest = this.#read(0));

  /** Starts again from the first page, once the filters have stopped changing. */
  filter = () => {
    this.#options.rows.ariaBusy = "true";
    this.#wanted = PAGE;
    this.#latest = this.#read(TYPING_PAUSE);
  };

  /**
   * A reading that a later one overtakes ends with it, so whoever waits finds current items.
   * @param {number} pause
   */
  async #read(pause) {
    this.#loading.abort();
    this.#loading = new AbortController();
    const signal = AbortSignal.any([this.#signal, this.#loading.signal]);
    try {
      if (pause) await sleep(pause);
      const page = await readList(this.#options.path, this.#options.query(), this.#wanted, signal);
      signal.throwIfAborted();
      ({ items: this.items, more: this.more, open: this.open } = page);
      this.#options.rows.ariaBusy = null;
      this.#draw();
      return true;
    } catch (error) {
      if (signal.aborted) return this.#signal.aborted || this.#latest;
      this.#setFooter("failure", () => problem(error, this.refresh));
      return false;
    }
  }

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
