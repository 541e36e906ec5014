"""Serve stream views over a WebSocket. Each frame from the client becomes a request to one of them."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from typing import Any

from channels.generic.websocket import AsyncWebsocketConsumer

from kizuna_tools import runtime
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Caller, credential_keys
from kizuna_tools.events import Event
from kizuna_tools.streams import views
from kizuna_tools.streams.backpressure import SendTimeout, with_backpressure
from kizuna_tools.streams.feeds import Frame, Framer
from kizuna_tools.streams.pushes import Listener, Pusher
from kizuna_tools.streams.socket_requests import SocketRequest, StreamId, caller_of, read_frame
from kizuna_tools.streams.views import EventStreamResponse
from kizuna_tools.types import Refusal

MAX_STREAMS_PER_SOCKET = 32
_TOO_SLOW = 4008
"""The close code for a client that has stopped reading."""


class ToolStreamConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
    """Carries several streams at once, and pushes changes to the person's waiting and background calls."""

    # The process has one channel on the layer, in `notifications`. A socket needs none of its own.
    channel_layer_alias = "kizuna_tools.none"

    _opening = 0
    """How many frames in this process are waiting for their view."""

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        self._streams: dict[StreamId | None, asyncio.Task[None]] = {}
        self._pushes = Framer({})
        self._pusher = Pusher(self._push)
        self._sending = SendTimeout(self.send, self._give_up)
        runtime.watch_signals()
        try:
            async with asyncio.timeout(None) as self._lifetime:
                await super().__call__(scope, receive, with_backpressure(send))
        except TimeoutError:
            with suppress(TimeoutError):
                async with asyncio.timeout(1):
                    await self.close(_TOO_SLOW)
        finally:
            self._pusher.stop()
            for task in list(self._streams.values()):
                task.cancel()

    async def dispatch(self, message: Any) -> None:
        # Channels would first visit the one thread that all its consumers share, and queue behind them.
        await getattr(self, message["type"].replace(".", "_"))(message)

    async def connect(self) -> None:
        if (caller := caller_of(self.scope)) is None:
            await self.close()
            return
        self._caller = caller
        await self.accept()
        if not credential_keys().isdisjoint(caller.meta):
            self._streams[None] = asyncio.create_task(self._start_pushing(caller))

    async def receive(self, text_data: str | None = None, bytes_data: bytes | None = None) -> None:
        stream = None
        try:
            stream, frame = read_frame(text_data)
            if frame.get("cancel"):
                if task := self._streams.pop(stream, None):
                    task.cancel()
                return
            request = SocketRequest.of(frame, self._caller)
            self._admit(stream)
        except Refusal as refusal:
            # An error on a stream that is still open would read as that stream's end.
            await self._send(None if stream in self._streams else stream, Framer({}).error(refusal))
        else:
            self._streams[stream] = asyncio.create_task(self._serve(stream, request))

    def _admit(self, stream: StreamId) -> None:
        if stream in self._streams:
            raise Refusal(409, f"Stream {stream} is still open. Use another number, or cancel it first.")
        if len(self._streams.keys() - {None}) >= MAX_STREAMS_PER_SOCKET:
            raise Refusal(429, f"A socket carries at most {MAX_STREAMS_PER_SOCKET} streams at once.")
        if ToolStreamConsumer._opening >= conf.MAX_STREAMS:
            raise views.busy()

    async def _start_pushing(self, caller: Caller) -> None:
        if listener := await runtime.off_loop(partial(Listener.signed_in, caller)):
            self._pusher.watch(listener)

    async def _serve(self, stream: StreamId, request: SocketRequest) -> None:
        """Send a stream's frames, or the error with which its view refused it."""
        try:
            try:
                opened = await self._open(request)
            except Exception as error:
                await self._send(stream, Framer({}, request.path).error(error), own=True)
                return
            if isinstance(opened, Event):
                await self._send(stream, Framer({}).frame(opened), own=True)
            else:
                await self._relay(stream, opened)
        finally:
            if self._streams.get(stream) is asyncio.current_task():
                del self._streams[stream]
            self._pusher.ended(stream)

    async def _open(self, request: SocketRequest) -> EventStreamResponse | Event:
        ToolStreamConsumer._opening += 1
        try:
            return await runtime.off_loop(request.open)
        finally:
            ToolStreamConsumer._opening -= 1

    async def _relay(self, stream: StreamId, response: EventStreamResponse) -> None:
        if response.listener:
            self._pusher.watch(response.listener)
        async with aclosing(response.feed.abatches(None)) as batches:
            async for batch in batches:
                for frame in batch:
                    self._pusher.sent(stream, frame.event)
                    await self._send(stream, frame, own=True)

    async def _push(self, event: Event) -> None:
        await self._send(None, self._pushes.frame(event))

    async def _send(self, stream: StreamId | None, frame: Frame, *, own: bool = False) -> None:
        """Send a frame. With `own`, it comes from the stream's own task, and may end the stream."""
        if own and frame.is_last:
            # The client may use the number again as soon as it has read this.
            self._streams.pop(stream, None)
        await self._sending.send(frame.as_socket_text(stream))

    def _give_up(self) -> None:
        with suppress(RuntimeError):  # the socket has closed meanwhile
            self._lifetime.reschedule(0)
