/** The card that asks for a yes. */

import { Editor, canEdit } from "./editor.js";
import { attempt, fill } from "./templates.js";

/** @import { Templates } from "./templates.js" */
/** @import { Call } from "./transcript.js" */

/**
 * @param {Call} call
 * @param {Templates} templates
 * @param {(answer: object) => Promise<unknown>} answer
 * @returns {HTMLElement}
 */
export function approvalCard({ row, title, latest }, templates, answer) {
  const parts = templates.clone("approval");
  const question = latest.confirm || templates.say("confirm", { title });
  const subject = latest.preview?.subject;
  parts.root.ariaLabel = question;
  fill(parts.question, question);
  fill(parts.subject, question.includes(`“${subject}”`) ? "" : subject);
  parts.changes.append(...(latest.preview?.fields ?? []).map((/** @type {any} */ each) => change(each, templates)));

  const stage = latest.approved ? "approved" : latest.needsApprover ? "approver" : "asking";
  for (const part of parts.root.querySelectorAll("[data-stages]")) {
    if (!part.dataset.stages.split(" ").includes(stage)) part.remove();
  }
  if (!canEdit(row.input)) parts.edit.remove();

  /** @type {Editor | null} */
  let editor = null;
  parts.edit.addEventListener("click", () => {
    editor = editor ? null : new Editor(parts.editor, templates, row.input);
    parts.edit.textContent = templates.say(editor ? "discard" : "edit");
    parts.editor.hidden = parts.editing.hidden = !editor;
    parts.changes.hidden = Boolean(editor);
    fill(parts.problem, "");
    editor?.focus();
  });
  parts.addNote.addEventListener("click", () => {
    parts.addNote.hidden = true;
    parts.noteField.hidden = false;
    parts.note.focus();
  });

  /** @param {object} said */
  function send(said) {
    const note = parts.note.value.trim();
    return attempt(parts, templates, () => answer({ ...said, ...(note && { note }) }));
  }
  parts.yes.addEventListener("click", () => {
    const edit = editor ? editor.read() : {};
    if (edit) send({ approved: true, ...edit });
  });
  parts.resume.addEventListener("click", () => send({ approved: true }));
  for (const no of [parts.no, parts.withdraw]) no.addEventListener("click", () => send({ approved: false }));
  return parts.root;
}

/**
 * @param {{label: string, value: string, old: string | null}} field
 * @param {Templates} templates
 */
function change({ label, value, old }, templates) {
  const parts = templates.clone("change");
  fill(parts.label, label);
  fill(parts.value, value || templates.say("blank"));
  if (old === null || old === undefined || old === value) parts.before.remove();
  else fill(parts.old, old || templates.say("blank"));
  return parts.root;
}
