/** The card that asks for a yes. An edit and a note survive a reload. */

import { Editor, HIDDEN, canEdit } from "./editor.js";
import { thisTab } from "./storage.js";
import { attempt, fill } from "./templates.js";
import { titleOf } from "./transcript.js";

/** @import { Draft } from "./editor.js" */
/** @import { Row } from "./rows.js" */
/** @import { Parts, Templates } from "./templates.js" */
/** @import { Call } from "./transcript.js" */

/** @typedef {{label: string, value: string, old: string | null}} Line */

const LINES_SHOWN = 12;

/**
 * @param {Call} call
 * @param {Templates} templates
 * @param {(answer: object) => Promise<unknown>} answer
 * @returns {HTMLElement}
 */
export function approvalCard({ row, changed }, templates, answer) {
  // The row changes with each event. An answer is to what this card shows.
  const { input, version } = row;
  const parts = templates.clone("approval");
  const question = row.confirm || templates.say("confirm", { title: titleOf(row) });
  const subject = row.preview?.subject;
  parts.root.ariaLabel = question;
  fill(parts.question, question);
  fill(parts.subject, quotes(question, subject) ? "" : subject);
  showLines(parts, row.preview ?? {}, templates);

  const stage = row.approved ? "approved" : row.needsApprover ? "approver" : "asking";
  for (const part of parts.root.querySelectorAll("[data-stages]")) {
    if (!part.dataset.stages.split(" ").includes(stage)) part.remove();
  }
  if (!changed || stage !== "asking") parts.changed.remove();
  if (!canEdit(input)) parts.edit.remove();
  if (!row.allowAlways) parts.always.remove();

  /** @type {Editor | null} */
  let editor = null;
  /** @param {Draft | null} draft Null closes the editor. */
  function edit(draft) {
    editor = draft && new Editor(parts.editor, templates, input, draft, row.preview?.labels);
    parts.edit.textContent = templates.say(editor ? "discard" : "edit");
    parts.editor.hidden = parts.editing.hidden = !editor;
    parts.lines.hidden = Boolean(editor);
    fill(parts.problem, "");
  }
  /** @param {string} note */
  function addNote(note) {
    parts.addNote.hidden = true;
    parts.noteField.hidden = false;
    parts.note.value = note;
  }
  const keep = () => thisTab.set(draftKey(row), { edit: editor?.draft, note: parts.note.value });

  const kept = stage === "asking" ? thisTab.get(draftKey(row)) : null;
  if (kept?.edit) edit(kept.edit);
  if (kept?.note) addNote(kept.note);
  parts.root.addEventListener("input", keep);
  parts.edit.addEventListener("click", () => {
    edit(editor ? null : {});
    keep();
    editor?.focus();
  });
  parts.addNote.addEventListener("click", () => {
    addNote("");
    parts.note.focus();
  });

  /** @param {object} said */
  function send(said) {
    const note = parts.note.value.trim();
    return attempt(parts, templates, () => answer({ ...said, ...(note && { note }), ...(version && { version }) }));
  }
  function approve(more = {}) {
    const edited = editor ? editor.read() : {};
    if (edited) send({ approved: true, ...edited, ...more });
  }
  for (const yes of [parts.yes, parts.resume]) yes.addEventListener("click", () => approve());
  parts.always.addEventListener("click", () => approve({ always: true }));
  for (const no of [parts.no, parts.withdraw]) no.addEventListener("click", () => send({ approved: false }));
  return parts.root;
}

/**
 * Whether the person has changed a value or written a note on a call's card, and not sent it yet.
 * @param {Row} row
 */
export function hasDraft(row) {
  const { edit, note } = thisTab.get(draftKey(row)) ?? {};
  return Object.keys(edit ?? {}).length > 0 || Boolean(note?.trim());
}

/** @param {Row} row One that no longer waits. */
export function forgetDraft(row) {
  if (row.recordId) thisTab.set(draftKey(row), null);
}

/** @param {Row} row */
function draftKey({ recordId }) {
  return `answer:${recordId}`;
}

/**
 * Whether a question has a name in quotation marks, of whichever language.
 * @param {string} question
 * @param {string} name
 */
function quotes(question, name) {
  const plain = (/** @type {string} */ text) => text.replace(/\p{Quotation_Mark}/gu, '"');
  return plain(question).includes(plain(`"${name}"`));
}

/**
 * @param {Parts} parts
 * @param {{fields?: Line[], details?: Line[]}} preview
 * @param {Templates} templates
 */
function showLines({ changes, holds, details, showAll }, { fields = [], details: held = [] }, templates) {
  changes.hidden = !fields.length;
  if (!held.length) holds.remove();
  changes.append(...fields.map((each) => changeLine(each, templates)));
  details.append(...held.map((each) => changeLine(each, templates)));
  const lines = [...changes.children, ...details.children];
  /** @param {number} count */
  function show(count) {
    lines.forEach((each, index) => (each.hidden = index >= count));
    holds.hidden = fields.length >= count;
    showAll.hidden = count >= lines.length;
  }
  // A button in place of a line or two would hide them for nothing.
  show(lines.length > LINES_SHOWN + 3 ? LINES_SHOWN : lines.length);
  showAll.textContent = templates.say("showAll", { count: lines.length });
  showAll.addEventListener("click", () => {
    show(lines.length);
    Object.assign(changes, { tabIndex: -1 }).focus({ preventScroll: true });
  });
}

/**
 * @param {Line} line
 * @param {Templates} templates
 */
export function changeLine({ label, value, old }, templates) {
  const parts = templates.clone("change");
  fill(parts.label, label);
  fill(parts.value, value || templates.say("blank"));
  const isSame = old === value && value !== HIDDEN;
  if (!isSame) parts.same.remove();
  if (old === null || old === undefined || isSame) parts.before.remove();
  else fill(parts.old, old || templates.say("blank"));
  return parts.root;
}
