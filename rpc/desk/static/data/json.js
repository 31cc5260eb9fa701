// JSON values, and their canonical form (RFC 8785).
//
// Drafts may hold any key. JSON.parse and Object.fromEntries make "__proto__" an
// ordinary member, where an assignment would not, so objects are built only by
// those two, and read with `member`.

/** @param {Json | undefined} value @returns {value is JsonObject} */
export const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

/** @type {(value: Json | undefined, key: string | number) => Json | undefined} */
export const member = (value, key) =>
  typeof value === "object" && value !== null ? Object.getOwnPropertyDescriptor(value, key)?.value : undefined;

/**
 * An object's members in canonical order. JavaScript's own puts "9" before "10".
 * @type {(object: JsonObject) => [string, Json][]}
 */
export const members = (object) => Object.entries(object).sort(([a], [b]) => (a < b ? -1 : 1));

/** @type {(value: Json) => string} */
export function canonical(value) {
  if (Array.isArray(value)) return `[${value.map(canonical).join(",")}]`;
  if (!isObject(value)) return JSON.stringify(value);
  return `{${members(value).map(([key, item]) => `${JSON.stringify(key)}:${canonical(item)}`).join(",")}}`;
}

/** @type {(a: Json, b: Json) => boolean} */
export const same = (a, b) => a === b || canonical(a) === canonical(b);

/** @param {Json} value */
export const canonicalBytes = (value) => new TextEncoder().encode(canonical(value));

/** @param {Json} value */
export const sha256 = async (value) => new Uint8Array(await crypto.subtle.digest("SHA-256", canonicalBytes(value)));

/** @param {Uint8Array} bytes */
export const hex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");

/** @param {Json} value */
export const digest = async (value) => `sha256:${hex(await sha256(value))}`;

/** @param {Path} path */
export const describePath = (path) =>
  path.map((step) => (typeof step === "number" ? `item ${step + 1}` : step)).join(" › ") || "the whole draft";
