/** A tool's own page, in a sandboxed frame that it can size. */

// Never `allow-same-origin`: a page from the chat's origin could then remove its own sandbox, and a
// page from elsewhere can redirect to one. Nor may a popup that it opens leave the sandbox.
const SANDBOX = "allow-scripts allow-forms allow-popups";

/**
 * @param {string} url
 * @param {string} title
 * @returns {HTMLIFrameElement | null} Nothing, unless the address is absolute http(s).
 */
export function createEmbed(url, title) {
  if (!/^https?:\/\//i.test(url)) return null;
  const frame = document.createElement("iframe");
  frame.setAttribute("sandbox", SANDBOX);
  return Object.assign(frame, { title, className: "embed", loading: "lazy", referrerPolicy: "no-referrer", src: url });
}

/**
 * Size the embed that sent this message. The stylesheet sets the limits.
 * @param {ParentNode} root
 * @param {MessageEvent} message
 */
export function resizeEmbed(root, { source, data }) {
  const height = data?.__kizuna_height;
  if (!source || !Number.isFinite(height) || height < 0) return;
  for (const frame of root.querySelectorAll("iframe")) {
    if (frame.contentWindow === source) frame.style.height = `${Math.ceil(height)}px`;
  }
}
