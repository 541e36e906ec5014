/** Who is signed in. That can change under an open page: in another tab, or when the page gives other headers. */

import { Disconnected, Refused } from "./problems.js";
import { thisBrowser } from "./storage.js";

/** @import { Http } from "./http.js" */

const CHECK_EVERY = 60_000;
const ANSWER_WITHIN = 15_000;

/** @returns {[EventTarget, string][]} The moments at which the network or the sign-in may have changed. */
export function reconnectEvents() {
  return [[window, "online"], [window, "focus"], [document, "visibilitychange"]];
}

export class Session {
  /** @type {string | null | undefined} Null for nobody, and undefined until it is known. */
  person;
  /** @type {string[]} The project's own headers that a socket's frame may set. */
  socketHeaders = [];
  /** @type {{bytes: number, count: number}} For the attachments of one message. */
  limits = { bytes: Infinity, count: Infinity };
  /** @type {Promise<void>} */
  #latest = Promise.resolve();
  #hasAnswered = false;
  #http;
  #onChange;
  #key;

  /**
   * @param {Http} http
   * @param {() => void} onChange Called when `person` has changed.
   */
  constructor(http, onChange) {
    this.#http = http;
    this.#onChange = onChange;
    this.#key = `person:${http.base}`;
  }

  /** @param {AbortSignal} signal */
  watch(signal) {
    const check = () => document.hidden || this.check().catch(() => {});
    for (const [target, name] of reconnectEvents()) target.addEventListener(name, check, { signal });
    thisBrowser.watch(this.#key, () => this.check().catch(() => {}), signal);
    const timer = setInterval(check, CHECK_EVERY);
    signal.addEventListener("abort", () => clearInterval(timer));
  }

  /**
   * Ask the server, which also renews the CSRF token. Of checks that overlap, the last one counts.
   * @returns {Promise<void>}
   */
  check() {
    /** @type {Promise<void>} */
    const mine = this.#ask().then((session) => (mine === this.#latest ? this.#take(session) : this.#latest));
    return (this.#latest = mine);
  }

  /**
   * Whether a refused request is worth sending again: the same person has signed in anew.
   * @param {unknown} error
   */
  async survives(error) {
    const { person } = this;
    if (!(error instanceof Refused && error.signedOut)) return false;
    await this.check();
    return Boolean(person) && person === this.person;
  }

  /** @param {any} session */
  #take(session) {
    if (session) {
      this.#http.csrf = session.csrf;
      this.socketHeaders = session.socketHeaders;
      this.limits = session.attachments;
    }
    const person = session?.person ?? null;
    // Other tabs hear of a change to this value.
    if (person !== this.person || !this.#hasAnswered) thisBrowser.set(this.#key, person);
    this.#hasAnswered = true;
    if (person === this.person) return;
    this.person = person;
    this.#onChange();
  }

  /** @returns {Promise<any>} Null if nobody is signed in. */
  async #ask() {
    const http = this.#http;
    const { device } = http;
    try {
      return await this.#get();
    } catch (error) {
      if (!(error instanceof Disconnected && http.isCrossOrigin && device) || this.#hasAnswered) throw error;
    }
    // A script cannot tell a header that CORS refuses from a server that is down, except by leaving it out.
    http.device = null;
    try {
      const session = await this.#get();
      console.warn("<kizuna-chat>: CORS does not allow the header Kizuna-Device, so no card can be meant for one device.");
      return session;
    } catch (error) {
      http.device = device;
      throw error;
    }
  }

  async #get() {
    try {
      const signal = AbortSignal.timeout(ANSWER_WITHIN);
      return await (await this.#http.fetch("GET", "session/", undefined, { signal })).json();
    } catch (error) {
      if (error instanceof Refused && error.signedOut) return null;
      throw error;
    }
  }
}
