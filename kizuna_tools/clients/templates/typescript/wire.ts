/** A request was refused, or a stream was cut before its `done` or `error`, which has the status 0. */
export class KizunaError extends Error {
  readonly status: number;
  /** The response's JSON, or else its text. */
  readonly body: unknown;

  constructor(message: string, status: number, body: unknown = null) {
    super(message);
    this.name = "KizunaError";
    this.status = status;
    this.body = body;
  }
}

/** The server-sent events of a response, up to `done` or `error`. */
export async function* framesOf(response: Response, { signal }: CallOptions = {}): AsyncGenerator<Frame, void> {
  expectType(response, "text/event-stream");
  let frame = { event: "message", data: [] as string[], seq: 0 };
  for await (const line of linesOf(response)) {
    const [, field, value = ""] = /^([^:]*):? ?([^]*)$/.exec(line) ?? [];
    if (field === "event") frame.event = value;
    if (field === "data") frame.data.push(value);
    if (field === "id") frame.seq = Number(value);
    if (line !== "") continue;
    if (frame.data.length) {
      signal?.throwIfAborted();
      yield { ...frame, data: JSON.parse(frame.data.join("\n")) };
      if (frame.event === "done" || frame.event === "error") return;
    }
    frame = { event: "message", data: [], seq: frame.seq };
  }
  signal?.throwIfAborted();
  throw new KizunaError("The stream was cut before it ended.", 0);
}

/** Ends quietly where the connection does, however it does. */
async function* linesOf(response: Response): AsyncGenerator<string, void> {
  const reader = response.body?.getReader();
  if (!reader) return;
  const decoder = new TextDecoder();
  let rest = "";
  try {
    for (;;) {
      const chunk = await reader.read().catch(() => null);
      if (!chunk || chunk.done) return;
      const lines = decoder.decode(chunk.value, { stream: true }).split("\n");
      lines[0] = rest + lines[0];
      rest = lines.pop() ?? "";
      for (const line of lines) yield line.endsWith("\r") ? line.slice(0, -1) : line;
    }
  } finally {
    await reader.cancel().catch(() => null);
  }
}

function expectType(response: Response, wanted: string): void {
  const found = response.headers.get("Content-Type") ?? "nothing";
  if (found.startsWith(wanted)) return;
  void response.body?.cancel();
  throw new KizunaError(`Expected ${wanted} but got ${found}. Check baseUrl.`, response.status);
}

async function refusal(response: Response): Promise<KizunaError> {
  const text = await response.text();
  let body: unknown = text;
  let message = `The server answered ${response.status || "with a redirect"}.`;
  try {
    body = JSON.parse(text);
    message = isObject(body) && typeof body["detail"] === "string" ? body["detail"] : `${message} ${text}`;
  } catch {
    // A proxy's error page is not JSON.
  }
  return new KizunaError(message, response.status, body);
}

export function formWithFile(part: string, file: globalThis.File): globalThis.FormData {
  const data = new FormData();
  data.set(part, file);
  return data;
}

function search(query: object): string {
  const pairs = Object.entries(query).flatMap(([key, value]: [string, unknown]) =>
    [value].flat().flatMap((item): [string, string][] => (item === undefined || item === null ? [] : [[key, String(item)]])),
  );
  return pairs.length ? `?${new URLSearchParams(pairs)}` : "";
}

/** A value as one segment of a path. */
export function segment(value: string | number): string {
  if (/^\.{0,2}$/.test(String(value))) throw new TypeError(`"${value}" cannot be part of a path.`);
  return encodeURIComponent(value);
}
