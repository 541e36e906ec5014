/** Yes. `input` is the whole input, edited. */
export function approve<Row extends { recordId?: string | null; input?: unknown }>(
  row: Row,
  more: { note?: string; input?: Row["input"] } = {},
): ToolAnswer {
  return { call: answered(row), approved: true, ...more };
}

/** No. On a card, this skips it. */
export function decline(row: { recordId?: string | null }, more: { note?: string } = {}): ToolAnswer {
  return { call: answered(row), approved: false, ...more };
}

/** A press on a card's button. With `cardId`, it does not count for a card that has replaced that one. */
export function press(row: { recordId?: string | null }, button: string, more: { cardId?: string } = {}): ToolAnswer {
  return { call: answered(row), button, ...more };
}

/** What a client handler returned. */
export function reply(row: { recordId?: string | null }, output: unknown): ToolAnswer {
  return { call: answered(row), output: output ?? null };
}

function answered({ recordId }: { recordId?: string | null }): AnsweredCall {
  if (!recordId) throw new TypeError("This call has no recordId, so it is not waiting for an answer.");
  return { recordId };
}
