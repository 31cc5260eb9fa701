// The frame around every page of a workspace.

import { accountDialog, banners } from "./account.js";
import { entryPage } from "./pages/entry.js";
import { inboxPage } from "./pages/inbox.js";
import { logPage } from "./pages/log.js";
import { questionsPage, watchQuestionCount } from "./pages/questions.js";
import { tasksPage } from "./pages/tasks.js";
import { fill, h } from "./ui/dom.js";
import { avatar, button } from "./ui/parts.js";
import { shortcuts, shortcutsDialog } from "./ui/shortcuts.js";
import { nameOf } from "./ui/words.js";

/**
 * @param {Session} session
 * @param {Route} route
 * @returns {[tab: string, make: (session: Session, route: Route, signal: AbortSignal) => Page]}
 */
function pageFor(session, { section, id }) {
  if (section === "log" || session.workspace.imported) return ["Log", section === "log" && id ? entryPage : logPage];
  if (section === "questions") return ["Questions", questionsPage];
  if (section === "tasks" && !id) return ["Tasks", tasksPage];
  return ["Inbox", inboxPage];
}

/**
 * @param {Session} session
 * @param {() => void} restart finds out afresh who is at the desk
 * @param {AbortSignal} signal
 */
export function shell(session, restart, signal) {
  const { id, imported } = session.workspace;
  const questions = h("span", "count");
  const sections = imported ? [["Log", "log"]] : [["Inbox"], ["Questions", "questions"], ["Tasks", "tasks"], ["Log", "log"]];
  const tabs = new Map(sections.map(([name, ...path]) => [name, h("a", { href: session.link(...path) }, name, name === "Questions" && questions)]));
  if (!imported) watchQuestionCount(session, (count) => fill(questions, count), signal);

  const connection = h("span", { class: "connection", role: "status", hidden: imported });
  function showConnection() {
    if (connection.dataset.live === String(session.feed.connected)) return;
    connection.dataset.live = String(session.feed.connected);
    fill(connection, h("span", "", session.feed.connected ? "Live" : "Reconnecting…"));
  }
  session.feed.addEventListener("change", showConnection);
  showConnection();

  const main = h("main", { tabindex: "-1" });
  const who = nameOf(session.me) || "Read-only";
  const element = h("div", "shell",
    button("Skip to the content", () => (main.querySelector("h2") ?? main).focus(), { class: "skip" }),
    h("header", "top",
      h("a", { class: "brand", href: "#/", title: "All workspaces" }, h("img", { src: "desk/icon.svg", alt: "chapd" }), h("span", "", id)),
      h("nav", { "aria-label": "Sections" }, [...tabs.values()]),
      connection,
      button("Shortcuts", shortcutsDialog, { class: "quiet with-keyboard", key: "?" }),
      button([avatar(who), h("span", "name", who)], () => accountDialog(session, restart), { class: "quiet account", title: "Account" })),
    banners(session, restart),
    main);

  shortcuts({ "?": shortcutsDialog, ...Object.fromEntries([...tabs.values()].map((tab, i) => [i + 1, () => tab.click()])) }, signal);

  /** @type {{make: unknown, page: Page, leave: AbortController} | undefined} */
  let current;
  /** @param {Route} route */
  function show(route) {
    const [name, make] = pageFor(session, route);
    if (current?.make !== make || !current.page.show) {
      current?.leave.abort();
      const leave = new AbortController();
      document.title = `${name} · ${id} · chapd`;
      current = { make, leave, page: make(session, route, AbortSignal.any([signal, leave.signal])) };
      fill(main, current.page.element);
      main.scrollTop = 0;
      main.focus();
      for (const [label, tab] of tabs) tab.ariaCurrent = label === name ? "page" : null;
    }
    current.page.show?.(route);
  }
  return { element, show };
}
