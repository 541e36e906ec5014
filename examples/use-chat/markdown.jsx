/**
 * A model that obeys planted text can write what it has read into an address. So no picture is loaded, and a link
 * is text until the server says that it may be live.
 */

import { createContext, memo, use, useEffect, useState } from "react";
import ReactMarkdown from "react-markdown";
import remarkGfm from "remark-gfm";
import { post } from "./api.js";

const PER_REQUEST = 100;

/** Of the message that is being drawn: `conversationId`, and whether it `isStreaming`. */
export const MessageContext = createContext({});
const InLink = createContext(false);

export const Markdown = memo(({ text }) => (
  <ReactMarkdown remarkPlugins={[remarkGfm]} components={COMPONENTS}>
    {text}
  </ReactMarkdown>
));

const COMPONENTS = {
  a: Link,
  img: ({ src, alt }) => (use(InLink) ? alt : <Link href={src}>{alt || src}</Link>),
  table: ({ children }) => <Table>{children}</Table>,
};

export function Link({ href, children }) {
  const isLive = useIsLive(href);
  const label = <InLink value>{children}</InLink>;
  if (isLive) {
    return (
      <a href={href} target="_blank" rel="noopener noreferrer nofollow">
        {label}
      </a>
    );
  }
  return (
    <>
      {label}
      {isLive === false && href && children !== href && <bdi dir="ltr"> ({href})</bdi>}
    </>
  );
}

export function Table({ children }) {
  return (
    <div className="scrolls" tabIndex={0}>
      <table>{children}</table>
    </div>
  );
}

/** Whether an address may be followed or loaded. It is undefined until the server has answered. */
export function useIsLive(address) {
  const { conversationId, isStreaming } = use(MessageContext);
  const [answer, setAnswer] = useState({});
  const isAbsolute = /^(https?:\/\/|mailto:)/i.test(address);
  useEffect(() => {
    // While a reply streams, an address may still grow, and the result that holds it may not be stored yet.
    if (isAbsolute && !isStreaming) ask(conversationId, address).then((isLive) => setAnswer({ address, isLive }));
  }, [conversationId, isStreaming, address]);
  if (!isAbsolute) return false;
  return answer.address === address ? answer.isLive : undefined;
}

let next = null;

/** Addresses that are drawn together go in one request. If it fails, none of them is live. */
async function ask(conversationId, address) {
  if (!next || next.conversationId !== conversationId || next.addresses.length === PER_REQUEST) {
    const addresses = [];
    const live = Promise.resolve().then(async () => {
      next = null;
      const response = await post(`conversations/${conversationId}/links/`, { addresses });
      return (await response.json()).live;
    });
    next = { conversationId, addresses, live: live.catch(() => []) };
  }
  next.addresses.push(address);
  return (await next.live).includes(address);
}
