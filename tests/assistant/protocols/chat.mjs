// Plays steps on the AI SDK's own chat, with its default transport, and prints the messages that each left.
import { Chat } from "@ai-sdk/react";
import * as ai from "ai";

const { url, token, steps, id = "chat 1" } = JSON.parse(process.argv[2]);
const headers = { Authorization: `Token ${token}` };
const connect = (messages) =>
  new Chat({
    id,
    messages,
    transport: new ai.DefaultChatTransport({ api: url, headers }),
  });
const seen = [];
let chat = connect();

for (const { say, files, edit, regenerate, approve, approveAllBut, output, reload, restore } of steps) {
  const part = chat.lastMessage?.parts.findLast(ai.isToolUIPart);
  if (reload) await (chat = connect()).resumeStream();
  if (restore) chat = connect((await (await fetch(`${url}${id}/messages`, { headers })).json()).messages);
  if (say) await chat.sendMessage({ text: say, files });
  const prompt = chat.messages.findLast(({ role }) => role === "user");
  if (edit) await chat.sendMessage({ text: edit, files: prompt.parts.filter(ai.isFileUIPart), messageId: prompt.id });
  if (regenerate !== undefined) await chat.regenerate({ messageId: chat.messages.at(regenerate).id });
  if (approve !== undefined) await chat.addToolApprovalResponse({ id: part.approval.id, approved: approve });
  if (output) await chat.addToolOutput({ tool: ai.getToolName(part), toolCallId: part.toolCallId, output });
  if (approve !== undefined || output) await chat.sendMessage();
  if (approveAllBut) {
    for (const { approval } of chat.lastMessage.parts.filter(({ state }) => state === "approval-requested")) {
      await chat.addToolApprovalResponse({ id: approval.id, approved: approval.descriptor.batchRow !== approveAllBut });
    }
    if (ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat)) await chat.sendMessage();
  }
  await ai.validateUIMessages({ messages: chat.messages });
  seen.push(structuredClone({ messages: chat.messages, error: chat.error?.message ?? null }));
}
console.log(JSON.stringify(seen));
