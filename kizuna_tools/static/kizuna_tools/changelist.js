/** Give each cell its column's name, which admin.css shows beside it on a narrow screen. */

document.addEventListener("DOMContentLoaded", () => {
  const table = /** @type {HTMLTableElement | null} */ (document.querySelector("#result_list"));
  if (!table) return;
  const labels = [...table.rows[0].cells].map((cell) => cell.querySelector(".text")?.textContent?.trim() ?? "");
  for (const cell of table.querySelectorAll("td")) cell.dataset.label = labels[cell.cellIndex];
  table.classList.add("kz-labelled");
});
