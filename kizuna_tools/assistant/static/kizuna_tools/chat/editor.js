/** A waiting call's input as labelled fields that the person can change. */

import { labelFor } from "./problems.js";

/** @import { Templates } from "./templates.js" */

/** @typedef {{path: string[], value: any}} Leaf */
/** @typedef {Record<string, string | boolean | null>} Draft The changed fields. A secret is null, and never stored. */

export const HIDDEN = "[hidden]";
// Path parameters say which object is meant, and the question has named it. `fields` only narrows what the model reads.
const FIXED_PARTS = ["params", "fields"];

/** @param {any} input */
export function canEdit(input) {
  let exact = true;
  // JavaScript rounds an integer this large, and would send back another id or amount.
  JSON.stringify(input, (_, value) => {
    if (Number.isInteger(value) && !Number.isSafeInteger(value)) exact = false;
    return value;
  });
  return exact && isObject(input) && leaves(input).length > 0;
}

export class Editor {
  #input;
  #fields;
  #templates;

  /**
   * @param {Element} container
   * @param {Templates} templates
   * @param {any} input
   * @param {Draft} draft What was entered before a reload.
   * @param {Record<string, string>} labels The card's labels, by dotted path.
   */
  constructor(container, templates, input, draft = {}, labels = {}) {
    this.#input = input;
    this.#templates = templates;
    this.#fields = leaves(input).map((leaf) => {
      const { root, label, control } = templates.clone(typeof leaf.value === "boolean" ? "checkbox" : "field");
      const steps = leaf.path.map((name, index) => {
        const path = leaf.path.slice(0, index + 1).join(".");
        return Object.hasOwn(labels, path) ? labels[path] : labelFor(name);
      });
      const inPart = steps.length > 1 && ["body", "query"].includes(leaf.path[0]);
      label.textContent = steps.slice(inPart ? 1 : 0).join(" › ");
      if (typeof leaf.value === "boolean") control.checked = leaf.value;
      else control.value = typeof leaf.value === "string" ? leaf.value : asText(leaf.value);
      if (typeof leaf.value === "number") control.inputMode = "decimal";
      // For browsers that cannot size a field to its content.
      control.rows = Math.min(8, (control.value.match(/.{1,50}/g) ?? [""]).length);
      root.classList.toggle("code", isStructure(leaf.value));
      control.addEventListener("input", () => control.setCustomValidity(""));
      const key = JSON.stringify(leaf.path);
      const initial = entered(control);
      const kept = draft[key];
      if (kept === null) Object.assign(control, { value: "", required: true, placeholder: templates.say("typeAgain") });
      else if (kept !== undefined) control[typeof kept === "boolean" ? "checked" : "value"] = kept;
      return { ...leaf, key, root, control, initial };
    });
    container.replaceChildren(...this.#fields.map(({ root }) => root));
  }

  /** @returns {Draft} */
  get draft() {
    const kept = this.#changed.map(({ key, control, initial }) => {
      return [key, String(initial).includes(HIDDEN) ? null : entered(control)];
    });
    return Object.fromEntries(kept);
  }

  get #changed() {
    return this.#fields.filter(({ control, initial }) => entered(control) !== initial);
  }

  focus() {
    this.#fields[0].control.focus();
  }

  /**
   * Fields that were left alone go back exactly as they came.
   * @returns {{input?: any} | null} What to add to the answer, or null if a field needs mending.
   */
  read() {
    const changed = this.#changed;
    const input = structuredClone(this.#input);
    for (const { path, value, control } of changed) {
      if (control.validity.valueMissing) {
        control.reportValidity();
        return null;
      }
      try {
        const parent = path.slice(0, -1).reduce((inner, key) => inner[key], input);
        parent[path[path.length - 1]] = parse(entered(control), value);
      } catch {
        control.setCustomValidity(this.#templates.say("notJson"));
        control.reportValidity();
        return null;
      }
    }
    return changed.length ? { input } : {};
  }
}

/**
 * @param {object} object
 * @param {string[]} path
 * @returns {Leaf[]}
 */
function leaves(object, path = []) {
  return Object.entries(object).flatMap(([key, value]) => {
    if (!path.length && FIXED_PARTS.includes(key)) return [];
    // A file can be renamed. Nobody can edit base64.
    if (isFile(value)) return leaves({ name: value.name }, [...path, key]);
    const hasParts = isObject(value) || (Array.isArray(value) && value.some(isFile));
    return hasParts ? leaves(value, [...path, key]) : [{ path: [...path, key], value }];
  });
}

/** @param {any} value */
function isFile(value) {
  return isObject(value) && "name" in value && "base64" in value;
}

/**
 * @param {string | boolean} text
 * @param {any} original
 */
function parse(text, original) {
  if (typeof text === "boolean" || typeof original === "string") return text;
  if (!text.trim()) return null;
  if (isStructure(original)) return JSON.parse(text);
  // The view judges values, so what is not plainly this number goes as it was typed.
  return typeof original === "number" && String(Number(text)) === text.trim() ? Number(text) : text;
}

/** @param {HTMLInputElement} control */
function entered(control) {
  return control.type === "checkbox" ? control.checked : control.value;
}

/** @param {any} value */
function asText(value) {
  return value === null ? "" : JSON.stringify(value, null, 2);
}

/** @param {any} value */
function isStructure(value) {
  return typeof value === "object" && value !== null;
}

/** @param {any} value */
function isObject(value) {
  return isStructure(value) && !Array.isArray(value);
}
