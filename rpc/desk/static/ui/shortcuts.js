// Single-key shortcuts. None of them decides anything without Enter.

import { h, isTyping } from "./dom.js";
import { dialog } from "./parts.js";

const OFF = "chapd.shortcuts-off";

const LEGEND = [
  ["j k", "Next and previous draft"],
  ["a", "Approve"],
  ["e", "Edit, then approve"],
  ["v", "Ask for a revision"],
  ["r", "Reject"],
  ["s", "Abstain"],
  ["Enter", "Send the chosen decision"],
  ["Esc", "Leave a field"],
  ["x", "Select the draft"],
  ["b", "Decide the selected drafts together"],
  ["/", "Search"],
  ["1 2 3 4", "Inbox, questions, tasks, log"],
  ["?", "This list"],
];

/**
 * @param {Record<string, () => unknown>} actions by key
 * @param {AbortSignal} signal
 * @param {HTMLDialogElement | null} [owner] the dialog that they belong to; others' shortcuts rest while it is open
 */
export function shortcuts(actions, signal, owner = null) {
  addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !event.isComposing && isTyping() && event.target instanceof HTMLElement) event.target.blur();
    const elsewhere = event.ctrlKey || event.metaKey || event.altKey || isTyping() || document.querySelector("dialog[open]") !== owner;
    if (elsewhere || !Object.hasOwn(actions, event.key) || localStorage.getItem(OFF)) return;
    event.preventDefault();
    actions[event.key]();
  }, { signal });
}

export function shortcutsDialog() {
  const on = h("input", {
    type: "checkbox",
    checked: !localStorage.getItem(OFF),
    onchange: (event) => (event.target.checked ? localStorage.removeItem(OFF) : localStorage.setItem(OFF, "true")),
  });
  dialog("Keyboard shortcuts",
    h("dl", "facts", LEGEND.map(([keys, meaning]) => [h("dt", "", keys.split(" ").map((key) => [h("kbd", "", key), " "])), h("dd", "", meaning)])),
    h("label", "check", on, "Use single-key shortcuts"));
}
