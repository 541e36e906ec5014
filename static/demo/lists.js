/** Fetch the page again, and swap in the parts that are marked `data-live`. The chat is left alone. */

let latest = 0;

export async function refreshLists() {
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
