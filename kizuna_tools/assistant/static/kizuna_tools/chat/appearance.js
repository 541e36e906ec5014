/** The words that a page chooses through the element's attributes. The template tag renders its own in place. */

import { fill } from "./templates.js";

/** @import { Parts, Templates } from "./templates.js" */

export class Appearance {
  #host;
  #parts;
  #templates;
  #rendered;

  /**
   * @param {HTMLElement} host
   * @param {Parts} parts
   * @param {Templates} templates
   */
  constructor(host, parts, templates) {
    this.#host = host;
    this.#parts = parts;
    this.#templates = templates;
    this.#rendered = {
      title: parts.heading.textContent,
      greeting: parts.greeting.textContent,
      notice: parts.notice.textContent,
      placeholder: parts.box.placeholder,
      prompts: JSON.stringify(this.prompts),
    };
  }

  /** @returns {string[]} */
  get prompts() {
    return [...this.#parts.offers.children].map((button) => button.textContent);
  }

  /** @param {string[] | null} prompts Those that a script has set, which come before the attribute's. */
  update(prompts) {
    const { heading, greeting, notice, box, offers } = this.#parts;
    fill(heading, this.#chosen("title"));
    fill(greeting, this.#chosen("greeting"));
    fill(notice, this.#chosen("notice"));
    box.placeholder = this.#chosen("placeholder");
    try {
      const offered = /** @type {string[]} */ (prompts ?? JSON.parse(this.#chosen("prompts")));
      if (JSON.stringify(offered) === JSON.stringify(this.prompts)) return;
      const button = () => this.#templates.clone("offer").root;
      offers.replaceChildren(...offered.map((textContent) => Object.assign(button(), { textContent })));
    } catch (cause) {
      reportError(new TypeError("<kizuna-chat>: prompts must be a JSON list of strings.", { cause }));
    }
  }

  /** @param {"title" | "greeting" | "notice" | "placeholder" | "prompts"} name */
  #chosen(name) {
    return this.#host.getAttribute(name) || this.#rendered[name];
  }
}
