// Whispers to answer, and votes to cast.

import { canonical, member } from "../data/json.js";
import { methodIn } from "../feed.js";
import { readList } from "../http.js";
import { fill, h } from "../ui/dom.js";
import { List } from "../ui/list.js";
import { button, chip, empty, problem, toast } from "../ui/parts.js";
import { valueView } from "../ui/value.js";
import { capital, nameOf, person, when } from "../ui/words.js";

const MOVES_QUESTIONS = methodIn("whisper", "deliberate", "notify");
const MOST_COUNTED = 99;

/** @param {Session} session @param {(count: string) => void} show @param {AbortSignal} signal */
export function watchQuestionCount(session, show, signal) {
  session.feed.watch(MOVES_QUESTIONS, async () => {
    const lists = await Promise.all(["whispers", "deliberations"].map((name) =>
      readList(`${session.path}/api/${name}`, { participant: session.me }, MOST_COUNTED + 1, signal)));
    const count = lists[0].items.length + lists[1].items.length;
    show(count > MOST_COUNTED ? `${MOST_COUNTED}+` : count ? String(count) : "");
  }, signal);
}

/**
 * @param {Session} session
 * @param {Whisper | Deliberation} asked
 * @param {Child} byline
 * @param {(send: (method: string, params: JsonObject, done: string) => Promise<void>) => Child} controls
 */
function questionCard(session, { from, question, task_id }, byline, controls) {
  const failure = h("div", "slot");
  /** @type {Parameters<typeof controls>[0]} */
  async function send(method, params, done) {
    fill(failure);
    await session.write(method, params).then(() => toast("good", done), (error) => {
      fill(failure, problem(error));
      if (!failure.isConnected) toast("bad", failure);
    });
  }
  return h("li", "card question",
    h("div", "byline", h("span", "", person(from), " asks"), byline, task_id && h("a", { href: session.link("tasks", task_id) }, "Open the task")),
    h("div", "asked", question === null ? "No question was given." : valueView(question)),
    h("fieldset", { class: "stack", disabled: Boolean(session.obstacle) }, controls(send)),
    failure);
}

/** @param {Session} session @param {Whisper} whisper */
function whisperCard(session, whisper) {
  const { whisper_id, options, default_if_lapsed: fallback } = whisper;
  /** @param {Json} value */
  const text = (value) => (typeof value === "string" ? value : canonical(value));
  /** @param {JsonObject} option */
  const label = (option) => (member(option, "label") ? [text(option.label), h("span", "id", text(option.id))] : text(option.id));
  const answer = h("input", { placeholder: "Your answer", "aria-label": "Your answer", required: true });
  return questionCard(session, whisper, [when(whisper.asked_at), whisper.urgency !== "low" && chip("warn", `Urgency: ${whisper.urgency}`)], (send) => [
    options?.length
      ? h("div", "buttons", options.map((option) => button(label(option), () => send("whisper.answer", { whisper_id, answer_option: option.id }, "Answered."))))
      : h("form", {
        class: "inline",
        onsubmit(event) {
          event.preventDefault();
          send("whisper.answer", { whisper_id, answer: answer.value.toWellFormed() }, "Answered.");
        },
      }, answer, h("button", "primary", "Answer")),
    h("p", "muted", "With no answer, it lapses ", when(whisper.lapses_at), " and takes the default: ", h("code", "", text(fallback))),
  ]);
}

/** @param {Deliberation} deliberation */
const votersView = ({ voters }) =>
  voters.map(({ uri, vote, vetoed, weight }) =>
    chip(vote === "yea" ? "good" : vote === "nay" ? "bad" : "plain",
      [nameOf(uri), weight !== 1 && ` (weight ${weight})`, `: ${vote ?? "not yet"}`, vetoed && ", veto"]));

/** @param {Session} session @param {Deliberation} deliberation @param {HTMLElement} [earlier] keeps what was typed into it */
function voteCard(session, deliberation, earlier) {
  const voters = /** @type {HTMLElement} */ (earlier?.querySelector(".voters") ?? h("div", "byline voters"));
  fill(voters, votersView(deliberation));
  if (earlier) return earlier;
  const comment = h("input", { placeholder: "Add a comment (optional)", "aria-label": "Comment" });
  const veto = h("input", { type: "checkbox" });
  /** @param {string} vote */
  const ballot = (vote) => ({
    deliberation_id: deliberation.deliberation_id,
    vote,
    ...(comment.value.trim() && { comment: comment.value.trim().toWellFormed() }),
    ...(vote === "nay" && veto.checked && { veto_invoked: true }),
  });
  return questionCard(session, deliberation, [when(deliberation.opened_at), chip("plain", deliberation.rule)], (send) => [
    voters,
    comment,
    h("div", "buttons",
      ["yea", "nay", "abstain"].map((vote) => button(capital(vote), () => send("deliberate.vote", ballot(vote), `Voted: ${vote}.`))),
      deliberation.voters.some(({ uri, may_veto }) => uri === session.me && may_veto) && h("label", "check", veto, "My nay is a veto")),
  ]);
}

/** @type {(session: Session, route: Route, signal: AbortSignal) => Page} */
export function questionsPage(session, _, signal) {
  const query = () => ({ participant: session.me });
  const [whisperRows, voteRows] = [h("ul", "stack"), h("ul", "stack")];
  /** @type {List<Whisper>} */
  const whispers = new List({
    path: `${session.path}/api/whispers`,
    query,
    rows: whisperRows,
    key: (whisper) => whisper.whisper_id,
    row: (whisper) => whisperCard(session, whisper),
    nothing: () => empty("No questions are waiting", "When an agent whispers one to you, it appears here."),
  }, signal);
  /** @type {List<Deliberation>} */
  const votes = new List({
    path: `${session.path}/api/deliberations`,
    query,
    rows: voteRows,
    key: (deliberation) => deliberation.deliberation_id,
    version: (deliberation) => JSON.stringify(deliberation.voters),
    row: (deliberation, earlier) => voteCard(session, deliberation, earlier),
    nothing: () => empty("No votes are waiting", "When a deliberation names you as a voter, it appears here."),
  }, signal);
  for (const list of [whispers, votes]) session.feed.watch(MOVES_QUESTIONS, list.refresh, signal);

  const element = h("div", "page narrow",
    h("h1", "", "Questions"),
    h("section", "", h("h2", { tabindex: "-1" }, "Whispers"), whisperRows, whispers.footer),
    h("section", "", h("h2", "", "Votes"), voteRows, votes.footer));
  session.addEventListener("change", () => {
    for (const controls of element.querySelectorAll("fieldset")) controls.disabled = Boolean(session.obstacle);
  }, { signal });
  return { element };
}
