"""A call's progress and then its reply, as server-sent events, if it reports progress or is slow."""

import logging
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import StreamingHttpResponse

from kizuna_tools.calls.runs import Run
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.values.calls import Result
from kizuna_tools.values.events import Event

logger = logging.getLogger("kizuna_tools")

# The official Python client fails a call whose reply is a longer event than 1 MiB.
MAX_EVENT_BYTES = 1_000_000
# Clients and proxies give up on a request that is silent for a minute, and some for half of one.
KEEP_ALIVE_SECONDS = 10.0

_UNBUFFERED = {
    "Cache-Control": "no-store, no-transform",
    "Content-Encoding": "identity",  # else GZipMiddleware holds the events back until the end
    "X-Accel-Buffering": "no",
}


def watch(exchange: Exchange, token: int | str, request: Any) -> StreamingHttpResponse | Result:
    """A stream if there is anything to say before the reply. Mostly there is not, and this is the result."""
    stream = _Stream(exchange, token)
    if (first := stream.first()) is None:
        return stream.run.result
    chunks = stream.achunks(first) if isinstance(request, ASGIRequest) else stream.chunks(first)
    return StreamingHttpResponse(chunks, content_type="text/event-stream", headers=_UNBUFFERED)


class _Stream:
    def __init__(self, exchange: Exchange, token: int | str) -> None:
        # The call runs in the pool, so a client that hangs up does not cut it short.
        self.run = Run(exchange.perform, None, exchange.tools.hung_up)
        self._exchange, self._token = exchange, token
        self._reached: float | None = None
        self._last: dict[str, Any] = {"fraction": None, "message": ""}

    def first(self) -> bytes | None:
        with closing(self.run.events(KEEP_ALIVE_SECONDS)) as events:
            return next(filter(None, map(self._notice, events)), None)

    def chunks(self, first: bytes) -> Iterator[bytes]:
        yield first
        try:
            with closing(self.run.events(KEEP_ALIVE_SECONDS)) as events:
                yield from filter(None, map(self._notice, events))
            yield self._reply()
        except Exception:
            yield self._failure()

    async def achunks(self, first: bytes) -> AsyncIterator[bytes]:
        yield first
        try:
            async with aclosing(self.run.aevents(KEEP_ALIVE_SECONDS)) as events:
                async for event in events:
                    if notice := self._notice(event):
                        yield notice
            yield await sync_to_async(self._reply)()
        except Exception:
            yield self._failure()

    def _notice(self, event: Event | None) -> bytes | None:
        """For None, which is a spell of silence, the last progress is repeated."""
        if event:
            if event.name != "tool_progress":
                return None
            self._last = dict(event.data)
        # The protocol wants a number that rises with every notification, whatever the view reports.
        fraction = self._last["fraction"]
        least = 0 if self._reached is None else self._reached + (1 if fraction is None else 0.001)
        self._reached = round(max(least, 100 * (fraction or 0)), 3)
        params = {
            "progressToken": self._token,
            "progress": self._reached,
            "total": None if fraction is None else max(100, self._reached),
            "message": self._last["message"].encode(errors="replace").decode() or None,
        }
        return _event(replies.progress(params))

    def _reply(self) -> bytes:
        return _event(self._exchange.reply(self.run.result, limit=MAX_EVENT_BYTES))

    def _failure(self) -> bytes:
        logger.exception("An MCP call failed after its response had begun.")
        return _event(replies.encode(errors.internal_error().to_json(self._exchange.message.id)))


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
