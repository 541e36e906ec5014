/** One call as a line of its batch's table. The line opens to the call's own row and card. */

import { changeLine } from "./approval.js";
import { HIDDEN } from "./editor.js";
import { labelFor } from "./problems.js";
import { fill } from "./templates.js";
import { stateOf, titleOf } from "./transcript.js";

/** @import { Line } from "./approval.js" */
/** @import { CallView, Page } from "./call-view.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Call } from "./transcript.js" */

/**
 * @typedef {object} Shared What the batch's heading says of every line.
 * @property {boolean} title
 * @property {boolean} question
 */

const CHANGES_SHOWN = 4;
const CHARACTERS_SHOWN = 100;

export class BatchLine {
  #call;
  #page;
  #parts;
  /** @type {CallView | null} */
  #opened = null;
  /** @type {unknown[]} */
  #drawn = [];

  /**
   * @param {Call} call
   * @param {Page} page
   * @param {Conversation} conversation
   * @param {(ticked: boolean) => void} onTick
   */
  constructor(call, page, conversation, onTick) {
    this.#call = call;
    this.#page = page;
    const { root, tick, open, whole, holder } = (this.#parts = page.templates.clone("batch-line"));
    this.root = root;
    tick.addEventListener("change", () => onTick(tick.checked));
    open.addEventListener("click", () => {
      this.#opened?.remove();
      this.#opened = this.#opened ? null : new page.views.CallView(call, page, conversation);
      open.ariaExpanded = String(Boolean(this.#opened));
      whole.hidden = !this.#opened;
      if (!this.#opened) return;
      holder.append(this.#opened.root);
      this.#opened.update();
      if (!call.row.preview) this.#opened.root.querySelector("details").open = true;
    });
  }

  /**
   * @param {boolean | null} ticked Null if the call does not wait for this person's yes.
   * @param {Shared} shared
   */
  update(ticked, shared) {
    const call = this.#call;
    const { templates } = this.#page;
    const { root, tick, icon, open, ...parts } = this.#parts;
    if (ticked === null && tick.matches(":focus")) open.focus({ preventScroll: true });
    Object.assign(tick, { checked: Boolean(ticked), hidden: ticked === null });
    icon.parentNode.toggleAttribute("hidden", ticked !== null);
    this.#opened?.update();
    const now = [call.latest, shared.title, shared.question];
    if (now.every((each, index) => each === this.#drawn[index])) return;
    this.#drawn = now;

    const state = (root.dataset.state = stateOf(call));
    const subject = call.asked?.preview?.subject;
    const question = shared.question ? "" : ownQuestion(call);
    const name = subject || question || templates.say("rowNumber", { number: String(call.row.batchRow) });
    icon.setAttribute("href", `#state-${state}`);
    fill(parts.name, name);
    fill(parts.about, (subject && question) || (shared.title || question ? "" : titleOf(call.row)));
    const asking = call.changed ? "askedAgain" : "";
    fill(parts.state, templates.say(state === "needs-approval" ? asking : state));
    fill(parts.message, state === "declined" ? "" : call.row.message);
    tick.ariaLabel = [name, parts.about.textContent].filter(Boolean).join(", ");
    open.ariaLabel = templates.say("detailsOf", { name });

    // A line with no label is a warning, which is never left out. What stays as it is comes last.
    const { fields, details } = linesOf(call);
    const isSame = (/** @type {Line} */ { old, value }) => Number(old === value && value !== HIDDEN);
    const labelled = [...fields.filter(({ label }) => label).sort((a, b) => isSame(a) - isSame(b)), ...details];
    const shown = [...fields.filter(({ label }) => !label), ...labelled.slice(0, CHANGES_SHOWN).map(shortened)];
    parts.changes.replaceChildren(...shown.map((line) => changeLine(line, templates)));
    const count = labelled.length - CHANGES_SHOWN;
    fill(parts.more, count > 0 ? templates.say("moreLines", { count }) : "");
  }

  remove() {
    this.#opened?.remove();
    this.root.remove();
  }
}

/**
 * Return a call's question, unless it only joins the tool's title to the object's name.
 * @param {Call} call
 */
export function ownQuestion({ row, asked }) {
  const question = asked?.confirm ?? "";
  const rest = question.replace(titleOf(row), "").replace(asked?.preview?.subject ?? "", "");
  return /[\p{L}\p{N}]/u.test(rest) ? question : "";
}

/**
 * Return the lines of the card that a call was asked with. One that had no card, or was edited, shows its input.
 * @param {Call} call
 * @returns {{fields: Line[], details: Line[]}}
 */
export function linesOf({ row, asked }) {
  const isAsAsked = asked?.preview && JSON.stringify(asked.input) === JSON.stringify(row.input);
  return isAsAsked ? { details: [], ...asked.preview } : { fields: inputLines(row.input ?? {}, ""), details: [] };
}

/**
 * @param {any} value
 * @param {string} name
 * @returns {Line[]}
 */
function inputLines(value, name) {
  if (value?.constructor === Object) return Object.entries(value).flatMap(([key, inner]) => inputLines(inner, key));
  return [{ label: labelFor(name), value: typeof value === "string" ? value : JSON.stringify(value), old: null }];
}

/**
 * Cut long values. Where the old and the new begin alike, the part that is kept is where they first differ.
 * @param {Line} line
 */
function shortened({ label, value, old }) {
  const before = [...(old ?? "")];
  const after = [...value];
  const differs = old && old !== value ? [...after, null].findIndex((each, index) => each !== before[index]) : 0;
  const start = differs < CHARACTERS_SHOWN - 20 ? 0 : differs - 20;
  const end = start + CHARACTERS_SHOWN;
  const cut = (/** @type {string[]} */ all) => `${start ? "…" : ""}${all.slice(start, end).join("")}${all.length > end ? "…" : ""}`;
  return { label, value: cut(after), old: old && cut(before) };
}
