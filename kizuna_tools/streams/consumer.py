"""Make an ASGI `send` wait for a slow client, though not for ever."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from dataclasses import dataclass, replace
from functools import partial
from io import BytesIO
from typing import Any, Self
from urllib.parse import unquote, urlencode

from channels.generic.websocket import AsyncWebsocketConsumer
from django.core.exceptions import DisallowedHost
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpResponse, HttpResponseBase
from django.http.request import HttpHeaders
from django.middleware.csrf import CsrfViewMiddleware
from django.utils.encoding import iri_to_uri

from kizuna_tools import runtime
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import respond
from kizuna_tools.dispatch.request import DEVICE_HEADER, Caller, credential_keys
from kizuna_tools.dispatch.response import read_response
from kizuna_tools.events import Event, error_event
from kizuna_tools.streams import views
from kizuna_tools.streams.feeds import Frame, Framer
from kizuna_tools.streams.pushes import Listener, Pusher
from kizuna_tools.streams.views import EventStreamResponse, ToolStreamView
from kizuna_tools.types import Refusal, message_in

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


def caller_of(scope: Any) -> Caller | None:
    """None for a page on another site, which a browser would let open a socket with the person's cookies."""
    secure = scope.get("scheme") in ("wss", "https")
    request = ASGIRequest({**scope, "method": "GET", "scheme": "https" if secure else "http"}, BytesIO())
    try:
        host = request.get_host()
    except DisallowedHost:
        return None
    caller = Caller.of(request)
    origin = request.META.get("HTTP_ORIGIN")
    if origin is None:
        # Not a browser. It has proved nothing, so a write with its cookies still needs a CSRF token.
        return caller
    if origin == f"https://{host}":
        # Daphne does not say that a socket came over TLS.
        return replace(caller, scheme="https", same_site=True)
    csrf: Any = CsrfViewMiddleware(lambda request: HttpResponse())
    return replace(caller, same_site=True) if csrf._origin_verified(request) else None


StreamId = int | str

_EXAMPLE = '{"stream": 1, "path": "/reply/", "body": {}}'
_MAX_ID_CHARS = 100
# A proxy in front of the site never sees a frame, so a frame may not set what a proxy vouches for.
_HARMLESS = {HttpHeaders.to_wsgi_name(name) for name in (DEVICE_HEADER, "Accept-Language")}
_IMPLIED = {HttpHeaders.to_wsgi_name(name) for name in ("Accept", "Content-Type")}


def read_frame(text: str | None) -> tuple[StreamId, dict[str, Any]]:
    if text is None:
        raise Refusal(400, f"A frame is JSON text, not bytes, such as {_EXAMPLE}.")
    if len(text) > conf.MAX_INPUT_BYTES:
        raise Refusal(413, f"The frame is larger than the limit of {conf.MAX_INPUT_BYTES} bytes.")
    try:
        frame = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The frame could not be read as JSON: {error}") from None
    stream = frame.get("stream") if isinstance(frame, dict) else None
    if type(stream) not in (int, str) or len(str(stream)) > _MAX_ID_CHARS:
        raise Refusal(400, f"A frame is an object whose “stream” is a number or short text: {_EXAMPLE}.")
    return frame["stream"], frame


