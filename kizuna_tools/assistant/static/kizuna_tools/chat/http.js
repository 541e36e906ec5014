/** Requests to the assistant, with the headers and cookies that they need. */

import { pageHeaders } from "./options.js";
import { Disconnected, Refused } from "./problems.js";

/** @import { Options } from "./options.js" */

/** @typedef {Record<string, string>} HeaderValues */

const JSON_TYPE = "application/json";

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
   * @param {object} [body]
   * @param {{signal?: AbortSignal, accept?: string}} [options]
   */
  fetch(method, path, body, { signal, accept = JSON_TYPE } = {}) {
    const headers = { accept, ...(body && { "content-type": JSON_TYPE }) };
    return this.#request(new URL(path, this.base), { method, signal, headers, body: body && JSON.stringify(body) });
  }

  /**
   * Post a form and return the JSON of the answer. Unlike `fetch`, XMLHttpRequest tells how much has been sent.
   * @param {string} path
   * @param {FormData} form
   * @param {AbortSignal} signal
   * @param {(fraction: number) => void} onProgress
   */
  async upload(path, form, signal, onProgress) {
    const { headers, credentials } = await this.credentials();
    const url = new URL(path, this.base);
    // XMLHttpRequest cannot leave out the page's own cookies.
    if (credentials === "omit" && !this.isCrossOrigin) return (await this.#request(url, { method: "POST", body: form, signal })).json();
    signal.throwIfAborted();
    const request = Object.assign(new XMLHttpRequest(), { withCredentials: credentials === "include" });
    request.open("POST", url);
    for (const [name, value] of Object.entries({ ...headers, accept: JSON_TYPE })) request.setRequestHeader(name, value);
    request.upload.addEventListener("progress", ({ loaded, total }) => onProgress(loaded / total));
    signal.addEventListener("abort", () => request.abort());
    await new Promise((resolve) => {
      request.addEventListener("loadend", resolve);
      request.send(form);
    });
    if (!request.status) throw new Disconnected();
    // A middleware that demands a login redirects to its page.
    const status = request.responseURL === url.href ? request.status : 401;
    if (status >= 300) throw await Refused.from(new Response(request.responseText, { status }));
    return JSON.parse(request.responseText);
  }

  /**
   * @param {URL} url
   * @param {RequestInit & {headers?: HeaderValues}} request
   */
  async #request(url, request) {
    const { headers, credentials } = await this.credentials();
    const response = await fetch(url, {
      ...request,
      credentials,
      headers: { ...headers, accept: JSON_TYPE, ...request.headers },
      cache: "no-store",
      redirect: "manual",
    }).catch(() => Promise.reject(new Disconnected()));
    if (!response.ok) throw await Refused.from(response);
    return response;
  }
}
