/** Thumbs under a reply, with a comment and the choice to share the conversation. */

import { attempt, fill, onEscape } from "./templates.js";

/** @import { Api } from "./api.js" */
/** @import { Templates } from "./templates.js" */

/** @typedef {{seq: number, rating: "up" | "down", comment: string, share: boolean}} Feedback */

/** The feedback on one conversation's replies, as the server has it. A reply goes by its prompt's number. */
export class FeedbackStore {
  /** @type {Map<number, Feedback>} */
  given = new Map();
  #api;
  #id;

  /**
   * @param {Api} api
   * @param {() => string} id
   */
  constructor(api, id) {
    this.#api = api;
    this.#id = id;
  }

  async load() {
    this.given = new Map((await this.#api.listFeedback(this.#id())).map((each) => [each.seq, each]));
  }

  /**
   * @param {number} seq
   * @param {Partial<Feedback>} changes
   */
  async change(seq, changes) {
    // Another tab may have stopped sharing, which a change of the rating must not undo.
    if (this.given.has(seq) && !("share" in changes)) await this.load();
    this.given.set(seq, await this.#api.giveFeedback(this.#id(), { ...this.given.get(seq), ...changes, seq }));
  }

  /** @param {number} seq */
  async withdraw(seq) {
    await this.#api.withdrawFeedback(this.#id(), seq);
    this.given.delete(seq);
  }
}

/**
 * A thumb is stored as soon as it is pressed, and pressing it again takes all of the feedback back.
 * @param {number} seq
 * @param {FeedbackStore} store
 * @param {Templates} templates
 * @param {HTMLElement[]} otherButtons
 */
export function feedbackView(seq, store, templates, otherButtons) {
  const parts = templates.clone("feedback");
  const { root, buttons, form, comment, share, edit, status } = parts;
  buttons.prepend(...otherButtons);

  function update() {
    const given = store.given.get(seq);
    for (const rating of ["up", "down"]) parts[rating].ariaPressed = String(given?.rating === rating);
    form.hidden ||= !given;
    edit.hidden = !given || !form.hidden;
    fill(status, given && templates.say(given.share ? "feedbackShared" : "feedbackSent"));
  }

  function open() {
    const given = store.given.get(seq);
    comment.value = given?.comment ?? "";
    share.checked = given?.share ?? false;
    form.hidden = false;
    update();
    form.scrollIntoView({ block: "nearest" });
  }

  function close() {
    form.hidden = true;
    update();
    edit.focus();
  }

  for (const rating of /** @type {const} */ (["up", "down"])) {
    async function press() {
      await (store.given.get(seq)?.rating === rating ? store.withdraw(seq) : store.change(seq, { rating }));
      if (form.hidden) open();
      else update();
    }
    parts[rating].addEventListener("click", () => attempt(parts, templates, press));
  }
  edit.addEventListener("click", () => {
    open();
    comment.focus();
  });
  parts.cancel.addEventListener("click", close);
  onEscape(form, close);
  form.addEventListener("submit", (/** @type {Event} */ event) => {
    event.preventDefault();
    attempt(parts, templates, () => store.change(seq, { comment: comment.value, share: share.checked }).then(close));
  });
  return { root, update };
}
