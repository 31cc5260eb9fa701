// Tells the pages when the log has grown. They then read their own views again,
// so an entry that is missed while the stream is down loses nothing.

import { request, sleep } from "./http.js";

const SHORTEST_REST = 400;
const REST_AFTER_FAILURE = 3000;
const LONGEST_REST = 10_000;
const BACKGROUND_POLL = 60_000;

/**
 * Returns a function that asks for `job` to run. However often it is asked, the
 * job runs once at a time, and rests three times as long as it worked. A job that
 * throws or gives false has failed, and runs again.
 * @param {() => Promise<unknown>} job
 * @param {AbortSignal} signal
 */
function coalesce(job, signal) {
  let [asked, busy] = [false, false];
  async function work() {
    busy = true;
    while (asked && !signal.aborted) {
      asked = false;
      const start = performance.now();
      const failed = (await job().catch(() => false)) === false;
      asked ||= failed;
      await sleep(Math.max(failed ? REST_AFTER_FAILURE : SHORTEST_REST, Math.min(3 * (performance.now() - start), LONGEST_REST)));
    }
    busy = false;
  }
  return () => {
    asked = true;
    if (!busy) work();
  };
}

/** A Feed sends "change" when `connected` changes. */
export class Feed extends EventTarget {
  connected = true;
  /** @type {Set<{concerns: (entry: string) => boolean, refresh: () => void}>} */
  #watchers = new Set();

  /**
   * Runs `job` after each entry that concerns it. Entries are tested as JSON text,
   * which is cheap on a busy stream; a false match costs only a refresh.
   * @param {(entry: string) => boolean} concerns
   * @param {() => Promise<unknown>} job
   * @param {AbortSignal} signal
   */
  watch(concerns, job, signal) {
    const watcher = { concerns, refresh: coalesce(job, signal) };
    this.#watchers.add(watcher);
    signal.addEventListener("abort", () => this.#watchers.delete(watcher));
  }

  /**
   * Follows an event stream until `signal` ends. A tab in the background polls
   * instead, since a browser has only six connections for all its tabs.
   * @param {string} path
   * @param {AbortSignal} signal
   */
  async follow(path, signal) {
    for (let retry = 500; !signal.aborted; ) {
      const turn = new AbortController();
      const ended = AbortSignal.any([signal, turn.signal]);
      const woken = new Promise((resolve) => ended.addEventListener("abort", resolve));
      document.addEventListener("visibilitychange", () => turn.abort(), { signal: ended });
      if (document.hidden) {
        await Promise.race([woken, sleep(BACKGROUND_POLL)]);
        this.#refreshAll();
      } else {
        await request(path, { signal: ended })
          .then((response) => {
            retry = 500;
            return this.#read(response);
          })
          .catch(() => {}); // shown as not connected
        if (!ended.aborted) this.#setConnected(false);
        await Promise.race([woken, sleep(retry)]);
        retry = Math.min(2 * retry, LONGEST_REST);
      }
      turn.abort();
    }
  }

  /** @param {Response} response */
  async #read(response) {
    this.#setConnected(true);
    this.#refreshAll();
    const reader = response.body?.pipeThrough(new TextDecoderStream()).getReader();
    let rest = "";
    for (let chunk; (chunk = (await reader?.read())?.value) !== undefined; ) {
      const lines = (rest + chunk).split("\n");
      rest = lines.pop() ?? "";
      const entries = lines.filter((line) => line.startsWith("data:"));
      for (const { concerns, refresh } of this.#watchers) if (entries.some(concerns)) refresh();
    }
  }

  #refreshAll() {
    for (const { refresh } of this.#watchers) refresh();
  }

  /** @param {boolean} connected */
  #setConnected(connected) {
    this.connected = connected;
    this.dispatchEvent(new Event("change"));
  }
}

/**
 * A test for `watch`: whether an entry's method is in one of the groups, such as "whisper".
 * @param {string[]} groups
 */
export function methodIn(...groups) {
  const pattern = new RegExp(`"method":"(?:${groups.join("|")})\\.`);
  return (/** @type {string} */ entry) => pattern.test(entry);
}
