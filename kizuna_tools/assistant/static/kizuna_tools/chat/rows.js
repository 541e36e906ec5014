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
 * @property {string | null} title
 * @property {string | null} confirm This and the rest say what a call waits for, and are empty when it does not.
 * @property {any} preview
 * @property {string | null} version
 * @property {boolean} needsApprover
 * @property {boolean} approved
 * @property {boolean} allowAlways
 * @property {any} card
 * @property {string | null} handler
 * @property {number} [minApprovals] Only while it waits for several approvers.
 * @property {string[]} [approvedBy]
 * @property {string} [batchId] Only for a call in a batch.
 * @property {number} [batchRow]
 * @property {any} [batch] Only for `call_many`: the `id` of the batch that it made, what was `refused`, and any `notes`.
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
// These hold what the call's latest event said.
const LATEST = /** @type {const} */ (["output", "message", "confirm", "preview", "version", "card", "handler"]);
// These hold what was last said of them.
const KEPT = /** @type {const} */ (["input", "batchId", "batchRow", "batch"]);
const COUNT = /** @type {const} */ (["minApprovals", "approvedBy"]);
const FLAGS = /** @type {const} */ (["needsApprover", "approved", "allowAlways"]);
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
    row = /** @type {Row} */ ({ id: data.id, name: data.name, title: null, input: null, recordId: null });
    rows.push(row);
  } else if (SETTLED.includes(row.state) && !SETTLED.includes(state)) {
    return null;
  }
  row.state = data.needsApproval ? "needs-approval" : state;
  for (const key of LATEST) row[key] = data[key] ?? null;
  for (const key of FLAGS) row[key] = Boolean(data[key]);
  row.title = data.title ?? row.title;
  row.recordId = data.recordId || row.recordId;
  for (const key of COUNT) delete row[key];
  for (const key of [...KEPT, ...COUNT]) if (key in data) row[key] = data[key];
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
