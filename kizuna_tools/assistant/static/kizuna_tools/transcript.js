/** Show a shared conversation's Markdown in admin as the widget does, but with each link as text. */

import { showMarkdown } from "./chat/markdown.js";

for (const element of document.querySelectorAll(".kizuna-transcript .markdown")) {
  showMarkdown(element, element.textContent ?? "", { links: { isLive: () => false } });
}
