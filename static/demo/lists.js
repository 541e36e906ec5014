/** Fetch the page again, and swap in the parts that are marked `data-live`. The chat is left alone. */

let timer;
let latest = 0;

/** A batch ends many calls in one burst, for which one request is enough. */
export function refreshLists() {
  clearTimeout(timer);
  timer = setTimeout(refresh, 100);
}

async function refresh() {
  const mine = ++latest;
  const html = await (await fetch(location.href)).text();
  if (mine !== latest) return;

  const page = new DOMParser().parseFromString(html, "text/html");
  for (const row of page.querySelectorAll("[data-live] li[id]")) {
    row.classList.toggle("new", !document.getElementById(row.id));
  }
  for (const part of page.querySelectorAll("[data-live]")) {
    document.getElementById(part.id)?.replaceWith(part);
  }
}
