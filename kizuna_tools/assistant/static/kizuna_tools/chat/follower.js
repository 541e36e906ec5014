/** Keep one stream of a conversation's events open, whatever the network does. */

import { Disconnected, Refused } from "./problems.js";

/** @import { Api } from "./api.js" */
/** @import { Frame } from "./rows.js" */

/** @typedef {"connected" | "reconnecting" | "gone"} Link */

// For a server that cannot hold an idle stream open.
const POLL = { expecting: 3000, idle: 10_000, hidden: 20_000 };
// A connection that a sleep or a change of network has cut is silent, and nothing more.
const SILENCE = 45_000;

/**
 * Milliseconds to wait. The jitter keeps every tab from coming back at once after a deploy.
 * @param {number} failures
 */
export function backOff(failures) {
  return Math.min(250 * 2 ** failures, 15000) * (0.5 + Math.random() / 2);
}

export class Follower {
  #attempt = new AbortController();
  #closed = false;
  #failures = 0;
  #api;
  #listener;

  /**
   * @param {Api} api
   * @param {object} listener
   * @param {(signal: AbortSignal, follow: boolean) => Promise<AsyncIterable<Frame>>} listener.open
   * @param {() => boolean} listener.expectsNews
   * @param {(frame: Frame) => void} listener.onFrame
   * @param {(link: Link) => void} listener.onLink
   */
  constructor(api, listener) {
    this.#api = api;
    this.#listener = listener;
    this.#run();
  }

  /** Open the stream again now. */
  refresh() {
    this.#attempt.abort();
  }

  close() {
    this.#closed = true;
    this.#attempt.abort();
  }

  async #run() {
    while (!this.#closed) {
      const { signal } = (this.#attempt = new AbortController());
      const pause = await this.#read(signal).catch((error) => (signal.aborted ? 0 : this.#failed(error)));
      if (signal.aborted) continue;
      await new Promise((resolve) => {
        signal.addEventListener("abort", resolve);
        if (pause !== null) setTimeout(resolve, pause);
      });
    }
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    // A few idle tabs in the background would take every connection to the site.
    const follow = !(document.hidden && this.#api.streamsAreScarce);
    const frames = await this.#listener.open(signal, follow);
    const opened = Date.now();
    if (!signal.aborted) this.#listener.onLink("connected");
    let heard = opened;
    const watch = setInterval(() => {
      if (Date.now() - heard < SILENCE || !this.#listener.expectsNews()) return;
      this.#api.disconnect();
      this.refresh();
    }, SILENCE / 3);
    try {
      for await (const frame of frames) {
        // Never two streams at once: a replay joins deltas, so their texts could overlap.
        if (signal.aborted) break;
        this.#failures = 0;
        heard = Date.now();
        this.#listener.onFrame(frame);
      }
    } finally {
      clearInterval(watch);
      if (Date.now() - opened > 10000) this.#failures = 0;
    }
    if (this.#listener.expectsNews()) return POLL.expecting;
    return document.hidden ? POLL.hidden : POLL.idle;
  }

  /**
   * @param {unknown} error
   * @returns {Promise<number | null>} How long to wait, or null to wait for `refresh`.
   */
  async #failed(error) {
    if (error instanceof Refused && error.status === 404) {
      // Somebody else who has just signed in cannot find it either. Learning of them closes the conversation.
      await this.#api.checkSession().catch(() => {});
      this.#listener.onLink("gone");
      return null;
    }
    // If the person has signed out or changed, this closes the conversation.
    await this.#api.canRenew(error).catch(() => {});
    if (!(error instanceof Refused || error instanceof Disconnected)) reportError(error);
    // One dropped stream is routine, such as a proxy's time limit, and not worth a warning.
    if (this.#failures > 0) this.#listener.onLink("reconnecting");
    return backOff(this.#failures++);
  }
}
