/** Markdown as DOM nodes. No string is ever parsed as HTML, so markup in the text stays text. */

import MarkdownIt from "./vendor/markdown-it.js";

const parser = new MarkdownIt({ html: false, linkify: true, breaks: true });
// "notes.md" and "notes.list" are not addresses.
parser.linkify.set({ fuzzyLink: false });

const ABSOLUTE = /^(https?:\/\/|mailto:)/i;

/**
 * Show `source` in `container`. Nodes that have not changed stay, so a selection survives streaming.
 * @param {Element} container
 * @param {string} source
 */
export function showMarkdown(container, source) {
  patch(container, build(parser.parse(source, {}), document.createDocumentFragment()));
}

/**
 * @template {ParentNode} Root
 * @param {any[]} tokens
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
      build(token.children, parent);
    } else {
      parent.append(leaf(token));
    }
  }
  return root;
}

/** @param {any} token */
function opened(token) {
  if (token.type === "link_open") return link(token.attrGet("href"));
  const element = document.createElement(token.tag);
  if (token.attrGet("start") !== null) element.setAttribute("start", token.attrGet("start"));
  if (token.attrGet("style")) element.dataset.align = token.attrGet("style").replace("text-align:", "");
  // A reply's headings sit under the chat's own.
  if (token.type === "heading_open") element.ariaLevel = String(Math.min(6, Number(token.tag[1]) + 2));
  return element;
}

/**
 * @param {any} token
 * @returns {Node | string}
 */
function leaf(token) {
  switch (token.type) {
    case "softbreak":
    case "hardbreak":
    case "hr":
      return document.createElement(token.tag);
    case "code_inline":
      return code(token.content);
    case "code_block":
    case "fence":
      return scrollable("pre", code(token.content.replace(/\n$/, "")));
    case "image": {
      // Loading an image would send its address, and whatever a model hid in it, to any host.
      const element = link(token.attrGet("src"));
      element.append(token.content || token.attrGet("src"));
      return element;
    }
    default:
      return token.content;
  }
}

/** @param {string} href */
function link(href) {
  if (!ABSOLUTE.test(href)) return document.createElement("span");
  const attributes = { href, title: href, target: "_blank", rel: "noopener noreferrer nofollow" };
  return Object.assign(document.createElement("a"), attributes);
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
