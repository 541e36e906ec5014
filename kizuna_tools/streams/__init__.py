"""Named events from a view to a client, as server-sent events or over a WebSocket."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest, HttpResponseBase

from kizuna_tools.extras import lazy_names, require
from kizuna_tools.streams.backpressure import with_backpressure

Application = Callable[[Any, Any, Any], Awaitable[None]]

_MCP_HEADER = b"mcp-protocol-version"


class _SyncChainHandler(ASGIHandler):
    """Changes thread once for a request. Django's async chain does so twice for each sync middleware."""

    def __init__(self, get_response: Callable[[HttpRequest], HttpResponseBase]) -> None:
        self._get_response_on_thread = sync_to_async(get_response)

    async def get_response_async(self, request: HttpRequest) -> HttpResponseBase:
        return await self._get_response_on_thread(request)


def with_tool_streams(application: Application) -> Application:
    """Serve every `ToolStreamView` over a WebSocket, at any path that the project does not route itself."""
    require("channels", extra="channels")
    from channels.routing import ProtocolTypeRouter

    from kizuna_tools.dispatch.handler import get_response
    from kizuna_tools.streams.consumer import ToolStreamConsumer

    consumer = ToolStreamConsumer.as_asgi()
    protocols = getattr(application, "application_mapping", {})
    http = protocols.get("http") if type(application) is ProtocolTypeRouter else application
    # Anything but Django's own handler may do more than Django does, so it has to see every request.
    mcp = _SyncChainHandler(get_response) if type(http) is ASGIHandler else application

    async def route(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "websocket":
            is_mcp = _MCP_HEADER in dict(scope.get("headers", ()))
            return await (mcp if is_mcp else application)(scope, receive, with_backpressure(send))
        if "websocket" in protocols:
            try:
                return await application(scope, receive, send)
            except ValueError as error:
                # This is how Channels' URLRouter says no, before it has read anything.
                if "No route found for path" not in str(error):
                    raise
        await consumer(scope, receive, send)
        return None

    return route


if TYPE_CHECKING:
    from kizuna_tools.calls.serializers import ToolAnswerSerializer
    from kizuna_tools.streams.views import ToolStreamView

__all__ = ["ToolAnswerSerializer", "ToolStreamView", "with_tool_streams"]

# `asgi.py` imports this package before Django's apps are ready, and these two need them.
_HOMES = {"ToolAnswerSerializer": "calls.serializers", "ToolStreamView": "streams.views"}
__getattr__ = lazy_names(__name__, _HOMES)
