// The log as a timeline, under the status of its chain.

import { read } from "../http.js";
import { decisionIn } from "../task/rounds.js";
import { fill, h } from "../ui/dom.js";
import { button, chip, empty, notice, problem, select } from "../ui/parts.js";
import { filterField, suggestions, tablePage } from "../ui/table.js";
import { capital, counted, exactTime, person, previewOf, sentence, titleOf, verdict } from "../ui/words.js";

/** The server reads the whole log to check it, so a longer one is checked only on request. */
const CHECKED_UNASKED = 100_000;

const METHODS = [
  "decide.approve", "decide.override", "decide.reject", "abstain.declare", "review.request", "task.create", "task.complete", "task.update",
  "approval.claim", "approval.report", "participant.join", "whisper.ask", "whisper.answer", "deliberate.vote", "control.pause", "control.cancel",
];

/** The call in an entry, accepted or refused. @param {Entry} entry */
export const callIn = (entry) => /** @type {Envelope} */ (entry.envelope ?? entry.request);

/** @param {Entry} entry */
export function entryChip(entry) {
  if (entry.outcome) return chip("bad", `Refused (${entry.outcome.code})`);
  const decision = decisionIn(entry);
  return decision && chip(verdict(decision)[0], capital(verdict(decision)[1]));
}

/** @param {Entry} entry */
function gist(entry) {
  const { artefact, output, comment, rationale, reason, question, kind, vote, outcome, state } = callIn(entry).params ?? {};
  const draft = artefact ?? output;
  if (draft !== undefined) return titleOf({ kind: "", artefact: draft, input: null }) || previewOf(draft);
  const text = [rationale, comment, reason, question, kind, vote, outcome, state].find((value) => typeof value === "string");
  return text?.slice(0, 200).toWellFormed();
}

/** @param {Session} session @param {AbortSignal} signal */
function chainStatus(session, signal) {
  const element = h("div", { class: "chain", "aria-live": "polite" });
  async function check() {
    fill(element, notice("plain", "Checking the chain…"));
    const again = button("Check again", check);
    try {
      const { ok, entries_checked, chain_head, message, reason } = await read(`${session.path}/api/chain`, {}, signal);
      fill(element, ok
        ? notice("good", "The chain is intact.", [
          `The server replayed ${counted(entries_checked, "entry", "entries")}. To check without trusting it, run `,
          h("code", "", "chapd verify log"), " on an export.", h("div", "id", `Head ${chain_head}`)], again)
        : notice("bad", "The chain does not verify.", `${sentence(message ?? reason)} Keep an export, and tell whoever runs this server.`, again));
    } catch (error) {
      fill(element, problem(error, check));
    }
  }
  if (session.workspace.audit_count <= CHECKED_UNASKED) check();
  else fill(element, notice("plain", "The chain has not been checked.", "This log is long, so that takes a while.", button("Check the chain", check)));
  return element;
}

/** @type {(session: Session, route: Route, signal: AbortSignal) => Page} */
export const logPage = (session, { query }, signal) =>
  tablePage(session, {
    title: "Log",
    above: [chainStatus(session, signal), suggestions("methods", METHODS), suggestions("members", session.workspace.members.map(({ uri }) => uri))],
    columns: ["Entry", "Method", "From", "Detail", "Arrived"],
    filters: {
      method: filterField("Method", query.get("method"), "methods"),
      from: filterField("From", query.get("from"), "members"),
      task_id: filterField("Task id", query.get("task_id")),
      outcome: select("Outcome", [["", "Any outcome"], ["accepted", "Accepted"], ["refused", "Refused"]], query.get("outcome") ?? ""),
      order: select("Order", [["", "Newest first"], ["oldest", "Oldest first"]], query.get("order") ?? ""),
    },
    list: {
      path: `${session.path}/api/entries`,
      key: (/** @type {Entry} */ entry) => entry.seq,
      row(entry) {
        const { method, params } = callIn(entry);
        return h("tr", "",
          h("td", "id", String(entry.seq)),
          h("td", "main", h("a", { href: session.link("log", entry.seq) }, method)),
          h("td", "", typeof params?.from === "string" && person(params.from)),
          h("td", "gist", h("div", "", entryChip(entry), " ", gist(entry))),
          h("td", "muted", h("time", { datetime: entry.arrived }, exactTime(entry.arrived))));
      },
      nothing: () => empty("No entry matches", "Filters match exactly: a sender is written like ", h("code", "", "human:ann@example.org"), "."),
    },
  }, signal);
