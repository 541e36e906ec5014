/** Joins the signed-in person's open conversation to what is on screen. */

import { Announcer } from "./announcer.js";
import { Api } from "./api.js";
import { Appearance } from "./appearance.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { deviceName, wireName } from "./device.js";
import { resizeEmbed } from "./embed.js";
import { Handlers } from "./handlers.js";
import { History } from "./history.js";
import { Http } from "./http.js";
import { Launcher } from "./launcher.js";
import { LogView } from "./log-view.js";
import { aboutPage } from "./options.js";
import { FilesRefused } from "./problems.js";
import { WAITING } from "./rows.js";
import { stickToEnd } from "./scroll.js";
import { Session } from "./session.js";
import { thisBrowser, thisTab } from "./storage.js";
import { Templates, attempt, fill, focusComposer, partsOf } from "./templates.js";
import { stateOf } from "./transcript.js";

/** @import { Page } from "./call-view.js" */
/** @import { Message } from "./composer.js" */
/** @import { Options } from "./options.js" */
/** @import { Frame } from "./rows.js" */
/** @import { Item } from "./transcript.js" */

const PAGE_EVENTS = new Map([
  ["tool_result", "kizuna:tool-result"],
  ["tool_error", "kizuna:tool-error"],
]);
// What a new message does to a call in each state. The greatest loss comes first.
const WARNINGS = Object.entries({
  "needs-approver": "warnApprover",
  approved: "warnAction",
  "needs-approval": "warnAsking",
  "action-required": "warnAction",
});

export class Panel {
  /** @type {Conversation} */
  #conversation;
  /** @type {Page} */
  #page;
  #options;
  #parts;
  #session;
  #api;
  #appearance;
  #launcher;
  #log;
  #composer;
  #history;
  #announcer;
  #scrollToEnd;
  #drawing = false;
  #connected = false;
  /** @type {string | null | undefined} A conversation that the page opened before the person was known. */
  #wanted;
  /** @type {string | null} The conversation that the page was last told of. */
  #toldId = null;
  /** @type {string | null | undefined} The person that the page knows of. */
  #toldPerson;
  /** @type {{message: Message, id: string, error: unknown} | null} A prompt that may have arrived, although sending it failed. */
  #unsent = null;

