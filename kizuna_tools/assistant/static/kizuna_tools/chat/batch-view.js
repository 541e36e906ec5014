/** The one card for a batch of calls: a table to tick, then its progress, then how it went. Ticks survive a reload. */

import { forgetDraft, hasDraft } from "./approval.js";
import { BatchLine, linesOf, ownQuestion } from "./batch-line.js";
import { PAGE_SIZE, Pager } from "./pager.js";
import { thisTab } from "./storage.js";
import { attempt, dropRepeatedPress, fill, fillList } from "./templates.js";
import { STATES, countsOf, stateOf, titleOf, titleOfBatch } from "./transcript.js";

/** @import { Page } from "./call-view.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Row } from "./rows.js" */
/** @import { Batch, Call } from "./transcript.js" */

const ASKING = ["needs-approval", "approved"];
const UNDER_WAY = ["running", "queued", "paused"];
const TROUBLE = ["failed", "unknown", "expired"];
const REFUSALS_SHOWN = 5;

export class BatchView {
  #batch;
  #page;
  #conversation;
  #parts;
  #pager;
  /** @type {Map<Call, BatchLine>} The lines on screen. */
  #lines = new Map();
  /** @type {Record<string, string | null | false>} By record id: the version that the person ticked, or false. */
  #chosen;
  /** @type {Call[]} What the search and the filter let through, on every page. */
  #found = [];
  /** @type {{row: Row, approved: boolean, version: string | null}[]} What Yes would send, as the card last said. */
  #answers = [];
  /** @type {{revision?: number, busy?: boolean, stage?: string}} */
  #drawn = {};

