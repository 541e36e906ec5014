"""Make the server wait for a client that reads slowly, though not for ever."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from kizuna_tools.runtime import internals

Send = Callable[[Any], Awaitable[None]]

_MAX_BUFFERED_BYTES = 1_000_000
_POLL_SECONDS = 0.05
_STALL_SECONDS = 10
_SLOWEST_BYTES_PER_SECOND = 100_000


def with_backpressure(send: Send) -> Send:
    """Make `send` wait while the client's buffer is full. Only daphne needs this."""
    protocol = internals.daphne_protocol(send)
    if protocol is None:
        return send

    async def wait_and_send(message: Any) -> None:
        if message["type"] == "websocket.send" or message.get("more_body"):
            while internals.unsent_bytes(protocol) > _MAX_BUFFERED_BYTES:
                await asyncio.sleep(_POLL_SECONDS)
        await send(message)

    return wait_and_send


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
