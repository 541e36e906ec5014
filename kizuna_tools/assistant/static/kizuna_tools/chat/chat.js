/** `<kizuna-chat>`: everything that a page may use. The other modules, except `rows.js`, are private. */

import { Api } from "./api.js";
import { deviceName, wireName } from "./device.js";
import { resizeEmbed } from "./embed.js";
import { Handlers } from "./handlers.js";
import { Panel } from "./panel.js";
import { Templates, partsOf } from "./templates.js";

/** @import { Page, Renderer } from "./call-view.js" */
/** @import { Handler } from "./handlers.js" */

class KizunaChat extends HTMLElement {
  /** @type {{panel: Panel, page: Page, api: Api, offers: HTMLElement} | null} */
  #built = null;
  #connection = new AbortController();

  connectedCallback() {
    // A property that a page sets before this module has loaded hides the accessor of that name.
    for (const name of ["headers", "prompts", "theme"]) {
      const early = Object.getOwnPropertyDescriptor(this, name);
      if (early && Reflect.deleteProperty(this, name)) Reflect.set(this, name, early.value);
    }
    const { panel, api } = this.#inside;
    const { signal } = (this.#connection = new AbortController());
    const refresh = () => panel.conversation.refresh();
    addEventListener("message", (message) => resizeEmbed(this.#root, message), { signal });
    addEventListener("offline", () => api.disconnect(), { signal });
    addEventListener("online", refresh, { signal });
    document.addEventListener("visibilitychange", refresh, { signal });
    panel.resume();
  }

  disconnectedCallback() {
    this.#connection.abort();
    this.#inside.panel.conversation.close();
    this.#inside.api.disconnect();
  }

  get conversationId() {
    return this.#inside.panel.conversationId;
  }

  get headers() {
    return this.#inside.api.pageHeaders;
  }

  set headers(headers) {
    const { api, panel } = this.#inside;
    api.pageHeaders = headers ?? {};
    if (this.isConnected) panel.reconnect();
  }

  get theme() {
    return this.getAttribute("theme");
  }

  set theme(theme) {
    if (theme) this.setAttribute("theme", theme);
    else this.removeAttribute("theme");
  }

  /** @returns {string[]} */
  get prompts() {
    return [...this.#inside.offers.children].map((button) => button.textContent ?? "");
  }

  set prompts(prompts) {
    const { offers, page } = this.#inside;
    const button = () => page.templates.clone("offer").root;
    offers.replaceChildren(...prompts.map((textContent) => Object.assign(button(), { textContent })));
  }

  /** @param {string} prompt */
  send(prompt) {
    return this.#inside.panel.send(prompt);
  }

  stop() {
    return this.#inside.panel.stop();
  }

  /** @param {string | null} id */
  open(id = null) {
    this.#inside.panel.open(id);
  }

  /**
   * @param {string} key
   * @param {Renderer} render
   */
  registerRenderer(key, render) {
    this.#inside.page.renderers.set(key, render);
    this.#inside.panel.changed();
  }

  /**
   * @param {string} name
   * @param {Handler} handle
   */
  registerHandler(name, handle) {
    this.#inside.page.handlers.registered.set(name, handle);
    this.#inside.panel.changed();
  }

  get #inside() {
    return (this.#built ??= this.#build());
  }

  /** The parser attaches the shadow root, except in markup that a script such as htmx inserts. */
  get #root() {
    if (this.shadowRoot) return this.shadowRoot;
    const template = /** @type {HTMLTemplateElement} */ (this.querySelector("template[shadowrootmode]"));
    const root = this.attachShadow({ mode: "open" });
    root.append(template.content.cloneNode(true));
    return root;
  }

  #build() {
    const { url = "", csrfHeader = "", csrfToken = "", person, transport, device: named } = this.dataset;
    const parts = partsOf(/** @type {Element} */ (this.#root.querySelector(".chat")));
    // A page that is restored from a copy, as Turbo does, still holds what its last element drew.
    parts.log.replaceChildren();
    for (const drawn of this.querySelectorAll(":scope > [slot^='result-']")) drawn.remove();
    const templates = new Templates(this.#root);
    const device = wireName(named || deviceName());
    const headers = { [csrfHeader]: csrfToken, "Kizuna-Device": device, "Accept-Language": parts.root.lang };
    const api = new Api(url, headers, transport !== "sse" && "WebSocket" in window);
    const page = { host: this, templates, device, renderers: new Map(), handlers: new Handlers(templates) };
    parts.offers.addEventListener("click", (/** @type {Event} */ { target }) => {
      if (!(target instanceof HTMLButtonElement)) return;
      this.send(target.textContent ?? "");
      // On a phone, focusing the box would raise the keyboard over the reply.
      (matchMedia("(pointer: coarse)").matches ? parts.scroller : parts.box).focus();
    });
    return { api, page, offers: parts.offers, panel: new Panel(parts, page, api, `${url}:${person}`) };
  }
}

if (!customElements.get("kizuna-chat")) customElements.define("kizuna-chat", KizunaChat);
