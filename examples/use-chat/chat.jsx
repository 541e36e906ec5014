import { useChat } from "@ai-sdk/react";
import { DefaultChatTransport, getToolName, isToolUIPart, lastAssistantMessageIsCompleteWithToolCalls } from "ai";
import { useEffect } from "react";
import { createRoot } from "react-dom/client";
import "./chat.css";

const ASSISTANT = "/assistant/";
const threadId = (sessionStorage.threadId ??= crypto.randomUUID());
const headers = () => ({ "X-CSRFToken": document.cookie.match(/\bcsrftoken=([^;]+)/)?.[1] ?? "" });

const transport = new DefaultChatTransport({
  api: `${ASSISTANT}ai-sdk/`,
  headers,
  // The server has the history, so only the newest message is sent.
  prepareSendMessagesRequest: ({ id, messages, trigger }) => ({
    body: { id, trigger, message: messages.at(-1), context: { page: location.pathname } },
  }),
});

const STATES = { "output-available": "Done", "output-denied": "Declined", "approval-requested": "Waiting" };

function Chat() {
  const chat = useChat({
    id: threadId,
    transport,
    // An answer is sent at once, since another call of the same reply may be waiting for a manager.
    sendAutomaticallyWhen: ({ messages }) =>
      messages.at(-1)?.parts.some((part) => part.state === "approval-responded") ||
      lastAssistantMessageIsCompleteWithToolCalls({ messages }),
    // This page has no handlers for tools that run in the browser.
    onToolCall: ({ toolCall: { toolCallId, toolMetadata } }) => {
      if (toolMetadata?.handler) {
        chat.addToolOutput({ toolCallId, state: "output-error", errorText: "This page cannot do that." });
      }
    },
  });
  const last = chat.messages.at(-1);
  const busy = chat.status === "submitted" || chat.status === "streaming";
  const waitsForAnother = last?.parts.some(
    (part) => part.state === "approval-requested" && part.approval.descriptor.needsApprover,
  );

  async function load() {
    const response = await fetch(`${ASSISTANT}ai-sdk/${threadId}/messages`);
    if (!response.ok) return location.assign(`/accounts/login/?next=${location.pathname}`);
    const { messages, state } = await response.json();
    chat.setMessages(messages);
    if (state === "running") {
      await chat.resumeStream();
      // There is no stream to resume if the turn has ended in the meantime.
      setTimeout(load, 500);
    }
  }

  async function stop() {
    const id = last.metadata?.conversationId;
    await fetch(`${ASSISTANT}conversations/${id}/stop/`, { method: "POST", headers: headers() });
  }

  useEffect(() => void load(), []);
  useEffect(() => {
    const timer = waitsForAnother && !busy && setInterval(load, 3000);
    return () => clearInterval(timer);
  }, [waitsForAnother, busy]);

  return (
    <>
      <h1>Assistant</h1>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, index) => (
            <Part key={index} part={part} chat={chat} canAnswer={message === last && !busy} />
          ))}
        </article>
      ))}
      {chat.error && (
        <p role="alert">
          {chat.error.message} <button onClick={() => chat.regenerate()}>Retry</button>
        </p>
      )}
      <form action={(form) => void chat.sendMessage({ text: form.get("text") })}>
        <input name="text" aria-label="Message" autoComplete="off" required />
        <button disabled={busy}>Send</button>
        {busy && last?.metadata && (
          <button type="button" onClick={stop}>
            Stop
          </button>
        )}
      </form>
    </>
  );
}

function Part({ part, chat, canAnswer }) {
  if (part.type === "text") return <p>{part.text}</p>;
  if (part.type === "reasoning") {
    return (
      <details>
        <summary>Thinking</summary>
        {part.text}
      </details>
    );
  }
  if (!isToolUIPart(part)) return null;
  const card = part.state === "input-available" && part.toolMetadata?.card;
  return (
    <section aria-label={part.title}>
      <strong>{part.title}</strong>: {part.errorText ?? STATES[part.state] ?? card?.title ?? "Running"}
      {canAnswer && part.state === "approval-requested" && <Approval part={part} chat={chat} />}
      {canAnswer && card && <Buttons part={part} card={card} chat={chat} />}
    </section>
  );
}

function Approval({ part: { approval, input }, chat }) {
  const { confirm, needsApprover, preview } = approval.descriptor;
  const answer = (approved) => () => chat.addToolApprovalResponse({ id: approval.id, approved });
  return (
    <>
      <p>{needsApprover ? "Somebody else has to approve this." : confirm}</p>
      {preview ? <Preview {...preview} /> : <pre>{JSON.stringify(input, null, 2)}</pre>}
      <p>
        {!needsApprover && <button onClick={answer(true)}>Yes</button>}
        <button onClick={answer(false)}>{needsApprover ? "Withdraw" : "No"}</button>
      </p>
    </>
  );
}

function Preview({ subject, fields, details = [] }) {
  return (
    <>
      {subject && <strong>{subject}</strong>}
      <dl>
        {[...fields, ...details].map(({ label, value, old }, index) => (
          <div key={index}>
            <dt>{label}</dt>
            <dd>
              {old != null && <del>{old}</del>} {value}
            </dd>
          </div>
        ))}
      </dl>
    </>
  );
}

function Buttons({ part, card, chat }) {
  const press = (button) => () =>
    chat.addToolOutput({ tool: getToolName(part), toolCallId: part.toolCallId, output: { button } });
  return (
    <p>
      {card.buttons.map(({ id, label }) => (
        <button key={id} onClick={press(id)}>
          {label}
        </button>
      ))}
    </p>
  );
}

createRoot(document.getElementById("chat")).render(<Chat />);
