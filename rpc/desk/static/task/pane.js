// One task, with its draft laid out for a decision.
//
// The draft on the screen is fixed when the pane opens, and every decision is
// bound to it. A later round is announced, and shown only when the reviewer asks.

import { patch } from "../data/diff.js";
import { digest } from "../data/json.js";
import { Failure } from "../http.js";
import { fill, h, isTyping } from "../ui/dom.js";
import { button, card, empty, moreBelow, notice, problem, toast } from "../ui/parts.js";
import { shortcuts } from "../ui/shortcuts.js";
import { hiddenWarning, valueView } from "../ui/value.js";
import { isOverdue, person, titleOf, when } from "../ui/words.js";
import { Bar } from "./bar.js";
import { decide } from "./decide.js";
import { editor } from "./editor.js";
import { earlierRounds } from "./rounds.js";
import { outcomeNotice, outputCard, reviewCard, roundChips, stateChips, whyNotMine } from "./status.js";

/**
 * @typedef {object} Host
 * @property {() => void} decided
 * @property {() => void} reopen shows the task afresh
 * @property {Map<number, {reason: string, edited?: Json}>} unsent what the reviewer typed, by round, kept while they look at other drafts
 */

/** @param {Session} session @param {string} id @param {Host} host @param {AbortSignal} signal */
export function taskPane(session, id, host, signal) {
  const element = h("article", "task", h("p", "loading", "Loading…"));
  /** @type {((task: Task) => void) | undefined} */
  let update;
  let readings = 0;

  async function refresh() {
    const reading = ++readings;
    try {
      const task = await session.task(id, signal);
      if (signal.aborted || (update && reading !== readings)) return true;
      update ??= layOut(element, session, task, { ...host, refresh }, signal);
      update(task);
      return true;
    } catch (error) {
      if (update || signal.aborted) return false; // what is shown stays, and the feed tries again
      const missing = error instanceof Failure && error.status === 404;
      fill(element, h("div", "scroll", backLink(session),
        missing ? empty("There is no such task", "Check the link, or look for it under Tasks.") : problem(error, refresh)));
      return missing;
    }
  }
  session.feed.watch((entry) => entry.includes(id) || entry.includes('"control.'), refresh, signal);
  refresh();
  return element;
}

/** @param {Session} session */
const backLink = (session) => h("a", { class: "back", href: session.link() }, "‹ Inbox");

/**
 * Fills `element`, and returns the function that follows the task's later states.
 * @param {HTMLElement} element
 * @param {Session} session
 * @param {Task} task
 * @param {Host & {refresh: () => unknown}} host
 * @param {AbortSignal} signal
 */
