/** The drawer that lists the person's conversations, to search, reopen, rename and delete. */

import { attempt, fill, onEscape } from "./templates.js";

/** @import { Api, Summary } from "./api.js" */
/** @import { Parts, Templates } from "./templates.js" */

const TYPING_PAUSE = 250;

export class History {
  #parts;
  #templates;
  #api;
  #chat;
  /** @type {string | null} */
  #nextPage = null;
  /** Counts the requests for the list, of which only the latest is shown. */
  #loads = 0;
  #typing = 0;

  /**
   * @param {Parts} parts
   * @param {Templates} templates
   * @param {Api} api
   * @param {{conversationId: string | null, open: (id: string) => void, deleted: (id: string) => void}} chat
   */
  constructor(parts, templates, api, chat) {
    this.#parts = parts;
    this.#templates = templates;
    this.#api = api;
    this.#chat = chat;
    parts.showHistory.addEventListener("click", () => this.#open());
    parts.hideHistory.addEventListener("click", () => this.close());
    parts.scrim.addEventListener("click", () => this.close());
    parts.more.addEventListener("click", () => this.#load(this.#nextPage));
    parts.search.addEventListener("input", () => {
      clearTimeout(this.#typing);
      this.#typing = setTimeout(() => this.#load(null), TYPING_PAUSE);
    });
    onEscape(parts.drawer, () => this.close());
  }

  /** @param {HTMLElement} focus Takes the focus, if the drawer was open. */
  close(focus = this.#parts.showHistory) {
    if (this.#parts.drawer.hidden) return;
    this.#toggle(false);
    focus.focus();
  }

  #open() {
    this.#toggle(true);
    this.#parts.hideHistory.focus();
    this.#load(null);
  }

  /** @param {boolean} open */
  #toggle(open) {
    const { drawer, scrim, main, showHistory, search, entries, noEntries, more } = this.#parts;
    drawer.hidden = scrim.hidden = !open;
    main.inert = open;
    showHistory.ariaExpanded = String(open);
    clearTimeout(this.#typing);
    this.#loads++;
    search.value = "";
    entries.replaceChildren();
    noEntries.hidden = more.hidden = true;
  }

  /** @param {string | null} page */
  async #load(page) {
    const { entries, more, search, historyProblem } = this.#parts;
    const mine = ++this.#loads;
    try {
      const { results, next } = await this.#api.list({ page, search: search.value.trim() });
      if (mine !== this.#loads) return;
      const added = results.map((summary) => this.#entry(summary));
      entries[page ? "append" : "replaceChildren"](...added);
      if (page) added[0]?.querySelector("button").focus();
      this.#nextPage = next;
      more.hidden = !next;
      fill(historyProblem, "");
      this.#showIfEmpty();
    } catch (error) {
      if (mine === this.#loads) fill(historyProblem, this.#templates.explain(error));
    }
  }

  #showIfEmpty() {
    const { entries, noEntries, search } = this.#parts;
    const why = search.value.trim() ? "noMatches" : "noConversations";
    fill(noEntries, entries.childElementCount ? "" : this.#templates.say(why));
  }

  /** @param {Summary} summary */
  #entry({ id, title, state, updatedAt }) {
    const templates = this.#templates;
    const parts = templates.clone("entry");
    /** @param {string} text */
    function setTitle(text) {
      const shown = { title: (title = text) || templates.say("untitled") };
      fill(parts.title, shown.title);
      parts.rename.ariaLabel = templates.say("rename", shown);
      parts.remove.ariaLabel = templates.say("delete", shown);
    }
    setTitle(title);
    parts.time.dateTime = updatedAt;
    parts.time.textContent = when(new Date(updatedAt), templates.language);
    fill(parts.state, templates.say(`conversation-${state}`));
    if (id === this.#chat.conversationId) parts.open.ariaCurrent = "true";
    parts.open.addEventListener("click", () => {
      this.#chat.open(id);
      this.close(this.#parts.scroller);
    });

    /**
     * @param {HTMLElement | null} step What stands in place of the entry's buttons.
     * @param {HTMLElement} focus
     */
    function show(step, focus) {
      for (const each of [parts.question, parts.renaming]) each.hidden = each !== step;
      parts.rename.hidden = parts.remove.hidden = Boolean(step);
      parts.open.hidden = step === parts.renaming;
      focus.focus();
    }
    parts.remove.addEventListener("click", () => show(parts.question, parts.keep));
    parts.keep.addEventListener("click", () => show(null, parts.remove));
    parts.confirm.addEventListener("click", () => this.#attempt(() => this.#delete(id, parts.root)));

    parts.rename.addEventListener("click", () => {
      parts.name.value = title;
      show(parts.renaming, parts.name);
      parts.name.select();
    });
    parts.cancel.addEventListener("click", () => show(null, parts.rename));
    onEscape(parts.renaming, () => show(null, parts.rename));
    parts.renaming.addEventListener("submit", (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#attempt(async () => {
        setTitle((await this.#api.rename(id, parts.name.value.trim() || title)).title);
        show(null, parts.rename);
      });
    });
    return parts.root;
  }

  /**
   * @param {string} id
   * @param {Element} entry
   */
  async #delete(id, entry) {
    await this.#api.delete(id).catch((error) => error.status === 404 || Promise.reject(error));
    const neighbour = entry.nextElementSibling ?? entry.previousElementSibling;
    (neighbour?.querySelector("button") ?? this.#parts.hideHistory).focus();
    entry.remove();
    this.#showIfEmpty();
    this.#chat.deleted(id);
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
  return date.toLocaleString(language, today ? { timeStyle: "short" } : { dateStyle: "medium" });
}
