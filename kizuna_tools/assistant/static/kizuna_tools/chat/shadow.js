/** Give the element its markup, which Django renders: into the page for the template tag, and otherwise on request. */

import { pageHeaders } from "./options.js";

/** @import { Options } from "./options.js" */

const LOAD_WITHIN = 20_000;

/**
 * Whether the template tag has rendered it.
 * @param {HTMLElement} host
 */
export function hasMarkup(host) {
  // The parser attaches the shadow root, except in markup that a script such as htmx inserts.
  const template = host.querySelector(":scope > template[shadowrootmode]");
  if (!host.shadowRoot && template instanceof HTMLTemplateElement) {
    host.attachShadow({ mode: "open" }).append(template.content.cloneNode(true));
  }
  return Boolean(host.shadowRoot?.getElementById("chat"));
}

/**
 * @param {HTMLElement} host
 * @param {URL} base
 * @param {Options} options
 * @param {AbortSignal} signal
 * @returns {Promise<boolean>} Whether the markup is in place. If it could not be loaded, the element says so.
 */
export async function loadMarkup(host, base, options, signal) {
  const url = new URL("widget/", base);
  url.searchParams.set("lang", host.closest("[lang]")?.getAttribute("lang") ?? "");
  try {
    const markup = await request(url, await pageHeaders(options), signal);
    if (!signal.aborted) await insert(host, markup, url);
  } catch (error) {
    if (signal.aborted) return false;
    console.error(`<kizuna-chat> could not load ${url}. Its src must be where the assistant's urls are included.`, error);
    shadowOf(host).replaceChildren(unavailable());
    return false;
  }
  return !signal.aborted;
}

/**
 * Unlike `fetch`, this gives a document without a string being parsed as HTML, which Trusted Types forbid.
 * @param {URL} url
 * @param {Record<string, string>} headers
 * @param {AbortSignal} signal
 * @returns {Promise<DocumentFragment>}
 */
function request(url, headers, signal) {
  signal.throwIfAborted();
  return new Promise((resolve, reject) => {
    const xhr = new XMLHttpRequest();
    xhr.open("GET", url);
    Object.assign(xhr, { responseType: "document", timeout: LOAD_WITHIN });
    for (const [name, value] of Object.entries(headers)) xhr.setRequestHeader(name, value);
    xhr.onloadend = () => {
      const template = xhr.response?.querySelector("head > template#kizuna-chat");
      if (template) resolve(document.importNode(template.content, true));
      else reject(new Error(xhr.status ? `The reply, with status ${xhr.status}, is not the widget.` : "No reply."));
    };
    signal.addEventListener("abort", () => xhr.abort());
    xhr.send();
  });
}

/**
 * Nothing shows until the stylesheets have come.
 * @param {HTMLElement} host
 * @param {DocumentFragment} markup
 * @param {URL} url
 */
async function insert(host, markup, url) {
  const loading = [...markup.querySelectorAll("link")].map((link) => {
    Object.assign(link, { href: new URL(link.getAttribute("href") ?? "", url), nonce: host.nonce });
    return new Promise((resolve) => (link.onload = link.onerror = resolve));
  });
  const visible = [...markup.querySelectorAll(".chat, .launcher")];
  for (const part of visible) part.toggleAttribute("hidden", true);
  shadowOf(host).replaceChildren(markup);
  await Promise.all(loading);
  for (const part of visible) part.toggleAttribute("hidden", false);
}

/** The translations are on the server that did not answer, so a page fills this slot with words of its own. */
function unavailable() {
  const line = Object.assign(document.createElement("p"), { role: "alert", lang: "en" });
  line.textContent = "The chat could not be loaded.";
  const slot = Object.assign(document.createElement("slot"), { name: "unavailable" });
  slot.append(line);
  return slot;
}

/** @param {HTMLElement} host */
function shadowOf(host) {
  return host.shadowRoot ?? host.attachShadow({ mode: "open" });
}
