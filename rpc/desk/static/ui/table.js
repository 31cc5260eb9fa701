// A page that is a live table under some filters.

import { keepFilters } from "../route.js";
import { h } from "./dom.js";
import { List } from "./list.js";
import { shortcuts } from "./shortcuts.js";

/** @param {string} label @param {string | null} value @param {string} [suggestions] the id of a datalist */
export const filterField = (label, value, suggestions) =>
  h("input", { type: "search", placeholder: label, "aria-label": label, value: value ?? "", list: suggestions });

/** @param {string} id @param {string[]} values */
export const suggestions = (id, values) => h("datalist", { id }, values.map((value) => h("option", { value })));

/**
 * @template Item
 * @param {Session} session
 * @param {object} table
 * @param {string} table.title
 * @param {Child} table.above
 * @param {string[]} table.columns
 * @param {Record<string, HTMLInputElement | HTMLSelectElement>} table.filters by their names in the query
 * @param {Omit<import("./list.js").Options<Item>, "query" | "rows">} table.list
 * @param {AbortSignal} signal
 * @returns {Page}
 */
export function tablePage(session, { title, above, columns, filters, list: options }, signal) {
  const query = () => Object.fromEntries(Object.entries(filters).map(([name, field]) => [name, field.value.trim()]));
  const rows = h("tbody", "");
  const list = new List({ ...options, query, rows }, signal);
  session.feed.watch(() => true, list.refresh, signal);
  shortcuts({ "/": () => Object.values(filters)[0].focus() }, signal);
  function oninput() {
    keepFilters(query());
    list.filter();
  }
  const element = h("div", "page",
    h("h1", "", title),
    above,
    h("div", { class: "filters", role: "search", oninput }, Object.values(filters)),
    h("div", "card",
      h("table", { class: "listing", "aria-label": title }, h("thead", "", h("tr", "", columns.map((name) => h("th", { scope: "col" }, name)))), rows),
      list.footer));
  return { element };
}
