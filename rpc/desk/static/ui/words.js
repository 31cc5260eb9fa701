// How the desk words names, times, rules and states.

import { member } from "../data/json.js";
import { digitsOf, isToolCall, partsOf } from "../data/number.js";
import { fill, h } from "./dom.js";

const TITLE_KEYS = ["subject", "title", "summary", "name"];
const PREVIEW_LENGTH = 160;

/** A person goes by their name alone; an agent or a service keeps its prefix. @param {string} uri */
export const nameOf = (uri) => uri.replace(/^human:/, "");

/** @param {string} uri */
export const person = (uri) => h("bdi", "person", nameOf(uri));

/** @param {number} count @param {string} one @param {string} [many] */
export const counted = (count, one, many = `${one}s`) => `${count.toLocaleString("en")} ${count === 1 ? one : many}`;

/** Makes a sentence of a server's message, unless it starts with a name. @param {string} text */
export const sentence = (text) => text.replace(/^(?:a|an|the|this|that|no|only|rule|key|workspace|task)(?= )/, capital) + (/[.?!]$/.test(text) ? "" : ".");

/** @param {string} text */
export const capital = (text) => text.replace(/^[a-z]/, (letter) => letter.toUpperCase());

const relative = new Intl.RelativeTimeFormat("en", { style: "short" });
const absolute = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** A deadline may be any text, in which Date.parse would find a date. Only RFC 3339 counts. @param {string} time */
export const parseTime = (time) => (/^\d{4}-\d\d-\d\dT.*(Z|[+-]\d\d:\d\d)$/.test(time) ? Date.parse(time) : NaN);

/** @param {string} time */
export const exactTime = (time) => (Number.isNaN(parseTime(time)) ? time : absolute.format(parseTime(time)));

/** @param {string} time */
function fromNow(time) {
  const minutes = (parseTime(time) - Date.now()) / 60_000;
  if (Number.isNaN(minutes)) return time;
  if (Math.abs(minutes) < 1) return minutes > 0.1 ? "within a minute" : "just now";
  if (Math.abs(minutes) < 60) return relative.format(Math.trunc(minutes), "minute");
  if (Math.abs(minutes) < 36 * 60) return relative.format(Math.round(minutes / 60), "hour");
  return relative.format(Math.round(minutes / 60 / 24), "day");
}

/** A time relative to now, which stays current. @param {string} time */
export const when = (time) => h("time", { class: "relative", datetime: time, title: exactTime(time) }, fromNow(time));

setInterval(() => {
  for (const time of document.querySelectorAll("time")) if (time.matches(".relative")) fill(time, fromNow(time.dateTime));
}, 30_000);

/** @param {Round} round */
export const isOverdue = ({ deadline = "" }) => parseTime(deadline) < Date.now();

/** @param {Round} round */
export const approvals = (round) =>
  `${round.decisions.filter(({ kind }) => kind === "approve" || kind === "override").length} of ${counted(round.approvals_needed, "approval")}`;

/** @type {(decision: Pick<Decision, "kind" | "request_revision">) => [Tone, string]} */
export function verdict({ kind, request_revision }) {
  if (kind === "reject") return request_revision ? ["warn", "asked for a revision"] : ["bad", "rejected"];
  if (kind === "abstain") return ["plain", "abstained"];
  return ["good", kind === "override" ? "approved with changes" : "approved"];
}

/** The decision that left a task in its present state, if one did. @param {Task} task */
export function lastWord({ state, review }) {
  const decision = review?.decisions.at(-1);
  if (!decision) return undefined;
  const reached = { approve: "completed", override: "completed", abstain: "abstained", reject: decision.request_revision ? "in_progress" : "declined" };
  return state === reached[decision.kind] ? decision : undefined;
}

/** @type {(task: Task) => [Tone, string]} */
export function stateOf(task) {
  const decision = lastWord(task);
  if (decision?.request_revision) return ["warn", "Revision requested"];
  if (decision) return [verdict(decision)[0], capital(verdict(decision)[1])];
  if (task.state === "review_requested") return ["info", "Waiting for review"];
  return [task.state === "paused" ? "warn" : "plain", capital(task.state.replaceAll("_", " "))];
}

/** @type {(claim: NonNullable<Task["claim"]>) => [Tone, string]} */
export const claimOf = ({ outcome }) =>
  outcome === "unknown" ? ["warn", "Claimed, outcome unknown"] : [outcome === "failed" ? "bad" : "good", `Claimed, ${outcome}`];

/** @param {string} text */
const shorten = (text) => (text.length > PREVIEW_LENGTH ? `${text.slice(0, PREVIEW_LENGTH).toWellFormed()}…` : text);

/** A name for a task, taken from its draft or its input. @param {Pick<Work, "kind" | "artefact" | "input">} work */
export function titleOf({ kind, artefact, input }) {
  if (isToolCall(artefact)) return shorten(`Call ${member(artefact, "tool")}`);
  const titles = [artefact, input].flatMap((value) => TITLE_KEYS.map((key) => member(value, key)));
  return shorten(String(titles.find((title) => typeof title === "string" && title.trim()) ?? capital(kind)));
}

/** A line that tells drafts apart in a list. Nobody decides from it. @param {Json} draft */
export function previewOf(draft) {
  /** @type {(value: Json) => string} */
  const brief = (value) => digitsOf(value) ?? (typeof value === "object" && value ? partsOf(value).slice(0, 4).map(([, item]) => brief(item)).join(", ") : shorten(String(value)));
  const shown = isToolCall(draft) ? (member(draft, "arguments") ?? null) : draft;
  const parts = partsOf(shown).slice(0, 12).filter(([key]) => !TITLE_KEYS.includes(String(key)));
  const texts = parts.map(([key, item]) => (typeof item === "string" || typeof key === "number" ? brief(item) : `${key} ${brief(item)}`));
  return shorten(texts.sort((a, b) => Number(a.length > 60) - Number(b.length > 60)).join(" · ") || (partsOf(shown).length ? "" : brief(shown)));
}
