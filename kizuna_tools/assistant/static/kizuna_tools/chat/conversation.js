/** One conversation: what it holds, and what the person can do to it. */

import { Follower, backOff } from "./follower.js";
import { Disconnected } from "./problems.js";
import { Transcript } from "./transcript.js";

/** @import { Api } from "./api.js" */
/** @import { Link } from "./follower.js" */
/** @import { Frame, Row } from "./rows.js" */
/** @import { Item, Prompt } from "./transcript.js" */

const ATTEMPTS = 4;

export class Conversation {
  transcript = new Transcript();
  /** @type {Link} */
  link = "connected";
  /** @type {Prompt | null} Sent, and not yet seen among the events. */
  pending = null;
  /** @type {Follower | null} */
  #follower = null;
  /** @type {number | null} The last event that was already there when the conversation was opened. */
  #historyEnd = null;
  /** @type {Promise<unknown>} */
  #sending = Promise.resolve();
  #closed = false;
  #api;
  #listener;

  /**
   * @param {Api} api
   * @param {string | null} id Null until the first prompt.
   * @param {object} listener
   * @param {() => void} listener.onChange
   * @param {(frame: Frame, item: Item | null) => void} listener.onNews An event that is not history.
   */
  constructor(api, id, listener) {
    this.id = id;
    this.#api = api;
    this.#listener = listener;
    if (id) this.#follow(id);
    else this.#historyEnd = 0;
  }

  get loaded() {
    return this.#historyEnd !== null && this.transcript.seq >= this.#historyEnd;
  }

  get busy() {
    return this.pending !== null || this.transcript.turn.state === "running";
  }

  /**
   * @param {string} text
   * @param {string} id With the same id, sending again starts nothing.
   */
  async prompt(text, id) {
    this.pending = { kind: "prompt", text, id };
    this.#changed();
    try {
      await (this.#sending = this.#sendPrompt(text, id));
    } catch (error) {
      if (this.#hasPrompt(id)) return;
      this.pending = null;
      throw error;
    } finally {
      this.#changed();
    }
  }

  /**
   * @param {Row} row
   * @param {object} answer
   */
  answer({ id, name, recordId }, answer) {
    // The stream also tells of the turn's other calls, which says nothing of whether this answer stands.
    const concernsCall = (/** @type {Frame} */ { data }) => data.id === id && data.name === name;
    return this.#send({ answer: { call: { recordId }, ...answer } }, concernsCall);
  }

  retry() {
    return this.#send({ retry: true, after: this.transcript.seq });
  }

  async stop() {
    // A Stop that overtook its prompt would find nothing to stop.
    await this.#sending.catch(() => {});
    if (this.id) await this.#api.stop(this.id);
    this.refresh();
  }

  refresh() {
    this.#follower?.refresh();
  }

  close() {
    this.#closed = true;
    this.#follower?.close();
  }

  /**
   * @param {string} prompt
   * @param {string} promptId
   */
  async #sendPrompt(prompt, promptId) {
    if (!this.id) {
      this.id = (await this.#api.create()).id;
      this.#changed();
    }
    await this.#send({ prompt, promptId, after: this.transcript.seq });
  }

  /**
   * The server takes a prompt or an answer once, so one that may have been lost is sent again.
   * @param {object} body
   * @param {(frame: Frame) => boolean} showsTaken
   */
  async #send(body, showsTaken = () => true) {
    const id = /** @type {string} */ (this.id);
    try {
      for (let attempt = 1; ; attempt++) {
        try {
          return await this.#api.send(id, body, showsTaken);
        } catch (error) {
          if (!(error instanceof Disconnected) || attempt === ATTEMPTS) throw error;
          await new Promise((resolve) => setTimeout(resolve, backOff(attempt)));
        }
      }
    } finally {
      if (this.#follower) this.refresh();
      else if (!this.#closed) this.#follow(id);
    }
  }

  /** @param {string} id */
  #follow(id) {
    this.#follower = new Follower(this.#api, {
      open: async (signal, follow) => {
        this.#historyEnd ??= (await this.#api.get(id)).seq;
        return this.#api.events(id, { after: this.transcript.seq, follow }, signal);
      },
      expectsNews: () => ["running", "waiting"].includes(this.transcript.turn.state),
      onFrame: (frame) => this.#receive(frame),
      onLink: (link) => {
        this.link = link;
        this.#changed();
      },
    });
  }

  /** @param {Frame} frame */
  #receive(frame) {
    const known = Math.max(this.transcript.seq, this.#historyEnd ?? 0);
    const item = this.transcript.add(frame);
    if (this.pending && this.#hasPrompt(this.pending.id)) this.pending = null;
    if (this.transcript.seq > known) this.#listener.onNews(frame, item);
    this.#changed();
  }

  /** @param {string | undefined} id */
  #hasPrompt(id) {
    return this.transcript.items.some((item) => item.kind === "prompt" && item.id === id);
  }

  #changed() {
    if (!this.#closed) this.#listener.onChange();
  }
}
