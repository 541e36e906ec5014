/** A call's row, which opens to its input and output, and whatever stands under it. */

import { approvalCard, forgetDraft } from "./approval.js";
import { actionCard, handlerCard } from "./card.js";
import { createEmbed } from "./embed.js";
import { showMarkdown } from "./markdown.js";
import { resultTable } from "./result-table.js";
import { attempt, dropRepeatedPress, fill, readable } from "./templates.js";
import { stateOf, titleOf } from "./transcript.js";

/** @import { BatchView } from "./batch-view.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Handlers } from "./handlers.js" */
/** @import { Row } from "./rows.js" */
/** @import { Templates } from "./templates.js" */
/** @import { Call } from "./transcript.js" */

/**
 * @typedef {(output: any, row: Row) => Node | null} Renderer
 * @typedef {object} Page What the page gives to every view.
 * @property {HTMLElement} host
 * @property {Templates} templates
 * @property {string} device
 * @property {Map<string, Renderer>} renderers
 * @property {Handlers} handlers
 * @property {{CallView: typeof CallView, BatchView: typeof BatchView}} views
 */

const JSON_SHOWN = 20000;
let slots = 0;

export class CallView {
  #call;
  #page;
  #conversation;
  #parts;
  /** @type {{latest?: any, extension?: unknown, asked?: string}} What the view was last drawn from. */
  #drawn = {};
  /** @type {HTMLElement | null} A renderer's work, in the page's own DOM. */
  #slotted = null;
  /** @type {{root: HTMLElement, version?: number} | null} A rich result, and the links' version that it shows. */
  #richShown = null;
  /** Cancel was pressed here. The call runs on until its view agrees to stop. */
  #cancelling = false;

  /**
   * @param {Call} call
   * @param {Page} page
   * @param {Conversation} conversation
   */
  constructor(call, page, conversation) {
    this.#call = call;
    this.#page = page;
    this.#conversation = conversation;
    this.#parts = page.templates.clone("call");
    this.root = this.#parts.root;
    this.#parts.details.addEventListener("toggle", () => this.#showJson());
    this.#parts.cancel.addEventListener("click", () => attempt(this.#parts, page.templates, () => this.#cancel()));
    // When a card closes, another moves under the pointer. A double click must not answer that one unread.
    this.#parts.body.addEventListener("click", dropRepeatedPress, { capture: true });
  }

  update() {
    const { row, latest } = this.#call;
    const { renderers, handlers } = this.#page;
    const extension = latest.handler ? handlers.registered.get(latest.handler) : renderers.get(row.name);
    const drawn = this.#drawn;
    if (latest === drawn.latest) this.#showRich();
    if (latest === drawn.latest && extension === drawn.extension) return;
    this.#drawn = { latest, extension, asked: JSON.stringify({ ...latest, always: null, recordId: row.recordId }) };
    this.#showRow();
    this.#showJson();
    // A repeated event must not wipe a half-written note, or reload an embed.
    if (this.#drawn.asked !== drawn.asked || extension !== drawn.extension) this.#showBody();
  }

  remove() {
    this.#slotted?.remove();
    this.root.remove();
  }

  async #cancel() {
    await this.#conversation.answer(this.#call.row, { cancel: true });
    this.#cancelling = true;
    this.#showRow();
  }

  #showRow() {
    const { row, latest } = this.#call;
    const { root, icon, progress, message, ...parts } = this.#parts;
    const state = this.#runsHere ? "running" : stateOf(this.#call);
    root.dataset.state = state;
    root.dataset.tool = row.name;
    icon.setAttribute("href", `#state-${state}`);
    parts.title.textContent = progress.ariaLabel = titleOf(row);
    parts.state.textContent = this.#page.templates.say(this.#cancelling && state === "running" ? "cancelling" : state);
    const cancellable = state === "running" && this.#call.cancellable && !this.#cancelling;
    if (!cancellable && parts.cancelling.matches(":focus-within")) parts.summary.focus({ preventScroll: true });
    parts.cancelling.hidden = !cancellable;
    const ranAnyway = this.#cancelling && state === "done";
    fill(message, ranAnyway ? this.#page.templates.say("not-cancelled") : row.message);
    progress.hidden = !("fraction" in latest);
    if (Number.isFinite(latest.fraction)) progress.value = latest.fraction;
    else progress.removeAttribute("value");
  }

