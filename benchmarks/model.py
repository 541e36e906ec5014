"""A Messages API that costs little, and whose every delta is the time at which it was sent.

The prompt is "<deltas> <seconds between them>". The argument is a port.
"""

import asyncio
import json
import re
import sys
import time

from kizuna_tools.assistant.testing import Reply


async def answer(reader, writer):
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except asyncio.IncompleteReadError:
        return  # only a look at whether the port is open
    request = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
    count, gap = request["messages"][-1]["content"][-1]["text"].split()
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    for event in Reply("word " * int(count)).events({"model": request["model"]}):
        if event["type"] == "content_block_delta":
            await asyncio.sleep(float(gap))
            event["delta"]["text"] = f"{time.monotonic()} "
        writer.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
    writer.close()


async def serve(port):
    await (await asyncio.start_server(answer, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
