// Every task, in any state.

import { stateChips } from "../task/status.js";
import { h } from "../ui/dom.js";
import { empty, select } from "../ui/parts.js";
import { filterField, suggestions, tablePage } from "../ui/table.js";
import { person, titleOf, when } from "../ui/words.js";

/** @type {[string, string][]} */
const STATES = [
  ["", "Any state"],
  ["review_requested", "Waiting for review"],
  ["created,in_progress", "In progress"],
  ["completed", "Approved or completed"],
  ["declined", "Rejected or declined"],
  ["abstained", "Abstained"],
  ["escalated", "Escalated"],
  ["paused", "Paused"],
  ["cancelled", "Cancelled"],
  ["superseded", "Superseded"],
];

/** @type {(session: Session, route: Route, signal: AbortSignal) => Page} */
export const tasksPage = (session, { query }, signal) =>
  tablePage(session, {
    title: "Tasks",
    above: suggestions("members", session.workspace.members.map(({ uri }) => uri)),
    columns: ["Task", "State", "Kind", "Assignee", "Updated"],
    filters: {
      state: select("State", STATES, query.get("state") ?? ""),
      kind: filterField("Kind", query.get("kind")),
      assignee: filterField("Assignee", query.get("assignee"), "members"),
    },
    list: {
      path: `${session.path}/api/tasks`,
      key: (/** @type {Task} */ task) => task.task_id,
      version: (task) => [task.updated_at, task.state, task.assignee, task.claim?.outcome].join(),
      row: (task) =>
        h("tr", "",
          h("td", "main", h("a", { href: session.link("tasks", task.task_id) }, titleOf(task))),
          h("td", "", h("span", "byline", stateChips(task))),
          h("td", "", task.kind),
          h("td", "", person(task.assignee)),
          h("td", "muted", when(task.updated_at))),
      nothing: () => empty("No tasks here", "Filters match exactly. Clear them, or wait for an agent to create a task."),
    },
  }, signal);
