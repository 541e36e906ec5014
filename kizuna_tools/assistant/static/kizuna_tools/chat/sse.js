/** Server-sent events from a `fetch`, since `EventSource` can neither POST nor send headers. */

/** @import { Frame } from "./rows.js" */

/**
 * @param {Response} response
 * @returns {AsyncGenerator<Frame>}
 */
export async function* readEvents(response) {
  const reader = /** @type {ReadableStream} */ (response.body).pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  try {
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      const blocks = (unfinished + chunk.value).split("\n\n");
      unfinished = blocks.pop() ?? "";
      for (const block of blocks) {
        const { event, data, id } = Object.fromEntries(block.split("\n").map(field));
        // A heartbeat is a comment, with no data.
        if (data) yield { event, data: JSON.parse(data), seq: id ? Number(id) : null };
      }
    }
  } finally {
    reader.cancel().catch(() => {});
  }
}

/** @param {string} line */
function field(line) {
  const colon = line.indexOf(":");
  return [line.slice(0, colon), line.slice(colon + 1).trimStart()];
}
