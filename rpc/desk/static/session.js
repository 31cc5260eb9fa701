// One person's visit to one workspace.

import { canonical, hex } from "./data/json.js";
import { Feed, methodIn } from "./feed.js";
import { Failure, read, request, sleep } from "./http.js";
import { loadKey, sign } from "./key.js";
import { link } from "./route.js";

const RETRY_DELAYS = [500, 1500, 3000];
const INTERNAL_ERROR = -32603;

/** @param {string} workspace */
export const pathOf = (workspace) => `workspaces/${encodeURIComponent(workspace)}`;

const randomID = () => hex(crypto.getRandomValues(new Uint8Array(16)));

/** @param {unknown} error */
const mayPass = (error) =>
  !(error instanceof Failure) || [0, 429, 502, 503, 504].includes(error.status) || error.code === INTERNAL_ERROR;

/** A Session sends "change" when it has read the workspace again. */
export class Session extends EventTarget {
  feed = new Feed();
  /** @type {import("./key.js").Key | undefined} */
  key;

  /**
   * @param {Workspace} workspace
   * @param {Identity["role"]} role
   * @param {string} me a participant's URI, or "" for somebody who only reads
   */
  constructor(workspace, role, me) {
    super();
    this.workspace = workspace;
    this.role = role;
    this.me = me;
    this.path = pathOf(workspace.id);
  }

  /** @param {AbortSignal} signal ends the session */
  async start(signal) {
    await this.#findKey();
    this.feed.watch(methodIn("workspace", "participant", "control"), () => this.#refresh(), signal);
    if (!this.workspace.imported) this.feed.follow(`${this.path}/events`, signal);
  }

  async #refresh() {
    this.workspace = await read(this.path);
    await this.#findKey();
    this.dispatchEvent(new Event("change"));
  }

  async #findKey() {
    if (!this.signed || !this.me) return;
    const retired = this.member?.key_history?.filter((key) => key.revoked_at || key.valid_until).map((key) => key.kid);
    this.key = await loadKey(this.workspace.id, this.me, retired ?? []).catch(() => undefined); // the obstacle "no-key"
  }

  get member() {
    return this.workspace.members.find((member) => member.uri === this.me);
  }

  get signed() {
    return this.workspace.profiles.some((profile) => profile.startsWith("security-signed/"));
  }

  get keysInForce() {
    return this.member?.key_history?.filter((key) => !key.revoked_at && !key.valid_until).map((key) => key.kid) ?? [];
  }

  /** What keeps this person from writing to the workspace, if anything does. */
  get obstacle() {
    if (this.workspace.imported) return "archive";
    if (!this.me) return "read-only";
    if (!crypto.subtle) return "insecure";
    if (this.signed && !this.key) return "no-key";
    if (!this.member) return "outsider";
    if (this.key && !this.keysInForce.includes(this.key.jwk.kid)) return "other-key";
    if (this.workspace.state === "paused") return "paused";
    return undefined;
  }

  /** @param {(string | number)[]} parts */
  link(...parts) {
    return link(this.workspace.id, ...parts);
  }

  /** @type {(id: string, signal?: AbortSignal) => Promise<Task>} */
  task = (id, signal) => read(`${this.path}/api/tasks/${encodeURIComponent(id)}`, {}, signal);

  async join() {
    await this.write("participant.join", { type: this.me.split(":")[0], ...(this.key && { jwks: { keys: [this.key.jwk] } }) });
    await this.#refresh();
  }

  /**
   * Sends a call, and sends it again while its outcome is unknown: its
   * idempotency key makes it take effect at most once.
   * @param {string} method
   * @param {JsonObject} params
   * @returns {Promise<JsonObject>}
   */
  async write(method, params) {
    const id = randomID();
    const envelope = { jsonrpc: "2.0", id, method, params: { ...params, workspace: this.workspace.id, from: this.me, idempotency_key: id } };
    const body = canonical(this.key && this.member ? await sign(this.key, envelope) : envelope);
    for (let attempt = 0; ; attempt++) {
      try {
        const { result, error } = await (await request(`${this.path}/chap`, { body })).json();
        if (error) throw new Failure(error.message, 200, error.code);
        return result;
      } catch (error) {
        if (attempt === RETRY_DELAYS.length || !mayPass(error)) throw error;
        await sleep(RETRY_DELAYS[attempt]);
      }
    }
  }
}
