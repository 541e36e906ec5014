/** A call, its question, and a batch of calls that share one question. */

import { getToolName } from "ai";
import { useState } from "react";
import { Result, usePage } from "./results.jsx";

const FEW = 10;

const isAsked = (part) => part.state === "approval-requested";
const isMineToAnswer = (part) => isAsked(part) && !part.approval.descriptor.needsApprover;
const cardOf = (part) => part.state === "input-available" && part.toolMetadata?.card;

function stateOf(part) {
  if (isAsked(part) || cardOf(part)) return "Waiting";
  if (part.state === "output-available") return "Done";
  if (part.state === "output-denied") return "Not run";
  if (part.state !== "output-error") return "Running";
  return { expired: "Expired", unknown: "May have run" }[part.toolMetadata?.state] ?? "Failed";
}

/** A call's question, and the object that it is about, unless the question names that. */
function questionOf({ title, approval }) {
  const question = approval.descriptor.confirm ?? title;
  const subject = approval.descriptor.preview?.subject;
  return subject && !question.includes(subject) ? `${question} (${subject})` : question;
}

/** Send the answers to any number of calls in one request. */
async function answer(chat, parts, isApproved) {
  for (const part of parts) await chat.addToolApprovalResponse({ id: part.approval.id, approved: isApproved(part) });
  await chat.sendMessage();
}

/** `chat` is given only while the person can answer. */
export function Call({ part, chat, title = part.title }) {
  const card = cardOf(part);
  return (
    <section aria-label={title}>
      <header>
        <strong>{title}</strong> <span>{stateOf(part)}</span>
      </header>
      {part.errorText && <p className="problem">{part.errorText}</p>}
      {part.state === "output-available" && <Result part={part} />}
      {chat && isAsked(part) && <Approval part={part} chat={chat} />}
      {chat && card && <Card part={part} card={card} chat={chat} />}
    </section>
  );
}

function Approval({ part, chat }) {
  const { needsApprover } = part.approval.descriptor;
  return (
    <>
      <p><strong>{questionOf(part)}</strong></p>
      <Values part={part} />
      {needsApprover && <p>Somebody else has to approve this.</p>}
      <p className="buttons">
        {!needsApprover && <button className="main" onClick={() => answer(chat, [part], () => true)}>Yes</button>}
        <button onClick={() => answer(chat, [part], () => false)}>{needsApprover ? "Withdraw" : "No"}</button>
      </p>
    </>
  );
}

/** What a yes would do, with the values that it would replace. */
function Values({ part }) {
  const { preview } = part.approval.descriptor;
  if (!preview) return <pre>{JSON.stringify(part.input, null, 2)}</pre>;
  return (
    <dl>
      {[...preview.fields, ...(preview.details ?? [])].map(({ label, value, old }, index) => (
        <div key={index}>
          <dt>{label}</dt>
          <dd>
            {old != null && <><del>{old}</del> → </>}
            {value}
          </dd>
        </div>
      ))}
    </dl>
  );
}

function Card({ part, card, chat }) {
  const call = { tool: getToolName(part), toolCallId: part.toolCallId };
  const press = (button) => () => chat.addToolOutput({ ...call, output: { button } });
  const skip = () => chat.addToolOutput({ ...call, state: "output-error", errorText: "Skipped." });
  return (
    <>
      <p><strong>{card.title}</strong></p>
      <p>{card.description}</p>
      <p className="buttons">
        {card.buttons.map(({ id, label }) => <button key={id} onClick={press(id)}>{label}</button>)}
        <button onClick={skip}>Skip</button>
      </p>
    </>
  );
}

/** The calls that share a `batchId`. `refused` are the rows of a `call_many` that never became calls. */
export function Batch({ parts, refused, notes, chat }) {
  const titles = [...new Set(parts.map((part) => part.title))].join(", ");
  const counts = Object.entries(Object.groupBy(parts, stateOf)).map(([state, all]) => `${state}: ${all.length}`);
  const asked = chat ? parts.filter(isMineToAnswer) : [];
  const others = parts.filter((part) => !isMineToAnswer(part));
  // Of a long batch, only what went wrong or needs somebody is in view.
  const inView = (part) => parts.length <= FEW || part.errorText || isAsked(part) || cardOf(part);
  const folded = others.filter((part) => !inView(part));
  return (
    <section aria-label={titles}>
      <header>
        <strong>{titles}</strong> <span>{counts.join(" · ")}</span>
      </header>
      {notes.map((note) => <p key={note}>{note}</p>)}
      {refused.length > 0 && <Refused rows={refused} />}
      <Calls parts={others.filter(inView)} chat={chat} />
      {folded.length > 0 && (
        <details>
          <summary>Show each call</summary>
          <Calls parts={folded} />
        </details>
      )}
      {asked.length > 0 && <BatchApproval parts={asked} chat={chat} />}
    </section>
  );
}

function Refused({ rows }) {
  const [page, pager] = usePage(rows);
  return (
    <div className="problem">
      <p>Rows that were refused and do not run: {rows.length}</p>
      <ul>{page.map(({ row, message }) => <li key={row}>Row {row}: {message}</li>)}</ul>
      {pager}
    </div>
  );
}

function Calls({ parts, chat }) {
  const [page, pager] = usePage(parts);
  return (
    <>
      {page.map((part) => (
        <Call key={part.toolCallId} part={part} chat={chat} title={`${part.toolMetadata.batchRow}. ${part.title}`} />
      ))}
      {pager}
    </>
  );
}

function BatchApproval({ parts, chat }) {
  // A card that changes gets a new id, and so loses its tick.
  const [ticked, setTicked] = useState(() => new Set(parts.map((part) => part.approval.id)));
  const [page, pager] = usePage(parts);
  const isTicked = (part) => ticked.has(part.approval.id);
  const toggle = (part) => () => setTicked(ticked.symmetricDifference(new Set([part.approval.id])));
  const count = parts.filter(isTicked).length;
  return (
    <>
      <ul className="lines">
        {page.map((part) => (
          <li key={part.toolCallId}>
            <label>
              <input type="checkbox" checked={isTicked(part)} onChange={toggle(part)} />
              {part.toolMetadata.batchRow}. {questionOf(part)}
            </label>
            <Values part={part} />
          </li>
        ))}
      </ul>
      {pager}
      <p className="buttons">
        <button className="main" disabled={count === 0} onClick={() => answer(chat, parts, isTicked)}>
          Yes to {count} of {parts.length}
        </button>
        <button onClick={() => answer(chat, parts, () => false)}>No to all</button>
      </p>
    </>
  );
}
