/** A button that puts text on the clipboard. */

/** @import { Templates } from "./templates.js" */

/**
 * @param {Templates} templates
 * @param {(button: HTMLElement) => string} text
 * @returns {HTMLElement[]} None on an origin that is not secure, which has no clipboard.
 */
export function copyButton(templates, text) {
  if (!navigator.clipboard) return [];
  const { root, icon } = templates.clone("copy");
  root.addEventListener("click", async () => {
    const copied = await navigator.clipboard.writeText(text(root)).then(() => true, () => false);
    icon.setAttribute("href", copied ? "#state-done" : "#state-failed");
    setTimeout(() => icon.setAttribute("href", "#copy"), 1500);
  });
  return [root];
}