  /**
   * @param {HTMLElement} host With the markup in its shadow root.
   * @param {URL} base
   * @param {Options} options
   * @param {Page["views"]} views
   */
  constructor(host, base, options, views) {
    const root = /** @type {ShadowRoot} */ (host.shadowRoot);
    const setting = (/** @type {string} */ name) => host.getAttribute(name) || host.dataset[name];
    const templates = new Templates(root);
    // A page that is restored from a copy, as Turbo does, still holds what its last element drew.
    for (const list of root.querySelectorAll(".log, .files, .entries ul, .allowed")) list.replaceChildren();
    for (const drawn of host.querySelectorAll(":scope > [slot^='result-']")) drawn.remove();
    const parts = (this.#parts = partsOf(root));
    this.#options = options;

    const http = new Http(host, base, options, templates.language);
    const device = (http.device = wireName(setting("device") || deviceName()));
    const { csrfHeader, csrfToken, person } = host.hasAttribute("src") ? /** @type {DOMStringMap} */ ({}) : host.dataset;
    if (csrfHeader && csrfToken) http.csrf = { [csrfHeader]: csrfToken };
    this.#session = new Session(http, () => this.#resume());
    this.#session.person = this.#toldPerson = person || undefined;
    this.#api = new Api(http, this.#session, setting("transport") !== "sse" && "WebSocket" in window);

    const handlers = new Handlers(templates, options.handlers);
    this.#page = { host, templates, device, renderers: options.renderers, handlers, views };
    this.#conversation = this.#conversationFor(null);
    this.#log = new LogView(parts, this.#page);
    this.#announcer = new Announcer(parts.announcer, templates);
    this.#appearance = new Appearance(host, parts, templates);
    this.#launcher = new Launcher(host, parts, `expanded:${base}`);
    this.#scrollToEnd = stickToEnd(parts.scroller, parts.column, parts.toEnd);
    this.#composer = new Composer(parts, templates, this.#session, {
      send: (message) => this.#sendTyped(message),
      stop: () => this.stop(),
      warning: () => this.#warning,
    });
    this.#history = new History(parts, templates, this.#api, this);
    this.#listen();
  }

  get conversationId() {
    return this.#conversation.id;
  }

  get prompts() {
    return this.#appearance.prompts;
  }

  /** @param {AbortSignal} signal Aborts when the element leaves its page. */
  connect(signal) {
    const refresh = () => this.#conversation.refresh();
    addEventListener("message", (message) => resizeEmbed(this.#parts.root, message), { signal });
    addEventListener("offline", () => this.#api.disconnect(), { signal });
    addEventListener("online", refresh, { signal });
    document.addEventListener("visibilitychange", refresh, { signal });
    signal.addEventListener("abort", () => {
      this.#connected = false;
      this.#conversation.close();
      this.#api.disconnect();
    });
    this.#connected = true;
    this.showOptions();
    this.#session.watch(signal);
    if (this.#session.person !== undefined) this.#resume();
    this.#checkSession();
  }

  /** Ask again for whatever was refused, with the credentials of this moment. */
  reconnect() {
    this.#checkSession();
    if (this.#conversation.link !== "connected") this.#conversation.refresh();
  }

  showOptions() {
    this.#appearance.update(this.#options.prompts);
    this.#launcher.update();
  }

  /** @param {string | null} id */
  open(id) {
    if (!this.#session.person) return void (this.#wanted = id);
    this.#remember(id);
    this.#show(id);
  }

  /** @param {string} id Of a conversation that no longer exists. */
  deleted(id) {
    if (id === this.conversationId) this.open(null);
    this.#tell("kizuna:conversation-deleted", { id });
  }

  /**
   * @param {Message} message
   * @param {{warn?: boolean}} [options] With `warn`, a message that would close a waiting call goes into the box.
   * @returns {Promise<boolean>} Whether the server took it. If not, the chat says why.
   */
  async send(message, { warn } = {}) {
    if (!this.#session.person && !(await this.#checkSession())) return false;
    const conversation = this.#conversation;
    if (conversation.pending || !(message.text.trim() || message.files.length)) return false;
    if (warn && this.#warning) {
      this.#composer.restore(message);
      this.#composer.warn(this.#warning);
      return false;
    }
    const refusal = message.files.map((file, others) => this.#composer.tray.refusal(file, others)).find(Boolean);
    fill(this.#parts.problem, refusal);
    if (refusal) return false;

    const unsent = this.#unsent;
    const id = unsent && isSame(unsent.message, message) ? unsent.id : crypto.getRandomValues(new Uint32Array(3)).join("-");
    this.#unsent = null;
    this.#page.handlers.noteSent(id);
    this.#scrollToEnd();
    try {
      return await conversation.prompt(message, id);
    } catch (error) {
      this.#unsent = { message, id, error };
      if (!(error instanceof FilesRefused)) this.#complain(error);
      else fill(this.#parts.problem, [...error.refusals.values()].map((each) => this.#page.templates.explain(each)).join("\n"));
      return false;
    }
  }

  stop() {
    return this.#conversation.stop().catch((error) => this.#complain(error));
  }

  changed() {
    const conversation = this.#conversation;
    if (conversation.link === "gone" && conversation.id) return this.deleted(conversation.id);
    if (conversation.id !== this.#toldId) {
      this.#remember((this.#toldId = conversation.id));
      this.#tell("kizuna:conversation", { id: conversation.id });
    }
    this.#composer.update(conversation.loaded && conversation.busy);
    // Handlers do not wait for a frame, which a tab in the background never gets.
    this.#page.handlers.runWaiting(conversation);
    if (this.#drawing) return;
    this.#drawing = true;
    requestAnimationFrame(() => {
      const { templates } = this.#page;
      this.#drawing = false;
      this.#log.show(this.#conversation);
      this.#launcher.badge = this.#warning && templates.say("conversation-waiting");
      fill(this.#parts.link, templates.say(this.#conversation.link));
      this.#parts.signIn.hidden = this.#session.person !== null;
    });
  }

  #listen() {
    const parts = this.#parts;
    const { templates } = this.#page;
    const ending = { root: parts.ending, problem: parts.problem };
    parts.retry.addEventListener("click", () => attempt(ending, templates, () => this.#conversation.retry()));
    parts.carryOn.addEventListener("click", () => attempt(ending, templates, () => this.#carryOn()));
    parts.newChat.addEventListener("click", () => {
      this.open(null);
      parts.box.focus();
    });
    parts.offers.addEventListener("click", (/** @type {Event} */ { target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.send({ text: target.textContent ?? "", files: [] });
      focusComposer(parts);
    });
    parts.showWaiting.addEventListener("click", () => {
      this.#composer.warn("");
      // Not one of its buttons, which the next Enter would press.
      const call = parts.log.querySelector(".call:has(.card)");
      call?.querySelector("summary").focus({ preventScroll: true });
      call?.scrollIntoView({ block: "nearest" });
    });
  }

  /** @returns {Promise<boolean>} Whether somebody is signed in. If not, the chat says why. */
  async #checkSession() {
    try {
      await this.#session.check();
      if (!this.#session.person) this.#complain(null);
    } catch (error) {
      // Once the person is known, it is the conversation that tells of a lost connection.
      if (!this.#session.person) this.#complain(error);
      this.changed();
    }
    return Boolean(this.#session.person);
  }

  /** Go back to where the person was in this tab, else in this browser, else to a conversation that needs them. */
  async #resume() {
    if (!this.#connected) return;
    const { person } = this.#session;
    // A socket keeps the cookies that it opened with.
    this.#api.disconnect();
    this.#history.close();
    this.#unsent = null;
    if (this.#toldPerson !== undefined && this.#toldPerson !== person) this.#tell("kizuna:person", { id: person });
    this.#toldPerson = person;
    if (!person) {
      this.#show(null);
      return this.#complain(null);
    }
    this.#composer.useDraft(this.#key("draft"));
    const key = this.#key("conversation");
    const remembered = this.#wanted === undefined ? (thisTab.get(key) ?? thisBrowser.get(key)) : (this.#wanted ?? "");
    this.#wanted = undefined;
    this.#show(remembered || null);
    if (remembered !== null) return;
    const blank = this.#conversation;
    const untouched = () => this.#conversation === blank && !blank.id && !blank.busy;
    try {
      const [latest] = (await this.#api.list()).results;
      if (untouched() && ["waiting", "running"].includes(latest?.state)) this.open(latest.id);
    } catch (error) {
      if (untouched()) this.#complain(error);
    }
  }

  /** @param {Message} message */
  async #sendTyped(message) {
    const { person } = this.#session;
    if (await this.send(message)) return;
    const now = this.#session.person;
    if (person && now && person !== now) return;
    this.#composer.restore(message);
    const error = this.#unsent?.message === message && this.#unsent.error;
    if (!(error instanceof FilesRefused)) return;
    for (const [file, refusal] of error.refusals) this.#composer.tray.showRefusal(file, refusal);
    fill(this.#parts.problem, this.#page.templates.say("filesRefused"));
  }

  get #warning() {
    const conversation = this.#conversation;
    if (!conversation.loaded) return "";
    const asking = conversation.transcript.calls.filter((call) => !this.#page.handlers.runsHere(conversation, call));
    const states = new Set(asking.map(stateOf));
    return this.#page.templates.say(WARNINGS.find(([state]) => states.has(state))?.[1] ?? "");
  }

  /** @param {string | null} id */
  #show(id) {
    this.#conversation.close();
    this.#conversation = this.#conversationFor(id);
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
      onSuccess: () => fill(this.#parts.problem, ""),
      aboutPage: () => aboutPage(this.#page.host, this.#options),
    });
  }

  async #carryOn() {
    this.open((await this.#api.create({ continueFrom: this.#conversation.id })).id);
  }

  /**
   * @param {Frame} frame
   * @param {Item | null} item
   */
  #news(frame, item) {
    if (item?.kind === "call" && item.repeated) return;
    this.#announcer.hear(frame, item);
    // Such as another tab's message: the conversation has moved on from what went wrong here.
    if (frame.event === "prompt") fill(this.#parts.problem, "");
    if (item?.kind !== "call") return;
    const name = WAITING.includes(item.row.state) ? "kizuna:tool-waiting" : PAGE_EVENTS.get(frame.event);
    if (name) this.#tell(name, structuredClone(item.row));
  }

  /**
   * Keeps what the browser remembers apart, by assistant and person.
   * @param {string} name
   */
  #key(name) {
    const { base, isCrossOrigin } = this.#api.http;
    return `${name}:${isCrossOrigin ? base : base.pathname}:${this.#session.person}`;
  }

  /** @param {string | null} id */
  #remember(id) {
    if (!this.#session.person) return;
    for (const store of [thisTab, thisBrowser]) store.set(this.#key("conversation"), id ?? "");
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
    fill(this.#parts.problem, this.#session.person === null ? templates.say("signed-out") : templates.explain(error));
  }
}

/**
 * @param {Message} one
 * @param {Message} other
 */
function isSame(one, other) {
  const sameFiles = one.files.length === other.files.length && one.files.every((file) => other.files.includes(file));
  return one.text === other.text && sameFiles;
}
