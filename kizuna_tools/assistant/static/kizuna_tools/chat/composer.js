/** The message box, with Send and Stop. A draft survives a reload. */

import { thisTab } from "./storage.js";

/** @import { Parts } from "./templates.js" */

export class Composer {
  #parts;
  #key;
  #busy = false;

  /**
   * @param {Parts} parts
   * @param {string} key Where the draft is kept.
   * @param {{send: (text: string) => void, stop: () => void}} actions
   */
  constructor(parts, key, { send, stop }) {
    this.#parts = parts;
    this.#key = key;
    const { composer, box } = parts;
    this.#write(box.value || (thisTab.get(key) ?? ""));
    box.addEventListener("input", () => this.#edited());
    box.addEventListener("keydown", (/** @type {KeyboardEvent} */ event) => {
      // Enter also confirms a word in an input method. Safari reports that only by this key code.
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.keyCode === 229) return;
      event.preventDefault();
      composer.requestSubmit();
    });
    composer.addEventListener("submit", (/** @type {Event} */ event) => {
      event.preventDefault();
      const text = box.value.trim();
      if (!text || this.#busy) return;
      this.#write("");
      send(text);
    });
    parts.stop.addEventListener("click", (/** @type {MouseEvent} */ { detail }) => {
      // Stop takes Send's place, so the second half of a double click lands here.
      if (detail < 2) stop();
    });
  }

  /** @param {boolean} busy */
  set busy(busy) {
    this.#busy = busy;
    const { send, stop, box } = this.#parts;
    if ((busy ? send : stop).matches(":focus")) box.focus();
    send.hidden = busy;
    stop.hidden = !busy;
  }

  /**
   * Give back a message that was not sent, before whatever has been typed since.
   * @param {string} text
   */
  restore(text) {
    this.#write([text, this.#parts.box.value].filter(Boolean).join("\n"));
  }

  /** @param {string} text */
  #write(text) {
    this.#parts.box.value = text;
    this.#edited();
  }

  #edited() {
    const { box, send } = this.#parts;
    thisTab.set(this.#key, box.value || null);
    send.ariaDisabled = String(!box.value.trim());
    // The stylesheet sizes the box to this copy of its text.
    box.parentElement.dataset.text = box.value;
  }
}