  /**
   * @param {Batch} batch
   * @param {Page} page
   * @param {Conversation} conversation
   */
  constructor(batch, page, conversation) {
    this.#batch = batch;
    this.#page = page;
    this.#conversation = conversation;
    this.#parts = page.templates.clone("batch");
    this.root = this.#parts.root;
    this.#pager = new Pager(page.templates, () => this.#draw());
    this.#parts.table.after(this.#pager.root);
    const kept = thisTab.get(this.#key);
    this.#chosen = kept?.chosen ?? {};
    if (kept?.note) this.#showNote(kept.note);
    this.#showRefused();
    fillList(this.#parts.notes, batch.notes ?? []);
    this.#listen();
  }

  update() {
    const { revision } = this.#batch;
    const { busy } = this.#conversation;
    if (revision === this.#drawn.revision && busy === this.#drawn.busy) return;
    Object.assign(this.#drawn, { revision, busy });
    this.#draw();
  }

  remove() {
    for (const line of this.#lines.values()) line.remove();
  }

  get #key() {
    return `batch:${this.#batch.id}`;
  }

  /** @param {string[]} states */
  #callsIn(states) {
    return this.#batch.calls.filter((call) => states.includes(stateOf(call)));
  }

  #listen() {
    const parts = this.#parts;
    /** @type {(name: string, press: () => Promise<unknown>) => void} */
    const onPress = (name, press) => parts[name].addEventListener("click", () => attempt(parts, this.#page.templates, press));
    const no = (/** @type {{row: Row}} */ { row }) => ({ row, approved: false });
    parts.buttons.addEventListener("click", dropRepeatedPress, { capture: true });
    onPress("yes", () => this.#approve());
    onPress("no", () => this.#send(this.#answers.map(no)));
    onPress("withdraw", () => this.#send(this.#callsIn(["needs-approver"]).map(no)));
    onPress("stop", () => this.#conversation.stop());
    parts.tickAll.addEventListener("change", () => this.#tick(this.#found, parts.tickAll.checked));
    parts.tools.addEventListener("input", () => {
      this.#pager.page = 0;
      this.#draw();
    });
    parts.note.addEventListener("input", () => this.#keep());
    parts.addNote.addEventListener("click", () => {
      this.#showNote("");
      parts.note.focus();
    });
  }

  /** An edit is sent only by its own card, so this yes would run the call as it was asked. */
  async #approve() {
    const ticked = this.#answers.filter(({ approved }) => approved);
    const edited = ticked.find(({ row }) => hasDraft(row))?.row;
    const name = edited?.preview?.subject || edited?.confirm || "";
    if (edited) fill(this.#parts.problem, this.#page.templates.say("unsentEdit", { name, number: String(edited.batchRow) }));
    else if (ticked.length) await this.#send(this.#answers);
  }

  /** @param {{row: Row, approved: boolean}[]} answers */
  #send(answers) {
    const note = this.#parts.note.value.trim();
    return this.#conversation.answerMany(answers.map((answer) => ({ ...answer, ...(note && { note }) })));
  }

  /**
   * @param {Call[]} calls
   * @param {boolean} ticked
   */
  #tick(calls, ticked) {
    for (const { row } of calls) this.#chosen[String(row.recordId)] = ticked && row.version;
    this.#keep();
    this.#draw();
  }

  #keep() {
    thisTab.set(this.#key, { chosen: this.#chosen, note: this.#parts.note.value });
  }

  /** @param {string} note */
  #showNote(note) {
    this.#parts.addNote.remove();
    this.#parts.noteField.hidden = false;
    this.#parts.note.value = note;
  }

  #showRefused() {
    const { templates } = this.#page;
    const refused = this.#batch.refused ?? [];
    const parts = this.#parts;
    Object.assign(parts.refused, { hidden: !refused.length, open: refused.length <= REFUSALS_SHOWN });
    fill(parts.refusedCount, templates.say("refusedRows", { count: refused.length }));
    fillList(parts.refusals, refused.map(({ row, message }) => `${templates.say("rowNumber", { number: String(row) })}: ${message}`));
  }

  #draw() {
    const { root, summary } = this.#parts;
    const focused = root.querySelector(":focus");
    const ticks = this.#ticks();
    this.#showHeading();
    this.#showLines(ticks);
    this.#showAnswer(ticks);
    this.#showProgress();
    if (focused && (!focused.isConnected || focused.closest("[hidden], details:not([open]) > div"))) {
      summary.focus({ preventScroll: true });
    }
  }

  /** Say of each call that waits for this person whether it is ticked. */
  #ticks() {
    const asking = this.#callsIn(ASKING);
    // A call that changes while others wait unchanged may be out of sight, so it loses its tick.
    const allChanged = asking.every(({ changed }) => changed);
    const isTicked = (/** @type {Call} */ { row, changed }) => {
      const chosen = this.#chosen[String(row.recordId)];
      return chosen !== false && (!changed || allChanged || chosen === row.version);
    };
    return new Map(asking.map((call) => [call, isTicked(call)]));
  }

  /** Name the batch and its state. At each new stage, bring forward what matters in it. */
  #showHeading() {
    const { calls } = this.#batch;
    const { root, details, icon, title, state: counts, search, filter } = this.#parts;
    const present = new Set(calls.map(stateOf));
    const state = STATES.find((each) => present.has(each)) ?? "running";
    root.dataset.state = state;
    icon.setAttribute("href", `#state-${state}`);
    fill(title, titleOfBatch(this.#batch, this.#page.templates));
    fill(counts, countsOf(this.#batch, this.#page.templates));

    const isOver = calls.every(({ row }) => ["done", "failed"].includes(row.state));
    const hasRun = this.#callsIn(["done", ...TROUBLE]).length > 0;
    const isAskedAgain = hasRun && this.#callsIn(ASKING).every(({ changed }) => changed) && ASKING.includes(state);
    const stage = isOver ? "over" : isAskedAgain ? "asked again" : "open";
    if (stage === this.#drawn.stage) return;
    this.#drawn.stage = stage;
    const hasTrouble = stage !== "open" && calls.some(needsAttention);
    details.open = !isOver || hasTrouble;
    search.value = "";
    filter.value = hasTrouble ? "attention" : "all";
    this.#pager.page = 0;
    if (!isOver) return;
    details.after(this.#parts.notes); // They stay in view when the card folds.
    thisTab.set(this.#key, null);
    for (const { row } of calls) forgetDraft(row);
  }

  /** @param {Map<Call, boolean>} ticks */
  #showLines(ticks) {
    const { calls } = this.#batch;
    const { table, tools, search, filter, tickAll, question, nothing } = this.#parts;
    /** @type {Record<string, (call: Call) => boolean>} */
    const filters = {
      all: () => true,
      attention: needsAttention,
      ticked: (call) => ticks.get(call) === true,
      unticked: (call) => ticks.get(call) === false,
    };
    const words = folded(search.value).split(/\s+/).filter(Boolean);
    const matches = (/** @type {string} */ text) => words.every((word) => text.includes(word));
    this.#found = calls.filter((call) => filters[filter.value](call) && (!words.length || matches(textOf(call))));
    tools.hidden = calls.length <= PAGE_SIZE && filter.value === "all" && !search.value;
    for (const option of filter.querySelectorAll("[value$=ticked]")) option.disabled = !ticks.size;
    nothing.hidden = this.#found.length > 0;

    const found = this.#found.filter((call) => ticks.has(call)).map((call) => ticks.get(call));
    tickAll.hidden = !found.length;
    tickAll.checked = found.every(Boolean);
    tickAll.indeterminate = !tickAll.checked && found.some(Boolean);
    tickAll.ariaLabel = tickAll.title = this.#page.templates.say("tickAll", { count: found.length });

    const shared = { title: isSameFor(calls, ({ row }) => row.name), question: isSameFor(calls, ownQuestion) };
    const asked = shared.question && this.#drawn.stage !== "over" ? ownQuestion(calls[0]) : "";
    const count = calls.length;
    fill(question, asked && count > 1 ? this.#page.templates.say("questionOfEach", { count, question: asked }) : asked);
    const shown = this.#pager.slice(this.#found);
    for (const [call, line] of this.#lines) {
      if (!shown.includes(call) && this.#lines.delete(call)) line.remove();
    }
    shown.forEach((call, index) => {
      const line = this.#lines.get(call) ?? new BatchLine(call, this.#page, this.#conversation, (ticked) => this.#tick([call], ticked));
      this.#lines.set(call, line);
      if (!table.contains(line.root)) table.insertBefore(line.root, table.tBodies[index] ?? null);
      line.update(ticks.get(call) ?? null, shared);
    });
  }

  /** @param {Map<Call, boolean>} ticks */
  #showAnswer(ticks) {
    const { templates } = this.#page;
    const parts = this.#parts;
    // Until the turn waits, more calls may join the batch.
    const { busy } = this.#conversation;
    const ticked = [...ticks.keys()].filter((call) => ticks.get(call));
    const counts = {
      count: ticked.length,
      all: ticks.size,
      unticked: ticks.size - ticked.length,
      unseen: ticked.filter((call) => !this.#lines.has(call)).length,
    };
    this.#answers = [...ticks].map(([{ row }, approved]) => ({ row, approved, version: row.version }));
    parts.answer.hidden = busy || !ticks.size;
    parts.changed.hidden = ![...ticks.keys()].some(({ changed }) => changed);
    parts.approver.hidden = !this.#callsIn(["needs-approver"]).length;
    parts.yes.ariaDisabled = String(!ticked.length);
    fill(parts.yes, templates.say(counts.unticked ? "yesToSome" : counts.all > 1 ? "yesToAll" : "yes", counts));
    const covers = ticked.length ? [counts.unticked && "declinesRest", counts.unseen && "ticksUnseen"] : ["nothingTicked"];
    fill(parts.covers, covers.flatMap((key) => (key ? templates.say(key, counts) : [])).join(" "));
  }

  #showProgress() {
    const { running, progress, finished } = this.#parts;
    const left = this.#callsIn(UNDER_WAY).length;
    const count = this.#callsIn(["done", "failed", "unknown"]).length;
    running.hidden = !left;
    Object.assign(progress, { max: count + left || 1, value: count });
    fill(finished, this.#page.templates.say("finished", { count, all: count + left }));
  }
}

/** @param {Call} call */
function needsAttention(call) {
  const state = stateOf(call);
  return TROUBLE.includes(state) || (Boolean(call.changed) && ASKING.includes(state));
}

/**
 * @param {Call[]} calls
 * @param {(call: Call) => string} read
 */
function isSameFor(calls, read) {
  return new Set(calls.map(read)).size === 1;
}

/**
 * Return all the text that a search looks in.
 * @param {Call} call
 */
function textOf(call) {
  const { fields, details } = linesOf(call);
  const lines = [...fields, ...details].flatMap(({ label, old, value }) => [label, old, value]);
  return folded([titleOf(call.row), call.asked?.confirm, call.asked?.preview?.subject, call.row.message, ...lines].join("\n"));
}

/** @param {string} text */
function folded(text) {
  return text.normalize("NFKD").replace(/[\u0300-\u036f]/g, "").toLowerCase();
}
