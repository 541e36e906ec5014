"""`ToolStreamView`, its response of server-sent events, and the limit on how many streams are open."""

import threading
from collections.abc import AsyncIterator, Callable, Hashable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from django.core.handlers.asgi import ASGIRequest
from django.http import StreamingHttpResponse
from django.utils.translation import gettext as _
from rest_framework.parsers import FormParser, MultiPartParser
from rest_framework.request import Request
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from kizuna_tools import runtime
from kizuna_tools.api.base import BaseAPIView, BoundedJSONParser, LazySchema
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import keep_tenant
from kizuna_tools.dispatch.tenants import tenant_of
from kizuna_tools.events import EVENT_STREAM_HEADERS
from kizuna_tools.runtime import internals
from kizuna_tools.streams.feeds import Events, Feed, Frame, Framer
from kizuna_tools.streams.pushes import Listener
from kizuna_tools.types import EntryPoint, Refusal

Render = Callable[[Frame], str]

_HEARTBEAT = ": heartbeat\n\n"

_holders: WeakKeyDictionary[threading.Event, Hashable] = WeakKeyDictionary()
"""The person who holds each open stream, by the event that is set when it ends."""
_lock = threading.Lock()


class ToolStreamView(BaseAPIView):
    """A view that answers with events. Write `stream`, as a generator or an async generator."""

    toolset = Toolset()
    serializer_class: type[BaseSerializer] | None = None
    events: Mapping[str, type[BaseSerializer] | None] = {}
    """The view's own events, each with the serializer that its data has to pass."""

    needs_write_scope = False
    entry_point = EntryPoint.STREAM
    parser_classes = [BoundedJSONParser, FormParser, MultiPartParser]
    versioning_class = APIView.versioning_class
    schema: Any = LazySchema("kizuna_tools.streams.openapi.StreamSchema")

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        raise NotImplementedError(f"{type(self).__name__} needs a stream(self, data, tools) method.")

    def post(self, request: Request, *args: Any, **kwargs: Any) -> "EventStreamResponse":
        return self.respond(self.get_data(request.data))

    def get_data(self, data: Any) -> Any:
        if self.serializer_class is None:
            return data
        context = {"request": self.request, "format": self.format_kwarg, "view": self}
        serializer = self.serializer_class(data=data, context=context)
        serializer.is_valid(raise_exception=True)
        return serializer.validated_data

    def get_toolset(self) -> Toolset:
        return self.toolset

    def get_thread_id(self, data: Any) -> Any:
        """Return what tools read as `tool_context(request).thread_id`."""
        return None

    def respond(self, data: Any) -> "EventStreamResponse":
        """Return the response that streams `stream(data, tools)`."""
        tools = self.get_toolset().bind(
            self.request, entry_point=self.entry_point, thread_id=self.get_thread_id(data)
        )
        keep_tenant(self.request)
        with _admitted(self.request, tools.hung_up):
            feed = Feed(self.stream(data, tools), Framer(self.events, type(self).__name__), tools.hung_up)
        if self._only_listens(feed):
            _release(tools.hung_up)
        listener = Listener.of(self.request) if self._over_socket else None
        return EventStreamResponse(
            feed, listener, self.render_frame, asgi=isinstance(self.request._request, ASGIRequest)
        )

    def render_frame(self, frame: Frame) -> str:
        """Write a frame as a server-sent event. It is called in order, on the thread that sends it."""
        return frame.as_server_sent()

    def _only_listens(self, feed: Feed) -> bool:
        """Return whether the stream only waits for news. It then holds no thread, and is not counted."""
        return feed.is_async and self.request.method == "GET" and self._over_socket

    @property
    def _over_socket(self) -> bool:
        return hasattr(self.request, "_kizuna_socket")


class EventStreamResponse(StreamingHttpResponse):
    """Sends a feed as server-sent events. A socket reads `feed` instead, and pushes to `listener`."""

    def __init__(self, feed: Feed, listener: Listener | None, render: Render, *, asgi: bool) -> None:
        chunks = _achunks(feed, render) if asgi else _chunks(feed, render)
        super().__init__(chunks, headers=EVENT_STREAM_HEADERS)
        self.feed, self.listener = feed, listener
        internals.on_close(self, feed.close)


def _chunks(feed: Feed, render: Render) -> Iterator[str]:
    with closing(feed.batches(conf.HEARTBEAT.total_seconds())) as batches:
        for batch in batches:
            yield "".join(map(render, batch)) or _HEARTBEAT


async def _achunks(feed: Feed, render: Render) -> AsyncIterator[str]:
    await feed.release_request_thread()
    async with aclosing(feed.abatches(conf.HEARTBEAT.total_seconds())) as batches:
        async for batch in batches:
            yield "".join(map(render, batch)) or _HEARTBEAT


@contextmanager
def _admitted(request: Any, hung_up: threading.Event) -> Iterator[None]:
    """Count a stream as open until `hung_up` is set or the block fails. Raises `Refusal` at the limit.

    Nobody may hold more streams than are still free. So one person gets at most half of them, and a smaller
    share as the server fills.
    """
    if runtime.is_stopping():
        raise Refusal(503, _("The server is restarting. Try again in a moment."))
    person = tenant_of(request), getattr(request.user, "pk", None) or request.META.get("REMOTE_ADDR")
    with _lock:
        for ended in [event for event in _holders if event.is_set()]:
            del _holders[ended]
        holders = list(_holders.values())
        if (free := conf.MAX_STREAMS - len(holders)) <= 0:
            raise busy()
        if holders.count(person) >= free:
            raise Refusal(429, _("You have too many streams open. Close one, or wait for one to end."))
        _holders[hung_up] = person
    try:
        yield
    except BaseException:
        _release(hung_up)
        raise


def _release(hung_up: threading.Event) -> None:
    with _lock:
        _holders.pop(hung_up, None)


def busy() -> Refusal:
    return Refusal(503, _("The server is busy. Try again in a moment."))
