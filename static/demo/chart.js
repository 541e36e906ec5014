/** The output of `signups.chart`, as bars. A screen reader hears a list of months and counts. */

const { lang } = document.documentElement;
// A date without a time is midnight UTC, which west of Greenwich is still the month before.
const monthName = new Intl.DateTimeFormat(lang, { month: "short", timeZone: "UTC" });

/**
 * @param {{total: number, months: {month: string, count: number}[]}} output
 * @returns {Element | null}
 */
export function drawChart({ total, months }) {
  if (!months.length) return null;
  const chart = document.getElementById("chart").content.firstElementChild.cloneNode(true);
  const blank = chart.querySelector("li");
  const most = Math.max(1, ...months.map(({ count }) => count));

  chart.querySelector("strong").textContent = total.toLocaleString(lang);
  for (const { month, count } of months) {
    const column = blank.cloneNode(true);
    column.classList.toggle("best", count === most);
    column.style.setProperty("--share", count / most);
    Object.assign(column.querySelector("time"), { dateTime: month, textContent: monthName.format(new Date(month)) });
    Object.assign(column.querySelector("data"), { value: count, textContent: count.toLocaleString(lang) });
    blank.before(column);
  }
  blank.remove();
  return chart;
}
