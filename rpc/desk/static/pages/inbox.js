// The queue of drafts, beside the one that is open.

import { countHidden } from "../data/hidden.js";
import { methodIn } from "../feed.js";
import { bulkDialog } from "../task/bulk.js";
import { taskPane } from "../task/pane.js";
import { roundChips } from "../task/status.js";
import { fill, h } from "../ui/dom.js";
import { List } from "../ui/list.js";
import { button, chip, empty, select } from "../ui/parts.js";
import { shortcuts } from "../ui/shortcuts.js";
import { counted, parseTime, person, previewOf, titleOf, when } from "../ui/words.js";

const MOVES_DRAFTS = methodIn("review", "decide", "abstain", "task", "escalate", "control", "handoff", "workspace");
const sideBySide = matchMedia("(min-width: 860px)");

/** @param {PendingReview} review */
const dueTime = ({ deadline = "" }) => parseTime(deadline) || Number.MAX_SAFE_INTEGER;

/**
 * The server orders by age. The other orders apply to the drafts that are loaded.
 * @type {Record<string, ((a: PendingReview, b: PendingReview) => number) | undefined>}
 */
const ORDERS = { deadline: (a, b) => dueTime(a) - dueTime(b), kind: (a, b) => a.kind.localeCompare(b.kind) };

/** @type {WeakMap<Session, import("../task/pane.js").Host["unsent"]>} */
const unsentBySession = new WeakMap();

