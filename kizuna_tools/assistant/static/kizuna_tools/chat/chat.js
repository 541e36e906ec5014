/** `<kizuna-chat>`: everything that a page may use. The other modules, except `rows.js`, are private. */

// The views are handed down from here, since `collectstatic` can hash a chain of no more than five imports.
import { BatchView } from "./batch-view.js";
import { CallView } from "./call-view.js";
import { pageHeaders, parseOption } from "./options.js";
import { Panel } from "./panel.js";
import { reconnectEvents } from "./session.js";
import { hasMarkup, loadMarkup } from "./shadow.js";

/** @import { Renderer } from "./call-view.js" */
/** @import { Handler } from "./handlers.js" */
/** @import { Options } from "./options.js" */

const DEFAULT_SRC = "/assistant/";
const PROPERTIES = ["context", "expanded", "headers", "params", "prompts", "src", "theme"];

class KizunaChat extends HTMLElement {
  static observedAttributes = ["src", "lang", "title", "greeting", "placeholder", "notice", "prompts", "expanded"];

  /** @type {Options} */
  #options = { headers: {}, context: null, params: null, prompts: null, renderers: new Map(), handlers: new Map() };
  /** @type {Panel | null} */
  #panel = null;
  /** @type {string | null} The `src` and `lang` that the markup in the shadow root belongs to. */
  #markupFor = null;
  /** @type {AbortController | null} */
  #connection = null;
  /** @type {Promise<Panel | null>} Null if the element is on no page, or its markup could not be loaded. */
  #started = Promise.resolve(null);
  /** @type {string | null | undefined} A conversation to open as soon as there is a panel. */
  #wanted;
  /** @type {string | null} The page's headers when it last set them, as JSON. */
  #headersSeen = null;

  connectedCallback() {
    // A property that a page sets before this module has loaded hides the accessor of that name.
    for (const name of PROPERTIES) {
      const early = Object.getOwnPropertyDescriptor(this, name);
      if (early && Reflect.deleteProperty(this, name)) Reflect.set(this, name, early.value);
    }
    this.#start();
  }

  disconnectedCallback() {
    this.#connection?.abort();
    this.#connection = null;
  }

  /**
   * @param {string} name
   * @param {string | null} old
   * @param {string | null} value
   */
  attributeChangedCallback(name, old, value) {
    if (old === value) return;
    if (name !== "src" && name !== "lang") this.#panel?.showOptions();
    else if (this.#connection) this.#start();
  }

  get conversationId() {
    return this.#panel?.conversationId ?? null;
  }

  get src() {
    return this.getAttribute("src") || this.dataset.url || DEFAULT_SRC;
  }

  set src(src) {
    this.setAttribute("src", src ?? "");
  }

  get headers() {
    return this.#options.headers;
  }

  set headers(headers) {
    this.#options.headers = parseOption("headers", headers) ?? {};
    if (this.#connection) this.#followHeaders();
  }

  get context() {
    return this.#options.context;
  }

  set context(context) {
    this.#options.context = context;
  }

  get params() {
    return this.#options.params;
  }

  set params(params) {
    this.#options.params = params;
  }

  get theme() {
    return this.getAttribute("theme");
  }

  set theme(theme) {
    if (theme) this.setAttribute("theme", theme);
    else this.removeAttribute("theme");
  }

  get expanded() {
    return this.hasAttribute("expanded");
  }

  set expanded(expanded) {
    this.toggleAttribute("expanded", Boolean(expanded));
  }

  /** @returns {string[]} */
  get prompts() {
    return this.#options.prompts ?? this.#panel?.prompts ?? [];
  }

  set prompts(prompts) {
    this.#options.prompts = parseOption("prompts", prompts) ?? [];
    this.#panel?.showOptions();
  }

  /**
   * @param {string} prompt
   * @param {{files?: Iterable<File>, warn?: boolean}} [options]
   */
  async send(prompt, { files = [], warn = false } = {}) {
    const panel = this.#panel ?? (await this.#ready());
    return panel?.send({ text: prompt, files: [...files] }, { warn }) ?? false;
  }

  async stop() {
    await (this.#panel ?? (await this.#ready()))?.stop();
  }

  /** @param {string | null} id */
  open(id = null) {
    if (this.#panel) this.#panel.open(id);
    else this.#wanted = id;
  }

  /**
   * @param {string} key
   * @param {Renderer} render
   */
  registerRenderer(key, render) {
    this.#options.renderers.set(key, render);
    this.#panel?.changed();
  }

  /**
   * @param {string} name
   * @param {Handler} handle
   */
  registerHandler(name, handle) {
    this.#options.handlers.set(name, handle);
    this.#panel?.changed();
  }

  /** A start gives way to a later one, as when React mounts the element twice. */
  async #ready() {
    for (let started; started !== this.#started; ) await (started = this.#started);
    return this.#started;
  }

  /** A framework sets an equal object, or a new function, each time that it renders. */
  async #followHeaders() {
    // A function that throws is reported by the request that needs it.
    const given = await pageHeaders(this.#options).then(JSON.stringify, () => null);
    if (!this.#connection || (given !== null && given === this.#headersSeen)) return;
    this.#headersSeen = given;
    if (this.#panel) this.#panel.reconnect();
    else this.#start();
  }

  #start() {
    this.#connection?.abort();
    const { signal } = (this.#connection = new AbortController());
    this.#started = this.#connect(signal);
  }

  /** @param {AbortSignal} signal */
  async #connect(signal) {
    const base = new URL(this.src, document.baseURI);
    if (!base.pathname.endsWith("/")) base.pathname += "/";
    const wanted = `${base} ${this.lang}`;
    if (this.#markupFor === null && "url" in this.dataset && hasMarkup(this)) this.#markupFor = wanted;
    if (this.#markupFor !== wanted) {
      this.#panel = null;
      this.#markupFor = "";
      if (!(await loadMarkup(this, base, this.#options, signal))) {
        for (const [target, name] of reconnectEvents()) target.addEventListener(name, () => this.#start(), { signal });
        return null;
      }
      this.#markupFor = wanted;
    }
    this.#panel ??= new Panel(this, base, this.#options, { BatchView, CallView });
    this.#panel.connect(signal);
    if (this.#wanted !== undefined) this.#panel.open(this.#wanted);
    this.#wanted = undefined;
    return this.#panel;
  }
}

if (!customElements.get("kizuna-chat")) customElements.define("kizuna-chat", KizunaChat);