function layOut(element, session, task, host, signal) {
  const { review } = task;
  const shown = { task_id: task.task_id, seq: review?.seq ?? -1, artefact: task.artefact };
  const title = titleOf(task);
  const unsent = host.unsent.get(shown.seq) ?? { reason: "" };
  const [chips, notices, output, draft, edits, revised, earlier, about, shownDigest] = Array.from({ length: 9 }, () => h("div", "slot"));
  notices.ariaLive = "polite";
  /** @type {ReturnType<typeof editor> | undefined} */
  let editing;
  let [drawn, offered] = ["", ""];

  const bar = new Bar(async (action, reason) => {
    const diff = editing && patch(shown.artefact, editing.read());
    if (diff?.length === 0) throw new Error("Nothing is different yet. Change a value, or cancel and approve the draft as it is.");
    const { outcome, href } = await decide(session, shown, action, reason, diff).catch((error) => {
      host.refresh();
      throw error;
    });
    host.unsent.delete(shown.seq);
    toast("good", h("span", "", h("strong", "", `${outcome}: `), title), href && h("a", { href }, "Entry"));
    if (!signal.aborted) host.decided();
  });
  bar.reason.value = unsent.reason;
  bar.reason.addEventListener("input", () => host.unsent.set(shown.seq, Object.assign(unsent, { reason: bar.reason.value })));

  /** @param {boolean} on */
  function edit(on) {
    if (!on) delete unsent.edited;
    editing = on ? editor(shown.artefact, unsent.edited ?? shown.artefact, (edited) => host.unsent.set(shown.seq, Object.assign(unsent, { edited }))) : undefined;
    editing?.fields.addEventListener("keydown", leaveShortField);
    fill(draft, review && (editing ? card(["Edit the draft", editing.mode], editing.fields) : card("Draft", valueView(shown.artefact))));
    fill(edits, editing && card("Your changes", editing.difference));
    offer();
    editing?.focus();
  }

  /** Enter in a one-line field would add a line break that nobody sees. @param {KeyboardEvent} event */
  function leaveShortField(event) {
    const short = event.target instanceof Element && event.target.matches("input.literal, textarea[rows='1']");
    if (!short || event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    bar.choose("override");
  }

  const isReplaced = () => (task.review?.seq ?? -1) !== shown.seq;
  const mayDecide = () => task.state === "review_requested" && !isReplaced() && !session.obstacle && !whyNotMine(task, session.me);
  const isLate = () => task.review !== null && isOverdue(task.review);
  const mayEdit = () => mayDecide() && !isLate() && task.review?.approvals_needed === 1 && shown.artefact !== null;

  function offer() {
    const state = String([mayDecide(), mayEdit(), isLate(), !editing]);
    if (state === offered) return;
    offered = state;
    if (!mayDecide()) bar.offer([]);
    else if (editing) bar.offer([bar.button("override"), button("Cancel", () => edit(false))], "override");
    else {
      const why = review?.approvals_needed === 1 ? undefined : "An edit is one person’s, and this draft needs several approvals. Ask for a revision instead.";
      bar.offer([
        bar.button("approve", { key: "a", disabled: isLate() }),
        button("Edit", () => edit(true), { key: "e", disabled: !mayEdit(), title: why }),
        bar.button("revise", { key: "v" }),
        bar.button("reject", { key: "r" }),
        bar.button("abstain", { key: "s" }),
      ]);
    }
  }

  function update(latest = task) {
    task = latest;
    offer();
    const state = JSON.stringify([task.state, task.review, task.claim, session.obstacle, isLate()]);
    if (state === drawn) return;
    drawn = state;
    if (isReplaced()) {
      fill(chips);
      fill(notices, notice("warn", "A new draft has arrived.", "What you see is out of date, and cannot be decided.", button("Show the new draft", host.reopen, { class: "primary" })));
      return;
    }
    fill(chips, stateChips(task), task.state === "review_requested" && task.review && roundChips(task.review));
    fill(notices, outcomeNotice(session, task));
    fill(output, outputCard(task));
    fill(about, reviewCard(session, task, review && crypto.subtle && shownDigest));
  }

  const heading = h("h2", { tabindex: "-1" }, title);
  const end = h("div", "end");
  const scroller = h("div", "scroll",
    backLink(session),
    h("header", "", heading,
      h("div", "byline", chips, h("span", "", h("bdi", "", task.kind), " from ", person(task.assignee), ", ", when(review?.requested_at ?? task.updated_at)))),
    notices,
    h("div", "columns",
      h("div", "stack draft", hiddenWarning(shown.artefact), output, draft, end, earlier),
      h("div", "stack", edits, revised, task.input !== null && card("Task input", valueView(task.input)), about)));
  fill(element, scroller, moreBelow("The draft continues", scroller, end, signal), bar.element);
  if (!isTyping()) heading.focus();
  edit(unsent.edited !== undefined && mayEdit());

  if (crypto.subtle) digest(shown.artefact).then((text) => fill(shownDigest, text));
  async function showEarlier() {
    try {
      const [sinceLast, all] = await earlierRounds(session, shown, signal);
      fill(revised, sinceLast);
      fill(earlier, all);
    } catch (error) {
      fill(revised, problem(error, showEarlier));
    }
  }
  if (review && review.round > 1) showEarlier();
  session.addEventListener("change", () => update(), { signal });
  shortcuts({
    a: () => bar.choose(editing ? "override" : "approve"),
    e: () => (editing ? editing.focus() : mayEdit() && edit(true)),
    v: () => bar.choose("revise"),
    r: () => bar.choose("reject"),
    s: () => bar.choose("abstain"),
  }, signal);
  return update;
}
