/** The assistant's routes. Streams use the WebSocket where it opens, and server-sent events elsewhere. */

import { Disconnected, Refused } from "./problems.js";
import { Socket } from "./socket.js";
import { readEvents } from "./sse.js";

/** @import { Frame } from "./rows.js" */

/** @typedef {{id: string, title: string, state: string, seq: number, updatedAt: string}} Summary */

/** @typedef {Record<string, string>} HeaderValues */

// Servers limit a frame's size, and one that is too large is answered by no stream, or by hanging up.
const LARGEST_FRAME = 50_000;
// A socket that a sleep or a change of network has cut still looks open.
const ANSWER_WITHIN = 15_000;

export class Api {
  /** @type {HeaderValues | (() => HeaderValues | Promise<HeaderValues>)} The page's own. */
  pageHeaders = {};
  #base;
  #headers;
  /** @type {Socket | null} */
  #socket;

  /**
   * @param {string} url
   * @param {HeaderValues} headers
   * @param {boolean} useSocket
   */
  constructor(url, headers, useSocket) {
    this.#base = new URL(url, location.href);
    this.#headers = headers;
    this.#socket = useSocket ? new Socket(this.#base) : null;
  }

  /** Whether each open stream takes one of the few connections that a browser allows for a host. */
  get streamsAreScarce() {
    return !this.#socket;
  }

  /**
   * @param {string | null} [page] An earlier page's `next`.
   * @returns {Promise<{results: Summary[], next: string | null}>}
   */
  list(page) {
    // Only the query is kept: behind a proxy the server may not know its own scheme or host.
    return this.#json("GET", `conversations/${page ? new URL(page).search : ""}`);
  }

  /** @returns {Promise<Summary>} */
  create(fields = {}) {
    return this.#json("POST", "conversations/", fields);
  }

  /**
   * @param {string} id
   * @returns {Promise<Summary>}
   */
  get(id) {
    return this.#json("GET", route(id));
  }

  /** @param {string} id */
  async delete(id) {
    await this.#fetch("DELETE", route(id));
  }

  /** @param {string} id */
  async stop(id) {
    await this.#fetch("POST", route(id, "stop/"), {});
  }

  /**
   * Resolves once the server has taken the message. What follows from it comes through `events`.
   * @param {string} id
   * @param {object} body
   * @param {(frame: Frame) => boolean} showsTaken
   */
  async send(id, body, showsTaken) {
    const timer = setTimeout(() => this.disconnect(), ANSWER_WITHIN);
    try {
      const frames = await this.#stream("POST", route(id, "messages/"), body, new AbortController().signal);
      for await (const frame of frames) {
        clearTimeout(timer);
        if (showsTaken(frame)) break;
      }
    } finally {
      clearTimeout(timer);
    }
  }

  /**
   * @param {string} id
   * @param {{after: number, follow: boolean}} query
   * @param {AbortSignal} signal
   */
  events(id, query, signal) {
    return this.#stream("GET", route(id, "events/"), query, signal);
  }

  disconnect() {
    this.#socket?.close();
  }

  /**
   * @param {"GET" | "POST"} method
   * @param {string} path
   * @param {any} body
   * @param {AbortSignal} signal
   */
  async #stream(method, path, body, signal) {
    const request = { method, path: new URL(path, this.#base).pathname, body, headers: await this.#allHeaders() };
    const fits = JSON.stringify(body).length <= LARGEST_FRAME;
    const overSocket = fits && (await this.#socket?.stream(request, signal));
    if (overSocket) return this.#checked(overSocket);
    const options = { signal, accept: "text/event-stream, application/json" };
    const response = await (method === "GET"
      ? this.#fetch(method, `${path}?${new URLSearchParams(body)}`, undefined, options)
      : this.#fetch(method, path, body, options));
    // The server is up and has never taken a socket, so it has none.
    if (fits && !this.#socket?.hasOpened) this.#socket = null;
    return this.#checked(readEvents(response));
  }

  /**
   * Passes frames on, and throws for a refusal or for a stream that is cut short.
   * @param {AsyncGenerator<Frame>} frames
   * @returns {AsyncGenerator<Frame>}
   */
  async *#checked(frames) {
    try {
      for await (const frame of frames) {
        if (frame.event === "error" && !frame.data.state) throw new Refused(frame.data);
        yield frame;
        if (frame.event === "done" || frame.event === "error") return;
      }
    } catch (error) {
      if (error instanceof Refused) throw error;
    }
    throw new Disconnected();
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   */
  async #json(method, path, body) {
    return (await this.#fetch(method, path, body)).json();
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object} [body]
   * @param {{signal?: AbortSignal, accept?: string}} [options]
   */
  async #fetch(method, path, body, { signal, accept = "application/json" } = {}) {
    const headers = await this.#allHeaders();
    const response = await fetch(new URL(path, this.#base), {
      method,
      signal,
      headers: { ...headers, Accept: accept, ...(body && { "Content-Type": "application/json" }) },
      body: body && JSON.stringify(body),
      cache: "no-store",
      redirect: "manual",
    }).catch(() => Promise.reject(new Disconnected()));
    if (!response.ok) throw await Refused.from(response);
    return response;
  }

  async #allHeaders() {
    const { pageHeaders } = this;
    return { ...this.#headers, ...(typeof pageHeaders === "function" ? await pageHeaders() : pageHeaders) };
  }
}

/** @param {string} id */
function route(id, rest = "") {
  return `conversations/${encodeURIComponent(id)}/${rest}`;
}
