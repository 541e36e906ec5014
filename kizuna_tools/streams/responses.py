"""A feed as server-sent events."""

from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing, closing

from django.http import StreamingHttpResponse

from kizuna_tools.conf import conf
from kizuna_tools.streams.checking import Frame
from kizuna_tools.streams.feeds import Feed
from kizuna_tools.streams.pushes import Listener

Render = Callable[[Frame], str]

_HEARTBEAT = ": heartbeat\n\n"
_HEADERS = {
    "Cache-Control": "no-cache, no-store, no-transform",
    # GZipMiddleware would hold events back until the end. It leaves alone what names an encoding.
    "Content-Encoding": "identity",
    "X-Accel-Buffering": "no",
}


class EventStreamResponse(StreamingHttpResponse):
    """The socket's consumer reads `feed` instead of the content, and pushes to `listener`."""

    def __init__(self, feed: Feed, listener: Listener | None, render: Render, *, asgi: bool) -> None:
        chunks = _achunks(feed, render) if asgi else _chunks(feed, render)
        super().__init__(chunks, content_type="text/event-stream", headers=_HEADERS)
        self.feed, self.listener = feed, listener
        self._resource_closers.append(feed.close)  # type: ignore[attr-defined]


def _chunks(feed: Feed, render: Render) -> Iterator[str]:
    with closing(feed.batches(conf.HEARTBEAT.total_seconds())) as batches:
        for batch in batches:
            yield "".join(map(render, batch)) or _HEARTBEAT


async def _achunks(feed: Feed, render: Render) -> AsyncIterator[str]:
    await feed.release_request_thread()
    async with aclosing(feed.abatches(conf.HEARTBEAT.total_seconds())) as batches:
        async for batch in batches:
            yield "".join(map(render, batch)) or _HEARTBEAT
