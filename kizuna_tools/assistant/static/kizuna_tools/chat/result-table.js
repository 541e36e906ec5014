/** A query's result as a table, which can be saved as CSV. */

import { saveFile } from "./files.js";
import { Pager } from "./pager.js";
import { fill, fillList, readable } from "./templates.js";

/** @import { Templates } from "./templates.js" */

/** @typedef {{columns: string[], types: string[], scales: number[], rows: any[][], rowCount: number, notes?: string[]}} Table */

const FORMULA = /^[\t\r\n]|^\s*[=+\-@＝＋－＠]/;
// What a spreadsheet would rewrite as a number, a date or a time, such as 007, 1E5 and 3/4.
const NUMERIC = /^[\s(.\p{Sc}]*\d[\d\s.,:/%eE()+\-\p{Sc}]*$/u;
// A spreadsheet keeps 15 digits of a number.
const PLAIN_INTEGER = /^(0|[1-9]\d{0,14})$/;
const LONG_INTEGER = /^-?\d{16,}$/;
const NUMBER = /^(-?\d+)\.?(\d*)$/;
const MOST_DECIMALS_PADDED = 6;

/**
 * @param {Table} table
 * @param {Templates} templates
 * @param {(text: string, name: string) => void} [save]
 * @returns {HTMLElement}
 */
export function resultTable(table, templates, save = saveFile) {
  const { columns, types, rows, rowCount } = table;
  const parts = templates.clone("result-table");
  const writers = columns.map((_, index) => writerFor(table, index, decimalMark(templates.language)));
  const pager = new Pager(templates, showPage);

  /** @type {(tag: string, text: string, index: number) => HTMLElement} */
  const cell = (tag, text, index) =>
    Object.assign(document.createElement(tag), { textContent: readable(text), className: types[index] });

  function showPage() {
    parts.body.replaceChildren();
    for (const row of pager.slice(rows)) {
      parts.body.insertRow().append(...row.map((value, index) => cell("td", writers[index](value), index)));
    }
  }

  parts.head.append(...columns.map((name, index) => Object.assign(cell("th", name, index), { scope: "col" })));
  fill(parts.remark, rows.length ? "" : templates.say("noRows"));
  if (rowCount > rows.length) fill(parts.remark, templates.say("rowsCut", { shown: rows.length, count: rowCount }));
  fillList(parts.notes, table.notes ?? []);
  parts.download.before(pager.root);
  parts.download.addEventListener("click", () => save(asCsv(table, navigator.language), "table.csv"));
  showPage();
  return parts.root;
}

/**
 * Return the function that writes a column's values. Numbers get equally many decimals, so that they line up.
 * @param {Table} table
 * @param {number} index
 * @param {string} mark
 * @returns {(value: any) => string}
 */
function writerFor({ types, scales, rows }, index, mark) {
  if (types[index] !== "number") return asText;
  const longest = rows.reduce((most, row) => Math.max(most, NUMBER.exec(asText(row[index]))?.[2].length ?? 0), 0);
  const scale = scales[index] || (longest > MOST_DECIMALS_PADDED ? 0 : longest);
  return (value) => asNumber(value, scale, mark);
}

/**
 * Write a number with at least `scale` decimals.
 * @param {any} value
 * @param {number} scale
 * @param {string} mark
 */
function asNumber(value, scale, mark) {
  const [, whole, decimals] = NUMBER.exec(asText(value)) ?? [];
  if (!whole) return asText(value).replace(".", mark);
  return decimals || scale ? whole + mark + decimals.padEnd(scale, "0") : whole;
}

/**
 * Write the table as Excel reads it in a locale: with semicolons where decimals have a comma, and with the mark of UTF-8.
 * @param {Table} table
 * @param {string} locale
 */
function asCsv({ columns, types, scales, rows }, locale) {
  const mark = decimalMark(locale);
  /** @type {(value: any, type: string, scale?: number) => string} */
  function field(value, type, scale = 0) {
    const text = asText(value);
    if (type === "number" && !LONG_INTEGER.test(text)) return asNumber(value, scale, mark);
    const isMisread = FORMULA.test(text) || (type !== "date" && NUMERIC.test(text) && !PLAIN_INTEGER.test(text));
    return `"${isMisread ? "'" : ""}${text.replaceAll('"', '""')}"`;
  }
  const body = rows.map((row) => row.map((value, index) => field(value, types[index], scales[index])));
  const lines = [columns.map((name) => field(name, "text")), ...body];
  return `\ufeff${lines.map((fields) => `${fields.join(mark === "," ? ";" : ",")}\r\n`).join("")}`;
}

/** @param {any} value */
function asText(value) {
  if (value === null) return "";
  return typeof value === "string" ? value : JSON.stringify(value);
}

/** @param {string} locale */
function decimalMark(locale) {
  return (1.5).toLocaleString(locale).includes(",") ? "," : ".";
}
