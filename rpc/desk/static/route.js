// Addresses: #/w/<workspace>[/<section>[/<id>]][?<filters>]. Webhooks and the
// terminal print those of a workspace, a task and an entry.

/** @returns {Route} */
export function currentRoute() {
  const [, path, query] = /^([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  const [, prefix, workspace = "", section = "", id = ""] = path.split("/").map(decode);
  return { workspace: prefix === "w" ? workspace : "", section, id, query: new URLSearchParams(query) };
}

/** @param {string} part */
function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part; // names nothing, as the page will say
  }
}

/** @param {(string | number)[]} parts a workspace, and what follows it */
export const link = (...parts) => `#/w/${parts.map(encodeURIComponent).join("/")}`;

/**
 * Keeps a page's filters in its address, for the back button and for sharing.
 * @param {Record<string, string>} filters
 */
export function keepFilters(filters) {
  const query = new URLSearchParams(Object.entries(filters).filter(([, value]) => value !== ""));
  history.replaceState(null, "", location.hash.split("?")[0] + (query.size ? `?${query}` : ""));
}
