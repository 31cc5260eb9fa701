// The difference between two drafts: to be read, and as a JSON Patch (RFC 6902).

import { member, same } from "./json.js";
import { hasFields } from "./number.js";

/** @typedef {{path: Path, before?: Json, after?: Json}} Change */

const MAX_OPERATIONS = 1000;
const MAX_COMPARISONS = 4_000_000;
/** CHAP refuses a pointer that holds one of these. */
const FORBIDDEN = ["__proto__", "constructor", "prototype"];

/**
 * How many items two lists share at their start, and how many others at their end.
 * @type {<T>(a: T[], b: T[], equal: (a: T, b: T) => boolean) => [number, number]}
 */
function commonEnds(a, b, equal) {
  const shorter = Math.min(a.length, b.length);
  let start = 0;
  let end = 0;
  while (start < shorter && equal(a[start], b[start])) start++;
  while (start + end < shorter && equal(a[a.length - 1 - end], b[b.length - 1 - end])) end++;
  return [start, end];
}

/**
 * The changes that turn one value into another, when they are made in order.
 * @type {(before: Json | undefined, after: Json | undefined, path?: Path) => Change[]}
 */
export function changes(before, after, path = []) {
  if (hasFields(before) && hasFields(after)) {
    const keys = [...new Set([...Object.keys(before), ...Object.keys(after)])].sort();
    return keys.flatMap((key) => changes(member(before, key), member(after, key), [...path, key]));
  }
  if (Array.isArray(before) && Array.isArray(after)) {
    const [start, end] = commonEnds(before, after, same);
    const [old, fresh] = [before, after].map((list) => list.slice(start, list.length - end));
    const removed = old.slice(fresh.length).map((item, i) => ({ path: [...path, start + fresh.length + i], before: item }));
    return [...fresh.flatMap((item, i) => changes(old[i], item, [...path, start + i])), ...removed.reverse()];
  }
  return before !== undefined && after !== undefined && same(before, after) ? [] : [{ path, before, after }];
}

/** @param {Path} path */
const pointer = (path) => path.map((step) => `/${String(step).replaceAll("~", "~0").replaceAll("/", "~1")}`).join("");

/**
 * Where CHAP would refuse the fine-grained patch, it replaces the whole draft.
 * @type {(before: Json, after: Json) => JsonObject[]}
 */
export function patch(before, after) {
  const all = changes(before, after);
  if (all.length > MAX_OPERATIONS || all.some(({ path }) => path.some((step) => FORBIDDEN.includes(String(step))))) {
    return [{ op: "replace", path: "", value: after }];
  }
  return all.map(/** @returns {JsonObject} */ (change) => {
    const path = pointer(change.path);
    if (change.after === undefined) return { op: "remove", path };
    return { op: change.before === undefined ? "add" : "replace", path, value: change.after };
  });
}

/**
 * Compares two texts word by word, by their longest common subsequence. Each
 * passage is some text that was kept, and the change that follows it.
 * @type {(before: string, after: string) => {kept: string, removed: string, added: string}[]}
 */
export function wordChanges(before, after) {
  const [old, fresh] = [before, after].map((text) => Array.from(text.match(/[\p{L}\p{M}\p{N}]+|[^]/gu) ?? []));
  const [start, end] = commonEnds(old, fresh, Object.is);
  const [a, b] = [old, fresh].map((words) => words.slice(start, words.length - end));
  const passages = [{ kept: old.slice(0, start).join(""), removed: "", added: "" }];
  /** @type {(kind: "kept" | "removed" | "added", text: string) => void} */
  function add(kind, text) {
    const last = passages[passages.length - 1];
    if (kind === "kept" && (last.removed || last.added)) passages.push({ kept: text, removed: "", added: "" });
    else if (kind !== "kept" && text && last.kept === " " && passages.length > 1) {
      // A lone space between two changes joins them, so that a rewritten phrase reads as one.
      passages.pop();
      const joined = passages[passages.length - 1];
      joined.removed += " ";
      joined.added += " ";
      joined[kind] += text;
    } else last[kind] += text;
  }
  let [i, j] = [0, 0];
  if (a.length * b.length <= MAX_COMPARISONS) {
    const longest = Array.from({ length: a.length + 1 }, () => new Uint16Array(b.length + 1));
    for (let x = a.length - 1; x >= 0; x--) {
      for (let y = b.length - 1; y >= 0; y--) {
        longest[x][y] = a[x] === b[y] ? longest[x + 1][y + 1] + 1 : Math.max(longest[x + 1][y], longest[x][y + 1]);
      }
    }
    while (i < a.length && j < b.length) {
      if (a[i] === b[j]) {
        add("kept", a[i++]);
        j++;
      } else if (longest[i + 1][j] >= longest[i][j + 1]) add("removed", a[i++]);
      else add("added", b[j++]);
    }
  }
  add("removed", a.slice(i).join(""));
  add("added", b.slice(j).join(""));
  add("kept", old.slice(old.length - end).join(""));
  return passages;
}
