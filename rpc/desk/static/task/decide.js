// Sends a decision, bound to the draft that the reviewer was shown.

import { digest } from "../data/json.js";
import { Failure } from "../http.js";
import { messageOf } from "../ui/parts.js";
import { lastWord, nameOf, sentence, stateOf, verdict } from "../ui/words.js";

/**
 * @typedef {"approve" | "override" | "revise" | "reject" | "abstain"} Action
 * @typedef {{task_id: string, seq: number, artefact: Json}} Shown a draft on the screen, and the entry that opened its round
 */

const NOT_REVIEWABLE = -32010;
const DIGEST_MISMATCH = -32074;

/** @type {Record<Action, {method: string, label: string, done: string, prompt: string, reason: string}>} */
export const ACTIONS = {
  approve: { method: "decide.approve", label: "Approve", done: "Approved", prompt: "Add a comment (optional)", reason: "comment" },
  override: { method: "decide.override", label: "Approve with changes", done: "Approved with changes", prompt: "Why did you change it?", reason: "rationale" },
  revise: { method: "decide.reject", label: "Ask for a revision", done: "Sent back for revision", prompt: "What should change?", reason: "comment" },
  reject: { method: "decide.reject", label: "Reject", done: "Rejected", prompt: "Why do you reject it?", reason: "comment" },
  abstain: { method: "abstain.declare", label: "Abstain", done: "Abstained", prompt: "Why do you abstain? It ends the round for everyone.", reason: "reason" },
};

/**
 * Says what became of a round that can no longer be decided.
 * @param {Task} task
 * @param {Shown} shown
 */
function whatHappened(task, shown) {
  if (task.review?.seq !== shown.seq) return "A new draft has replaced the one shown.";
  const decision = lastWord(task);
  return decision ? `${nameOf(decision.reviewer)} ${verdict(decision)[1]} first.` : `The task is now ${stateOf(task)[1].toLowerCase()}.`;
}

/**
 * @param {Session} session
 * @param {Shown} shown
 * @param {Action} action
 * @param {string} reason
 * @param {JsonObject[]} [diff] for an override
 * @returns {Promise<{outcome: string, href?: string}>} what to tell the reviewer, and the page of the entry
 */
export async function decide(session, shown, action, reason, diff) {
  const { method, done, reason: reasonParam } = ACTIONS[action];
  try {
    // CHAP takes no digest of an empty draft, so its round is checked here.
    if (shown.artefact === null) {
      if ((await session.task(shown.task_id)).review?.seq !== shown.seq) throw new Failure("", 200, DIGEST_MISMATCH);
    }
    const { state, reference } = await session.write(method, {
      task_id: shown.task_id,
      ...(shown.artefact !== null && { approved_artefact_digest: await digest(shown.artefact) }),
      ...(reason && { [reasonParam]: reason.toWellFormed() }),
      ...(action === "revise" && { request_revision: true }),
      ...(diff && { diff }),
    });
    const seq = /** @type {{id: string} | undefined} */ (reference)?.id.split("/")[1];
    return { outcome: state === "review_requested" ? "Approved; it needs more approvals" : done, href: seq && session.link("log", seq) };
  } catch (error) {
    const code = error instanceof Failure ? error.code : 0;
    let why = sentence(messageOf(error));
    if (code === NOT_REVIEWABLE || code === DIGEST_MISMATCH) why = whatHappened(await session.task(shown.task_id), shown);
    const refused = code !== 0 && code !== -32603;
    throw new Error(refused ? `Your decision was not recorded. ${why}` : `Your decision was not confirmed. ${why} It is safe to send it again.`, { cause: error });
  }
}
