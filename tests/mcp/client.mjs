// Run from the folder that holds the SDKs, with the arguments: era, address, token.
const [era, address, token] = process.argv.slice(2);

const { Client, StreamableHTTPClientTransport } =
  era === "sdk-1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

const questions = [];
const client = new Client(
  { name: "tests", version: "1" },
  { capabilities: { elicitation: { form: {} } }, versionNegotiation: { mode: era === "modern" ? "auto" : "legacy" } },
);
if (era === "modern") {
  client.setRequestHandler("elicitation/create", async ({ params }) => {
    questions.push(params.message);
    return { action: "accept", content: {} };
  });
}
const requestInit = { headers: { Authorization: `Token ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(address), { requestInit }));

const names = (await client.listTools()).tools.map((tool) => tool.name);
const stray = await client.callTool({ name: "odd_stray", arguments: {} });
const missing = await client.callTool({ name: "notes_retrieve", arguments: { params: { id: 0 } } });
const saved = await client.callTool({ name: "notes_create", arguments: { body: { text: era } } });
await client.close();
console.log(JSON.stringify({ names, stray, missing, saved, questions }));
