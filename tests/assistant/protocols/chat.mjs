// Plays steps on the AI SDK's own chat, with its default transport, and prints the messages that each left.
import { Chat } from "@ai-sdk/react";
import * as ai from "ai";

const { url, token, steps } = JSON.parse(process.argv[2]);
const connect = () =>
  new Chat({
    id: "chat 1",
    transport: new ai.DefaultChatTransport({ api: url, headers: { Authorization: `Token ${token}` } }),
  });
const seen = [];
let chat = connect();

for (const { say, approve, output, reload } of steps) {
  const part = chat.lastMessage?.parts.findLast(ai.isToolUIPart);
  if (reload) await (chat = connect()).resumeStream();
  if (say) await chat.sendMessage({ text: say });
  if (approve !== undefined) await chat.addToolApprovalResponse({ id: part.approval.id, approved: approve });
  if (output) await chat.addToolOutput({ tool: ai.getToolName(part), toolCallId: part.toolCallId, output });
  if (approve !== undefined || output) await chat.sendMessage();
  await ai.validateUIMessages({ messages: chat.messages });
  seen.push(structuredClone({ messages: chat.messages, error: chat.error?.message ?? null }));
}
console.log(JSON.stringify(seen));
