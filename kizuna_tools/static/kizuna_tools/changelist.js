/** Labels that admin's own list lacks. */

document.addEventListener("DOMContentLoaded", () => {
  // The search box has only an icon for a label.
  const button = /** @type {HTMLInputElement | null} */ (document.querySelector("#changelist-search [type=submit]"));
  if (button) document.querySelector("#searchbar")?.setAttribute("aria-label", button.value);

  // On a narrow screen, admin.css shows each cell's column name beside it.
  const table = /** @type {HTMLTableElement | null} */ (document.querySelector("#result_list"));
  if (!table) return;
  const labels = [...table.rows[0].cells].map((cell) => cell.querySelector(".text")?.textContent?.trim() ?? "");
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = labels[cell.cellIndex];
  table.classList.add("kz-labelled");

  // There the box that selects every row is all that is left of the table's head, so it needs words.
  const toggle = table.querySelector("#action-toggle");
  const label = /** @type {HTMLTemplateElement} */ (document.querySelector("#kz-select-all")).content.children[0];
  toggle?.replaceWith(label);
  if (toggle) label.append(toggle);
});
