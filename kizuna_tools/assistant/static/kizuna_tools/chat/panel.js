/** Joins the open conversation to what is on screen. */

import { Announcer } from "./announcer.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { History } from "./history.js";
import { LogView } from "./log-view.js";
import { Refused } from "./problems.js";
import { WAITING } from "./rows.js";
import { stickToEnd } from "./scroll.js";
import { thisBrowser, thisTab } from "./storage.js";
import { attempt, fill } from "./templates.js";

/** @import { Api } from "./api.js" */
/** @import { Page } from "./call-view.js" */
/** @import { Frame } from "./rows.js" */
/** @import { Parts } from "./templates.js" */
/** @import { Item } from "./transcript.js" */

const PAGE_EVENTS = new Map([
  ["tool_result", "kizuna:tool-result"],
  ["tool_error", "kizuna:tool-error"],
]);

export class Panel {
  /** @type {Conversation} */
  conversation;
  #parts;
  #page;
  #api;
  #memory;
  #log;
  #composer;
  #announcer;
  #scrollToEnd;
  #drawing = false;
  /** @type {string | null} The conversation that the page was last told of. */
  #toldId = null;
  /** @type {{text: string, id: string} | null} A prompt that may have arrived, although sending it failed. */
  #unsent = null;

  /**
   * @param {Parts} parts
   * @param {Page} page
   * @param {Api} api
   * @param {string} scope Keeps what the browser remembers apart, by assistant and person.
   */
  constructor(parts, page, api, scope) {
    this.#parts = parts;
    this.#page = page;
    this.#api = api;
    this.#memory = `conversation:${scope}`;
    this.#log = new LogView(parts, page);
    this.#announcer = new Announcer(parts.announcer, page.templates);
    this.#scrollToEnd = stickToEnd(parts.scroller, parts.column, parts.toEnd);
    this.#composer = new Composer(parts, `draft:${scope}`, {
      send: (text) => this.send(text).then((sent) => sent || this.#composer.restore(text)),
      stop: () => this.stop(),
    });
    this.conversation = this.#conversationFor(null);
    new History(parts, page.templates, api, this);

    const ending = { root: parts.ending, problem: parts.problem };
    parts.retry.addEventListener("click", () => attempt(ending, page.templates, () => this.conversation.retry()));
    parts.carryOn.addEventListener("click", () => attempt(ending, page.templates, () => this.#carryOn()));
    parts.newChat.addEventListener("click", () => {
      this.open(null);
      parts.box.focus();
    });
  }

  get conversationId() {
    return this.conversation.id;
  }

  /** Go back to where this tab was, else this browser, else to a conversation that needs the person. */
  async resume() {
    const remembered = thisTab.get(this.#memory) ?? thisBrowser.get(this.#memory);
    this.#show(remembered || null);
    if (remembered !== null) return;
    const blank = this.conversation;
    const untouched = () => this.conversation === blank && !blank.id && !blank.busy;
    try {
      const [latest] = (await this.#api.list()).results;
      if (untouched() && ["waiting", "running"].includes(latest?.state)) this.open(latest.id);
    } catch (error) {
      if (untouched()) this.#complain(error);
    }
  }

  /** Ask again for whatever was refused, with the credentials of this moment. */
  reconnect() {
    const { conversation } = this;
    if (conversation.id || conversation.busy) conversation.refresh();
    else this.resume();
  }

  /** @param {string | null} id */
  open(id) {
    this.#remember(id);
    this.#show(id);
  }

  /**
   * @param {string} text
   * @returns {Promise<boolean>} Whether the server took it. If not, the chat says why.
   */
  async send(text) {
    const { conversation } = this;
    if (conversation.pending || !text.trim()) return false;
    const id = this.#unsent?.text === text ? this.#unsent.id : crypto.getRandomValues(new Uint32Array(3)).join("-");
    this.#unsent = null;
    this.#page.handlers.noteSent(id);
    fill(this.#parts.problem, "");
    this.#scrollToEnd();
    try {
      await conversation.prompt(text, id);
      return true;
    } catch (error) {
      this.#unsent = { text, id };
      this.#complain(error);
      return false;
    }
  }

  stop() {
    return this.conversation.stop().catch((error) => this.#complain(error));
  }

  changed() {
    const { conversation } = this;
    if (conversation.link === "gone") return this.open(null);
    if (conversation.id !== this.#toldId) {
      this.#remember((this.#toldId = conversation.id));
      this.#tell("kizuna:conversation", { id: conversation.id });
    }
    this.#composer.busy = conversation.loaded && conversation.busy;
    // Handlers do not wait for a frame, which a tab in the background never gets.
    this.#page.handlers.runWaiting(conversation);
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      this.#drawing = false;
      this.#log.show(this.conversation);
      fill(this.#parts.link, this.#page.templates.say(this.conversation.link));
    });
  }

  /** @param {string | null} id */
  #show(id) {
    this.conversation.close();
    this.conversation = this.#conversationFor(id);
    this.#announcer.forget();
    fill(this.#parts.problem, "");
    this.#scrollToEnd();
    this.changed();
  }

  /** @param {string | null} id */
  #conversationFor(id) {
    return new Conversation(this.#api, id, {
      onChange: () => this.changed(),
      onNews: (frame, item) => this.#news(frame, item),
    });
  }

  async #carryOn() {
    this.open((await this.#api.create({ continueFrom: this.conversation.id })).id);
  }

  /**
   * @param {Frame} frame
   * @param {Item | null} item
   */
  #news(frame, item) {
    this.#announcer.hear(frame, item);
    if (item?.kind !== "call") return;
    const name = WAITING.includes(item.row.state) ? "kizuna:tool-waiting" : PAGE_EVENTS.get(frame.event);
    if (name) this.#tell(name, structuredClone(item.row));
  }

  /** @param {string | null} id */
  #remember(id) {
    for (const store of [thisTab, thisBrowser]) store.set(this.#memory, id ?? "");
  }

  /**
   * @param {string} name
   * @param {object} detail
   */
  #tell(name, detail) {
    this.#page.host.dispatchEvent(new CustomEvent(name, { detail, bubbles: true, composed: true }));
  }

  /** @param {unknown} error */
  #complain(error) {
    const { templates } = this.#page;
    const signedOut = error instanceof Refused && error.signedOut;
    fill(this.#parts.problem, signedOut ? templates.say("signed-out") : templates.explain(error));
  }
}
