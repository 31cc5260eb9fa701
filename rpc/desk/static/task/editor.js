// Edits a draft, field by field or as JSON, and shows the difference as it grows.

import { escapeHidden, spell, unspell } from "../data/hidden.js";
import { canonical, describePath } from "../data/json.js";
import { digitsOf, isNumber, readExactly, settleNumbers, wrap, writeExactly } from "../data/number.js";
import { fill, h } from "../ui/dom.js";
import { button, messageOf, notice, select } from "../ui/parts.js";
import { differenceView, inReadingOrder, isBlock, keyView, valueView } from "../ui/value.js";

/** @typedef {{element: HTMLElement, read: () => Json}} Field `read` throws if what was typed is no value */

/** @type {(value: Json, path: Path) => Field} */
function field(value, path) {
  const label = describePath(path);
  const digits = digitsOf(value);
  if (digits !== undefined) {
    const element = h("input", { class: "literal", value: digits, "aria-label": label, autocomplete: "off" });
    const read = () => {
      if (!isNumber(element.value.trim())) throw new SyntaxError(`${label} must be a number, such as 1250, with no separators or units.`);
      return wrap(element.value.trim());
    };
    return { element, read };
  }
  if (typeof value === "string") {
    const element = h("textarea", { rows: isBlock(value) ? "8" : "1", "aria-label": label });
    element.value = spell(value);
    return { element, read: () => unspell(element.value) };
  }
  if (typeof value === "boolean") {
    const element = select(label, [["true", "true"], ["false", "false"]], String(value));
    return { element, read: () => element.value === "true" };
  }
  return inReadingOrder(value).length > 0 ? group(value, path) : { element: valueView(value), read: () => value };
}

/** @type {(value: Json, path: Path) => Field} */
function group(value, path) {
  const parts = inReadingOrder(value).map(([key, item]) => {
    const { element, read } = field(item, [...path, key]);
    const removed = h("input", { type: "checkbox", "aria-label": `Remove ${describePath([...path, key])}` });
    const row = h("div", isBlock(item) ? "block" : "",
      h("dt", "", keyView(key)), h("dd", "", element), h("dd", "remove", h("label", { title: "Remove" }, removed)));
    return { key, read, removed, row };
  });
  function readAll() {
    const kept = parts.filter(({ removed }) => !removed.checked);
    return Array.isArray(value) ? kept.map(({ read }) => read()) : Object.fromEntries(kept.map(({ key, read }) => [key, read()]));
  }
  return { element: h("dl", "fields editable", parts.map(({ row }) => row)), read: readAll };
}

/** @type {(value: Json) => Field} */
function jsonField(value) {
  const element = h("textarea", { class: "json", rows: "16", spellcheck: "false", "aria-label": "The draft as JSON" });
  element.value = escapeHidden(writeExactly(value));
  return { element, read: () => readExactly(element.value) };
}

/**
 * @param {Json} draft
 * @param {Json} start the draft, or an edit of it that was never sent
 * @param {(edited: Json) => void} changed
 */
export function editor(draft, start, changed) {
  let current = field(start, []);
  const fields = h("div", { oninput: update }, current.element);
  const difference = h("div", "");

  /** Returns the edited draft, or throws what is wrong with it. */
  function read() {
    const edited = settleNumbers(current.read(), draft);
    if (/(?<!\\)(\\\\)*\\ud[89a-f]/.test(canonical(edited))) throw new SyntaxError("The text holds half of a surrogate pair, which is no character.");
    return edited;
  }

  function update() {
    try {
      const edited = read();
      fill(difference, differenceView(draft, edited));
      changed(edited);
      return edited;
    } catch (error) {
      fill(difference, notice("bad", "", messageOf(error)));
      return undefined;
    }
  }

  const focus = () => /** @type {HTMLElement | null} */ (fields.querySelector("textarea, select, input"))?.focus();
  const mode = button("Edit as JSON", () => {
    const edited = update();
    if (edited === undefined) return;
    const toFields = current.element.matches(".json");
    current = toFields ? field(edited, []) : jsonField(edited);
    fill(fields, current.element);
    fill(mode, toFields ? "Edit as JSON" : "Edit as fields");
    focus();
  }, { class: "quiet small" });

  update();
  return { fields, mode, difference, read, focus };
}
