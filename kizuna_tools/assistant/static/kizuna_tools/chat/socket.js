/** Many streams over one WebSocket, which opens when it is needed. */

/** @import { Frame } from "./rows.js" */

const OPEN_WITHIN = 4000;

export class Socket {
  /** Whether the server has ever accepted it. */
  hasOpened = false;
  #url;
  #count = 0;
  /** @type {Promise<WebSocket | null> | null} */
  #opening = null;
  /** @type {Map<number, ReadableStreamDefaultController<Frame>>} */
  #streams = new Map();

  /** @param {URL} url */
  constructor(url) {
    this.#url = url.href.replace(/^http/, "ws");
  }

  /**
   * @param {object} request
   * @param {AbortSignal} signal
   * @returns {Promise<AsyncGenerator<Frame> | null>} Null if the socket would not open, so nothing was sent.
   */
  async stream(request, signal) {
    const socket = await (this.#opening ??= this.#open());
    signal.throwIfAborted();
    if (socket?.readyState !== WebSocket.OPEN) return null;
    const stream = ++this.#count;
    const frames = new ReadableStream({ start: (queue) => void this.#streams.set(stream, queue) });
    const cancel = () => {
      if (this.#end(stream)) socket.send(JSON.stringify({ stream, cancel: true }));
    };
    signal.addEventListener("abort", cancel);
    socket.send(JSON.stringify({ ...request, stream }));
    return (async function* () {
      const reader = frames.getReader();
      try {
        for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
      } finally {
        signal.removeEventListener("abort", cancel);
        cancel();
      }
    })();
  }

  /** Ends every stream. The next one opens a new socket, with the cookies of that moment. */
  close() {
    this.#opening?.then((socket) => socket?.close());
    this.#opening = null;
    for (const stream of this.#streams.keys()) this.#end(stream);
  }

  #open() {
    /** @type {Promise<WebSocket | null>} */
    const opening = new Promise((resolve) => {
      const socket = new WebSocket(this.#url);
      const timer = setTimeout(() => socket.close(), OPEN_WITHIN);
      socket.onopen = () => {
        clearTimeout(timer);
        this.hasOpened = true;
        resolve(socket);
      };
      socket.onmessage = ({ data }) => this.#receive(JSON.parse(data));
      // A socket that the page's Content-Security-Policy forbids may fail without closing.
      socket.onclose = socket.onerror = () => {
        clearTimeout(timer);
        resolve(null);
        if (this.#opening === opening) this.close();
      };
    });
    return opening;
  }

  /** @param {Frame & {stream: number}} frame */
  #receive(frame) {
    this.#streams.get(frame.stream)?.enqueue(frame);
    if (frame.event === "done" || frame.event === "error") this.#end(frame.stream);
  }

  /** @param {number} stream */
  #end(stream) {
    this.#streams.get(stream)?.close();
    return this.#streams.delete(stream);
  }
}
