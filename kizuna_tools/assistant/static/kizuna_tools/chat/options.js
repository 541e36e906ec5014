/** What a page gives the element as data: by script, or as JSON in an attribute. */

/** @import { Renderer } from "./call-view.js" */
/** @import { Handler } from "./handlers.js" */
/** @import { HeaderValues } from "./http.js" */

/**
 * @typedef {object} Options What the page has set by script. It outlasts the markup, which may come late or change.
 * @property {HeaderValues | (() => HeaderValues | Promise<HeaderValues>)} headers
 * @property {unknown} context
 * @property {unknown} params
 * @property {string[] | null} prompts
 * @property {Map<string, Renderer>} renderers
 * @property {Map<string, Handler>} handlers
 */

/**
 * A string means the same in a property as in an attribute, since a framework chooses between the two by itself.
 * @param {string} name
 * @param {any} value
 */
export function parseOption(name, value) {
  if (typeof value !== "string") return value;
  if (!value.trim()) return null;
  if (name === "context" && !/^\s*["[{]/.test(value)) return value;
  try {
    return JSON.parse(value);
  } catch (cause) {
    throw new TypeError(`<kizuna-chat>: ${name} must be JSON, and is: ${value}`, { cause });
  }
}

/**
 * @param {Options} options
 * @returns {Promise<HeaderValues>}
 */
export async function pageHeaders({ headers }) {
  return (await current(headers)) ?? {};
}

/**
 * What goes with a message. It is read at each send, so that it follows a page that changes without a reload.
 * @param {HTMLElement} host
 * @param {Options} options
 */
export async function aboutPage(host, options) {
  const read = async (/** @type {"context" | "params"} */ name) =>
    (await current(parseOption(name, options[name] ?? host.getAttribute(name)))) ?? undefined;
  return { context: await read("context"), params: await read("params") };
}

/** @param {any} given A value, or a function that returns one. */
function current(given) {
  return typeof given === "function" ? given() : given;
}
