// One entry of the log, with what a third party needs to check it.

import { escapeHidden } from "../data/hidden.js";
import { Failure, read, request } from "../http.js";
import { fill, h } from "../ui/dom.js";
import { button, card, copyable, empty, facts, messageOf, problem, toast } from "../ui/parts.js";
import { valueView } from "../ui/value.js";
import { exactTime, person, sentence } from "../ui/words.js";
import { callIn, entryChip } from "./log.js";

/** Saves the server's own bytes. A plain link could not carry the token. @param {string} path @param {string} name */
async function download(path, name) {
  try {
    const href = URL.createObjectURL(await (await request(path)).blob());
    h("a", { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    toast("bad", sentence(messageOf(error)));
  }
}

/** @param {Session} session @param {Entry} entry @param {AbortSignal} signal */
function entryView(session, entry, signal) {
  const { method, params = {}, sig } = callIn(entry);
  const path = `${session.path}/audit/${entry.seq}`;
  const file = `${session.workspace.id}-${entry.seq}`;
  const result = h("div", "slot");
  read(`${path}/proof`, {}, signal).then(
    (proof) => fill(result, proof.result && card("Result", valueView(proof.result))),
    (error) => fill(result, problem(error)));
  return [
    h("header", "titled",
      h("div", "",
        h("h1", "", `Entry ${entry.seq}: `, method),
        h("div", "byline", entryChip(entry), h("span", "", typeof params.from === "string" && [person(params.from), ", "], exactTime(entry.arrived)))),
      h("div", "buttons",
        typeof params.task_id === "string" && !session.workspace.imported && h("a", { class: "button", href: session.link("tasks", params.task_id) }, "Open the task"),
        entry.seq > 0 && h("a", { class: "button", href: session.link("log", entry.seq - 1) }, "‹ Previous"),
        h("a", { class: "button", href: session.link("log", entry.seq + 1) }, "Next ›"))),
    h("h2", { class: "unseen", tabindex: "-1" }, "The call and its evidence"),
    h("div", "columns",
      h("div", "stack", card("Parameters", valueView(params)), result),
      h("div", "stack",
        entry.reference && card("TRACE reference",
          h("p", "muted", "A TRACE record cites this decision by putting this among its references."),
          copyable(escapeHidden(JSON.stringify(entry.reference, null, 2)), "the reference")),
        card("Proof",
          h("p", "muted", "Shows offline that this entry is in the signed log. ", h("code", "", "chapd verify approval --proof"), " takes it, with the log’s key."),
          h("div", "buttons",
            button("Download the proof", () => download(`${path}/proof`, `${file}.proof.json`), { class: "primary" }),
            button("COSE receipt", () => download(`${path}/receipt`, `${file}.cose`)),
            button("Log key", () => download("log-key", "log-key.txt")))),
        card("In the chain", facts(
          ["Arrived", h("span", "id", entry.arrived)],
          ["Digest", h("span", "id", entry.digest)],
          ["Previous", h("span", "id", entry.prev_hash)],
          typeof sig === "string" && ["Signature", h("span", "id", sig)])))),
  ];
}

/** @type {(session: Session, route: Route, signal: AbortSignal) => Page} */
export function entryPage(session, { id }, signal) {
  const content = h("div", "slot", h("p", "loading", "Loading…"));
  async function load() {
    try {
      fill(content, entryView(session, await read(`${session.path}/audit/${encodeURIComponent(id)}`, {}, signal), signal));
    } catch (error) {
      const missing = error instanceof Failure && [400, 404].includes(error.status);
      fill(content, missing ? empty(`The log has no entry ${id}`, "Go back to the log to see where it ends.") : problem(error, load));
    }
  }
  load();
  return { element: h("div", "page", h("a", { class: "back", href: session.link("log") }, "‹ Log"), content) };
}