@dataclass(frozen=True)
class SocketRequest:
    """What one frame asks for, in the terms of HTTP."""

    caller: Caller
    method: str | None
    path: str
    query: str
    body: Any

    @classmethod
    def of(cls, frame: Mapping[str, Any], caller: Caller) -> Self:
        address, method = frame.get("path"), frame.get("method")
        if not (isinstance(address, str) and address.startswith("/") and address.isprintable()):
            raise Refusal(400, f"A frame needs a “path” that starts with a slash: {_EXAMPLE}.")
        if method not in (None, "GET", "POST"):
            raise Refusal(400, "A frame’s “method” is GET or POST.")
        path, _, query = iri_to_uri(address).partition("?")
        path = unquote(path).removeprefix(caller.script_name.rstrip("/"))
        caller = replace(caller, meta={**caller.meta, **_meta(frame.get("headers"))}, path=path)
        return cls(caller, method, path, query, frame.get("body"))

    def open(self) -> EventStreamResponse | Event:
        """Put the request through the project's middleware and the view's own checks."""
        response = self._respond(self.method or "POST")
        if response.status_code == 405 and self.method is None:
            response = self._respond("GET")
        if isinstance(response, EventStreamResponse):
            return response
        reply = read_response(response, self.caller.request("GET", self.path))
        message = message_in(reply.body) if reply.status >= 400 and not isinstance(reply.body, str) else ""
        message = message or f"The view answered with status {reply.status}, not with a stream."
        return error_event(message, reply.status, reply.body)

    def _respond(self, method: str) -> HttpResponseBase:
        request: Any
        body = {} if self.body is None else self.body
        if method == "POST":
            content = json.dumps(body).encode()
            request = self.caller.request(method, self.path, self.query, content, "application/json")
        else:
            request = self.caller.request(
                method, self.path, "&".join(filter(None, (self.query, _query(body))))
            )
        request._kizuna_socket = True
        return respond(request, only=_is_stream_view)


def _query(body: Any) -> str:
    if not isinstance(body, dict):
        raise Refusal(400, "The “body” of a GET frame is an object of query parameters.")
    given = {name: value for name, value in body.items() if value is not None}
    return urlencode(given, doseq=True, errors="replace")


def _is_stream_view(view: Any) -> bool:
    return issubclass(getattr(view, "cls", object), ToolStreamView)


def _meta(headers: Any) -> dict[str, str]:
    if headers is None:
        return {}
    if not isinstance(headers, dict):
        raise Refusal(400, "A frame’s “headers” is an object of names and text values.")
    allowed = (credential_keys() | _HARMLESS) - {"HTTP_COOKIE"}
    meta = {}
    for name, value in headers.items():
        key = HttpHeaders.to_wsgi_name(name)
        if key in _IMPLIED or key == "CONTENT_TYPE":
            continue
        if key not in allowed:
            hint = 'To allow a credential header, list it in KIZUNA_TOOLS["CREDENTIAL_HEADERS"].'
            raise Refusal(400, f"A frame may not set the header “{name[:100]}”. {hint}")
        if not (isinstance(value, str) and value.isprintable()):
            raise Refusal(400, f"The header “{name}” needs one line of text.")
        # HTTP carries a header as bytes, which WSGI reads as Latin-1.
        meta[key] = value if max(value, default="") <= "\xff" else value.encode().decode("latin-1")
    return meta


MAX_STREAMS_PER_SOCKET = 32

_TOO_SLOW = 4008
"""The close code for a client that has stopped reading."""


class ToolStreamConsumer(AsyncWebsocketConsumer):  # type: ignore[misc]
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
            self._streams[None] = asyncio.create_task(self._greet(caller))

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
            await self._send(None if stream in self._streams else stream, Framer({}).broken(refusal))
        else:
            self._streams[stream] = asyncio.create_task(self._serve(stream, request))

    def _admit(self, stream: StreamId) -> None:
        if stream in self._streams:
            raise Refusal(409, f"Stream {stream} is still open. Use another number, or cancel it first.")
        if len(self._streams.keys() - {None}) >= MAX_STREAMS_PER_SOCKET:
            raise Refusal(429, f"A socket carries at most {MAX_STREAMS_PER_SOCKET} streams at once.")
        if ToolStreamConsumer._opening >= conf.MAX_STREAMS:
            raise views.busy()

    async def _greet(self, caller: Caller) -> None:
        if listener := await runtime.off_loop(partial(Listener.signed_in, caller)):
            self._pusher.watch(listener)

    async def _serve(self, stream: StreamId, request: SocketRequest) -> None:
        try:
            try:
                opened = await self._open(request)
            except Exception as error:
                await self._send(stream, Framer({}, request.path).broken(error), own=True)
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
        if own and frame.is_last:
            # The client may use the number again as soon as it has read this.
            self._streams.pop(stream, None)
        await self._sending.send(frame.as_socket_text(stream))

    def _give_up(self) -> None:
        with suppress(RuntimeError):  # the socket has closed meanwhile
            self._lifetime.reschedule(0)
