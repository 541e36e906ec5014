export interface ClientOptions {
  /** Where the Django project is, such as "https://example.com". Default: this page's origin. */
  baseUrl?: string;
  /** For `Authorization` or `X-CSRFToken`. A function is called for each request. */
  headers?: Record<string, string> | (() => Record<string, string> | Promise<Record<string, string>>);
  /** Names this device, for a card with an assignee. */
  device?: string;
  fetch?: typeof fetch;
}

export interface CallOptions {
  signal?: AbortSignal | undefined;
}

/** A stream sends its request when it is first read, and hangs up on `break` or on abort. */
export class KizunaClient {
  private readonly options: ClientOptions;

  constructor(options: ClientOptions = {}) {
    this.options = options;
  }
  {% for each in client.operations %}

  {% if each.runs_tool %}
  /** Call a tool. `output` is null unless the call is done, and its body fits the tool's output. */
  async {{ each.member }}<Key extends ToolKey>(
    {% for argument in each.arguments %}
    {{ argument.member|identifier }}: {% if argument.member == "name" %}Key{% elif argument.member == "body" %}Tools[Key]["input"]{% else %}{{ argument.type|type }}{% endif %},
    {% endfor %}
    options: CallOptions = {},
  ): Promise<CallStatus & { output: Tools[Key]["output"] | null }> {
    const call = (await this.askJson("POST", {{ each|path }}, {}, body, options)) as CallStatus;
    const typed = call.state === "done" && fits(call.body, OUTLINES.get(name)?.output ?? "unknown");
    return { ...call, output: typed ? (call.body as Tools[Key]["output"]) : null };
  }
  {% else %}
  {{ each.doc|comment:2 }}async {{ each.stream|yesno:"*," }}{{ each.member }}(
    {% for argument in each.arguments %}
    {{ argument.member|identifier }}: {{ argument.type|type }}{{ argument.may_be_empty|yesno:" = {}," }},
    {% endfor %}
    options: CallOptions = {},
  {% if each.stream %}
  ): AsyncGenerator<{{ each.stream.name }}, void, undefined> {
    const response = await this.request({{ each|request }}, options);
    for await (const frame of framesOf(response, options)) yield parse{{ each.stream.name }}(frame);
  {% elif each.response %}
  ): Promise<{{ each.response|type }}> {
    return (await this.askJson({{ each|request }}, options)) as {{ each.response|type }};
  {% else %}
  ): Promise<void> {
    await this.request({{ each|request }}, options);
  {% endif %}
  }
  {% endif %}
  {% endfor %}

  protected async askJson(method: string, path: string, query: object, body: unknown, options: CallOptions) {
    const response = await this.request(method, path, query, body, options);
    expectType(response, "application/json");
    return (await response.json()) as unknown;
  }

  protected async request(method: string, path: string, query: object, body: unknown, options: CallOptions) {
    const { baseUrl = "", headers: given, device, fetch: send = fetch } = this.options;
    const headers = new Headers((typeof given === "function" ? await given() : given) ?? {});
    if (device) headers.set("Kizuna-Device", device);
    const isJson = body !== undefined && !(body instanceof FormData);
    if (isJson) headers.set("Content-Type", "application/json");
    const response = await send(baseUrl.replace(/\/+$/, "") + path + search(query), {
      method,
      headers,
      body: isJson ? JSON.stringify(body) : (body ?? null),
      // A redirect would turn a POST into a GET of a sign-in page.
      redirect: "manual",
      signal: options.signal ?? null,
    });
    if (!response.ok) throw await refusal(response);
    return response;
  }
}
