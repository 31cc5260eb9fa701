// Who is at the desk, what keeps them from deciding, and what to do about it.

import { canonical } from "./data/json.js";
import { forgetToken } from "./http.js";
import { forgetName } from "./pages/welcome.js";
import { fill, h } from "./ui/dom.js";
import { button, copyable, dialog, notice, problem, toast } from "./ui/parts.js";
import { nameOf } from "./ui/words.js";

/** @param {string} text */
const shellWord = (text) => (/^[\w@:./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

/**
 * This browser's public key, and the commands that put it in force.
 * @param {Session} session
 */
function keyHelp({ key, me, keysInForce, workspace }) {
  if (!key) return undefined;
  /** @type {(method: string, params: Json, as: string) => HTMLElement} */
  const command = (method, params, as) =>
    copyable(`chapd call ${method} ${shellWord(canonical(params))} --workspace ${workspace.id} --as ${as} --key KEY_FILE`, "the command");
  return h("div", "stack",
    h("p", "", "This browser signs with a key that cannot leave it. Its public half is:"),
    copyable(canonical(key.jwk), "the public key"),
    !keysInForce.includes(key.jwk.kid) && [
      keysInForce.length > 0 && [
        h("p", "", "If you have your present key in a file, replace it with this one. The old key then stops working."),
        command("participant.rotate_key", { old_kid: keysInForce[0], new_jwk: key.jwk }, shellWord(me)),
      ],
      h("p", "", keysInForce.length > 0 ? "If not, an admin revokes your keys and invites this one:" : "An admin of the workspace can invite this key:"),
      keysInForce.map((kid) => command("participant.revoke_key", { target_uri: me, kid }, "ADMIN")),
      command("workspace.invite", { uri: me, type: me.split(":")[0], jwks: { keys: [key.jwk] } }, "ADMIN"),
    ]);
}

/** @param {Session} session @param {() => void} restart */
function signOut(session, restart) {
  forgetToken();
  forgetName(session.workspace.id);
  restart();
}

/** @param {Session} session @param {() => void} restart */
export function accountDialog(session, restart) {
  const { element, close } = dialog(nameOf(session.me) || "Read-only",
    h("p", "",
      session.me ? ["Your decisions are logged as ", h("code", "", session.me), ". "] : "You can read everything here, and decide nothing. ",
      session.role === "anyone" && "This server has no tokens, so it takes your word for who you are."),
    keyHelp(session),
    h("div", "buttons",
      button(session.role === "anyone" ? "Change reviewer" : "Sign out", () => {
        close();
        signOut(session, restart);
      })));
  element.classList.toggle("wide", session.signed);
}

/** @param {Session} session @param {() => void} restart */
function explain(session, restart) {
  const showKey = button("Show this browser’s key", () => accountDialog(session, restart));
  switch (session.obstacle) {
    case "archive":
      return notice("info", "This workspace is a read-only archive.", "It was imported from an export, and holds only its log.");
    case "read-only":
      return session.role === "anyone"
        ? notice("plain", "The desk is read-only.", "To decide, say who you are.", button("Choose a reviewer", () => signOut(session, restart)))
        : notice("plain", "The desk is read-only.", `The token is ${session.role === "admin" ? "the admin’s" : "an auditor’s"}. To decide, sign in with a reviewer’s token.`);
    case "insecure":
      return notice("warn", "Deciding needs HTTPS.",
        "Over plain HTTP the browser withholds WebCrypto, which binds a decision to its draft. Open the desk over HTTPS or through a tunnel to localhost, or decide with chapd approve in a terminal.");
    case "no-key":
      return notice("warn", "This browser cannot keep a signing key.",
        "This workspace needs signed decisions. Use a current browser that lets this site store data, or decide in a terminal.");
    case "outsider": {
      const failure = h("div", "");
      const join = () => session.join().then(() => toast("good", "You have joined."), (error) => fill(failure, problem(error)));
      return [
        notice("info", `${nameOf(session.me)} is not a member of this workspace.`, "Join to decide on drafts. The log records that you joined.",
          [button("Join", join, { class: "primary" }), session.key && showKey]),
        failure,
      ];
    }
    case "other-key":
      return notice("warn", "This browser’s key is not registered.", "This workspace needs signed decisions, so you cannot decide here yet.", showKey);
    default:
      return undefined;
  }
}

/** @param {Session} session @param {() => void} restart */
export function banners(session, restart) {
  const element = h("section", { class: "banners", "aria-label": "Workspace status", "aria-live": "polite" });
  let shown = "";
  function update() {
    const { state, imported } = session.workspace;
    if (shown === `${state} ${session.obstacle}`) return;
    shown = `${state} ${session.obstacle}`;
    fill(element,
      state === "paused" && !imported && notice("warn", "This workspace is paused.", "Nothing can be decided or claimed until a member sends control.resume."),
      explain(session, restart));
  }
  session.addEventListener("change", update);
  update();
  return element;
}
