// An MCP Apps host in a page: the official client and the official bridge. `tests/mcp/host.py` bundles and drives it.
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { AppBridge, getToolUiResourceUri, PostMessageTransport, RESOURCE_MIME_TYPE } from "@modelcontextprotocol/ext-apps/app-bridge";

const COLOURS = {
  light: { "--color-background-primary": "rgb(255, 255, 255)", "--color-text-primary": "rgb(20, 20, 19)" },
  dark: { "--color-background-primary": "rgb(48, 48, 46)", "--color-text-primary": "rgb(250, 249, 245)" },
};
const info = { name: "tests", version: "1" };
const bridges = [];
const context = (theme) => ({ theme, styles: { variables: COLOURS[theme] } });
let client;

const host = (window.host = {
  opened: [],
  downloads: [],
  questions: [],

  async connect({ address, mode, asks }) {
    const extensions = { "io.modelcontextprotocol/ui": { mimeTypes: [RESOURCE_MIME_TYPE] } };
    const capabilities = { extensions, ...(asks && { elicitation: { form: {} } }) };
    client = new Client(info, { capabilities, versionNegotiation: { mode } });
    if (asks) {
      client.setRequestHandler("elicitation/create", ({ params }) => {
        host.questions.push(params.message);
        return new Promise((resolve) => (host.answer = (action) => resolve({ action, content: {} })));
      });
    }
    // A host's requests come from its own server, and not from the page.
    async function fetch(url, { method, headers, body }) {
      const [text, options] = await window.relay(method, String(url), [...new Headers(headers)], body);
      return new Response(text || null, options);
    }
    await client.connect(new StreamableHTTPClientTransport(new URL(address), { fetch }));
    host.setTheme("light");
  },

  /** Call a tool and show its page, under the policy that the specification gives for the declared origins. */
  async show({ name, input, allowsFrames }) {
    const tool = (await client.listTools()).tools.find((each) => each.name === name);
    const [{ text, _meta }] = (await client.readResource({ uri: getToolUiResourceUri(tool) })).contents;
    const { resourceDomains = [], frameDomains = [] } = _meta.ui.csp;
    const sources = resourceDomains.join(" ");
    const policy = `default-src 'none'; script-src 'unsafe-inline' ${sources}; style-src 'unsafe-inline' ${sources};
      img-src data: ${sources}; frame-src ${(allowsFrames && frameDomains.join(" ")) || "'none'"}`;

    const frame = Object.assign(document.createElement("iframe"), { title: name, sandbox: "allow-scripts allow-forms" });
    frame.style = `display: block; width: 640px; margin: 16px; border: 0; outline: ${_meta.ui.prefersBorder ? 1 : 0}px solid #8886`;
    document.body.append(frame);
    const capabilities = { openLinks: {}, downloadFile: {}, serverTools: {} };
    const bridge = new AppBridge(client, info, capabilities, { hostContext: context(host.theme) });
    bridges.push(bridge);
    bridge.onsizechange = ({ height }) => (frame.style.height = `${height}px`);
    bridge.onopenlink = async ({ url }) => (host.opened.push(url), {});
    bridge.ondownloadfile = async ({ contents }) => (host.downloads.push(contents[0].resource.text), {});
    const initialized = new Promise((resolve) => (bridge.oninitialized = resolve));
    await bridge.connect(new PostMessageTransport(frame.contentWindow, frame.contentWindow));
    frame.srcdoc = text.replace("<head>", `<head><meta http-equiv="Content-Security-Policy" content="${policy}">`);
    await initialized;
    await bridge.sendToolInput({ arguments: input });
    await bridge.sendToolResult(await client.callTool({ name, arguments: input }));
  },

  setTheme(theme) {
    host.theme = document.documentElement.style.colorScheme = theme;
    for (const bridge of bridges) bridge.setHostContext(context(theme));
  },
});
