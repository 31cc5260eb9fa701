// Characters that a reader cannot see, or that change the order of those around them.

import { partsOf } from "./number.js";

/** Everything invisible but the space, the tab and the line feed. U+2800 is the blank Braille pattern. */
const HIDDEN = /(?![ \t\n])[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

/** Matches a run of one hidden character. */
export const HIDDEN_RUN = new RegExp(`(${HIDDEN.source})\\1*`, "gu");

/** @param {string} character */
export const codeOf = (character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** @param {string} character */
export const describeHidden = (character) =>
  /\p{Bidi_Control}/u.test(character) ? "Changes the direction of text" : /\s/.test(character) ? "White space" : "Invisible character";

/**
 * Counts the hidden characters in a value and its keys, but for those of CRLF line ends.
 * @type {(value: Json) => number}
 */
export function countHidden(value) {
  if (typeof value === "string") return value.replaceAll("\r\n", "\n").match(HIDDEN)?.length ?? 0;
  return partsOf(value).reduce((sum, [key, item]) => sum + countHidden(key) + countHidden(item), 0);
}

/**
 * Spells hidden characters out as ⟨U+200B⟩, for a text field, which can hold no marks.
 * @param {string} text
 */
export const spell = (text) => text.replace(new RegExp(`${HIDDEN.source}|⟨(?=U\\+)`, "gu"), (character) => `⟨${codeOf(character)}⟩`);

/**
 * Undoes `spell`.
 * @param {string} text
 */
export const unspell = (text) => text.replace(/⟨U\+((?:10|[\dA-F])?[\dA-F]{4})⟩/g, (_, code) => String.fromCodePoint(parseInt(code, 16)));

/**
 * Writes the hidden characters of JSON text as escapes, which keeps its value.
 * @param {string} json
 */
export const escapeHidden = (json) =>
  json.replace(HIDDEN, (character) => character.replace(/[^]/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`));
