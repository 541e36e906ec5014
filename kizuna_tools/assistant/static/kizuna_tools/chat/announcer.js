/** Tell a screen reader what has happened: whole replies and questions, never each streamed word. */

import { showMarkdown } from "./markdown.js";
import { countsOf, isInTable, stateOf, textOf, titleOf, titleOfBatch } from "./transcript.js";

/** @import { Frame } from "./rows.js" */
/** @import { Templates } from "./templates.js" */
/** @import { Batch, Call, Item, Reply } from "./transcript.js" */

export class Announcer {
  #region;
  #templates;
  /** @type {Reply | null} */
  #unread = null;
  /** @type {Batch | null} One whose calls have changed. It is told of as a whole, when something else follows. */
  #batch = null;

  /**
   * @param {HTMLElement & {ariaNotify?: (text: string) => void}} region
   * @param {Templates} templates
   */
  constructor(region, templates) {
    this.#region = region;
    this.#templates = templates;
  }

  /**
   * @param {Frame} frame
   * @param {Item | null} item
   */
  hear({ event, data }, item) {
    if (item?.kind === "call" && isInTable(item)) return void (this.#batch = item.batch ?? null);
    if (this.#batch) this.#say(`${titleOfBatch(this.#batch, this.#templates)}: ${countsOf(this.#batch, this.#templates)}`);
    this.#batch = null;
    if (item?.kind === "thinking") return;
    if (item?.kind === "reply") {
      this.#unread = item;
      return;
    }
    if (this.#unread) {
      const plain = document.createElement("div");
      showMarkdown(plain, textOf(this.#unread));
      this.#say([...plain.childNodes].map((block) => block.textContent).join("\n"));
      this.#unread = null;
    }
    for (const { name, note } of (event === "prompt" && data.attachments) || []) this.#say(note && `${name}: ${note}`);
    if (item?.kind === "call") this.#say(this.#about(item));
    else if (data.state === "failed" || event === "notice") this.#say(data.message);
    else if (data.state === "stopped") this.#say(this.#templates.say("stopped"));
  }

  forget() {
    this.#unread = this.#batch = null;
  }

  /** @param {Call} call */
  #about(call) {
    const { row, latest } = call;
    if (row.state === "running" || latest.handler || (call.made && row.state === "done")) return "";
    const detail = latest.confirm ?? latest.card?.title ?? row.message ?? "";
    return `${titleOf(row)}: ${this.#templates.say(stateOf(call))}. ${detail}`.trim();
  }

  /** @param {string} text */
  #say(text) {
    if (!text) return;
    if (this.#region.ariaNotify) return this.#region.ariaNotify(text);
    const line = Object.assign(document.createElement("p"), { textContent: text });
    this.#region.append(line);
    setTimeout(() => line.remove(), 5000);
  }
}