/** @type {(session: Session, route: Route, signal: AbortSignal) => Page} */
export function inboxPage(session, _, signal) {
  const unsent = unsentBySession.get(session) ?? new Map();
  unsentBySession.set(session, unsent);
  /** The rounds that are ticked. A new round of the same task is not. @type {Set<number>} */
  const selected = new Set();
  let openID = "";
  /** Where the open draft is in the list, or was before it left. */
  let position = 0;
  let loaded = false;
  let summarised = "";
  let leavePane = new AbortController();

  const search = h("input", { type: "search", placeholder: "Search drafts", "aria-label": "Search drafts", onkeydown: openFirstMatch });
  const scope = select("Whose drafts", [[session.me, "For me"], ["", "For anyone"]], session.me);
  scope.hidden = !session.me;
  const order = select("Order", [["oldest", "Oldest first"], ["newest", "Newest first"], ["deadline", "By deadline"], ["kind", "By kind"]], "oldest");
  const all = h("input", { type: "checkbox", "aria-label": "Select all the drafts shown", onchange: (event) => tick(list.items, event.target.checked) });
  const summary = h("span", { class: "summary", role: "status" });
  const together = button("Decide together", decideTogether, { class: "primary small", key: "b", hidden: true });
  const rows = h("ul", { class: "rows", "aria-label": "Drafts" });
  const detail = h("div", "detail");

  /** @type {List<PendingReview>} */
  const list = new List({
    path: `${session.path}/api/reviews`,
    query: () => ({ reviewer: scope.value, q: search.value.trim(), order: order.value === "newest" ? "newest" : "" }),
    rows,
    key: (review) => review.task_id,
    version: (review) => [review.seq, review.decisions.length, review.approvals_needed, review.deadline, review.assignee].join(),
    compare: (a, b) => ORDERS[order.value]?.(a, b) ?? 0,
    row,
    nothing,
    drawn() {
      loaded = true;
      redraw();
      if (!openID) showFirst();
    },
  }, signal);
  session.feed.watch(MOVES_DRAFTS, list.refresh, signal);

  /** @param {PendingReview} review */
  function row(review) {
    const title = titleOf(review);
    const box = h("input", { type: "checkbox", "aria-label": `Select ${title}`, onchange: (event) => tick([review], event.target.checked) });
    return h("li", "",
      h("label", "tick", box),
      h("a", { href: session.link("tasks", review.task_id) },
        h("span", "line", h("bdi", "title", title), when(review.requested_at)),
        h("span", "preview", previewOf(review.artefact)),
        h("span", "byline", h("bdi", "kind", review.kind), person(review.assignee), roundChips(review),
          countHidden(review.artefact) > 0 && chip("bad", "Hidden characters"))));
  }

  function nothing() {
    if (search.value.trim()) return empty("No draft matches", "A draft must hold every word. Try fewer.");
    if (list.open === 0) return empty("No drafts are waiting", "An agent sends one with ", h("code", "", "chapd submit"), ", and it appears here at once.");
    return empty("No drafts are waiting for you", `${counted(list.open, "draft waits", "drafts wait")} for other reviewers. Choose “For anyone” to read along.`);
  }

  function redraw() {
    const { items, more, open } = list;
    for (const [i, review] of items.entries()) {
      const [box, link] = /** @type {NodeListOf<HTMLInputElement>} */ (rows.children[i].querySelectorAll("input, a"));
      box.checked = selected.has(review.seq);
      link.ariaCurrent = review.task_id === openID ? "true" : null;
      if (review.task_id === openID) position = i;
    }
    const ticked = selection().length;
    all.checked = ticked > 0 && ticked === items.length;
    all.indeterminate = ticked > 0 && !all.checked;
    together.hidden = ticked === 0;
    element.classList.toggle("read-only", Boolean(session.obstacle));
    const first = ORDERS[order.value] ? `The oldest ${items.length}, sorted,` : `First ${items.length}`;
    const text = ticked ? `${ticked} selected` : more ? `${first} of ${open.toLocaleString("en")} open` : counted(items.length, "draft");
    if (loaded && summarised !== text) fill(summary, (summarised = text));
    document.title = `${items.length ? `(${items.length}${more ? "+" : ""}) ` : ""}Inbox · ${session.workspace.id} · chapd`;
  }
  session.addEventListener("change", redraw, { signal });

  const selection = () => (session.obstacle ? [] : list.items.filter(({ seq }) => selected.has(seq)));

  /** @param {PendingReview[]} reviews @param {boolean} on */
  function tick(reviews, on) {
    for (const { seq } of reviews) selected[on ? "add" : "delete"](seq);
    redraw();
  }

  function decideTogether() {
    if (selection().length === 0) return;
    bulkDialog(session, selection(), async (decided) => {
      if (signal.aborted) return;
      if (decided.length > 0) selected.clear();
      await list.drop(decided); // the rest may have been decided by somebody else
      if (!signal.aborted && decided.includes(openID)) go(list.items[0]);
    });
  }

  /** Opens a draft, or none, without adding to the browser's history. @param {PendingReview | undefined} review */
  function go(review) {
    history.replaceState(null, "", review ? session.link("tasks", review.task_id) : session.link());
    showTask(review?.task_id ?? "");
  }

  /** @param {1 | -1} by */
  function step(by) {
    const hasLeft = list.items[position]?.task_id !== openID;
    const next = list.items[position + (hasLeft && by === 1 ? 0 : by)];
    if (next) go(next);
  }

  /** @param {KeyboardEvent} event */
  async function openFirstMatch(event) {
    if (event.key !== "Enter" || event.isComposing) return;
    const words = search.value;
    if (!(await list.refresh()) || signal.aborted || search.value !== words) return;
    search.blur();
    if (list.items.length > 0 && sideBySide.matches) go(list.items[0]);
  }

  function showFirst() {
    if (sideBySide.matches && list.items.length > 0) go(list.items[0]);
    else if (loaded) fill(detail, search.value.trim() ? undefined : h("div", "clear", empty("All clear", "New drafts open here as they arrive.")));
  }

  /** @param {string} id */
  function showTask(id) {
    leavePane.abort();
    leavePane = new AbortController();
    openID = id;
    element.classList.toggle("reading", id !== "");
    redraw();
    if (!id) {
      showFirst();
      return;
    }
    const decided = () => {
      list.drop([id]);
      go(list.items[position] ?? list.items.at(-1));
    };
    fill(detail, taskPane(session, id, { decided, reopen: () => showTask(id), unsent }, AbortSignal.any([signal, leavePane.signal])));
    rows.querySelector("[aria-current]")?.scrollIntoView({ block: "nearest" });
  }

  shortcuts({
    j: () => step(1),
    k: () => step(-1),
    x: () => list.items[position]?.task_id === openID && tick([list.items[position]], !selected.has(list.items[position].seq)),
    b: decideTogether,
    "/": () => search.select(),
  }, signal);

  const element = h("div", "inbox",
    h("section", { class: "queue", "aria-label": "Inbox" },
      h("h1", "unseen", "Inbox"),
      h("div", { class: "filters", role: "search", oninput: list.filter }, search, scope, order),
      h("div", "selection", h("label", "tick", all), summary, together),
      h("div", "scroll", rows, list.footer)),
    detail);
  return { element, show: (route) => showTask(route.section === "tasks" ? route.id : "") };
}
