from collections.abc import Mapping
from typing import Any

from django.core.handlers.asgi import ASGIRequest
from rest_framework.parsers import FormParser, MultiPartParser
from rest_framework.request import Request
from rest_framework.serializers import BaseSerializer
from rest_framework.views import APIView

from kizuna_tools.api.base import BaseAPIView, BoundedJSONParser, LazySchema
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.streams import limits
from kizuna_tools.streams.checking import Frame, Framer
from kizuna_tools.streams.feeds import Events, Feed
from kizuna_tools.streams.pushes import Listener
from kizuna_tools.streams.responses import EventStreamResponse
from kizuna_tools.targets.view import keep_tenant
from kizuna_tools.values.context import EntryPoint


class ToolStreamView(BaseAPIView):
    """A view that answers with events. Write `stream`, as a generator or an async generator."""

    toolset = Toolset()
    serializer_class: type[BaseSerializer] | None = None
    events: Mapping[str, type[BaseSerializer] | None] = {}
    """The view's own events, each with the serializer that its data has to pass."""

    needs_write_scope = False
    door = EntryPoint.STREAM
    parser_classes = [BoundedJSONParser, FormParser, MultiPartParser]
    versioning_class = APIView.versioning_class
    schema: Any = LazySchema("kizuna_tools.streams.openapi.StreamSchema")

    def stream(self, data: Any, tools: BoundToolset) -> Events:
        raise NotImplementedError(f"{type(self).__name__} needs a stream(self, data, tools) method.")

    def post(self, request: Request, *args: Any, **kwargs: Any) -> EventStreamResponse:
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
        """What tools read as `tool_context(request).thread_id`."""
        return None

    def respond(self, data: Any) -> EventStreamResponse:
        """The response that streams `stream(data, tools)`."""
        tools = self.get_toolset().bind(self.request, door=self.door, thread_id=self.get_thread_id(data))
        keep_tenant(self.request)
        with limits.admitted(self.request, tools.hung_up):
            feed = Feed(self.stream(data, tools), Framer(self.events, type(self).__name__), tools.hung_up)
        if self._only_listens(feed):
            limits.release(tools.hung_up)
        listener = Listener.of(self.request) if self._over_socket else None
        return EventStreamResponse(
            feed, listener, self.render_frame, asgi=isinstance(self.request._request, ASGIRequest)
        )

    def render_frame(self, frame: Frame) -> str:
        """A frame as server-sent events. It is called in order, on whichever thread sends the response."""
        return frame.as_server_sent()

    def _only_listens(self, feed: Feed) -> bool:
        """Such a stream holds no thread, so an idle chat does not count as load."""
        return feed.is_async and self.request.method == "GET" and self._over_socket

    @property
    def _over_socket(self) -> bool:
        return hasattr(self.request, "_kizuna_socket")
