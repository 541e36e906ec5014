export type ToolCallState = "running" | "needs-approval" | "action-required" | "done" | "failed";

/** What a call waits for. Each is null or false while it does not. */
interface ToolCallQuestion {
  confirm: string | null;
  preview: ToolPreview | null;
  /** Names what the card shows. `approve` sends it, so that a yes covers nothing else. */
  version: string | null;
  /** Somebody other than the person who asked has to approve. */
  needsApprover: boolean;
  /** It has its yes, and waits for fresh credentials. */
  approved: boolean;
  /** The person may approve with `always`. */
  allowAlways: boolean;
  card: ToolCard | null;
  handler: string | null;
  /** How many people have to approve, if more than one. Otherwise this and `approvedBy` are absent. */
  minApprovals?: number;
  approvedBy?: string[];
}

interface ToolCallBatch {
  /** Shared by the calls that were asked together. */
  batchId?: string;
  /** Its place in its batch, from 1. */
  batchRow?: number;
  /** For a `call_many`: the batch that it has made, and the inputs that were refused. */
  batch?: ToolProgressDataBatch;
}

type RowOf<Input, Output> = ToolCallQuestion & ToolCallBatch & {
  id: string;
  title: string | null;
  message: string | null;
  recordId: string | null;
} & (
  | { state: "needs-approval"; input: Input; output: null }
  | { state: "done"; input: Input | null; output: Output }
  | { state: "running" | "action-required" | "failed"; input: Input | null; output: null }
);

/** One call. Its input is null if the events began after the call did. */
export type ToolCallRecord =
  | { [Key in ToolKey]: { name: Key } & RowOf<Tools[Key]["input"], Tools[Key]["output"]> }[ToolKey]
  | ({ name: "unknown"; rawName: string } & RowOf<unknown, unknown>);

const STATE_AFTER = new Map<string, ToolCallState>([
  ["tool_call", "running"],
  ["tool_progress", "running"],
  ["tool_action", "action-required"],
  ["tool_result", "done"],
  ["tool_error", "failed"],
]);
const SETTLED: ToolCallState[] = ["done", "failed"];

interface Fields extends Partial<ToolCallQuestion>, ToolCallBatch {
  id: string;
  name: string;
  rawName?: string;
  title?: string | null;
  input?: unknown;
  output?: unknown;
  message?: string | null;
  recordId?: string | null;
  needsApproval?: boolean;
}

/** One row for each call, in order of first mention. Other events are passed over. */
export function readToolCalls(events: Iterable<Frame>): ToolCallRecord[] {
  const rows: (Fields & { state: ToolCallState })[] = [];
  for (const frame of events) {
    const state = STATE_AFTER.get(frame.event);
    if (!state) continue;
    const data = frame.data as Fields;
    let row = rowFor(rows, frame.event, data);
    if (!row) {
      row = { id: data.id, name: data.name, input: null, recordId: null, state };
      rows.push(row);
    } else if (SETTLED.includes(row.state) && !SETTLED.includes(state)) {
      continue;
    }
    // Only a new input can make an unknown call known again.
    if (data.rawName !== undefined) {
      row.name = data.name;
      row.rawName = data.rawName;
    } else if ("input" in data) {
      row.name = data.name;
      delete row.rawName;
    }
    row.state = data.needsApproval ? "needs-approval" : state;
    row.title = data.title ?? row.title ?? null;
    row.confirm = data.confirm ?? null;
    row.preview = data.preview ?? null;
    row.version = data.version ?? null;
    row.needsApprover = data.needsApprover ?? false;
    row.approved = data.approved ?? false;
    row.allowAlways = data.allowAlways ?? false;
    row.card = data.card ?? null;
    row.handler = data.handler ?? null;
    row.message = data.message ?? null;
    row.output = data.output ?? null;
    row.recordId = data.recordId || row.recordId || null;
    delete row.minApprovals;
    delete row.approvedBy;
    if (data.minApprovals) Object.assign(row, { minApprovals: data.minApprovals, approvedBy: data.approvedBy });
    if ("input" in data) row.input = data.input;
    if (data.batchId) row.batchId = data.batchId;
    if (data.batchRow) row.batchRow = data.batchRow;
    if (data.batch) row.batch = data.batch;
  }
  return rows as ToolCallRecord[];
}

/** A model's call ids are not unique, so a record id decides first, and then the newest row. */
function rowFor<Row extends Fields & { state: ToolCallState }>(rows: Row[], event: string, data: Fields) {
  const recorded = data.recordId ? rows.find((row) => row.recordId === data.recordId) : undefined;
  if (recorded) return recorded;
  const key = data.rawName ?? data.name;
  const alike = rows
    .filter((row) => row.id === data.id && (row.rawName ?? row.name) === key && !(data.recordId && row.recordId))
    .reverse();
  // A call after a settled one with the same id is a new call. Anything else after it is a replay.
  return (
    alike.find((row) => row.state === "running") ??
    alike.find((row) => !SETTLED.includes(row.state)) ??
    (event === "tool_call" ? undefined : alike[0])
  );
}
