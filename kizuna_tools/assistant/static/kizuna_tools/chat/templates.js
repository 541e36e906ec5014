/** The markup and the translated text that Django rendered into the element. */

import { Disconnected, Refused } from "./problems.js";

/** @typedef {Record<string, any>} Parts Elements by their `data-part`, and the outermost as `root`. */

export class Templates {
  #root;

  /** @param {ShadowRoot} root */
  constructor(root) {
    this.#root = root;
    this.language = root.getElementById("chat")?.lang || "en";
  }

  /** @param {string} name */
  clone(name) {
    return partsOf(/** @type {Element} */ (document.importNode(this.#content(name), true).firstElementChild));
  }

  /**
   * @param {string} key
   * @param {Record<string, string | number>} [values] For its `{placeholders}`.
   */
  say(key, values = {}) {
    const text = this.#content("text").getElementById(key)?.textContent ?? "";
    return text.replace(/\{(\w+)\}/g, (_, name) => /** @type {number} */ (values[name]).toLocaleString(this.language));
  }

  /**
   * A sentence for the person about a request that failed.
   * @param {unknown} error
   */
  explain(error) {
    if (error instanceof Disconnected) return this.say("unreachable");
    if (!(error instanceof Refused)) reportError(error);
    // A proxy refuses a large upload with a page of its own.
    const usual = error instanceof Refused && error.status === 413 ? "tooLarge" : "broken";
    return (error instanceof Refused && error.message) || this.say(usual);
  }

  /** @param {string} name */
  #content(name) {
    return /** @type {HTMLTemplateElement} */ (this.#root.getElementById(`${name}-template`)).content;
  }
}

/**
 * @param {Element | ShadowRoot} root
 * @returns {Parts}
 */
export function partsOf(root) {
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.getAttribute("data-part"), part]);
  return { root, ...Object.fromEntries(parts) };
}

/**
 * On a phone, focusing the box would raise the keyboard over the conversation.
 * @param {Parts} parts
 */
export function focusComposer({ scroller, box }) {
  (matchMedia("(pointer: coarse)").matches ? scroller : box).focus();
}

/**
 * Set an element's text, and hide it when there is none.
 * @param {HTMLElement} element
 * @param {string | null | undefined} text
 */
export function fill(element, text) {
  const shown = readable(text ?? "");
  if (element.textContent !== shown) element.textContent = shown;
  element.hidden = !shown;
}

/**
 * A direction override makes "001" read as "100", so it is shown and not obeyed.
 * @param {string} text
 */
export function readable(text) {
  return text.replace(/[\u202d\u202e]/g, "\ufffd");
}

/**
 * Run a press, once at a time, and show why it failed. The buttons are not `disabled`, which would drop the focus.
 * @param {Parts} parts With a `problem`.
 * @param {Templates} templates
 * @param {() => Promise<unknown>} press
 */
export async function attempt({ root, problem }, templates, press) {
  if (root.ariaBusy) return;
  root.ariaBusy = "true";
  fill(problem, "");
  try {
    await press();
  } catch (error) {
    fill(problem, templates.explain(error));
  } finally {
    root.ariaBusy = null;
  }
}

/**
 * Only the innermost thing closes. The chat may also sit in a dialog of the page's, which should stay open.
 * @param {HTMLElement} element
 * @param {() => void} close
 */
export function onEscape(element, close) {
  element.addEventListener("keydown", (event) => {
    if (event.key !== "Escape" || event.isComposing) return;
    event.preventDefault();
    event.stopPropagation();
    close();
  });
}

/** @param {MouseEvent} event */
export function dropRepeatedPress(event) {
  if (event.detail > 1 && /** @type {Element} */ (event.target).closest(".card .buttons button")) event.stopPropagation();
}

/**
 * Give a list an item for each text, and hide it if there is none.
 * @param {HTMLElement} list
 * @param {string[]} texts
 */
export function fillList(list, texts) {
  list.replaceChildren(...texts.map((text) => Object.assign(document.createElement("li"), { textContent: readable(text), dir: "auto" })));
  list.hidden = !texts.length;
}
