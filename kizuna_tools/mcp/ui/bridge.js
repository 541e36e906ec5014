// The script at the head of every page. It speaks MCP Apps with the host, and gives the page `kizuna`.

/**
 * @typedef {object} ToolResult
 * @property {string} state "done", "failed", "needs-approval" or another state of a call.
 * @property {any} output The response's body, or a rich result's content.
 * @property {string} [approvalUrl] Where the person can answer a call that waits.
 * @property {string | null} [markdown]
 * @property {string | null} [embedUrl]
 * @property {string[]} [liveOrigins] Those of the two above that links and frames may lead to.
 * @property {any} [table]
 * @property {"hidden" | "size"} [withheld] Why the page has only what the model reads.
 */

var kizuna = (() => {
  const root = document.documentElement;
  /** @type {Map<number, {resolve: (result: any) => void, reject: (error: Error) => void}>} */
  const pending = new Map();
  const [results, contexts] = [channel(), channel()];
  /** @type {{context: Record<string, any>, capabilities: Record<string, any>, input: any}} */
  const host = { context: {}, capabilities: {}, input: undefined };
  let lastId = 0;

  /** Keep the latest value, so that a listener that comes late still gets it. */
  function channel() {
    const target = new EventTarget();
    /** @type {any} */
    let latest;
    return {
      /** @param {(value: any) => void} listener */
      listen(listener) {
        target.addEventListener("value", () => listener(latest));
        if (latest) listener(latest);
      },
      /** @param {any} value */
      send(value) {
        latest = value;
        target.dispatchEvent(new Event("value"));
      },
    };
  }

  /** @param {object} message */
  function post(message) {
    parent.postMessage({ jsonrpc: "2.0", ...message }, "*");
  }

  /** @type {(method: string, params?: object) => void} */
  const notify = (method, params = {}) => post({ method, params });

  /** @type {(method: string, params: object) => Promise<any>} */
  const request = (method, params) =>
    new Promise((resolve, reject) => {
      pending.set(++lastId, { resolve, reject });
      post({ id: lastId, method, params });
    });

  /**
   * @param {any} result MCP's result of a call.
   * @returns {ToolResult}
   */
  function read({ structuredContent, isError, _meta }) {
    const { status, body } = structuredContent ?? {};
    if (status === null) return { state: body.state, output: body, approvalUrl: body.approvalUrl };
    return { state: isError ? "failed" : "done", output: body, ..._meta?.["kizuna_tools/result"] };
  }

  /** @param {Record<string, any>} changes */
  function follow(changes) {
    const { theme, styles } = Object.assign(host.context, changes);
    if (theme) root.dataset.theme = root.style.colorScheme = theme;
    for (const [name, value] of Object.entries(styles?.variables ?? {})) root.style.setProperty(name, value ?? null);
    contexts.send(host.context);
  }

  function reportHeight() {
    // A page that fills its frame would otherwise never shrink.
    const own = root.style.height;
    root.style.height = "max-content";
    const height = Math.ceil(root.getBoundingClientRect().height);
    root.style.height = own;
    notify("ui/notifications/size-changed", { height });
  }

  addEventListener("message", ({ source, data }) => {
    if (source !== parent || data?.jsonrpc !== "2.0") return;
    const { id, method, params, result, error } = data;
    if (!method) {
      if (error) pending.get(id)?.reject(new Error(error.message));
      else pending.get(id)?.resolve(result);
      pending.delete(id);
    } else if (method === "ping" || method === "ui/resource-teardown") post({ id, result: {} });
    else if (id !== undefined) post({ id, error: { code: -32601, message: "Method not found" } });
    else if (method === "ui/notifications/tool-input") host.input = params.arguments;
    else if (method === "ui/notifications/tool-result") results.send(read(params));
    else if (method === "ui/notifications/tool-cancelled") results.send({ state: "unknown", output: null });
    else if (method === "ui/notifications/host-context-changed") follow(params);
  });

  // The sandbox opens no tabs, so the host is asked to.
  addEventListener("click", (event) => {
    const link = event.composedPath().find((node) => node instanceof HTMLAnchorElement);
    if (event.defaultPrevented || !link || !/^(https?|mailto):/i.test(link.getAttribute("href") ?? "")) return;
    event.preventDefault();
    request("ui/open-link", { url: link.href });
  });

  addEventListener("DOMContentLoaded", async () => {
    const appInfo = { name: "kizuna_tools", version: "1" };
    const said = await request("ui/initialize", { appInfo, appCapabilities: {}, protocolVersion: "2026-01-26" });
    host.capabilities = said.hostCapabilities;
    follow(said.hostContext);
    notify("ui/notifications/initialized");
    const observer = new ResizeObserver(reportHeight);
    for (const element of [root, document.body]) observer.observe(element);
  });

  return Object.assign(host, {
    /** @type {(listener: (result: ToolResult) => void) => void} */
    onResult: results.listen,
    onContext: contexts.listen,
    /** @type {(name: string, input?: object) => Promise<ToolResult>} */
    call: (name, input = {}) => request("tools/call", { name, arguments: input }).then(read),
    request,
    notify,
  });
})();
