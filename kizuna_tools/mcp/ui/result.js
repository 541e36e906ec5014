/** The library's own page, which shows a rich result or a query's table as the widget does. */

import { createEmbed, resizeEmbed } from "../../assistant/static/kizuna_tools/chat/embed.js";
import { showMarkdown } from "../../assistant/static/kizuna_tools/chat/markdown.js";
import { resultTable } from "../../assistant/static/kizuna_tools/chat/result-table.js";
import { Templates } from "../../assistant/static/kizuna_tools/chat/templates.js";

// The widget's styles are written for a shadow root.
const shadow = document.body.attachShadow({ mode: "open" });
shadow.append(/** @type {HTMLTemplateElement} */ (document.querySelector("template")).content);
const templates = new Templates(shadow);
const frame = /** @type {HTMLElement} */ (shadow.getElementById("chat"));

addEventListener("message", (message) => resizeEmbed(shadow, message));

kizuna.onResult((result) => {
  const nodes = nodesFor(result);
  frame.replaceChildren(...nodes);
  frame.hidden = !nodes.length;
  frame.classList.toggle("no-download", !kizuna.capabilities.downloadFile);
  if (!nodes.length) kizuna.notify("ui/notifications/request-teardown");
});

/**
 * @param {ToolResult} result
 * @returns {Element[]}
 */
function nodesFor({ approvalUrl, withheld, table, markdown, embedUrl, liveOrigins = [] }) {
  if (approvalUrl) return [linked("waiting", approvalUrl)];
  if (withheld) return [templates.clone(`withheld-${withheld}`).root];
  if (table) return [resultTable(table, templates, download)];

  const origins = new Set(liveOrigins.map(originOf));
  const links = { isLive: (/** @type {string} */ address) => !!originOf(address) && origins.has(originOf(address)) };
  const text = templates.clone("markdown").root;
  if (markdown) showMarkdown(text, markdown, { links });
  else text.textContent = embedUrl;
  if (!embedUrl || !links.isLive(embedUrl)) return text.textContent ? [text] : [];

  // A host may forbid frames, and a page may refuse to be in one, so there is always a link as well.
  const embed = /** @type {HTMLElement} */ (createEmbed(embedUrl, kizuna.context.toolInfo?.tool.title ?? embedUrl));
  addEventListener("securitypolicyviolation", ({ effectiveDirective }) => {
    if (effectiveDirective === "frame-src") embed.replaceWith(...(markdown ? [text] : []));
  });
  return [embed, linked("open", embedUrl)];
}

/**
 * @param {string} name
 * @param {string} href
 */
function linked(name, href) {
  const { root, link } = templates.clone(name);
  link.href = href;
  return root;
}

/** @param {string} address */
function originOf(address) {
  return /^https?:/i.test(address) && URL.canParse(address) ? new URL(address).origin : null;
}

/**
 * @param {string} text
 * @param {string} name
 */
function download(text, name) {
  const resource = { uri: `file:///${name}`, mimeType: "text/csv", text };
  kizuna.request("ui/download-file", { contents: [{ type: "resource", resource }] });
}
