/** It fits `answer` and `answers` in a conversation, and `answerCall` and `answerCalls` of the Tools API. */
export type YesOrNo = ToolAnswer & { approved: boolean; recordId: string };

/**
 * Yes, to the call as this row shows it. `input` is the whole input, edited.
 * With `always`, where the row has `allowAlways`, its tool no longer asks in this conversation.
 */
export function approve<Row extends { recordId?: string | null; version?: string | null; input?: unknown }>(
  row: Row,
  more: { note?: string; input?: Row["input"]; always?: boolean } = {},
): YesOrNo {
  return { ...shown(row), approved: true, ...more };
}

/** No. On a card, this skips it. */
export function decline(
  row: { recordId?: string | null; version?: string | null },
  more: { note?: string } = {},
): YesOrNo {
  return { ...shown(row), approved: false, ...more };
}

/** A press on a card's button. With `cardId`, it does not count for a card that has replaced that one. */
export function press(row: { recordId?: string | null }, button: string, more: { cardId?: string } = {}): ToolAnswer {
  return { call: answered(row), button, ...more };
}

/** What a client handler returned. */
export function reply(row: { recordId?: string | null }, output: unknown): ToolAnswer {
  return { call: answered(row), output: output ?? null };
}

function shown(row: { recordId?: string | null; version?: string | null }) {
  const call = answered(row);
  return { call, recordId: call.recordId, ...(row.version ? { version: row.version } : {}) };
}

function answered({ recordId }: { recordId?: string | null }): AnsweredCall {
  if (!recordId) throw new TypeError("This call has no recordId, so it is not waiting for an answer.");
  return { recordId };
}
