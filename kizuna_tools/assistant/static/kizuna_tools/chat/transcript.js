/** What a conversation's events add up to. It knows nothing of the network or the page. */

import { foldFrame } from "./rows.js";

/** @import { Frame, Row } from "./rows.js" */

/**
 * @typedef {{kind: "prompt", text: string, id?: string}} Prompt
 * @typedef {{kind: "reply", pieces: {seq: number, text: string}[]}} Reply
 * @typedef {object} Call
 * @property {"call"} kind
 * @property {Row} row
 * @property {string} title
 * @property {any} latest Its last event's data.
 * @property {string} [cardId] The last card that it showed.
 *
 * @typedef {Prompt | Reply | Call} Item
 * @typedef {{state: string, message?: string, code?: string, retry?: boolean}} Turn
 */

export class Transcript {
  /** @type {Item[]} */
  items = [];
  /** @type {Turn} */
  turn = { state: "idle" };
  /** The highest event number so far. */
  seq = 0;
  /** @type {Row[]} */
  #rows = [];
  /** @type {Map<Row, Call>} */
  #calls = new Map();

  get calls() {
    return [...this.#calls.values()];
  }

  /**
   * @param {Frame} frame
   * @returns {Item | null} The item that it added or changed.
   */
  add({ event, data, seq }) {
    const isNew = (seq ?? 0) > this.seq;
    if (isNew) this.seq = seq ?? 0;
    if (event === "done" || event === "error" || (isNew && event === "turn")) this.turn = data;
    if (!isNew) return null;
    if (event === "prompt") return this.#append({ kind: "prompt", text: data.text, id: data.id });
    if (event === "delta") return this.#addText(data.text);
    if (event === "retract") return this.#retract(data.after);
    return this.#addToCall({ event, data });
  }

  /** @param {string} text */
  #addText(text) {
    const last = this.items.at(-1);
    /** @type {Reply} */
    const reply = last?.kind === "reply" ? last : this.#append({ kind: "reply", pieces: [] });
    reply.pieces.push({ seq: this.seq, text });
    return reply;
  }

  /** @param {number} after */
  #retract(after) {
    for (const item of this.items) {
      if (item.kind === "reply") item.pieces = item.pieces.filter(({ seq }) => seq <= after);
    }
    this.items = this.items.filter((item) => item.kind !== "reply" || item.pieces.length);
    return null;
  }

  /** @param {Frame} frame */
  #addToCall(frame) {
    const row = foldFrame(this.#rows, frame);
    if (!row) return null;
    /** @type {Call} */
    const call = this.#calls.get(row) ?? this.#append({ kind: "call", row, title: row.name, latest: null });
    this.#calls.set(row, call);
    const { title, card } = frame.data;
    return Object.assign(call, { title: title || call.title, cardId: card?.id ?? call.cardId, latest: frame.data });
  }

  /**
   * @template {Item} Added
   * @param {Added} item
   */
  #append(item) {
    this.items.push(item);
    return item;
  }
}

/** @param {Reply} reply */
export function textOf(reply) {
  return reply.pieces.map(({ text }) => text).join("");
}

/**
 * The row's state, told apart further for a person.
 * @param {Call} call
 * @returns {string}
 */
export function stateOf({ row, latest }) {
  if (row.state === "failed" && ["declined", "expired", "unknown"].includes(latest.state)) return latest.state;
  if (latest.approved) return "approved";
  return latest.needsApprover ? "needs-approver" : row.state;
}
