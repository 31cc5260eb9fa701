// The parts of a task's page that follow its state.

import { h } from "../ui/dom.js";
import { card, chip, facts, notice } from "../ui/parts.js";
import { differenceView, valueView } from "../ui/value.js";
import { approvals, claimOf, isOverdue, lastWord, person, stateOf, verdict, when } from "../ui/words.js";
import { decisionsView, remarks } from "./rounds.js";

/** @param {string} uri */
const isScope = (uri) => /^(group|workspace):/.test(uri);

/** @param {Task} task */
export const stateChips = (task) => [chip(...stateOf(task)), task.claim && chip(...claimOf(task.claim))];

/** @param {Round} round */
export const roundChips = (round) => [
  round.round > 1 && chip("plain", `Round ${round.round}`),
  round.approvals_needed > 1 && chip("plain", approvals(round)),
  round.deadline && (isOverdue(round) ? chip("bad", "Overdue") : chip("warn", ["Due ", when(round.deadline)])),
];

/**
 * Why the reviewer has no say in an open round, if that is so. The server has the last word.
 * @param {Task} task
 * @param {string} me
 */
export function whyNotMine({ review }, me) {
  if (review?.authors.includes(me)) return "You are an author of this draft, so somebody else must decide.";
  if (!review?.requested_to.some((uri) => uri === me || isScope(uri))) return "You are not among this draft’s reviewers.";
  if (review.decisions.some(({ reviewer }) => reviewer === me)) return `You have approved this draft. It has ${approvals(review)}.`;
  return undefined;
}

/**
 * Says who ended the review and how, or what else stands in its way.
 * @param {Session} session
 * @param {Task} task
 */
export function outcomeNotice(session, task) {
  const decision = lastWord(task);
  if (decision) {
    const [tone, words] = verdict(decision);
    return notice(tone, [decision.reviewer === session.me ? "You" : person(decision.reviewer), ` ${words} `, when(decision.ts), "."], remarks(decision),
      h("a", { class: "button", href: session.link("log", decision.seq) }, "Reference and proof"));
  }
  if (task.state !== "review_requested") {
    const step = task.history.at(-1);
    return notice(stateOf(task)[0], task.state === "created" ? "This task has no draft yet." : `This task is ${stateOf(task)[1].toLowerCase()}.`,
      ["There is nothing to decide. ", step && ["Last changed by ", person(step.from), " ", when(step.ts), "."]]);
  }
  const why = !session.obstacle && whyNotMine(task, session.me);
  if (why) return notice("plain", why);
  return task.review && isOverdue(task.review) && notice("warn", "The deadline has passed.", "This draft can be rejected or sent back, but no longer approved.");
}

/** What was released, where that is not simply the draft. @param {Task} task */
export function outputCard(task) {
  if (lastWord(task)?.kind === "override") return card("The reviewer’s changes", differenceView(task.artefact, task.output));
  return !task.review && task.output !== null && card("Output", valueView(task.output));
}

/** @param {Session} session @param {Task} task @param {Child} digest of the draft on the screen */
export function reviewCard(session, { task_id, review, claim }, digest) {
  return card(review ? "Review" : "Task",
    facts(
      review ? ["Reviewers", review.requested_to.map((uri) => h("div", "", isScope(uri) ? "Any member" : person(uri)))] : false,
      review ? ["Progress", approvals(review)] : false,
      claim && ["Claimed", [person(claim.claimant), " ", when(claim.claimed_at)]],
      claim && ["Outcome", claim.outcome === "unknown" ? "Unknown: nothing was reported, so the action may or may not have run. It cannot be claimed again." : claim.outcome],
      ["Task", h("a", { class: "id", href: `${session.link("log")}?${new URLSearchParams({ task_id })}`, title: "Its entries in the log" }, task_id)],
      digest ? ["Digest", h("span", { class: "id", title: "Computed in this browser, from the draft shown" }, digest)] : false),
    review && decisionsView(session, review.decisions));
}
