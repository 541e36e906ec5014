/** The page's answers to client targets. Each request runs once, in the tab where the person asked or pressed. */

import { Refused } from "./problems.js";
import { thisBrowser, thisTab } from "./storage.js";

/** @import { Conversation } from "./conversation.js" */
/** @import { Row } from "./rows.js" */
/** @import { Templates } from "./templates.js" */
/** @import { Call } from "./transcript.js" */

/** @typedef {(input: any, row: Row) => unknown} Handler */

// A page's script may register its handlers a moment after the chat has loaded.
const GRACE = 3000;
const CLAIMS_KEPT = 100;

export class Handlers {
  /** @type {Set<string | null>} Records that this page is answering, or has answered. */
  #taken = new Set();
  #templates;

  /**
   * @param {Templates} templates
   * @param {Map<string, Handler>} registered
   */
  constructor(templates, registered) {
    this.registered = registered;
    this.#templates = templates;
  }

  /** @param {string} id Of a prompt that this tab sends, or a card on which it presses a button. */
  noteSent(id) {
    thisTab.set("sent", [...(thisTab.get("sent") ?? []), id].slice(-CLAIMS_KEPT));
  }

  /**
   * Whether this tab answers the call by itself.
   * @param {Conversation} conversation
   * @param {Call} call
   */
  runsHere({ transcript }, { latest, cardId }) {
    if (!latest.handler) return false;
    const cause = cardId ?? transcript.items.findLast((item) => item.kind === "prompt")?.id;
    return (thisTab.get("sent") ?? []).includes(cause);
  }

  /** @param {Conversation} conversation */
  runWaiting(conversation) {
    if (!conversation.loaded || conversation.link !== "connected") return;
    for (const call of conversation.transcript.calls) {
      if (call.row.state === "action-required" && this.runsHere(conversation, call)) {
        this.run(conversation, call).catch(() => {});
      }
    }
  }

  /**
   * @param {Conversation} conversation
   * @param {Call} call
   */
  async run(conversation, call) {
    const { recordId } = call.row;
    if (this.#taken.has(recordId)) return;
    this.#taken.add(recordId);
    // The outcome is kept until the server has it, so that a reload delivers it and runs nothing.
    const key = `outcome:${recordId}`;
    if (await claim(recordId)) {
      thisTab.set(key, { error: this.#templates.say("handlerInterrupted") });
      thisTab.set(key, await this.#outcome(call));
    }
    if (!thisTab.get(key)) return;
    try {
      await conversation.answer(call.row, thisTab.get(key));
    } catch (error) {
      if (error instanceof Refused && [400, 413].includes(error.status)) {
        // Such as an output that is too large. The model should hear that, and not wait.
        await conversation.answer(call.row, { error: error.message || this.#templates.say("handlerRefused") });
      } else {
        this.#taken.delete(recordId);
        throw error;
      }
    }
    thisTab.set(key, null);
  }

  /** @param {Call} call */
  async #outcome({ row, latest: { handler: name } }) {
    if (!this.registered.has(name)) await new Promise((resolve) => setTimeout(resolve, GRACE));
    const handler = this.registered.get(name);
    if (!handler) return { error: this.#templates.say("handlerMissing", { name }) };
    try {
      const copy = structuredClone(row);
      return { output: JSON.parse(JSON.stringify(await handler(copy.input, copy)) ?? "null") };
    } catch (error) {
      return { error: (error instanceof Error && error.message) || String(error) };
    }
  }
}

/**
 * True for the first tab of this browser to ask. A duplicated tab also believes that it asked.
 * @param {string | null} recordId
 */
async function claim(recordId) {
  const take = () => {
    const claimed = thisBrowser.get("claimed") ?? [];
    if (claimed.includes(recordId)) return false;
    thisBrowser.set("claimed", [...claimed, recordId].slice(-CLAIMS_KEPT));
    return true;
  };
  // Locks exist only on secure origins, and are refused where storage is.
  return navigator.locks ? navigator.locks.request("kizuna:claim", take).catch(take) : take();
}
