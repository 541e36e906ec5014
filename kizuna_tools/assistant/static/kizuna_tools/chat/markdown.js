/** Markdown as DOM nodes. No string is ever parsed as HTML, so markup in the text stays text. */

import { copyButton } from "./copying.js";
import MarkdownIt from "./vendor/markdown-it.js";

/** @import { Links } from "./links.js" */
/** @import { Templates } from "./templates.js" */
/** @import { Token } from "./vendor/markdown-it.js" */

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// "notes.md" and "notes.list" are not addresses.
parser.linkify.set({ fuzzyLink: false });

const ABSOLUTE = /^(https?:\/\/|mailto:)/i;

/**
 * Show `source` in `container`. Nodes that have not changed stay, so a selection survives streaming.
 * @param {Element} container
 * @param {string} source
 * @param {{links?: Pick<Links, "isLive">, templates?: Templates, unfinished?: boolean}} [options] Without `links`, no link is live.
 *   With `templates`, code can be copied.
 */
export function showMarkdown(container, source, { links, templates, unfinished } = {}) {
  const env = {};
  const tokens = parser.parse(source, env);
  const last = tokens.findLast(({ nesting }) => nesting === 0);
  if (unfinished && last?.type === "inline") {
    const children = (last.children = parser.parseInline(rounded(last.content), env)[0].children ?? []);
    // A bare address at the very end may still be growing.
    if (children.at(-1)?.markup === "linkify") children.splice(-3, 3, children[children.length - 2]);
  }
  const wanted = build(tokens, document.createDocumentFragment());
  for (const element of wanted.querySelectorAll("span")) settleLink(element, links);
  for (const block of wanted.querySelectorAll(".code-block")) {
    if (templates) block.append(...copyButton(templates, (button) => button.previousSibling?.textContent ?? ""));
  }
  patch(container, wanted);
}

/**
 * A paragraph that is still arriving, with what is open at its end closed, so that no bare marks flash by.
 * @param {string} text
 */
function rounded(text) {
  const isOpen = (/** @type {string} */ mark, /** @type {string} */ part) => part.split(mark).length % 2 === 0;
  if (isOpen("`", text)) return text.endsWith("`") ? text.slice(0, -1) : `${text}\``;
  const linkless = text.replace(/!?\[([^[\]]*)\]\([^()\s]*$/, "$1").replace(/(?<!\*)\*{1,2}$/, "");
  return isOpen("**", linkless.replace(/`[^`]*`/g, "")) ? `${linkless.trimEnd()}**` : linkless;
}

/**
 * @template {ParentNode} Root
 * @param {Token[]} tokens
 * @param {Root} root
 */
function build(tokens, root) {
  /** @type {ParentNode[]} */
  const open = [root];
  for (const token of tokens) {
    const parent = open[open.length - 1];
    if (token.hidden) continue;
    if (token.nesting === 1) {
      const element = opened(token);
      parent.append(token.tag === "table" ? scrollable("div", element) : element);
      open.push(element);
    } else if (token.nesting === -1) {
      open.pop();
    } else if (token.type === "inline") {
      build(token.children ?? [], parent);
    } else {
      parent.append(leaf(token, open.some((element) => element instanceof HTMLSpanElement)));
    }
  }
  return root;
}

/** @param {Token} token */
function opened(token) {
  if (token.type === "link_open") return link(attribute(token, "href"));
  const element = document.createElement(token.tag);
  if (attribute(token, "start")) element.setAttribute("start", attribute(token, "start"));
  if (attribute(token, "style")) element.dataset.align = attribute(token, "style").replace("text-align:", "");
  // A reply's headings sit under the chat's own.
  if (token.type === "heading_open") element.ariaLevel = String(Math.min(6, Number(token.tag[1]) + 2));
  return element;
}

/**
 * @param {Token} token
 * @param {boolean} inLink
 * @returns {Node | string}
 */
function leaf(token, inLink) {
  switch (token.type) {
    case "softbreak":
    case "hardbreak":
    case "hr":
      return document.createElement(token.tag);
    case "code_inline":
      return code(token.content);
    case "code_block":
    case "fence": {
      const block = Object.assign(document.createElement("div"), { className: "code-block" });
      block.append(scrollable("pre", code(token.content.replace(/\n$/, ""))));
      return block;
    }
    case "image": {
      // Loading an image would send its address, and whatever a model hid in it, to any host.
      const element = link(inLink ? "" : attribute(token, "src"));
      element.append(token.content || attribute(token, "src"));
      return element;
    }
    default:
      return token.content;
  }
}

/**
 * @param {Token} token
 * @param {string} name
 */
function attribute(token, name) {
  return String(token.attrGet(name) ?? "");
}

/**
 * A link's text, which `settleLink` may make live.
 * @param {string} href
 */
function link(href) {
  return Object.assign(document.createElement("span"), { title: href });
}

/**
 * Make a link live if the server allows it. One that it refuses stays text, and shows where it would lead.
 * @param {HTMLElement} text
 * @param {Pick<Links, "isLive">} [links]
 */
function settleLink(text, links) {
  const href = text.title;
  if (!href || !links) return;
  const isLive = ABSOLUTE.test(href) && links.isLive(href);
  if (isLive) {
    const attributes = { href, title: href, target: "_blank", rel: "noopener noreferrer nofollow" };
    const anchor = Object.assign(document.createElement("a"), attributes);
    anchor.append(...text.childNodes);
    text.replaceWith(anchor);
  } else if (isLive === false && text.textContent !== parser.normalizeLinkText(href).replace(/^mailto:/, "")) {
    text.append(" ", Object.assign(document.createElement("bdi"), { dir: "ltr", textContent: `(${href})` }));
  }
}

/** @param {string} textContent */
function code(textContent) {
  return Object.assign(document.createElement("code"), { textContent });
}

/**
 * @param {string} tag
 * @param {Node} content
 */
function scrollable(tag, content) {
  const element = Object.assign(document.createElement(tag), { className: "scrolls", tabIndex: 0 });
  element.append(content);
  return element;
}

/**
 * @param {Node} shown
 * @param {Node} wanted
 */
function patch(shown, wanted) {
  const nodes = [...wanted.childNodes];
  nodes.forEach((node, index) => {
    const old = shown.childNodes[index];
    if (!old) shown.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old instanceof Text && node instanceof Text && node.data.startsWith(old.data)) {
      old.appendData(node.data.slice(old.length));
    } else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, node);
    else old.replaceWith(node);
  });
  while (shown.childNodes.length > nodes.length) shown.lastChild?.remove();
}
