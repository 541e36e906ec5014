/** Attachments: those that are picked, pasted or dropped for the next message, and how any one is shown. */

import { attempt, fill } from "./templates.js";

/** @import { Session } from "./session.js" */
/** @import { Parts, Templates } from "./templates.js" */

/** @typedef {{id: string, name: string, contentType: string, size: number, note?: string}} Attachment */

const PICTURE = /^image\/(png|jpeg|gif|webp|avif|bmp)$/;
const THUMBNAIL_PIXELS = 96;

export class FileTray {
  /** @type {Map<File, Parts>} */
  #chips = new Map();
  #parts;
  #templates;
  #session;
  #onChange;

  /**
   * @param {Parts} parts
   * @param {Templates} templates
   * @param {Session} session
   * @param {() => void} onChange
   */
  constructor(parts, templates, session, onChange) {
    this.#parts = parts;
    this.#templates = templates;
    this.#session = session;
    this.#onChange = onChange;
    const { attach, picker, box } = parts;
    attach.addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      this.#offer([...picker.files]);
      picker.value = "";
    });
    box.addEventListener("paste", (/** @type {ClipboardEvent} */ event) => {
      const { files = [], types = [] } = event.clipboardData ?? {};
      // An office program puts a picture of the copied text beside the text.
      if (!files.length || ["text/plain", "text/html"].every((type) => types.includes(type))) return;
      event.preventDefault();
      this.#offer([...files]);
    });
    this.#takeDrops();
  }

  get files() {
    return [...this.#chips.keys()];
  }

  set files(files) {
    this.#chips = new Map(files.map((file) => [file, this.#chips.get(file) ?? this.#chip(file)]));
    this.#parts.files.replaceChildren(...[...this.#chips.values()].map(({ root }) => root));
    this.#onChange();
  }

  /**
   * Say on a file why the server did not take it.
   * @param {File} file
   * @param {unknown} error
   */
  showRefusal(file, error) {
    const parts = this.#chips.get(file);
    if (!parts) return;
    fill(parts.problem, this.#templates.explain(error));
    parts.root.scrollIntoView({ block: "nearest" });
  }

  #takeDrops() {
    const { panel, drop, box } = this.#parts;
    const hasFiles = (/** @type {DragEvent} */ event) => event.dataTransfer?.types.includes("Files");
    for (const name of ["dragenter", "dragover"]) {
      panel.addEventListener(name, (/** @type {DragEvent} */ event) => {
        if (!hasFiles(event)) return;
        event.preventDefault();
        drop.hidden = false;
      });
    }
    drop.addEventListener("dragleave", () => (drop.hidden = true));
    panel.addEventListener("drop", (/** @type {DragEvent} */ event) => {
      drop.hidden = true;
      if (!hasFiles(event)) return;
      event.preventDefault();
      this.#offer([...(event.dataTransfer?.files ?? [])]);
      box.focus();
    });
  }

  /** @param {File[]} offered */
  async #offer(offered) {
    // A dropped folder looks like a file until it is read.
    const read = (/** @type {File} */ file) => file.slice(0, 1).arrayBuffer().then(() => true, () => false);
    const readable = await Promise.all(offered.map(read));
    const { files } = this;
    const refusals = offered.map((file, index) => {
      const refusal = readable[index] ? this.refusal(file, files.length) : this.#say("fileUnreadable", file);
      if (!refusal) files.push(file);
      return refusal;
    });
    this.files = files;
    fill(this.#parts.problem, refusals.filter(Boolean).slice(0, 5).join("\n"));
  }

  /**
   * Why the server would not take a file, which is better said before it is sent.
   * @param {File} file
   * @param {number} others
   */
  refusal(file, others) {
    const { bytes, count } = this.#session.limits;
    if (!file.size) return this.#say("fileEmpty", file);
    if (file.size > bytes) return this.#say("fileTooLarge", file, sizeText(bytes, this.#templates.language));
    return others >= count ? this.#say("tooManyFiles", file, String(count)) : "";
  }

  /**
   * @param {string} key
   * @param {File} file
   */
  #say(key, { name }, limit = "") {
    return this.#templates.say(key, { name, limit });
  }

  /** @param {File} file */
  #chip(file) {
    const parts = chip(this.#templates, file, async () => file);
    parts.icon.setAttribute("href", "#close");
    parts.action.ariaLabel = this.#say("removeFile", file);
    parts.action.addEventListener("click", () => {
      this.files = this.files.filter((other) => other !== file);
      this.#parts.attach.focus();
    });
    return parts;
  }
}

