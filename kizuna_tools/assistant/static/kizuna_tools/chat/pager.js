/** The buttons that turn the pages of a long table. */

import { fill } from "./templates.js";

/** @import { Templates } from "./templates.js" */

export const PAGE_SIZE = 10;

export class Pager {
  page = 0;
  #parts;
  #templates;

  /**
   * @param {Templates} templates
   * @param {() => void} onTurn
   */
  constructor(templates, onTurn) {
    this.#templates = templates;
    this.#parts = templates.clone("pager");
    this.root = this.#parts.root;
    for (const [name, step] of Object.entries({ previous: -1, next: 1 })) {
      this.#parts[name].addEventListener("click", () => {
        this.page += step;
        onTurn();
      });
    }
  }

  /**
   * Return the items of the current page, and say which they are.
   * @template Item
   * @param {Item[]} items
   */
  slice(items) {
    const { range, previous, next } = this.#parts;
    const last = Math.max(Math.ceil(items.length / PAGE_SIZE) - 1, 0);
    this.page = Math.min(Math.max(this.page, 0), last);
    const start = this.page * PAGE_SIZE;
    const shown = items.slice(start, start + PAGE_SIZE);
    this.root.hidden = last === 0;
    previous.ariaDisabled = String(this.page === 0);
    next.ariaDisabled = String(this.page === last);
    fill(range, this.#templates.say("range", { first: start + 1, last: start + shown.length, count: items.length }));
    return shown;
  }
}
