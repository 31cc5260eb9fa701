// The reason and the buttons with which a reviewer decides.

import { fill, h } from "../ui/dom.js";
import { button, problem } from "../ui/parts.js";
import { ACTIONS } from "./decide.js";

/** @typedef {import("./decide.js").Action} Action */

/** @type {Partial<Record<Action, string>>} */
const STYLES = { approve: "primary", override: "primary", reject: "danger" };

/**
 * A click on a decision sends it, unless it lacks a reason. A shortcut only
 * chooses it, and Enter sends it.
 */
export class Bar {
  reason = h("textarea", { rows: "1", onkeydown: (event) => this.#keydown(event) });
  #hint = h("p", { class: "hint", "aria-live": "polite" });
  #failure = h("div", "");
  #buttons = h("div", "buttons");
  #controls = h("fieldset", { "aria-label": "Your decision" }, this.reason, h("div", "choices", this.#buttons, this.#hint));
  element = h("div", "bar", this.#failure, this.#controls);

  /** @type {Action | undefined} */
  #chosen;
  /** @type {Action | undefined} */
  #usual;
  #send;

  /** @param {(action: Action, reason: string) => Promise<void>} send */
  constructor(send) {
    this.#send = send;
  }

  /** @param {Action} action @param {import("../ui/dom.js").Attributes & {key?: string}} [attributes] @param {string} [label] */
  button(action, attributes, label = ACTIONS[action].label) {
    return button(label, () => this.#submit(action), { class: STYLES[action], "data-action": action, ...attributes });
  }

  /**
   * With no buttons, the bar keeps only its last failure.
   * @param {HTMLElement[]} buttons
   * @param {Action} [usual] the action that Enter sends unless another is chosen
   */
  offer(buttons, usual) {
    fill(this.#buttons, buttons);
    this.#controls.hidden = buttons.length === 0;
    this.#usual = usual;
    this.#mark(usual);
  }

  /** @param {Action} action */
  choose(action) {
    if (!this.#buttons.querySelector(`[data-action=${action}]:enabled`)) return;
    this.#mark(action);
    this.reason.focus();
  }

  /** @param {Action | undefined} action */
  #mark(action) {
    this.#chosen = action;
    this.reason.placeholder = this.reason.ariaLabel = ACTIONS[action ?? "approve"].prompt;
    for (const choice of this.#buttons.querySelectorAll("button")) choice.classList.toggle("chosen", action !== undefined && choice.dataset.action === action);
    fill(this.#hint, action && [h("kbd", "", "Enter"), ` to ${ACTIONS[action].label.toLowerCase()}`]);
  }

  /** @param {KeyboardEvent} event */
  #keydown(event) {
    if (event.isComposing) return;
    if (event.key === "Escape") {
      event.preventDefault();
      this.#mark(this.#usual);
      this.reason.blur();
    } else if (event.key === "Enter" && !event.shiftKey && this.#chosen) {
      event.preventDefault();
      if (!event.repeat) this.#submit(this.#chosen);
    }
  }

  /** @param {Action} action */
  async #submit(action) {
    const reason = this.reason.value.trim();
    if (!reason && action !== "approve") {
      this.choose(action);
      fill(this.#hint, "Give a reason first.");
      return;
    }
    const focused = document.activeElement;
    fill(this.#failure);
    this.#controls.disabled = true;
    try {
      await this.#send(action, reason);
    } catch (error) {
      fill(this.#failure, problem(error));
    }
    this.#controls.disabled = false;
    if (focused instanceof HTMLElement && document.activeElement === document.body) focused.focus();
  }
}
