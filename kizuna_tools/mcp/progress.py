"""A call's progress and then its reply, as server-sent events, for a client that asked for progress."""

import logging
from collections.abc import AsyncIterator, Iterator
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIRequest
from django.http import StreamingHttpResponse

from kizuna_tools.calls.runs import Run
from kizuna_tools.mcp.calling import Exchange
from kizuna_tools.mcp.protocol import errors, replies
from kizuna_tools.values.events import Event

logger = logging.getLogger("kizuna_tools")

# GZipMiddleware and nginx would each hold the events back until the end.
_UNBUFFERED = {"Cache-Control": "no-store, no-transform", "Content-Encoding": "identity", "X-Accel-Buffering": "no"}


def stream(exchange: Exchange, token: int | str, request: Any) -> StreamingHttpResponse:
    events = _Events(exchange, token)
    chunks = events.achunks() if isinstance(request, ASGIRequest) else events.chunks()
    return StreamingHttpResponse(chunks, content_type="text/event-stream", headers=_UNBUFFERED)


class _Events:
    def __init__(self, exchange: Exchange, token: int | str) -> None:
        self.exchange, self.token = exchange, token
        # The call has a thread of its own, so a client that hangs up does not cut it short.
        self.run = Run(exchange.perform, None, exchange.tools.hung_up)
        self.reached: float | None = None

    def chunks(self) -> Iterator[bytes]:
        try:
            yield from filter(None, map(self._progress, self.run))
            yield self._reply()
        except Exception:
            yield self._failure()

    async def achunks(self) -> AsyncIterator[bytes]:
        try:
            async for event in self.run:
                if chunk := self._progress(event):
                    yield chunk
            yield await sync_to_async(self._reply)()
        except Exception:
            yield self._failure()

    def _progress(self, event: Event) -> bytes | None:
        if event.name != "tool_progress":
            return None
        # The protocol wants a number that rises with every notification, whatever the view reports.
        fraction = event.data["fraction"]
        least = 0 if self.reached is None else self.reached + (1 if fraction is None else 0.001)
        self.reached = max(least, 100 * (fraction or 0))
        params = {
            "progressToken": self.token,
            "progress": round(self.reached, 3),
            "total": None if fraction is None else max(100, round(self.reached, 3)),
            "message": event.data["message"].encode(errors="replace").decode() or None,
        }
        return _event(replies.progress(params))

    def _reply(self) -> bytes:
        return _event(self.exchange.reply(self.run.result))

    def _failure(self) -> bytes:
        logger.exception("An MCP call failed after its response had begun.")
        return _event(replies.encode(errors.internal_error().to_json(self.exchange.message.id)))


def _event(data: bytes) -> bytes:
    return b"event: message\ndata: %b\n\n" % data
