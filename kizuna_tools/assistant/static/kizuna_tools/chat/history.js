/** The drawer that lists the person's conversations, to reopen and delete. */

import { attempt, fill } from "./templates.js";

/** @import { Api, Summary } from "./api.js" */
/** @import { Parts, Templates } from "./templates.js" */

export class History {
  #parts;
  #templates;
  #api;
  #chat;
  /** @type {string | null} */
  #nextPage = null;

  /**
   * @param {Parts} parts
   * @param {Templates} templates
   * @param {Api} api
   * @param {{conversationId: string | null, open: (id: string | null) => void}} chat
   */
  constructor(parts, templates, api, chat) {
    this.#parts = parts;
    this.#templates = templates;
    this.#api = api;
    this.#chat = chat;
    parts.showHistory.addEventListener("click", () => this.#open());
    parts.hideHistory.addEventListener("click", () => this.#close());
    parts.scrim.addEventListener("click", () => this.#close());
    parts.more.addEventListener("click", () => this.#load(this.#nextPage));
    parts.drawer.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
      if (event.key !== "Escape") return;
      // The chat may sit in a dialog of the page's, which should stay open.
      event.preventDefault();
      event.stopPropagation();
      this.#close();
    });
  }

  #open() {
    this.#toggle(true);
    this.#parts.hideHistory.focus();
    this.#parts.entries.replaceChildren();
    this.#parts.noEntries.hidden = this.#parts.more.hidden = true;
    this.#load(null);
  }

  #close(focus = this.#parts.showHistory) {
    this.#toggle(false);
    focus.focus();
  }

  /** @param {boolean} open */
  #toggle(open) {
    const { drawer, scrim, main, showHistory } = this.#parts;
    drawer.hidden = scrim.hidden = !open;
    main.inert = open;
    showHistory.ariaExpanded = String(open);
  }

  /** @param {string | null} page */
  #load(page) {
    const { entries, more, noEntries } = this.#parts;
    return this.#attempt(async () => {
      const { results, next } = await this.#api.list(page);
      const added = results.map((summary) => this.#entry(summary));
      entries.append(...added);
      if (page) added[0]?.querySelector("button").focus();
      this.#nextPage = next;
      more.hidden = !next;
      noEntries.hidden = entries.childElementCount > 0;
    });
  }

  /** @param {Summary} summary */
  #entry({ id, title, state, updatedAt }) {
    const parts = this.#templates.clone("entry");
    parts.title.textContent = title || this.#templates.say("untitled");
    parts.remove.ariaLabel = this.#templates.say("delete", { title: parts.title.textContent });
    parts.time.dateTime = updatedAt;
    parts.time.textContent = when(new Date(updatedAt), this.#parts.root.lang);
    fill(parts.state, this.#templates.say(`conversation-${state}`));
    if (id === this.#chat.conversationId) parts.open.ariaCurrent = "true";

    /** @param {boolean} asking */
    function ask(asking) {
      parts.question.hidden = !asking;
      parts.remove.hidden = asking;
      (asking ? parts.keep : parts.remove).focus();
    }
    parts.open.addEventListener("click", () => {
      this.#chat.open(id);
      this.#close(this.#parts.scroller);
    });
    parts.remove.addEventListener("click", () => ask(true));
    parts.keep.addEventListener("click", () => ask(false));
    parts.confirm.addEventListener("click", () => this.#attempt(() => this.#delete(id, parts.root)));
    return parts.root;
  }

  /**
   * @param {string} id
   * @param {Element} entry
   */
  async #delete(id, entry) {
    await this.#api.delete(id).catch((error) => error.status === 404 || Promise.reject(error));
    const { entries, noEntries, hideHistory } = this.#parts;
    const neighbour = entry.nextElementSibling ?? entry.previousElementSibling;
    (neighbour?.querySelector("button") ?? hideHistory).focus();
    entry.remove();
    noEntries.hidden = entries.childElementCount > 0;
    if (id === this.#chat.conversationId) this.#chat.open(null);
  }

  /** @param {() => Promise<unknown>} work */
  #attempt(work) {
    return attempt({ root: this.#parts.entries, problem: this.#parts.historyProblem }, this.#templates, work);
  }
}

/**
 * @param {Date} date
 * @param {string} language
 */
function when(date, language) {
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(language || undefined, today ? { timeStyle: "short" } : { dateStyle: "medium" });
}
