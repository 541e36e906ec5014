"""Make an ASGI `send` wait for a slow client, though not for ever."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

Send = Callable[[Any], Awaitable[None]]

_MAX_BUFFERED_BYTES = 1_000_000
_POLL_SECONDS = 0.05
_STALL_SECONDS = 10
_SLOWEST_BYTES_PER_SECOND = 100_000


class SendTimeout:
    """Calls `give_up` when a client has stopped reading.

    One timer serves all of a socket's frames. Cancelled ones would pile up, and set off garbage collections.
    """

    def __init__(self, send: Send, give_up: Callable[[], None]) -> None:
        self._send, self._give_up = send, give_up
        self._deadlines: list[float] = []
        self._timer: asyncio.TimerHandle | None = None
        self._last_size = 0

    async def send(self, text: str) -> None:
        # The wait is for the client to read what went before.
        deadline = time.monotonic() + _STALL_SECONDS + self._last_size / _SLOWEST_BYTES_PER_SECOND
        self._deadlines.append(deadline)
        if self._timer is None:
            self._check()
        try:
            await self._send(text)
        finally:
            self._deadlines.remove(deadline)
        self._last_size = len(text)

    def _check(self) -> None:
        self._timer = None
        if not self._deadlines:
            return
        if (left := min(self._deadlines) - time.monotonic()) > 0:
            self._timer = asyncio.get_running_loop().call_later(min(left, _STALL_SECONDS), self._check)
        else:
            self._give_up()


def with_backpressure(send: Send) -> Send:
    """uvicorn's waits already. Daphne's buffers without limit."""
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
