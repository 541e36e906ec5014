/** An event as it comes, from a stream or from the WebSocket. */
export interface Frame {
  event: string;
  data: unknown;
  seq?: number | null;
}

/** An event that is newer than this client. */
export interface UnknownEvent {
  event: "unknown";
  rawEvent: string;
  data: unknown;
  seq: number;
}

/** A tool that is newer than this client is "unknown". So is a call that does not fit its tool's types. */
type SpecificTool<Key extends ToolKey, Of extends "input" | "output"> =
  | { [Each in Key]: { name: Each } & Pick<Tools[Each], Of> }[Key]
  | ({ name: "unknown"; rawName: string } & Record<Of, unknown>);

export type ToolEvent<Key extends ToolKey = ToolKey> =
  | { event: "tool_call"; data: ToolCallData & SpecificTool<Key, "input">; seq: number }
  | { event: "tool_result"; data: ToolResultData & SpecificTool<Key, "output">; seq: number }
  | { event: "tool_error"; data: ToolErrorData & SpecificTool<Key, never>; seq: number }
  | { event: "tool_progress"; data: ToolProgressData & SpecificTool<Key, never>; seq: number }
  | {
      event: "tool_action";
      data: ToolActionData &
        (
          | ({ handler: string } & SpecificTool<Key, "input">)
          | ({ handler?: undefined; card: ToolCard } & SpecificTool<Key, never>)
        );
      seq: number;
    };

{% for stream in client.streams %}
export type {{ stream.name }} =
  {% for event in stream.events %}
  | { event: {{ event.key|literal }}; data: {{ event.type|type }}; seq: number }
  {% endfor %}
  | ToolEvent<
      {% for key in stream.tool_keys %}
      | {{ key|literal }}
      {% empty %}
      never
      {% endfor %}
    >
  | UnknownEvent;

export const parse{{ stream.name }} = (frame: Frame) =>
  parseEvent(
    frame,
    [{% for event in stream.events %}{{ event.key|literal }}{% if not forloop.last %}, {% endif %}{% endfor %}],
    [{% for key in stream.tool_keys %}{{ key|literal }}{% if not forloop.last %}, {% endif %}{% endfor %}],
  ) as {{ stream.name }};

{% endfor %}
/** Sorts a frame into what a stream with these events of its own and these tools can be known to send. */
export function parseEvent(frame: Frame, events: readonly string[], keys: readonly ToolKey[]): Frame {
  const { event, data } = frame;
  const seq = frame.seq ?? 0;
  if (events.includes(event)) return { event, data, seq };
  if (!STATE_AFTER.has(event) || !isObject(data)) {
    const unknown: UnknownEvent = { event: "unknown", rawEvent: event, data, seq };
    return unknown;
  }
  const name = data["name"];
  const tool = keys.find((key) => key === name);
  const outlines = tool === undefined ? undefined : OUTLINES.get(tool);
  const known =
    outlines && (["input", "output"] as const).every((part) => !(part in data) || fits(data[part], outlines[part]));
  return { event, data: known ? data : { ...data, name: "unknown", rawName: name }, seq };
}

type Outline =
  | "string"
  | "number"
  | "boolean"
  | "unknown"
  | ["array" | "map", Outline]
  | ["choice", ...unknown[]]
  | ["union", ...Outline[]]
  | ["record", ...FieldOutline[]];
type FieldOutline = [key: string, required: boolean, outline: Outline];

function fits(value: unknown, outline: Outline): boolean {
  if (typeof outline === "string") return outline === "unknown" || typeof value === outline;
  switch (outline[0]) {
    case "array":
      return Array.isArray(value) && value.every((item) => fits(item, outline[1]));
    case "map":
      return isObject(value) && Object.values(value).every((item) => fits(item, outline[1]));
    case "choice":
      return outline.includes(value, 1);
    case "union": {
      const [, ...options] = outline;
      return options.some((option) => fits(value, option));
    }
    case "record": {
      const [, ...fields] = outline;
      return (
        isObject(value) &&
        fields.every(([key, required, inner]) =>
          Object.prototype.hasOwnProperty.call(value, key) ? fits(value[key], inner) : !required,
        )
      );
    }
  }
}

function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === "object" && value !== null && !Array.isArray(value);
}
