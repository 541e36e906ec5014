/** Everything that the demo asks of the chat widget, on each page that has one. */

import { drawChart } from "./chart.js";
import { refreshLists } from "./lists.js";

customElements.whenDefined("kizuna-chat").then(() => {
  const chat = document.querySelector("kizuna-chat");

  // Draw one tool's output ourselves.
  chat.registerRenderer("signups.chart", drawChart);

  // Answer ClientTarget("switch_theme"). What this returns is the tool's result.
  chat.registerHandler("switch_theme", ({ theme }) => {
    setTheme(theme === "system" ? "auto" : theme);
    return { theme };
  });

  // A call that waits or has ended may have changed the lists, or the number of approvals.
  chat.addEventListener("kizuna:tool-waiting", refreshLists);
  chat.addEventListener("kizuna:tool-result", refreshLists);
  chat.addEventListener("kizuna:tool-error", refreshLists);
  chat.addEventListener("kizuna:conversation-deleted", refreshLists);

  // Somebody else has signed in, in another tab. The chat follows by itself, and the rest of the page is theirs too.
  chat.addEventListener("kizuna:person", () => location.reload());

  for (const button of document.querySelectorAll("[data-prompt]")) {
    button.addEventListener("click", async () => {
      const { prompt, file } = button.dataset;
      chat.scrollIntoView({ block: "nearest" });
      chat.send(prompt, { files: file ? [await download(file)] : [], warn: true });
    });
  }
});

/** @param {string} path */
async function download(path) {
  const blob = await (await fetch(path)).blob();
  return new File([blob], path.split("/").at(-1), { type: blob.type });
}
