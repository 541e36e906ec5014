/** Requests to the assistant, with the headers and cookies that they need. */

import { pageHeaders } from "./options.js";
import { Disconnected, Refused } from "./problems.js";

/** @import { Options } from "./options.js" */

/** @typedef {Record<string, string>} HeaderValues */

export class Http {
  /** @type {HeaderValues} The CSRF token, under its header's name. */
  csrf = {};
  /** @type {string | null} This browser's name, sent as `Kizuna-Device`. */
  device = null;
  #host;
  #options;
  #language;

  /**
   * @param {HTMLElement} host
   * @param {URL} base
   * @param {Options} options
   * @param {string} language
   */
  constructor(host, base, options, language) {
    this.base = base;
    this.#host = host;
    this.#options = options;
    this.#language = language;
  }

  get isCrossOrigin() {
    return this.base.origin !== location.origin;
  }

  /** @returns {Promise<{headers: HeaderValues, credentials: RequestCredentials}>} */
  async credentials() {
    const given = await pageHeaders(this.#options);
    // A server that takes tokens from another origin seldom allows cookies, and the browser would then refuse all.
    const usual = Object.keys(given).length ? "same-origin" : "include";
    const credentials = /** @type {RequestCredentials} */ (this.#host.getAttribute("credentials") || usual);
    const sendsCookies = credentials === "include" || !this.isCrossOrigin;
    const own = { ...(sendsCookies && this.csrf), ...(this.device && { "Kizuna-Device": this.device }) };
    // `Headers` tells that the page's `x-csrftoken` replaces our `X-CSRFToken`.
    const headers = new Headers({ ...own, "Accept-Language": this.#language });
    for (const [name, value] of Object.entries(given)) headers.set(name, value);
    return { headers: Object.fromEntries(headers), credentials };
  }

  /**
   * @param {string} method
   * @param {string} path
   * @param {object | FormData} [body]
   * @param {{signal?: AbortSignal, accept?: string}} [options]
   */
  async fetch(method, path, body, { signal, accept = "application/json" } = {}) {
    const { headers, credentials } = await this.credentials();
    const isJson = body && !(body instanceof FormData);
    const response = await fetch(new URL(path, this.base), {
      method,
      signal,
      credentials,
      headers: { ...headers, accept, ...(isJson && { "content-type": "application/json" }) },
      body: isJson ? JSON.stringify(body) : /** @type {FormData | undefined} */ (body),
      cache: "no-store",
      redirect: "manual",
    }).catch(() => Promise.reject(new Disconnected()));
    if (!response.ok) throw await Refused.from(response);
    return response;
  }
}
