/** Fold a stream's events into one row for each call, as `kizuna_tools.read_tool_calls` does. */

/**
 * @typedef {{event: string, data: any, seq?: number | null}} Frame
 * @typedef {"running" | "needs-approval" | "action-required" | "done" | "failed"} RowState
 * @typedef {object} Row
 * @property {string} id
 * @property {string} name The tool's key.
 * @property {any} input
 * @property {any} output
 * @property {string | null} message
 * @property {string | null} recordId
 * @property {RowState} state
 */

/** @type {Map<string, RowState>} */
const STATE_AFTER = new Map([
  ["tool_call", "running"],
  ["tool_progress", "running"],
  ["tool_action", "action-required"],
  ["tool_result", "done"],
  ["tool_error", "failed"],
]);
const SETTLED = ["done", "failed"];
export const WAITING = ["needs-approval", "action-required"];

/**
 * @param {Iterable<Frame>} frames
 * @returns {Row[]} In order of first mention.
 */
export function readToolCalls(frames) {
  /** @type {Row[]} */
  const rows = [];
  for (const frame of frames) foldFrame(rows, frame);
  return rows;
}

/**
 * @param {Row[]} rows Changed in place.
 * @param {Frame} frame
 * @returns {Row | null} The row that the frame changed.
 */
export function foldFrame(rows, { event, data }) {
  const state = STATE_AFTER.get(event);
  if (!state) return null;
  let row = rowFor(rows, event, data);
  if (!row) {
    row = { id: data.id, name: data.name, input: null, output: null, message: null, recordId: null, state };
    rows.push(row);
  } else if (SETTLED.includes(row.state) && !SETTLED.includes(state)) {
    return null;
  }
  row.state = data.needsApproval ? "needs-approval" : state;
  row.message = data.message ?? null;
  row.output = data.output ?? null;
  row.recordId = data.recordId || row.recordId;
  if ("input" in data) row.input = data.input;
  return row;
}

/**
 * A model's call ids are not unique, so a record id decides first, and then the newest row.
 * @param {Row[]} rows
 * @param {string} event
 * @param {any} data
 */
function rowFor(rows, event, { id, name, recordId }) {
  const recorded = recordId && rows.find((row) => row.recordId === recordId);
  if (recorded) return recorded;
  const alike = rows.filter((row) => row.id === id && row.name === name && !(recordId && row.recordId));
  // A call after a settled one with the same id is a new call. Anything else after it is a replay.
  for (const wanted of [["running"], WAITING, event === "tool_call" ? [] : SETTLED]) {
    const row = alike.findLast(({ state }) => wanted.includes(state));
    if (row) return row;
  }
  return null;
}
