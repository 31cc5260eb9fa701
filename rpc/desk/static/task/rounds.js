// What reviewers said: in this round, and in earlier ones, which only the log holds.

import { readList } from "../http.js";
import { h } from "../ui/dom.js";
import { card } from "../ui/parts.js";
import { differenceView, valueView } from "../ui/value.js";
import { person, verdict, when } from "../ui/words.js";

/** @type {Map<string, Decision["kind"]>} */
const KINDS = new Map([["decide.approve", "approve"], ["decide.reject", "reject"], ["decide.override", "override"], ["abstain.declare", "abstain"]]);

/** @type {(entry: Entry) => Decision | undefined} */
export function decisionIn({ seq, arrived, envelope }) {
  const kind = KINDS.get(envelope?.method ?? "");
  const { from, comment, reason, rationale, request_revision } = envelope?.params ?? {};
  const said = [rationale, comment, reason].find((text) => typeof text === "string");
  return kind && { kind, seq, ts: arrived, reviewer: String(from), comment: said, request_revision: request_revision === true };
}

/** @param {Decision} decision */
export const remarks = ({ rationale, comment }) => [rationale, comment].map((text) => text && h("blockquote", "", text));

/** @param {Session} session @param {Decision[]} decisions */
export const decisionsView = (session, decisions) =>
  decisions.length > 0 &&
  h("ul", "decisions", decisions.map((decision) => {
    const [tone, words] = verdict(decision);
    return h("li", tone, person(decision.reviewer), ` ${words} `, h("a", { href: session.link("log", decision.seq) }, when(decision.ts)), remarks(decision));
  }));

/**
 * Returns what has changed since the round before, and a card of all earlier rounds.
 * @param {Session} session
 * @param {import("./decide.js").Shown} shown
 * @param {AbortSignal} signal
 */
export async function earlierRounds(session, shown, signal) {
  /** @type {{items: Entry[]}} */
  const { items } = await readList(`${session.path}/api/entries`, { task_id: shown.task_id, outcome: "accepted", order: "oldest" }, Infinity, signal);
  /** @type {{draft: Json, decisions: Decision[]}[]} */
  const rounds = [];
  for (const entry of items.filter(({ seq }) => seq < shown.seq)) {
    const { method, params = {} } = entry.envelope ?? {};
    const decision = decisionIn(entry);
    if (decision) rounds.at(-1)?.decisions.push(decision);
    else if (entry.result?.review_id && !entry.result.amended) {
      rounds.push({ draft: (method === "review.request" ? params.artefact : params.output) ?? null, decisions: [] });
    }
  }
  const last = rounds.at(-1);
  if (!last) return [];
  return [
    card(`Changed since round ${rounds.length}`, decisionsView(session, last.decisions), differenceView(last.draft, shown.artefact)),
    card("Earlier rounds", rounds.map(({ draft, decisions }, i) =>
      h("details", "", h("summary", "", `Round ${i + 1}`), valueView(draft), decisionsView(session, decisions))).reverse()),
  ];
}
