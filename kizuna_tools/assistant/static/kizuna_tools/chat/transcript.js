/** What a conversation's events add up to. It knows nothing of the network or the page. */

import { foldFrame } from "./rows.js";

/** @import { Attachment } from "./files.js" */
/** @import { Frame, Row } from "./rows.js" */
/** @import { Templates } from "./templates.js" */

/**
 * @typedef {{kind: "prompt", text: string, files: (File | Attachment)[], id?: string}} Prompt
 * @typedef {{kind: "footer", seq: number, reply?: Reply}} Footer What ends a turn: its prompt's number and its last text.
 * @typedef {{kind: "reply" | "thinking", pieces: {seq: number, text: string}[]}} Reply
 * @typedef {{kind: "note", text: string | null}} Note A line of the server's, or with no text, "Stopped."
 * @typedef {object} Call
 * @property {"call"} kind
 * @property {Row} row
 * @property {string} [event] Its last event's name.
 * @property {any} latest Its last event's data.
 * @property {string} [cardId] The last card that it showed.
 * @property {boolean} [changed] What it asks is not what it first asked.
 * @property {boolean} [cancellable]
 * @property {boolean} [repeated] Its last event gave its outcome again.
 * @property {any} [asked] The data of the last event that asked for a yes.
 * @property {Batch} [batch] The batch that it is in.
 * @property {Batch} [made] For `call_many`, the batch that it made.
 *
 * @typedef {object} Batch Calls that were asked for together.
 * @property {"batch"} kind
 * @property {string} id
 * @property {Call[]} calls
 * @property {{row: number, message: string}[] | null} refused The inputs of `call_many` that became no call.
 * @property {string[]} [notes] What the query behind `call_many` left out, and how it read its columns.
 * @property {number} revision Grows with each event of its calls.
 *
 * @typedef {Prompt | Reply | Note | Call | Batch | Footer} Item
 * @typedef {{state: string, message?: string, code?: string, retry?: boolean}} Turn
 */

// What `stateOf` gives. The first that any of its calls is in stands for a batch.
export const STATES = [
  ...["running", "queued", "paused", "needs-approval", "approved", "action-required", "needs-approver"],
  ...["failed", "unknown", "expired", "done", "declined", "withdrawn", "cancelled"],
];

