// Reads runs from its argument, plays them on one thread with AG-UI's own client, and prints what each left.
import { HttpAgent, PROTOCOL_VERSION } from "@ag-ui/client";

const { url, token, runs, threadId = "thread 1" } = JSON.parse(process.argv[2]);
const connect = () => new HttpAgent({ url, threadId, headers: { Authorization: `Token ${token}` } });
const seen = [];
let agent = connect();

for (const { say, edit, approve, but = 0, retry, reload } of runs) {
  if (reload) agent = connect();
  if (say) agent.addMessage({ id: crypto.randomUUID(), role: "user", content: say });
  if (edit) {
    const [{ content, ...first }] = agent.messages;
    agent.setMessages([{ ...first, content: content.map((part) => (part.type === "text" ? { ...part, text: edit } : part)) }]);
  }
  const resume = agent.pendingInterrupts.map(({ id, metadata }) =>
    approve && metadata.batchRow !== but
      ? { interruptId: id, status: "resolved", payload: { approved: true } }
      : { interruptId: id, status: "cancelled" },
  );
  let error = null;
  let version;
  await agent.runAgent({ resume, forwardedProps: { retry } }, {
    onRunStartedEvent: ({ event }) => void (version = event.protocolVersion),
    onRunErrorEvent: ({ event }) => void (error = event.code),
  });
  if (version !== PROTOCOL_VERSION) throw new Error(`The server speaks version ${version}.`);
  seen.push(structuredClone({ messages: agent.messages, interrupts: agent.pendingInterrupts, error }));
}
console.log(JSON.stringify(seen));
