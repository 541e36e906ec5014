"""Make an ASGI `send` wait for a slow client. uvicorn's does. Daphne's buffers without limit."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

Send = Callable[[Any], Awaitable[None]]

_MAX_BUFFERED_BYTES = 1_000_000
_POLL_SECONDS = 0.05


def with_backpressure(send: Send) -> Send:
    # Channels' session middleware keeps the server's own function as `real_send`.
    own = getattr(getattr(send, "__self__", None), "real_send", send)
    protocol = next(iter(getattr(own, "args", ())), None)
    if not hasattr(protocol, "transport"):
        return send

    async def wait_and_send(message: Any) -> None:
        if message["type"] == "websocket.send" or message.get("more_body"):
            while _buffered(protocol) > _MAX_BUFFERED_BYTES:
                await asyncio.sleep(_POLL_SECONDS)
        await send(message)

    return wait_and_send


def _buffered(protocol: Any) -> int:
    """What Twisted has yet to write. Its only public signal goes to a producer, and that place is taken."""
    transport = getattr(protocol, "transport", None)
    while transport is not None and not hasattr(transport, "dataBuffer"):
        transport = getattr(transport, "transport", None)  # under TLS
    if transport is None or not transport.connected:
        return 0
    return int(len(transport.dataBuffer) - transport.offset + transport._tempDataLen)
