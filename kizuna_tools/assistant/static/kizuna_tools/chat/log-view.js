/** The open conversation on screen: its messages, and how its last turn ended. */

import { copyButton } from "./copying.js";
import { feedbackView } from "./feedback.js";
import { sentFile, uploadingFile } from "./files.js";
import { showMarkdown } from "./markdown.js";
import { PAGE_SIZE } from "./pager.js";
import { attempt, fill, focusComposer } from "./templates.js";
import { isInTable, textOf, titleOf } from "./transcript.js";

/** @import { Page } from "./call-view.js" */
/** @import { Conversation } from "./conversation.js" */
/** @import { Links } from "./links.js" */
/** @import { Parts, Templates } from "./templates.js" */
/** @import { Call, Footer, Item, Note, Prompt, Reply } from "./transcript.js" */

/** @typedef {{root: HTMLElement, update?: (unfinished: boolean) => void, remove?: () => void}} View */

export class LogView {
  /** @type {Map<Item, View>} */
  #views = new Map();
  /** @type {Map<Call, HTMLElement>} The calls that were answered with "always", while that holds. */
  #allowed = new Map();
  #parts;
  #page;

  /**
   * @param {Parts} parts
   * @param {Page} page
   */
  constructor(parts, page) {
    this.#parts = parts;
    this.#page = page;
  }

  /** @param {Conversation} conversation */
  show(conversation) {
    const { transcript, pending, loaded, busy } = conversation;
    const { welcome, loading, working, workingMessage } = this.#parts;
    const footer = loaded && !["running", "waiting"].includes(transcript.turn.state) ? transcript.footer : null;
    // Half a history would show cards that are answered further on.
    const items = [...(loaded ? transcript.items : []), pending && transcript.stopped, footer, pending].filter((item) => !!item);
    this.#showItems([...new Set(items.flatMap((item) => this.#shownFor(item)))], conversation);
    loading.hidden = loaded;
    welcome.hidden = !loaded || items.length > 0;
    const runs = items.some((item) => item.kind === "call" && item.row.state === "running");
    const showsProgress = runs || "pieces" in (items.at(-1) ?? {});
    working.hidden = !loaded || !busy || conversation.progress !== null || (showsProgress && !transcript.notice);
    fill(workingMessage, transcript.notice);
    this.#showEnding(conversation);
    this.#showAllowed(conversation);
  }

  /**
   * A batch stands for its calls and for the `call_many` that made it.
   * A call that has a question stands under it as well, and so does a rich result if there are few.
   * @param {Item} item
   * @returns {Item[]}
   */
  #shownFor(item) {
    if (item.kind !== "call") return [item];
    const { row, latest, batch, made } = item;
    if (made?.calls.length && row.state !== "failed") return [];
    if (!batch || !isInTable(item)) return [item];
    const isRich = row.state === "done" && (latest.embedUrl || latest.markdown || this.#page.renderers.has(row.name));
    return row.state === "action-required" || (isRich && batch.calls.length <= PAGE_SIZE) ? [batch, item] : [batch];
  }

  /** @param {Conversation} conversation */
  #showAllowed(conversation) {
    const { allowed, problem, box } = this.#parts;
    const { templates } = this.#page;
    const granted = conversation.loaded ? conversation.transcript.calls.filter(({ latest }) => latest.always) : [];
    for (const [call, line] of this.#allowed) {
      if (granted.includes(call)) continue;
      if (line.matches(":focus-within")) box.focus();
      line.remove();
      this.#allowed.delete(call);
    }
    for (const call of granted.filter((each) => !this.#allowed.has(each))) {
      const { root, text, revoke } = templates.clone("allowed");
      fill(text, templates.say("alwaysAllowed", { title: titleOf(call.row) }));
      const answer = () => conversation.answer(call.row, { always: false });
      revoke.addEventListener("click", () => attempt({ root, problem }, templates, answer));
      this.#allowed.set(call, allowed.appendChild(root));
    }
  }

