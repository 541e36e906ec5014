/** The cards that a tool raises: a question with buttons, and a request for the page to do something. */

import { readableName } from "./device.js";
import { attempt, fill } from "./templates.js";

/** @import { Templates } from "./templates.js" */

/**
 * @typedef {{id: string, label: string, variant: string}} Button
 * @typedef {{id: string, title: string, description: string, assignee: string | null, buttons: Button[]}} Card
 * @typedef {(answer: object) => Promise<unknown>} Answer
 */

/**
 * @param {Card} card
 * @param {string} device
 * @param {Templates} templates
 * @param {Answer} answer
 */
export function actionCard({ id, title, description, assignee, buttons }, device, templates, answer) {
  const elsewhere = assignee && assignee !== device ? readableName(assignee) : "";
  const offered = (elsewhere ? [] : buttons).map(({ id: button, label, variant }) => ({
    label,
    variant,
    press: () => answer({ button, cardId: id }),
  }));
  const hint = elsewhere && templates.say("continueOn", { device: elsewhere });
  return card({ title, description, hint }, offered, templates, (said) => answer({ ...said, cardId: id }));
}

/**
 * What a tab shows while it waits for a handler that it does not run by itself.
 * @param {(() => Promise<unknown>) | null} runHere
 * @param {Templates} templates
 * @param {Answer} answer
 */
export function handlerCard(runHere, templates, answer) {
  const offered = runHere ? [{ label: templates.say("runHere"), variant: "default", press: runHere }] : [];
  return card({ hint: templates.say("handlerWaiting") }, offered, templates, answer);
}

/**
 * @param {{title?: string, description?: string, hint: string}} words
 * @param {{label: string, variant: string, press: () => Promise<unknown>}[]} offered
 * @param {Templates} templates
 * @param {Answer} answer
 * @returns {HTMLElement}
 */
function card({ title, description, hint }, offered, templates, answer) {
  const parts = templates.clone("card");
  parts.root.ariaLabel = title || hint;
  fill(parts.question, title);
  fill(parts.description, description);
  parts.hint.textContent = hint;
  parts.elsewhere.hidden = !hint;
  for (const { label, variant, press } of offered) {
    const button = templates.clone("button").root;
    button.textContent = label;
    button.dataset.variant = variant;
    button.addEventListener("click", () => attempt(parts, templates, press));
    parts.aside.before(button);
  }
  parts.skip.addEventListener("click", () => attempt(parts, templates, () => answer({ approved: false })));
  parts.cancel.addEventListener("click", () => attempt(parts, templates, () => answer({ cancel: true })));
  return parts.root;
}
