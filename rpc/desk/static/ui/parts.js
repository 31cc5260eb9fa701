// The small pieces that pages share.

import { fill, h } from "./dom.js";
import { sentence } from "./words.js";

const TOAST_TIME = 6000;

/**
 * A button ignores the second click of a double click, which may land on the
 * next draft, and any click while its action is still running.
 * @param {Child} label
 * @param {() => unknown} action
 * @param {import("./dom.js").Attributes & {key?: string}} [attributes] with the key that is its shortcut
 */
export function button(label, action, { key, ...attributes } = {}) {
  let running = false;
  /** @param {MouseEvent} event */
  async function onclick(event) {
    if (running || event.detail > 1) return;
    running = true;
    try {
      await action();
    } finally {
      running = false;
    }
  }
  return h("button", { type: "button", "aria-keyshortcuts": key, onclick, ...attributes }, label, key && h("kbd", { "aria-hidden": "true" }, key));
}

/** @param {string} label @param {[value: string, text: string][]} options @param {string} value */
export function select(label, options, value) {
  return h("select", { "aria-label": label }, options.map(([option, text]) => h("option", { value: option, selected: option === value }, text)));
}

/** @param {Tone} tone @param {Child} text */
export const chip = (tone, text) => h("span", `chip ${tone}`, text);

/** @param {string} name */
export const avatar = (name) => h("span", { class: "avatar", "aria-hidden": "true" }, name.match(/[\p{L}\p{N}]/u)?.[0].toUpperCase());

/** @param {Child} title @param {Child[]} content */
export const card = (title, ...content) => h("section", "card", h("h3", "", title), h("div", "content", content));

/** @param {Tone} tone @param {Child} title @param {Child} [detail] @param {Child} [actions] */
export const notice = (tone, title, detail, actions) =>
  h("div", `notice ${tone}`, h("div", "", h("strong", "", title), " ", detail), actions && h("div", "buttons", actions));

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error @param {() => unknown} [retry] */
export const problem = (error, retry) =>
  h("div", { role: "alert" }, notice("bad", "", sentence(messageOf(error)), retry && button("Try again", retry)));

/** @param {string} title @param {Child[]} advice */
export const empty = (title, ...advice) => h("div", "empty", h("strong", "", title), h("p", "", advice));

/** @param {([term: string, detail: Child] | false | undefined)[]} rows */
export const facts = (...rows) => h("dl", "facts", rows.map((row) => row && [h("dt", "", row[0]), h("dd", "", row[1])]));

/** @param {Tone} tone @param {Child[]} message */
export function toast(tone, ...message) {
  const element = h("div", `toast ${tone}`, message);
  fill(/** @type {HTMLElement} */ (document.getElementById("toasts")), element);
  setTimeout(() => element.remove(), TOAST_TIME);
}

/** @param {string} text @param {string} what */
export function copyable(text, what) {
  const block = h("pre", "", text);
  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      toast("good", `Copied ${what}.`);
    } catch {
      getSelection()?.selectAllChildren(block);
      toast("warn", "The browser would not copy. The text is selected: copy it yourself.");
    }
  }
  return h("div", "copyable", block, button("Copy", copy, { "aria-label": `Copy ${what}` }));
}

/**
 * Returns a cue that shows while the end of a draft is below the screen, since
 * blank lines can make a draft look finished.
 * @param {string} label
 * @param {HTMLElement} scroller
 * @param {HTMLElement} end
 * @param {AbortSignal} signal
 */
export function moreBelow(label, scroller, end, signal) {
  const onclick = () => scroller.scrollBy(0, 0.8 * scroller.clientHeight);
  const cue = h("div", { class: "more-below", hidden: true }, h("button", { type: "button", class: "small", onclick }, `${label} ↓`));
  const andAllAbove = { root: scroller, rootMargin: "10000000px 0px 0px" };
  const observer = new IntersectionObserver((entries) => (cue.hidden = entries[entries.length - 1].isIntersecting), andAllAbove);
  observer.observe(end);
  signal.addEventListener("abort", () => observer.disconnect());
  return cue;
}

/** Opens a modal dialog, and returns it with the part that scrolls. @param {string} title @param {Child[]} content */
export function dialog(title, ...content) {
  /** @type {() => void} */
  const close = () => element.close();
  const scroller = h("div", { class: "content stack", tabindex: "0" }, content);
  const element = h("dialog", { "aria-label": title, onclose: (event) => event.target.remove() },
    h("header", "", h("h2", "", title), button("Close", close, { class: "quiet" })),
    scroller);
  document.getElementById("desk")?.append(element);
  element.showModal();
  return { element, scroller, close };
}
