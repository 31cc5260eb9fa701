// What comes before a workspace: a token, a choice of workspace, a name.

import { Failure, forgetToken, keepToken, token } from "../http.js";
import { link } from "../route.js";
import { h } from "../ui/dom.js";
import { List } from "../ui/list.js";
import { avatar, button, chip, empty, problem } from "../ui/parts.js";
import { counted, nameOf } from "../ui/words.js";

const MOST_NAMES = 12;

/** @param {string} workspace */
const nameKey = (workspace) => `chapd.reviewer.${workspace}`;

/** Whom this browser reviews as where there are no tokens: "" only reads, and null has not said. @param {string} workspace */
export const rememberedName = (workspace) => localStorage.getItem(nameKey(workspace));

/** @param {string} workspace */
export const forgetName = (workspace) => localStorage.removeItem(nameKey(workspace));

/** @param {string} title @param {Child[]} content */
const welcome = (title, ...content) =>
  h("main", "welcome",
    h("a", { class: "brand", href: "#/" }, h("img", { src: "desk/icon.svg", alt: "" }), "chapd review desk"),
    h("div", "card stack", h("h1", "", title), content));

/** @param {() => void} submit @param {Child[]} content */
const form = (submit, ...content) =>
  h("form", {
    class: "stack",
    onsubmit(event) {
      event.preventDefault();
      submit();
    },
  }, content);

const signOutButton = () =>
  token() !== null &&
  button("Use another token", () => {
    forgetToken();
    location.reload();
  });

/** @param {boolean} refused whether the last token was @param {() => void} proceed */
export function tokenPage(refused, proceed) {
  const secret = h("input", { type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*", title: "A token has no spaces or accents." });
  const stay = h("input", { type: "checkbox" });
  function submit() {
    keepToken(secret.value.trim(), stay.checked);
    proceed();
  }
  return welcome("Sign in",
    refused && problem("The token is wrong, has expired or was revoked. Ask for a new one."),
    form(submit,
      h("label", "field", "Your token", secret),
      h("label", "check", stay, "Stay signed in on this browser"),
      h("button", "primary", "Sign in")),
    h("p", "muted", "Whoever runs this server makes one for you with ", h("code", "", "chapd token create"), "."));
}

/** @param {AbortSignal} signal */
export function workspacesPage(signal) {
  const rows = h("ul", "options");
  const id = h("input", { required: true, placeholder: "Or type a workspace’s id", "aria-label": "Workspace id" });
  const byID = form(() => (location.hash = link(id.value.trim())), h("div", "inline", id, h("button", "", "Open")));
  byID.hidden = true;
  /** @type {List<{id: string, audit_count: number, imported?: boolean}>} */
  const list = new List({
    path: "workspaces",
    query: () => ({}),
    rows,
    key: (workspace) => workspace.id,
    row: (workspace) =>
      h("li", "", h("a", { class: "button", href: link(workspace.id) },
        h("span", "name", workspace.id), workspace.imported && chip("plain", "Archive"), h("span", "muted", counted(workspace.audit_count, "entry", "entries")))),
    nothing: () => [
      empty("There are no workspaces yet", "Make one with ", h("code", "", "chapd call workspace.create --workspace NAME"), ", or see a full desk with ", h("code", "", "chapd demo --desk"), "."),
      button("Look again", list.refresh),
    ],
    drawn: () => (byID.hidden = !list.more),
  }, signal);
  return welcome("Choose a workspace", byID, rows, list.footer, signOutButton());
}

/** @param {Workspace} workspace @param {() => void} proceed */
export function namePage(workspace, proceed) {
  /** @param {string} uri */
  function choose(uri) {
    localStorage.setItem(nameKey(workspace.id), uri);
    proceed();
  }
  const people = workspace.members.filter(({ type }) => type === "human").slice(0, MOST_NAMES);
  const name = h("input", { required: true, pattern: ".*\\S.*", placeholder: "you@example.org", autocomplete: "email", autocapitalize: "off" });
  return welcome("Who is reviewing?",
    h("p", "muted", "Your decisions in ", h("strong", "", workspace.id), " are logged under this name."),
    people.length > 0 && h("ul", "options", people.map(({ uri }) => h("li", "", button([avatar(nameOf(uri)), h("span", "name", nameOf(uri))], () => choose(uri))))),
    form(() => choose(`human:${nameOf(name.value.trim())}`),
      h("label", "field", people.length > 0 ? "Somebody else" : "Your name or address", h("div", "inline", name, h("button", "primary", "Continue")))),
    button("Just read", () => choose(""), { class: "quiet" }));
}

/** @param {unknown} error @param {() => void} retry */
export function failurePage(error, retry) {
  const status = error instanceof Failure ? error.status : 0;
  const elsewhere = h("a", { class: "button", href: "#/" }, "Choose a workspace");
  if (status === 404) return welcome("There is no such workspace", h("p", "muted", "Check the link, or choose another."), elsewhere, signOutButton());
  if (status === 403) return welcome("This workspace is closed to you", problem(error), elsewhere, signOutButton());
  return welcome("The desk cannot start", problem(error, retry));
}
