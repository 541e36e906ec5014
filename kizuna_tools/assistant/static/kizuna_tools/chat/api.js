/** The assistant's routes. Streams use the WebSocket where it opens, and server-sent events elsewhere. */

import { Disconnected, Refused } from "./problems.js";
import { Socket } from "./socket.js";
import { readEvents } from "./sse.js";

/** @import { Feedback } from "./feedback.js" */
/** @import { Attachment } from "./files.js" */
/** @import { Http } from "./http.js" */
/** @import { Frame } from "./rows.js" */
/** @import { Session } from "./session.js" */

/** @typedef {{id: string, title: string, state: string, seq: number, updatedAt: string}} Summary */

// Servers limit a frame's size, and one that is too large is answered by no stream, or by hanging up.
const LARGEST_FRAME = 50_000;
// A socket that a sleep or a change of network has cut still looks open.
const ANSWER_WITHIN = 15_000;
const SOCKET_HEADERS = ["Accept-Language", "Authorization", "Kizuna-Device"];

export class Api {
  #session;
  /** @type {Socket | null} */
  #socket;
  #headersFitSocket = true;

  /**
   * @param {Http} http
   * @param {Session} session
   * @param {boolean} useSocket
   */
  constructor(http, session, useSocket) {
    this.http = http;
    this.#session = session;
    this.#socket = useSocket ? new Socket(http.base) : null;
  }

  /** Whether each open stream takes one of the few connections that a browser allows for a host. */
  get streamsAreScarce() {
    return !(this.#socket && this.#headersFitSocket);
  }

  /**
   * @param {{search?: string, page?: string | null}} [which] `page` is an earlier page's `next`.
   * @returns {Promise<{results: Summary[], next: string | null}>}
   */
  list({ search, page } = {}) {
    // Only the query is kept: behind a proxy the server may not know its own scheme or host.
    const query = page ? new URL(page).search : search ? `?${new URLSearchParams({ search })}` : "";
    return this.#json("GET", `conversations/${query}`);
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

  /**
   * @param {string} id
   * @param {string} title
   * @returns {Promise<Summary>}
   */
  rename(id, title) {
    return this.#json("PUT", route(id), { title });
  }

  /**
   * @param {string} id
   * @param {File} file
   * @param {AbortSignal} signal
   * @param {(fraction: number) => void} onProgress
   * @returns {Promise<Attachment>}
   */
  upload(id, file, signal, onProgress) {
    const form = new FormData();
    form.set("file", file);
    return this.#withRenewal(() => this.http.upload(route(id, "attachments/"), form, signal, onProgress));
  }

  /**
   * @param {string} id
   * @param {Attachment} attachment
   */
  async download(id, attachment) {
    return (await this.#fetch("GET", route(id, `attachments/${attachment.id}/`))).blob();
  }

  /**
   * @param {string} id
   * @param {Attachment} attachment One that no message has carried.
   */
  async discard(id, attachment) {
    await this.#fetch("DELETE", route(id, `attachments/${attachment.id}/`));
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
   * @param {string} id
   * @param {string[]} addresses
   * @returns {Promise<string[]>} Those that may be live links.
   */
  async liveLinks(id, addresses) {
    return (await this.#json("POST", route(id, "links/"), { addresses })).live;
  }

  /**
   * @param {string} id
   * @returns {Promise<Feedback[]>}
   */
  async listFeedback(id) {
    return (await this.#json("GET", route(id, "feedback/"))).results;
  }

  /**
   * @param {string} id
   * @param {Partial<Feedback>} feedback
   * @returns {Promise<Feedback>}
   */
  giveFeedback(id, feedback) {
    return this.#json("POST", route(id, "feedback/"), feedback);
  }

  /**
   * @param {string} id
   * @param {number} seq
   */
  async withdrawFeedback(id, seq) {
    await this.#fetch("DELETE", route(id, `feedback/${seq}/`));
  }

  /**
   * Resolves once the server has taken the message. What follows from it comes through `events`.
   * @param {string} id
   * @param {object} body
   * @param {(frame: Frame) => boolean} showsTaken
   */
  send(id, body, showsTaken) {
    return this.#withRenewal(async () => {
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
    });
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

  checkSession() {
    return this.#session.check();
  }

  /**
   * Whether a request that was refused for its sign-in can be sent again, with the one that the person has now.
   * @param {unknown} error
   */
  async canRenew(error) {
    const survives = await this.#session.survives(error);
    if (survives) this.disconnect();
    return survives;
  }

  /**
   * @param {"GET" | "POST"} method
   * @param {string} path
   * @param {any} body
   * @param {AbortSignal} signal
   */
  async #stream(method, path, body, signal) {
    const { headers } = await this.http.credentials();
    const request = { method, path: new URL(path, this.http.base).pathname, body, headers };
    // A frame may not set every header, since no proxy sees it.
    const allowed = [...SOCKET_HEADERS, ...Object.keys(this.http.csrf), ...this.#session.socketHeaders];
    this.#headersFitSocket = Object.keys(headers).every((name) => allowed.some((each) => each.toLowerCase() === name));
    const fits = this.#headersFitSocket && JSON.stringify(body).length <= LARGEST_FRAME;
    const overSocket = fits && (await this.#socket?.stream(request, signal));
    if (overSocket) return this.#checked(overSocket);
    const options = { signal, accept: "text/event-stream, application/json" };
    const response = await (method === "GET"
      ? this.http.fetch(method, `${path}?${new URLSearchParams(body)}`, undefined, options)
      : this.http.fetch(method, path, body, options));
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
   */
  #fetch(method, path, body) {
    return this.#withRenewal(() => this.http.fetch(method, path, body));
  }

  /**
   * Signing in again, as in another tab, leaves this one with an old CSRF token and an old socket.
   * @template T
   * @param {() => Promise<T>} request
   */
  async #withRenewal(request) {
    try {
      return await request();
    } catch (error) {
      if (!(await this.canRenew(error))) throw error;
      return request();
    }
  }
}

/** @param {string} id */
function route(id, rest = "") {
  return `conversations/${encodeURIComponent(id)}/${rest}`;
}