export class Transcript {
  /** @type {Item[]} */
  items = [];
  /** @type {Turn} */
  turn = { state: "idle" };
  /** What the turn is held up by, until the next event. */
  notice = "";
  /** @type {Note | null} For the last turn, if it was stopped. It joins the items when a prompt follows. */
  stopped = null;
  /** @type {Footer | null} For the last turn. It joins the items when a prompt follows. */
  footer = null;
  /** The highest event number so far. */
  seq = 0;
  /** @type {Row[]} */
  #rows = [];
  /** @type {Map<Row, Call>} */
  #calls = new Map();
  /** @type {Map<string, Batch>} */
  #batches = new Map();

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
    if (event === "done" || event === "error" || (isNew && event === "turn")) this.#setTurn(data);
    if (!isNew) return null;
    this.notice = "";
    if (event === "prompt") return this.#addPrompt(data);
    if (event === "delta") return this.#addText("reply", data.text);
    if (event === "thinking") return this.#addText("thinking", data.text);
    if (event === "notice") return this.#addNotice(data);
    if (event === "retract") return this.#retract(data.after);
    return this.#addToCall({ event, data });
  }

  /** Whether the person ended the last turn with Cancel on a card, which leaves nothing to try again. */
  get wasCancelled() {
    const since = this.items.slice(this.items.findLastIndex((item) => item.kind !== "call") + 1);
    return this.turn.state === "stopped" && since.some((item) => item.kind === "call" && item.latest.cancelled);
  }

  /** @param {Turn} turn */
  #setTurn(turn) {
    this.turn = turn;
    if (turn.state === "stopped") this.stopped ??= { kind: "note", text: null };
    else if (turn.state !== "running") this.stopped = null;
  }

  /** @param {{text: string, id?: string, attachments?: Attachment[]}} data */
  #addPrompt({ text, id, attachments = [] }) {
    if (this.stopped) this.#append(this.stopped);
    if (this.footer) this.#append(this.footer);
    this.stopped = null;
    this.footer = { kind: "footer", seq: this.seq };
    // The event that says so comes next, and until then the new turn would look as if it had ended.
    this.turn = { state: "running" };
    return this.#append({ kind: "prompt", text, files: attachments, id });
  }

  /** @param {{code: string, message: string}} data */
  #addNotice({ code, message }) {
    if (code === "summarized" || code === "left-out") return this.#append({ kind: "note", text: message });
    this.notice = message;
    return null;
  }

  /**
   * @param {Reply["kind"]} kind
   * @param {string} text
   */
  #addText(kind, text) {
    const last = this.items.at(-1);
    /** @type {Reply} */
    const reply = last?.kind === kind ? last : this.#append({ kind, pieces: [] });
    reply.pieces.push({ seq: this.seq, text });
    if (kind === "reply" && this.footer) this.footer.reply = reply;
    return reply;
  }

  /** @param {number} after */
  #retract(after) {
    for (const item of this.items) {
      if ("pieces" in item) item.pieces = item.pieces.filter(({ seq }) => seq <= after);
    }
    this.items = this.items.filter((item) => !("pieces" in item) || item.pieces.length);
    return null;
  }

  /** @param {Frame} frame */
  #addToCall(frame) {
    const row = foldFrame(this.#rows, frame);
    if (!row) return null;
    /** @type {Call} */
    const call = this.#calls.get(row) ?? this.#append({ kind: "call", row, latest: {} });
    this.#calls.set(row, call);
    const { card, version } = frame.data;
    const changed = call.changed || Boolean(version && call.asked?.version && version !== call.asked.version);
    call.repeated = frame.event === call.event && ["done", "failed"].includes(row.state);
    // A report of progress need not repeat this.
    call.cancellable = frame.data.cancellable ?? (frame.event === "tool_progress" && call.cancellable);
    call.event = frame.event;
    if (frame.data.needsApproval) call.asked = frame.data;
    this.#addToBatch(call, frame.data);
    return Object.assign(call, { cardId: card?.id ?? call.cardId, changed, latest: frame.data });
  }

  /**
   * @param {Call} call
   * @param {{batchId?: string, batch?: {id: string, refused: Batch["refused"], notes?: string[]}}} data
   */
  #addToBatch(call, { batchId, batch: made }) {
    const id = made?.id ?? batchId ?? call.batch?.id;
    if (!id) return;
    const batch = this.#batches.get(id) ?? { kind: "batch", id, calls: [], refused: null, revision: 0 };
    this.#batches.set(id, batch);
    batch.revision++;
    if (made) call.made = Object.assign(batch, { refused: made.refused ?? [], notes: made.notes });
    else if (!call.batch) (call.batch = batch).calls.push(call);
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

/**
 * Whether a call is a line of a table. One that waits alone has a card of its own.
 * @param {Call} call
 */
export function isInTable({ batch }) {
  return Boolean(batch && (batch.calls.length > 1 || batch.refused));
}

/** @param {Reply} reply */
export function textOf(reply) {
  return reply.pieces.map(({ text }) => text).join("");
}

/** @param {Row} row */
export function titleOf({ title, name }) {
  return title || name;
}

/**
 * The row's state, told apart further for a person.
 * @param {Call} call
 * @returns {string}
 */
export function stateOf({ row, latest }) {
  if (latest.withdrawn) return "withdrawn";
  if (latest.cancelled) return "cancelled";
  if (row.state === "failed" && ["declined", "expired", "unknown"].includes(latest.state)) return latest.state;
  if (latest.queued) return latest.message ? "paused" : "queued";
  if (latest.approved) return "approved";
  return latest.needsApprover ? "needs-approver" : row.state;
}

/**
 * @param {Batch} batch
 * @param {Templates} templates
 */
export function titleOfBatch({ calls }, templates) {
  const titles = new Set(calls.map(({ row }) => titleOf(row)));
  return new Intl.ListFormat(templates.language, { style: "narrow" }).format(titles);
}

/**
 * Say how many of a batch's calls are in each state.
 * @param {Batch} batch
 * @param {Templates} templates
 */
export function countsOf({ calls }, templates) {
  const states = calls.map(stateOf);
  const counts = STATES.map((state) => ({ state: templates.say(state), count: states.filter((each) => each === state).length }));
  return counts.flatMap((each) => (each.count ? templates.say("stateCount", each) : [])).join(" · ");
}
