// Several drafts at once. Each is shown whole, and decided under its own digest.

import { Failure } from "../http.js";
import { fill, h } from "../ui/dom.js";
import { card, dialog, moreBelow, notice, problem, toast } from "../ui/parts.js";
import { shortcuts } from "../ui/shortcuts.js";
import { hiddenWarning, valueView } from "../ui/value.js";
import { counted, person, titleOf } from "../ui/words.js";
import { Bar } from "./bar.js";
import { ACTIONS, decide } from "./decide.js";
import { roundChips } from "./status.js";

/**
 * @param {Session} session
 * @param {PendingReview[]} reviews
 * @param {(decided: string[]) => void} done is told the ids of the tasks that were decided
 */
export function bulkDialog(session, reviews, done) {
  const items = reviews.map((review) => {
    const outcome = h("div", "slot");
    const element = card([h("span", "title", titleOf(review)), h("span", "byline", roundChips(review), person(review.assignee))],
      outcome,
      hiddenWarning(review.artefact),
      valueView(review.artefact),
      review.input !== null && h("details", "", h("summary", "", "Task input"), valueView(review.input)));
    return { review, outcome, element, decided: false };
  });
  const decided = () => items.filter((item) => item.decided).map(({ review }) => review.task_id);

  const bar = new Bar(async (action, reason) => {
    for (const item of items.filter((each) => !each.decided)) {
      if (!element.open) return;
      try {
        fill(item.outcome, notice("good", `${(await decide(session, item.review, action, reason)).outcome}.`));
        item.decided = true;
      } catch (error) {
        fill(item.outcome, problem(error));
        if (error instanceof Error && error.cause instanceof Failure && error.cause.status !== 200) break; // the rest would fail alike
      }
    }
    const left = items.filter((item) => !item.decided);
    if (left.length > 0) {
      for (const item of items) item.element.hidden = item.decided;
      throw new Error(`${ACTIONS[action].done}: ${decided().length} of ${items.length}. The rest are shown above.`);
    }
    toast("good", `${ACTIONS[action].done}: ${counted(items.length, "draft")}.`);
    close();
  });
  bar.offer([
    bar.button("approve", { key: "a" }, "Approve all"),
    bar.button("revise", { key: "v" }, "Ask to revise all"),
    bar.button("reject", { key: "r" }, "Reject all"),
  ]);

  const [end, open] = [h("div", "end"), new AbortController()];
  const { element, scroller, close } = dialog(`Decide ${counted(items.length, "draft")} together`, items.map((item) => item.element), end);
  element.classList.add("wide");
  element.append(moreBelow("There is more to read", scroller, end, open.signal), bar.element);
  element.addEventListener("close", () => {
    open.abort();
    done(decided());
  });
  shortcuts({ a: () => bar.choose("approve"), v: () => bar.choose("revise"), r: () => bar.choose("reject") }, open.signal, element);
  scroller.focus(); // so that the arrows and the space bar scroll
}
