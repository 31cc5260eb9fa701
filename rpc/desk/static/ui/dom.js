// Builds the page. Every string becomes a text node with its hidden characters
// marked, so no caller can forget either.

import { HIDDEN_RUN, codeOf, describeHidden } from "../data/hidden.js";

/** @typedef {Record<string, string | boolean | undefined | ((event: any) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string | Attributes} attributes or just the class; a function listens to the event that its name gives after "on"
 * @param {Child[]} children
 */
export function h(tag, attributes, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof attributes === "string" ? { class: attributes || undefined } : attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice(2), value);
    else if (typeof value === "string") element.setAttribute(name, value);
    else if (value) element.setAttribute(name, "");
  }
  append(element, children);
  return element;
}

/** @param {HTMLElement} element @param {Child[]} children */
export function fill(element, ...children) {
  element.replaceChildren();
  append(element, children);
}

/** @param {HTMLElement} element @param {Child} child */
function append(element, child) {
  if (!child) return;
  if (Array.isArray(child)) for (const item of child) append(element, item);
  else if (typeof child !== "string") element.append(child);
  else for (const part of marked(child, HIDDEN_RUN)) element.append(part);
}

/**
 * Puts a mark in place of each match, which must be a run of one character.
 * @param {string} text
 * @param {RegExp} runs
 */
export function marked(text, runs) {
  const parts = [];
  let done = 0;
  for (const { 0: run, index } of text.matchAll(runs)) {
    const [character] = run;
    const times = run.length / character.length;
    parts.push(text.slice(done, index), h("mark", { class: "hidden", title: describeHidden(character) }, codeOf(character), times > 1 && ` ×${times}`));
    done = index + run.length;
  }
  return [...parts, text.slice(done)];
}

/** Whether a key press would go into a field. */
export const isTyping = () => document.activeElement?.matches("textarea, select, input:not([type=checkbox])") ?? false;
