/** One conversation: what it holds, and what the person can do to it. */

import { FeedbackStore } from "./feedback.js";
import { Follower, backOff } from "./follower.js";
import { Links } from "./links.js";
import { Disconnected, FilesRefused, Refused } from "./problems.js";
import { Transcript } from "./transcript.js";

/** @import { Api } from "./api.js" */
/** @import { Message } from "./composer.js" */
/** @import { Attachment } from "./files.js" */
/** @import { Link } from "./follower.js" */
/** @import { Frame, Row } from "./rows.js" */
/** @import { Item, Prompt } from "./transcript.js" */

const ATTEMPTS = 4;
// The statuses with which an upload is refused for the file itself.
const BAD_FILE = [400, 413, 415, 422];

export class Conversation {
  transcript = new Transcript();
  links = new Links(
    (addresses) => this.#api.liveLinks(/** @type {string} */ (this.id), addresses),
    () => this.#changed(),
  );
  /** @type {Link} */
  link = "connected";
  /** @type {Prompt | null} Sent, and not yet seen among the events. */
  pending = null;
  /** @type {Map<File, number> | null} While the files of `pending` are uploaded, the fraction of each that is. */
  progress = null;
  /** @type {Follower | null} */
  #follower = null;
  /** @type {number | null} The last event that was already there when the conversation was opened. */
  #historyEnd = null;
  /** @type {Promise<unknown>} */
  #sending = Promise.resolve();
  /** @type {Map<File, Attachment>} Uploaded for a message that the server has not taken yet. */
  #uploaded = new Map();
  #uploading = new AbortController();
  #closed = false;
  #api;
  #listener;

  /**
   * @param {Api} api
   * @param {string | null} id Null until the first prompt.
   * @param {object} listener
   * @param {() => void} listener.onChange
   * @param {(frame: Frame, item: Item | null) => void} listener.onNews An event that is not history.
   * @param {() => void} listener.onSuccess The server has taken something that the person did, or is back.
   * @param {() => Promise<object>} listener.aboutPage What goes with every message: `context` and `params`.
   */
  constructor(api, id, listener) {
    this.id = id;
    this.#api = api;
    this.#listener = listener;
    this.feedback = new FeedbackStore(api, () => /** @type {string} */ (this.id));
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
   * @param {Message} message
   * @param {string} id With the same id, sending again starts nothing.
   * @returns {Promise<boolean>} False if the upload of its files was cancelled.
   */
  async prompt(message, id) {
    const { signal } = (this.#uploading = new AbortController());
    this.pending = { kind: "prompt", text: message.text, files: message.files, id };
    const sending = new AbortController();
    if (message.files.length) {
      this.progress = new Map();
      addEventListener("beforeunload", (event) => event.preventDefault(), { signal: sending.signal });
      // The text then goes back into the box, whose draft survives a reload.
      addEventListener("pagehide", () => this.cancelUpload(), { signal: sending.signal });
    }
    this.#changed();
    try {
      await (this.#sending = this.#sendPrompt(message, id, signal));
      return true;
    } catch (error) {
      if (this.#hasPrompt(id)) return true;
      this.pending = null;
      if (signal.aborted && message.files.length) return false;
      throw error;
    } finally {
      sending.abort();
      this.progress = null;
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

  /** @param {{row: Row, approved: boolean}[]} said Each may also have a `version` and a `note`. */
  answerMany(said) {
    const ids = new Set(said.map(({ row }) => row.recordId));
    const answers = said.map(({ row: { recordId }, ...answer }) => ({ call: { recordId }, ...answer }));
    return this.#send({ answers }, ({ data }) => ids.has(data.recordId));
  }

  retry() {
    return this.#send({ retry: true, after: this.transcript.seq });
  }

  cancelUpload() {
    if (this.progress) this.#uploading.abort();
  }

  async stop() {
    this.cancelUpload();
    // A request that waits for an answer is not what the person meant to stop.
    if (this.progress && this.transcript.turn.state !== "running") return;
    // A Stop that overtook its prompt would find nothing to stop.
    await this.#sending.catch(() => {});
    if (this.id) await this.#api.stop(this.id);
    this.#listener.onSuccess();
    this.refresh();
  }

  /** @param {Attachment} attachment */
  download(attachment) {
    return this.#api.download(/** @type {string} */ (this.id), attachment);
  }

  refresh() {
    this.#follower?.refresh();
  }

  close() {
    this.#closed = true;
    this.#follower?.close();
  }

  /**
   * @param {Message} message
   * @param {string} promptId
   * @param {AbortSignal} signal
   */
  async #sendPrompt({ text, files }, promptId, signal) {
    if (!this.id) {
      this.id = (await this.#api.create()).id;
      this.#changed();
    }
    const ids = await this.#upload(this.id, files, signal);
    signal.throwIfAborted();
    this.progress = null;
    this.#changed();
    await this.#send({ prompt: text, promptId, after: this.transcript.seq, ...(ids.length && { attachments: ids }) });
    this.#uploaded.clear();
  }

  /**
   * Upload a message's files and return their ids. A message that is sent again uploads only what is missing.
   * @param {string} id
   * @param {File[]} files
   * @param {AbortSignal} signal
   */
  async #upload(id, files, signal) {
    for (const [file, attachment] of this.#uploaded) {
      if (!files.includes(file) && this.#uploaded.delete(file)) this.#api.discard(id, attachment).catch(() => {});
    }
    const refusals = new Map();
    for (const file of files) {
      const onProgress = (/** @type {number} */ fraction) => {
        this.progress?.set(file, fraction);
        this.#changed();
      };
      try {
        if (!this.#uploaded.has(file)) this.#uploaded.set(file, await this.#api.upload(id, file, signal, onProgress));
        onProgress(1);
      } catch (error) {
        if (!(error instanceof Refused && BAD_FILE.includes(error.status))) throw error;
        refusals.set(file, error);
      }
    }
    if (refusals.size) throw new FilesRefused(refusals);
    return files.map((file) => this.#uploaded.get(file)?.id);
  }

  /**
   * The server takes a prompt or an answer once, so one that may have been lost is sent again.
   * @param {object} body
   * @param {(frame: Frame) => boolean} showsTaken
   */
  async #send(body, showsTaken = () => true) {
    const id = /** @type {string} */ (this.id);
    const whole = { ...body, ...(await this.#listener.aboutPage()) };
    try {
      for (let attempt = 1; ; attempt++) {
        try {
          await this.#api.send(id, whole, showsTaken);
          return this.#listener.onSuccess();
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
        this.#historyEnd ??= (await Promise.all([this.#api.get(id), this.feedback.load()]))[0].seq;
        return this.#api.events(id, { after: this.transcript.seq, follow }, signal);
      },
      expectsNews: () => ["running", "waiting"].includes(this.transcript.turn.state),
      onFrame: (frame) => this.#receive(frame),
      onLink: (link) => {
        if (link === "connected" && this.link === "reconnecting") this.#listener.onSuccess();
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
    if (this.transcript.seq > known) {
      // By the next change of a turn's state, the server has stored every prompt and result before it.
      if (frame.event !== "tool_error" && frame.data.state) this.links.review();
      this.#listener.onNews(frame, item);
    }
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
