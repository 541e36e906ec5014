/** With the `launcher` attribute, the chat is a side panel that a button opens. It stays open from page to page. */

import { thisTab } from "./storage.js";
import { fill, focusComposer } from "./templates.js";

/** @import { Parts } from "./templates.js" */

export class Launcher {
  #host;
  #parts;
  #key;

  /**
   * @param {HTMLElement} host
   * @param {Parts} parts
   * @param {string} key Where it is kept whether the panel is open.
   */
  constructor(host, parts, key) {
    this.#host = host;
    this.#parts = parts;
    this.#key = key;
    if (host.hasAttribute("launcher") && thisTab.get(key)) host.toggleAttribute("expanded", true);
    parts.launcher.addEventListener("click", () => this.#toggle(true));
    parts.collapse.addEventListener("click", () => this.#toggle(false));
    parts.panel.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Escape" || event.isComposing || !host.hasAttribute("launcher")) return;
      event.preventDefault();
      this.#toggle(false);
    });
  }

  /** Follow the element's `expanded` attribute, which the page may also set. */
  update() {
    const expanded = this.#host.hasAttribute("expanded");
    this.#parts.launcher.ariaExpanded = String(expanded);
    if (this.#host.hasAttribute("launcher")) thisTab.set(this.#key, expanded || null);
  }

  /** @param {string} text Why the closed panel needs the person, if it does. */
  set badge(text) {
    fill(this.#parts.launcherBadge, text);
  }

  /** @param {boolean} expanded */
  #toggle(expanded) {
    this.#host.toggleAttribute("expanded", expanded);
    if (expanded) focusComposer(this.#parts);
    else this.#parts.launcher.focus();
  }
}
