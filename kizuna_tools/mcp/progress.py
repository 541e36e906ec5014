"""A call's progress and then its reply, as server-sent events, for a client that asked for progress."""

import logging
from collections.abc import AsyncIterator, Iterator
from itertools import chain
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import StreamingHttpResponse

from kizuna_tools.calls.runs import Run
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.values.events import Event

logger = logging.getLogger("kizuna_tools")

# The official Python client fails a call whose reply is a longer event than 1 MiB.
MAX_EVENT_BYTES = 1_000_000

_UNBUFFERED = {
    "Cache-Control": "no-store, no-transform",
    "Content-Encoding": "identity",  # else GZipMiddleware holds the events back until the end
    "X-Accel-Buffering": "no",
}


def watch(exchange: Exchange, token: int | str, request: Any) -> StreamingHttpResponse | bytes:
    """A stream if the view reports progress. Most never do, and then this is just the reply."""
    # The call has a thread of its own, so a client that hangs up does not cut it short.
    run = Run(exchange.perform, None, exchange.tools.hung_up)
    notices = _notices(iter(run), token)
    if (first := next(notices, None)) is None:
        return exchange.reply(run.result)
    events = _events(chain([first], notices), exchange, run)
    chunks = _awaited(events) if isinstance(request, ASGIRequest) else events
    return StreamingHttpResponse(chunks, content_type="text/event-stream", headers=_UNBUFFERED)


def _notices(events: Iterator[Event], token: int | str) -> Iterator[bytes]:
    reached: float | None = None
    for event in events:
        if event.name != "tool_progress":
            continue
        # The protocol wants a number that rises with every notification, whatever the view reports.
        fraction = event.data["fraction"]
        least = 0 if reached is None else reached + (1 if fraction is None else 0.001)
        reached = round(max(least, 100 * (fraction or 0)), 3)
        yield replies.progress(
            {
                "progressToken": token,
                "progress": reached,
                "total": None if fraction is None else max(100, reached),
                "message": event.data["message"].encode(errors="replace").decode() or None,
            }
        )


def _events(notices: Iterator[bytes], exchange: Exchange, run: Run) -> Iterator[bytes]:
    try:
        yield from map(_event, notices)
        yield _event(exchange.reply(run.result, limit=MAX_EVENT_BYTES))
    except Exception:
        logger.exception("An MCP call failed after its response had begun.")
        yield _event(replies.encode(errors.internal_error().to_json(exchange.message.id)))


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data


async def _awaited(chunks: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Under ASGI, Django reads a sync iterator to its end before it sends any of it."""
    while chunk := await sync_to_async(lambda: next(chunks, b""))():
        yield chunk
