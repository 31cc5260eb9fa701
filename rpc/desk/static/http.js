// Requests to the server. The token goes in the Authorization header and nowhere else.

const TOKEN = "chapd.token";

/** A Failure has the HTTP status (0 if no answer came), or a refusal's JSON-RPC code. */
export class Failure extends Error {
  /** @param {string} message @param {number} status @param {number} [code] */
  constructor(message, status, code = 0) {
    super(message);
    this.status = status;
    this.code = code;
  }
}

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

/**
 * Throws a Failure for any answer but success. Paths are relative, so that the
 * desk also works behind a proxy that adds a prefix.
 * @param {string} path
 * @param {{signal?: AbortSignal, body?: string}} [options]
 */
export async function request(path, { signal, body } = {}) {
  const headers = new Headers(body ? { "Content-Type": "application/json" } : {});
  if (token()) headers.set("Authorization", `Bearer ${token()}`);
  const response = await fetch(path, { method: body ? "POST" : "GET", headers, body, signal, cache: "no-store", redirect: "error" }).catch(() => {
    throw new Failure("The server cannot be reached. Check your connection, and that chapd is running.", 0);
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (response.status === 401) dispatchEvent(new Event("unauthorised"));
  throw new Failure(error?.message ?? error ?? `The server answered with status ${response.status}.`, response.status);
}

/**
 * @param {string} path
 * @param {Record<string, string>} [query] of which empty values are left out
 * @param {AbortSignal} [signal]
 */
export async function read(path, query = {}, signal) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value !== ""));
  return (await request(search.size ? `${path}?${search}` : path, { signal })).json();
}

/**
 * Reads a paged list until it has `wanted` items or ends. `open` is the count that comes with reviews.
 * @param {string} path whose last segment names the list in the answer
 * @param {Record<string, string>} query
 * @param {number} wanted
 * @param {AbortSignal} [signal]
 */
export async function readList(path, query, wanted, signal) {
  const items = [];
  for (let cursor = ""; ; ) {
    const page = await read(path, { ...query, cursor, limit: String(Math.min(wanted - items.length, 1000)) }, signal);
    items.push(...page[path.slice(path.lastIndexOf("/") + 1)]);
    cursor = String(page.next ?? "");
    if (!cursor || items.length >= wanted) return { items, more: cursor !== "", open: Number(page.open ?? 0) };
  }
}

/** @param {number} milliseconds */
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
