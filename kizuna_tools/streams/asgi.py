from collections.abc import Awaitable, Callable
from typing import Any

from kizuna_tools.extras import require
from kizuna_tools.streams.backpressure import with_backpressure

Application = Callable[[Any, Any, Any], Awaitable[None]]


def with_tool_streams(application: Application) -> Application:
    """Serve every `ToolStreamView` over a WebSocket, at any path that the project does not route itself."""
    require("channels", extra="channels")
    from kizuna_tools.streams.consumer import ToolStreamConsumer

    consumer = ToolStreamConsumer.as_asgi()
    has_sockets = "websocket" in getattr(application, "application_mapping", ())

    async def route(scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "websocket":
            return await application(scope, receive, with_backpressure(send))
        if has_sockets:
            try:
                return await application(scope, receive, send)
            except ValueError as error:
                # This is how Channels' URLRouter says no, before it has read anything.
                if "No route found for path" not in str(error):
                    raise
        await consumer(scope, receive, send)
        return None

    return route