/**
 * Draw a file that is being uploaded. `update` takes the fraction that has been sent.
 * @param {Templates} templates
 * @param {File} file
 * @param {() => void} cancel
 */
export function uploadingFile(templates, file, cancel) {
  const { root, icon, action, progress, size } = chip(templates, file, async () => file);
  const { language } = templates;
  icon.setAttribute("href", "#close");
  action.ariaLabel = templates.say("cancelUpload", { name: file.name });
  action.addEventListener("click", cancel);
  Object.assign(progress, { hidden: false, ariaLabel: templates.say("uploadingFile", { name: file.name }) });
  /** @param {number} fraction */
  function update(fraction) {
    progress.value = fraction;
    const percent = fraction.toLocaleString(language, { style: "percent" });
    fill(size, templates.say("uploaded", { percent, size: sizeText(file.size, language) }));
  }
  return { root, update };
}

/**
 * Draw a file that the server has, with its note if the model cannot read all of it.
 * @param {Templates} templates
 * @param {File | Attachment} file
 * @param {(attachment: Attachment) => Promise<Blob>} download
 * @returns {HTMLElement}
 */
export function sentFile(templates, file, download) {
  const load = async () => (file instanceof File ? file : download(file));
  const { name, size } = file;
  const parts = chip(templates, { name, size, type: file instanceof File ? file.type : file.contentType }, load);
  if (!(file instanceof File)) fill(parts.note, file.note);
  parts.icon.setAttribute("href", "#down");
  parts.action.ariaLabel = templates.say("downloadFile", { name });
  // A link could not send the page's token.
  const save = async () => saveFile(await load(), name);
  parts.action.addEventListener("click", () => attempt(parts, templates, save));
  return parts.root;
}

/**
 * Have the browser save a file. As plain bytes, it can never open as a page of this origin.
 * @param {BlobPart} content
 * @param {string} name
 */
export function saveFile(content, name) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

/**
 * @param {Templates} templates
 * @param {{name: string, size: number, type: string}} file
 * @param {() => Promise<Blob>} load
 */
function chip(templates, { name, size, type }, load) {
  const parts = templates.clone("file");
  fill(parts.name, name);
  parts.name.title = parts.name.textContent;
  parts.size.textContent = sizeText(size, templates.language);
  if (PICTURE.test(type)) {
    const observer = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      observer.disconnect();
      // A picture that cannot be drawn keeps the icon of a file.
      load().then(thumbnail).then((canvas) => parts.thumbnail.replaceChildren(canvas), () => {});
    });
    observer.observe(parts.root);
  }
  return parts;
}

/**
 * A canvas, since an `<img>` would need `blob:` in the page's Content-Security-Policy.
 * @param {Blob} picture
 */
async function thumbnail(picture) {
  const bitmap = await createImageBitmap(picture);
  const side = Math.min(bitmap.width, bitmap.height);
  const canvas = Object.assign(document.createElement("canvas"), { width: THUMBNAIL_PIXELS, height: THUMBNAIL_PIXELS });
  const [left, top] = [(bitmap.width - side) / 2, (bitmap.height - side) / 2];
  canvas.getContext("2d")?.drawImage(bitmap, left, top, side, side, 0, 0, THUMBNAIL_PIXELS, THUMBNAIL_PIXELS);
  bitmap.close();
  return canvas;
}

/**
 * @param {number} bytes
 * @param {string} language
 */
function sizeText(bytes, language) {
  const power = bytes < 1000 ? 0 : bytes < 1e6 ? 1 : 2;
  const unit = ["byte", "kilobyte", "megabyte"][power];
  const unitDisplay = power ? "short" : "long";
  return (bytes / 1000 ** power).toLocaleString(language, { style: "unit", unit, unitDisplay, maximumFractionDigits: 1 });
}
