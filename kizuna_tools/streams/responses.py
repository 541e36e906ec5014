"""A feed as server-sent events."""

from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, closing

from asgiref.sync import sync_to_async
from django.http import StreamingHttpResponse

from kizuna_tools import threads
from kizuna_tools.conf import conf
from kizuna_tools.streams.checking import Frame
from kizuna_tools.streams.feeds import Feed
from kizuna_tools.streams.pushes import Listener

_HEARTBEAT = ": heartbeat\n\n"
_HEADERS = {
    "Cache-Control": "no-cache, no-store, no-transform",
    # GZipMiddleware would hold events back until the end. It leaves alone what names an encoding.
    "Content-Encoding": "identity",
    "X-Accel-Buffering": "no",
}


class EventStreamResponse(StreamingHttpResponse):
    """The socket's consumer reads `feed` instead of the content, and pushes to `listener`."""

    def __init__(self, feed: Feed, listener: Listener | None, *, asgi: bool) -> None:
        chunks = _achunks(feed) if asgi else _chunks(feed)
        super().__init__(chunks, content_type="text/event-stream", headers=_HEADERS)
        self.feed, self.listener = feed, listener
        self._resource_closers.append(feed.close)  # type: ignore[attr-defined]


def _chunks(feed: Feed) -> Iterator[str]:
    with closing(feed.batches(conf.HEARTBEAT.total_seconds())) as batches:
        yield from map(_text, batches)


async def _achunks(feed: Feed) -> AsyncIterator[str]:
    await sync_to_async(threads.release_connections)()
    async with aclosing(feed.abatches(conf.HEARTBEAT.total_seconds())) as batches:
        async for batch in batches:
            yield _text(batch)


def _text(batch: list[Frame]) -> str:
    return "".join(frame.as_server_sent() for frame in batch) or _HEARTBEAT
