// A form marked `data-submit-once` ignores a second click, until the person comes back to the page.
const sent = new Set();
addEventListener("pageshow", () => sent.clear());
addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement) || !event.target.hasAttribute("data-submit-once")) return;
  if (sent.has(event.target)) return event.preventDefault();
  sent.add(event.target);
  // A link that opens another program leaves this page where it is.
  setTimeout(() => sent.delete(event.target), 10_000);
});
