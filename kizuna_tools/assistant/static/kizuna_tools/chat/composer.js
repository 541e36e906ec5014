/** The message box, with its files, Send and Stop. A draft's text survives a reload. */

import { FileTray } from "./files.js";
import { thisTab } from "./storage.js";
import { fill } from "./templates.js";

/** @import { Session } from "./session.js" */
/** @import { Parts, Templates } from "./templates.js" */

/** @typedef {{text: string, files: File[]}} Message */

export class Composer {
  /** @type {string | null} Where the draft is kept. */
  #key = null;
  #busy = false;
  #parts;
  #actions;

  /**
   * @param {Parts} parts
   * @param {Templates} templates
   * @param {Session} session
   * @param {object} actions
   * @param {(message: Message) => void} actions.send
   * @param {() => void} actions.stop
   * @param {() => string} actions.warning What a new message would put an end to, if anything.
   */
  constructor(parts, templates, session, actions) {
    this.#parts = parts;
    this.#actions = actions;
    this.tray = new FileTray(parts, templates, session, () => this.#edited());
    const { box, send, stop, sendAnyway } = parts;
    this.#edited();
    box.addEventListener("input", () => this.#edited());
    box.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
      // Enter also confirms a word in an input method. Safari reports that only by this key code.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
      event.preventDefault();
      if (!event.repeat) this.#submit();
    });
    // The second half of a double click would land on Stop, which takes Send's place, or pass over a warning.
    for (const [button, press] of [[send, () => this.#submit()], [sendAnyway, () => this.#submit()], [stop, actions.stop]]) {
      button.addEventListener("click", (/** @type {MouseEvent} */ event) => {
        event.preventDefault();
        if (event.detail < 2) press();
      });
    }
  }

  /**
   * Go over to this person's draft. What was typed before anybody was known to be signed in stays.
   * @param {string} key
   */
  useDraft(key) {
    if (key === this.#key) return;
    const typed = this.#key ? { text: "", files: [] } : this.#message;
    this.#key = key;
    this.#write({ ...typed, text: typed.text || (thisTab.get(key) ?? "") });
  }

  /** @param {boolean} busy */
  update(busy) {
    this.#busy = busy;
    const { send, stop, box, warning } = this.#parts;
    if ((busy ? send : stop).matches(":focus")) box.focus();
    send.hidden = busy;
    stop.hidden = !busy;
    if (!warning.hidden) this.warn(this.#actions.warning());
  }

  /**
   * Give back a message that was not sent, before whatever has been typed since.
   * @param {Message} message
   */
  restore({ text, files }) {
    const since = this.#message;
    const texts = new Set([text, since.text].filter(Boolean));
    this.#write({ text: [...texts].join("\n"), files: [...files, ...since.files] });
  }

  /** @param {string} text While this is shown, the next Send goes ahead. */
  warn(text) {
    const { warning, warningMessage, box } = this.#parts;
    if (!text && warning.matches(":focus-within")) box.focus();
    warning.hidden = !text;
    fill(warningMessage, text);
  }

  get #message() {
    return { text: this.#parts.box.value, files: this.tray.files };
  }

  #submit() {
    const { text, files } = this.#message;
    if (!(text.trim() || files.length) || this.#busy) return;
    const warning = this.#actions.warning();
    if (warning && this.#parts.warning.hidden) return this.warn(warning);
    this.#write({ text: "", files: [] });
    this.#actions.send({ text: text.trim(), files });
  }

  /** @param {Message} message */
  #write({ text, files }) {
    this.#parts.box.value = text;
    this.tray.files = files;
  }

  #edited() {
    const { box, send } = this.#parts;
    if (this.#key) thisTab.set(this.#key, box.value || null);
    send.ariaDisabled = String(!box.value.trim() && !this.tray.files.length);
    // The stylesheet sizes the box to this copy of its text.
    box.parentElement.dataset.text = box.value;
    this.warn("");
  }
}
