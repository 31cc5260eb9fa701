// Requests to the server. The token goes in the Authorization header and nowhere else.

import { canonical } from "./data/json.js";
import { withQuery } from "./route.js";

const TOKEN = "chapd.token";

/** How long the server may take to start an answer. */
const PATIENCE = 10_000;
const RETRY_DELAYS = [500, 2000];
const INTERNAL_ERROR = -32603;
export const STEP_UP = -32402;
/** Browsers let a request outlive its page only up to this size. */
const KEEPALIVE_BYTES = 60_000;

/** A Failure has the HTTP status (0 if no answer came), or a refusal's JSON-RPC code. */
export class Failure extends Error {
  /** @param {string} message @param {number} status @param {number} [code] */
  constructor(message, status, code = 0) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

/** Whether the rules refused a call, which then had no effect. @param {unknown} error @returns {error is Failure} */
export const isRefusal = (error) => error instanceof Failure && error.code !== 0 && error.code !== INTERNAL_ERROR;

/** @param {unknown} error @param {number[]} statuses */
export const hasStatus = (error, ...statuses) => error instanceof Failure && statuses.includes(error.status);

/** The status that a frozen workspace gives every token but the server's own. */
export const FROZEN = 409;

/** @param {Failure} error */
export const causeOfFreeze = ({ message }) => message.replace(/^workspace ".*?" is frozen: /, "");

export const token = () => sessionStorage.getItem(TOKEN) ?? localStorage.getItem(TOKEN);

/** @param {string} secret @param {boolean} beyondThisTab */
export function keepToken(secret, beyondThisTab) {
  forgetToken();
  (beyondThisTab ? localStorage : sessionStorage).setItem(TOKEN, secret);
}

export function forgetToken() {
  sessionStorage.removeItem(TOKEN);
  localStorage.removeItem(TOKEN);
}

/** @param {string} workspace */
export const pathOf = (workspace) => `workspaces/${encodeURIComponent(workspace)}`;

/**
 * Throws a Failure for any answer but success. Paths are relative, so that the
 * desk also works behind a proxy that adds a prefix.
 * @param {string} path
 * @param {object} [options]
 * @param {AbortSignal} [options.signal]
 * @param {string} [options.body]
 * @param {string} [options.method]
 * @param {boolean} [options.keepalive]
 * @param {number} [options.patience]
 * @param {boolean} [options.withToken] if false, the request speaks for the sign-in's cookie alone
 */
export async function request(path, options = {}) {
  const { signal, body, method, keepalive = false, patience = PATIENCE, withToken = true } = options;
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (withToken && token()) headers.set("Authorization", `Bearer ${token()}`);
  const late = new AbortController();
  const timer = setTimeout(() => late.abort(), patience);
  const response = await fetch(path, {
    method: method ?? (body ? "POST" : "GET"),
    headers,
    body,
    signal: AbortSignal.any(signal ? [signal, late.signal] : [late.signal]),
    keepalive: keepalive && new Blob([body ?? ""]).size < KEEPALIVE_BYTES,
    cache: "no-store",
    redirect: "error",
  }).catch(() => undefined);
  clearTimeout(timer);

  if (late.signal.aborted) throw new Failure("The server is not answering.", 408);
  if (!response) throw new Failure("The server cannot be reached. Check your connection, and that chapd runs.", 0);
  if (response.ok) return response;
  const { error, code } = await response.json().catch(() => ({}));
  if (code === STEP_UP) dispatchEvent(new Event("step-up"));
  if (response.status === 401) dispatchEvent(new Event("unauthorised"));
  throw new Failure(error?.message ?? error ?? `The server answered with status ${response.status}.`, response.status);
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query] of which empty values are left out
 * @param {AbortSignal} [signal]
 */
export async function read(path, query = {}, signal) {
  return (await request(withQuery(path, query), { signal })).json();
}

/** @param {string} path @param {Json} value @param {Parameters<typeof request>[1]} [options] */
export async function post(path, value, options) {
  return (await request(path, { ...options, body: canonical(value) })).json();
}

/** @type {(workspace: string, id: string, signal?: AbortSignal) => Promise<Task>} */
export const readTask = (workspace, id, signal) =>
  read(`${pathOf(workspace)}/api/tasks/${encodeURIComponent(id)}`, {}, signal);

/**
 * Reads a paged list until it has `wanted` items or ends. `open` is the count that comes with reviews.
 * @param {string} path whose last segment names the list in the answer
 * @param {Record<string, string>} query
 * @param {number} wanted
 * @param {AbortSignal} [signal]
 */
export async function readList(path, query, wanted, signal) {
  const name = path.slice(path.lastIndexOf("/") + 1);
  const items = [];
  for (let cursor = ""; ; ) {
    const limit = String(Math.min(wanted - items.length, 1000));
    const page = await read(path, { ...query, cursor, limit }, signal);
    items.push(...page[name]);
    cursor = String(page.next ?? "");
    if (!cursor || items.length >= wanted) return { items, more: cursor !== "", open: Number(page.open ?? 0) };
  }
}

/**
 * Sends a call, and sends it again after a fault that may pass: its idempotency
 * key makes it take effect at most once.
 * @param {Envelope} envelope
 * @param {{keepalive?: boolean}} [options]
 * @returns {Promise<JsonObject>}
 */
export async function call(envelope, options) {
  const path = `${pathOf(String(envelope.params?.workspace))}/chap`;
  for (let attempt = 0; ; attempt++) {
    try {
      const { result, error } = await post(path, envelope, options);
      if (error?.code === STEP_UP) dispatchEvent(new Event("step-up"));
      if (error) throw new Failure(error.message, 200, error.code);
      return result;
    } catch (error) {
      const lasts = isRefusal(error) || hasStatus(error, 400, 401, 403, 404, 408, FROZEN);
      if (lasts || attempt === RETRY_DELAYS.length) throw error;
      await sleep(RETRY_DELAYS[attempt]);
    }
  }
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
