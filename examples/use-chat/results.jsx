/** What a call that is done shows. To draw one of your own tools, add its key to `RENDERERS`. */

import { getToolName } from "ai";
import { useState } from "react";
import { Link, Markdown, Table, useIsLive } from "./markdown.jsx";

const PER_PAGE = 10;
const RENDERERS = { query_data: QueryTable, "signups.chart": SignUpChart };

export function Result({ part }) {
  const { markdown, embedUrl } = part.toolMetadata ?? {};
  const Renderer = RENDERERS[getToolName(part)];
  if (Renderer) return <Renderer {...part.output} />;
  if (embedUrl) return <Embed url={embedUrl} title={part.title} markdown={markdown} />;
  return markdown ? <Markdown text={markdown} /> : null;
}

function Embed({ url, title, markdown }) {
  if (!useIsLive(url)) return markdown ? <Markdown text={markdown} /> : <p><Link href={url}>{url}</Link></p>;
  // Never add `allow-same-origin`, with which a page of this site could remove its own sandbox.
  return <iframe src={url} title={title} sandbox="allow-scripts allow-forms allow-popups" referrerPolicy="no-referrer" />;
}

function QueryTable({ columns, types, scales, rows, rowCount, notes = [] }) {
  const [page, pager] = usePage(rows);
  const decimals = columns.map((_, at) => Math.max(scales[at], ...page.map((row) => `${row[at]}`.split(".")[1]?.length ?? 0)));
  const show = (cell, at) => {
    if (cell === null) return "";
    if (typeof cell === "number" && !`${cell}`.includes("e")) return padded(`${cell}`, decimals[at]);
    return typeof cell === "object" ? JSON.stringify(cell) : String(cell);
  };
  return (
    <>
      <Table>
        <thead>
          <tr>{columns.map((name, at) => <th key={at} className={types[at]}>{name}</th>)}</tr>
        </thead>
        <tbody>
          {page.map((row, index) => (
            <tr key={index}>{row.map((cell, at) => <td key={at} className={types[at]}>{show(cell, at)}</td>)}</tr>
          ))}
        </tbody>
      </Table>
      {pager}
      {rowCount === 0 && <p>No rows.</p>}
      {rowCount > rows.length && <p>These are the first {rows.length} of {rowCount} rows.</p>}
      {notes.map((note) => <p key={note}>{note}</p>)}
    </>
  );
}

/** Add zeros to a number's digits, so that a column lines up and nothing is rounded. */
function padded(digits, decimals) {
  const [whole, fraction = ""] = digits.split(".");
  return decimals ? `${whole}.${fraction.padEnd(decimals, "0")}` : whole;
}

function SignUpChart({ months }) {
  const most = Math.max(1, ...months.map(({ count }) => count));
  const name = new Intl.DateTimeFormat(undefined, { month: "short", year: "numeric", timeZone: "UTC" });
  return (
    <ol className="chart">
      {months.map(({ month, count }) => (
        <li key={month}>
          <time dateTime={month}>{name.format(new Date(month))}</time>
          <span style={{ "--share": count / most }} />
          {count}
        </li>
      ))}
    </ol>
  );
}

/** One page of a list, and the buttons that turn it. */
export function usePage(items) {
  const [wanted, setStart] = useState(0);
  const start = wanted < items.length ? wanted : 0;
  const end = Math.min(start + PER_PAGE, items.length);
  const pager = items.length > PER_PAGE && (
    <p className="buttons">
      <button disabled={start === 0} onClick={() => setStart(start - PER_PAGE)}>Previous</button>
      {start + 1}–{end} of {items.length}
      <button disabled={end === items.length} onClick={() => setStart(end)}>Next</button>
    </p>
  );
  return [items.slice(start, end), pager];
}
