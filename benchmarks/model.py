"""A Messages API that costs little, and whose every delta is the time at which it was sent.

The prompt is "<deltas> <seconds between them>". With a third number, 0 or 1, the reply is on that side of a
comparison: it waits until both sides have `CHATS` replies, and then the sides take turns to stream. The
argument is a port.
"""

import asyncio
import json
import re
import sys
import time
from functools import cache
from itertools import count
from random import Random

from kizuna_tools.assistant.testing import Reply

CHATS = 200
TURN_SECONDS = 5

_all_asked = asyncio.Barrier(2 * CHATS)
_chance = Random(0)


@cache
def _beginning():
    return time.monotonic() + 2


async def _moments(gap, side=None):
    """When each delta is due."""
    if side is None:
        return count(time.monotonic() + gap, gap)
    await _all_asked.wait()
    first = _beginning() + side * TURN_SECONDS + _chance.uniform(0, gap)
    turns = count(first, 2 * TURN_SECONDS)
    return (turn + number * gap for turn in turns for number in range(round(TURN_SECONDS / gap)))


async def answer(reader, writer):
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except asyncio.IncompleteReadError:
        return  # only a look at whether the port is open
    request = json.loads(await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1])))
    deltas, *pace = request["messages"][-1]["content"][-1]["text"].split()
    writer.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nConnection: close\r\n\r\n")
    moments = await _moments(*map(float, pace))
    for event in Reply("word " * int(deltas)).events({"model": request["model"]}):
        if event["type"] == "content_block_delta":
            await asyncio.sleep(next(moments) - time.monotonic())
            event["delta"]["text"] = f"{time.monotonic()} "
        writer.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())
    writer.close()


async def serve(port):
    await (await asyncio.start_server(answer, "127.0.0.1", port, backlog=1024)).serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1])))