  #showJson() {
    const { details, input, output, outputBlock } = this.#parts;
    if (!details.open) return;
    const { row } = this.#call;
    input.textContent = pretty(row.input);
    output.textContent = pretty(row.output);
    outputBlock.hidden = row.state !== "done";
  }

  #showBody() {
    const { body, summary } = this.#parts;
    if (body.matches(":focus-within")) summary.focus({ preventScroll: true });
    this.#slotted?.remove();
    const content = this.#body();
    body.replaceChildren(...(content ? [content] : []));
    const { embedUrl, markdown } = this.#call.latest;
    const isRich = !content && (embedUrl || markdown);
    this.#richShown = isRich ? { root: this.#page.templates.clone("markdown").root } : null;
    this.#showRich();
  }

  #body() {
    const call = this.#call;
    const { row, latest } = call;
    const { templates, device, handlers } = this.#page;
    const answer = (/** @type {Record<string, any>} */ said) => {
      if ("button" in said) handlers.noteSent(said.cardId);
      return this.#conversation.answer(row, said);
    };
    if (row.state !== "needs-approval") forgetDraft(row);
    const isTable = row.name === "query_data" && Array.isArray(row.output?.types);
    if (row.state === "done") return this.#rendered() ?? (isTable ? resultTable(row.output, templates) : null);
    if (row.state === "needs-approval") return approvalCard(call, templates, answer);
    if (row.state !== "action-required" || this.#runsHere) return null;
    if (latest.card) return actionCard(latest.card, device, templates, answer);
    const runHere = () => handlers.run(this.#conversation, call);
    return handlerCard(handlers.registered.has(latest.handler) ? runHere : null, templates, answer);
  }

  get #runsHere() {
    return this.#page.handlers.runsHere(this.#conversation, this.#call);
  }

  #rendered() {
    const render = this.#page.renderers.get(this.#call.row.name);
    try {
      const row = render && structuredClone(this.#call.row);
      const node = row && render(row.output, row);
      if (!node) return null;
      const name = `result-${++slots}`;
      this.#slotted = Object.assign(document.createElement("div"), { slot: name });
      this.#slotted.append(node);
      this.#page.host.append(this.#slotted);
      return Object.assign(document.createElement("slot"), { name, className: "rendered" });
    } catch (error) {
      reportError(error);
      return null;
    }
  }

  /** A frame loads with no click, so its address has to pass the rule for links. */
  #showRich() {
    const { links } = this.#conversation;
    const shown = this.#richShown;
    if (!shown || shown.version === links.version) return;
    shown.version = links.version;
    const { embedUrl, markdown } = this.#call.latest;
    const mayEmbed = embedUrl ? links.isLive(embedUrl) : false;
    if (mayEmbed === undefined) return;
    const embed = mayEmbed && createEmbed(embedUrl, titleOf(this.#call.row));
    if (embed) this.#richShown = null; // Drawing it again would reload it.
    else if (markdown) showMarkdown(shown.root, markdown, { links, templates: this.#page.templates });
    else shown.root.textContent = embedUrl;
    if (!this.#parts.body.contains(shown.root) || embed) this.#parts.body.replaceChildren(embed || shown.root);
  }
}

/** @param {any} value */
function pretty(value) {
  const text = readable(typeof value === "string" ? value : JSON.stringify(value, null, 2));
  return text.length > JSON_SHOWN ? `${text.slice(0, JSON_SHOWN)}…` : text;
}
