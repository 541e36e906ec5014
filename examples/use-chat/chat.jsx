import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, isToolUIPart } from "ai";
import { useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { ASSISTANT, get, post, request, SIGN_IN } from "./api.js";
import { Batch, Call } from "./calls.jsx";
import "./chat.css";
import { Markdown, MessageContext } from "./markdown.jsx";

const threadId = (sessionStorage.threadId ??= crypto.randomUUID());
const MILLISECONDS_TO_NEXT_LOOK = { running: 500, waiting: 3000 };

const transport = new DefaultChatTransport({
  api: `${ASSISTANT}ai-sdk/`,
  fetch: request,
  // The server has the history, so only the newest message is sent.
  prepareSendMessagesRequest: ({ id, messages, trigger }) => ({
    body: { id, trigger, message: messages.at(-1), context: { page: location.pathname } },
  }),
});

function Chat() {
  const [progress, setProgress] = useState("");
  const [notice, setNotice] = useState("");
  const chat = useChat({
    id: threadId,
    transport,
    // A card's press and a handler's result are sent at once, even while another call waits for a manager.
    sendAutomaticallyWhen: ({ messages }) =>
      messages.at(-1)?.parts.some((part) => part.providerExecuted === false && part.state.startsWith("output-")),
    // This page has no handlers for tools that run in the browser.
    onToolCall: ({ toolCall: { toolCallId, toolMetadata } }) => {
      if (toolMetadata?.handler) {
        chat.addToolOutput({ toolCallId, state: "output-error", errorText: "This page cannot do that." });
      }
    },
    onData: ({ type, data }) => {
      if (type === "data-progress") setProgress(data.message);
      if (type === "data-notice") setNotice(data.message);
    },
    onFinish: () => setProgress(""),
  });
  const stored = useStoredConversation(chat);
  const last = chat.messages.at(-1);
  const busy = chat.status === "submitted" || chat.status === "streaming";
  const error = chat.error ?? stored.error;

  async function retry() {
    const { state } = await get(`ai-sdk/${threadId}/messages`);
    // Otherwise the turn is alive, and only this page has lost track of it.
    return last?.role === "user" || state === "failed" ? chat.regenerate() : chat.clearError();
  }

  function send(form) {
    const files = new DataTransfer();
    for (const file of form.getAll("files")) if (file.name) files.items.add(file);
    setNotice("");
    chat.sendMessage({ text: form.get("text"), files: files.files });
  }

  const stop = () => post(`conversations/${last.metadata.conversationId}/stop/`);
  return (
    <>
      <h1>Assistant</h1>
      <div className="log" role="log">
        <div>
          {chat.messages.map((message) => (
            <Message key={message.id} message={message} chat={chat} isLast={message === last} busy={busy} />
          ))}
        </div>
      </div>
      <p role="status">{progress || notice}</p>
      {error && (
        <p role="alert" className="problem buttons">
          {error.message}
          {[401, 403].includes(error.status) && <a href={SIGN_IN}>Sign in</a>}
          {last && <button onClick={() => retry().catch(stored.setError)}>Retry</button>}
        </p>
      )}
      <form action={send}>
        <input name="text" aria-label="Message" placeholder="Write a message" autoComplete="off" required />
        {busy && last?.metadata && <button type="button" onClick={() => stop().catch(stored.setError)}>Stop</button>}
        <button className="main" disabled={busy}>Send</button>
        <input name="files" type="file" aria-label="Attachments" multiple />
      </form>
    </>
  );
}

/**
 * Between streams, show the conversation as the server has it. That restores it after a reload, and brings what no
 * stream tells: an earlier card that a new message has closed, or an answer that somebody else gave.
 */
function useStoredConversation(chat) {
  const [error, setError] = useState(null);
  useEffect(() => {
    setError(null);
    if (chat.status !== "ready") return;
    let isCurrent = true;
    let timer;
    async function look() {
      let wait = MILLISECONDS_TO_NEXT_LOOK.waiting;
      try {
        const { messages, state } = await get(`ai-sdk/${threadId}/messages`);
        if (!isCurrent) return;
        chat.setMessages(messages);
        setError(state === "failed" ? new Error("The reply did not finish.") : null);
        if (state === "running") chat.resumeStream();
        wait = MILLISECONDS_TO_NEXT_LOOK[state];
      } catch (failure) {
        if (!isCurrent) return;
        setError(failure);
      }
      if (wait) timer = setTimeout(look, wait);
    }
    look();
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [chat.status]);
  return { error, setError };
}

function Message({ message, chat, isLast, busy }) {
  const calls = message.parts.filter(isToolUIPart);
  const batches = Map.groupBy(calls, (part) => part.toolMetadata?.batchId);
  const answering = isLast && !busy ? chat : null;

  function draw(part, index) {
    if (part.type === "file") return <p key={index}>Attached: {part.filename}</p>;
    if (part.type === "text") {
      return message.role === "user" ? <p key={index}>{part.text}</p> : <Markdown key={index} text={part.text} />;
    }
    if (part.type === "reasoning") {
      return (
        <details key={index}>
          <summary>Thinking</summary>
          <Markdown text={part.text} />
        </details>
      );
    }
    // A `call_many` that has made a batch is drawn as that batch.
    if (!isToolUIPart(part) || (part.toolMetadata?.batch && !part.errorText)) return null;
    const id = part.toolMetadata?.batchId;
    const parts = id ? batches.get(id) : [part];
    if (part !== parts[0]) return null;
    const { refused = [], notes = [] } = (id && calls.find((call) => call.toolMetadata?.batch?.id === id)?.toolMetadata.batch) || {};
    if (parts.length + refused.length + notes.length === 1) return <Call key={part.toolCallId} part={part} chat={answering} />;
    return <Batch key={id} parts={parts} refused={refused} notes={notes} chat={answering} />;
  }

  return (
    <MessageContext value={{ conversationId: message.metadata?.conversationId, isStreaming: isLast && busy }}>
      <article className={message.role}>{message.parts.map(draw)}</article>
    </MessageContext>
  );
}

createRoot(document.getElementById("chat")).render(<Chat />);