  /**
   * @param {Item[]} items
   * @param {Conversation} conversation
   */
  #showItems(items, conversation) {
    const wanted = new Set(items);
    for (const [item, view] of this.#views) {
      if (wanted.has(item)) continue;
      view.remove?.();
      view.root.remove();
      this.#views.delete(item);
    }
    /** @type {Element | null} */
    let next = this.#parts.log.firstElementChild;
    for (const item of items) {
      const view = this.#views.get(item) ?? this.#viewOf(item, conversation);
      this.#views.set(item, view);
      // Moving a node would reload its embed, so only new ones are placed.
      if (view.root === next) next = view.root.nextElementSibling;
      else this.#parts.log.insertBefore(view.root, next);
      view.update?.(conversation.busy && item === items.at(-1));
    }
  }

  /**
   * @param {Item} item
   * @param {Conversation} conversation
   * @returns {View}
   */
  #viewOf(item, conversation) {
    const { templates, views } = this.#page;
    if (item.kind === "call") return new views.CallView(item, this.#page, conversation);
    if (item.kind === "batch") return new views.BatchView(item, this.#page, conversation);
    if (item.kind === "prompt") return promptView(item, templates, conversation, this.#parts);
    if (item.kind === "footer") return footerView(item, templates, conversation);
    if (item.kind === "note") return noteView(item, templates);
    return (item.kind === "reply" ? replyView : thinkingView)(item, templates, conversation.links);
  }

  /** @param {Conversation} conversation */
  #showEnding({ transcript: { turn, wasCancelled }, loaded, busy }) {
    const { ending, endingMessage, retry, carryOn, box } = this.#parts;
    const shown = loaded && !busy && ["failed", "stopped"].includes(turn.state);
    if (!shown && ending.matches(":focus-within")) box.focus();
    ending.hidden = !shown;
    ending.dataset.state = turn.state;
    fill(endingMessage, shown ? (turn.message ?? this.#page.templates.say("stopped")) : "");
    retry.hidden = turn.state === "failed" ? !turn.retry : wasCancelled;
    carryOn.hidden = turn.code !== "too-long";
  }
}

/**
 * Draw what the person sent. While its files are uploaded, it shows that it has not been sent yet.
 * @param {Prompt} prompt
 * @param {Templates} templates
 * @param {Conversation} conversation
 * @param {Parts} panel
 * @returns {View}
 */
function promptView(prompt, templates, conversation, panel) {
  const { text, files } = prompt;
  const parts = templates.clone("prompt");
  Object.assign(parts.text, { textContent: text, hidden: !text });
  if (prompt !== conversation.pending || !conversation.progress) {
    parts.files.append(...files.map((file) => sentFile(templates, file, (sent) => conversation.download(sent))));
    return { root: parts.root };
  }
  const cancel = () => conversation.cancelUpload();
  const uploads = new Map(/** @type {File[]} */ (files).map((file) => [file, uploadingFile(templates, file, cancel)]));
  parts.files.append(...[...uploads.values()].map(({ root }) => root));
  parts.root.classList.add("unsent");
  return {
    root: parts.root,
    update() {
      const { progress } = conversation;
      fill(parts.status, templates.say(progress ? "uploading" : "sending"));
      for (const [file, upload] of uploads) upload.update(progress ? (progress.get(file) ?? 0) : 1);
      for (const button of parts.files.querySelectorAll("button")) button.ariaDisabled = String(!progress);
    },
    remove: () => parts.root.matches(":focus-within") && focusComposer(panel),
  };
}

/**
 * @param {Note} note
 * @param {Templates} templates
 */
function noteView({ text }, templates) {
  const { root } = templates.clone("note");
  fill(root, text ?? templates.say("stopped"));
  return { root };
}

/**
 * Folded, and drawn only while it is open.
 * @param {Reply} thinking
 * @param {Templates} templates
 * @param {Links} links
 */
function thinkingView(thinking, templates, links) {
  const { root, label, text } = templates.clone("thinking");
  const show = markdownOf(thinking, text, links);
  const draw = () => root.open && show(root.classList.contains("active"));
  root.addEventListener("toggle", draw);
  /** @param {boolean} unfinished */
  function update(unfinished) {
    root.classList.toggle("active", unfinished);
    fill(label, templates.say(unfinished ? "thinking" : "thought"));
    draw();
  }
  return { root, update };
}

/**
 * @param {Reply} reply
 * @param {Templates} templates
 * @param {Links} links
 */
function replyView(reply, templates, links) {
  const { root, text } = templates.clone("reply");
  const show = markdownOf(reply, text, links, templates);
  /** @param {boolean} unfinished */
  function update(unfinished) {
    root.classList.toggle("unfinished", unfinished);
    show(unfinished);
  }
  return { root, update };
}

/**
 * Draw the buttons under a turn that has ended.
 * @param {Footer} footer
 * @param {Templates} templates
 * @param {Conversation} conversation
 */
function footerView({ seq, reply }, templates, { feedback }) {
  const copy = reply?.pieces.length ? copyButton(templates, () => textOf(reply)) : [];
  return feedbackView(seq, feedback, templates, copy);
}

/**
 * A function that draws the text, unless nothing has changed since it last did.
 * @param {Reply} reply
 * @param {Element} container
 * @param {Links} links
 * @param {Templates} [templates]
 */
function markdownOf(reply, container, links, templates) {
  /** @type {unknown[]} */
  let drawn = [];
  return (/** @type {boolean} */ unfinished) => {
    const now = [reply.pieces.at(-1), unfinished, links.version];
    if (now.every((each, index) => each === drawn[index])) return;
    drawn = now;
    showMarkdown(container, textOf(reply), { links, templates, unfinished });
  };
}
