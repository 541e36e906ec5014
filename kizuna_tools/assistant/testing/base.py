"""What the scripted models share: the script, and the ways in which a client reaches it."""

import asyncio
import json
import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self, get_args

import httpx2

from kizuna_tools import threads
from kizuna_tools.assistant.testing.replies import Failure, Json, Reply

_Body = Generator[bytes | float, None, None]
"""Bytes to send, and seconds to wait."""
_Answer = Callable[[bytes], tuple[int, str, _Body]]


class BaseScriptedModel(ABC):
    """Answers each request with the next reply of a script, and after those with `responder(request)`.

    A reply is a string, a content block, a list of those, a `Reply`, a `Failure`, or a function that
    takes the request's JSON and returns one of them. A request that the real API would refuse gets its
    400 and uses up no reply.
    """

    path = ""

    def __init__(self, *replies: Any, responder: Callable[[Json], Any] | None = None) -> None:
        self.requests: deque[Json] = deque(maxlen=1000)
        """The latest requests, oldest first."""
        self.refused: list[str] = []
        """Why each request that got an unscripted 400 got it."""
        self.hung_up = threading.Event()
        """Set when a client closes a stream before its end."""
        self._script = deque(replies)
        self._responder = responder

    def add(self, *replies: Any) -> None:
        self._script.extend(replies)

    @contextmanager
    def standing_in(self, assistant: Any) -> Iterator[Self]:
        """Answer for an assistant's model during the block, which fails if a request was refused."""
        own = {"client": assistant.client, "model": assistant.model}
        vars(assistant).update(self.arguments(assistant.model))
        try:
            yield self
        finally:
            vars(assistant).update(own)
        if self.refused:
            raise AssertionError(f"The stand-in refused a request: {'; '.join(self.refused)}")

    @contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Answer over HTTP on loopback, and give the base URL for a client."""
        with _Server(port, self._answer) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}{self.path}"
            finally:
                server.shutdown()

    def transport(self) -> "_Transport":
        """Answers a sync or an async `httpx2` client in this process."""
        return _Transport(self._answer)

    def client_options(self, options: Json) -> Json:
        return {
            "api_key": "stand-in",
            "base_url": f"http://127.0.0.1{self.path}",
            "max_retries": 0,
            **options,
        }

    @abstractmethod
    def arguments(self, model: Any) -> dict[str, Any]:
        """The `client` and `model` that an assistant with this `model` has while it is stood in for."""

    @abstractmethod
    def faults(self, request: Json) -> Iterator[str]:
        """What is wrong with a request. Read only the first: the later checks rely on the earlier."""

    @abstractmethod
    def error(self, failure: Failure) -> tuple[int, Json]:
        """The status and body of a failure."""

    @abstractmethod
    def frames(self, reply: Reply, request: Json) -> Iterator[tuple[str, bool] | float]:
        """Each server-sent event with whether it is the last, and the seconds to wait between them."""

    def _answer(self, body: bytes) -> tuple[int, str, _Body]:
        self.requests.append(request := json.loads(body))
        reply = self._reply(request)
        if isinstance(reply, Failure):
            status, error = self.error(reply)
            return status, "application/json", _whole(error)
        if not request.get("stream"):
            return 200, "application/json", _whole(reply.message(request))
        return 200, "text/event-stream", self._stream(self.frames(reply, request))

    def _reply(self, request: Json) -> Reply | Failure:
        if fault := next(self.faults(request), None):
            return self._refuse(fault)
        try:
            reply = self._script.popleft()
        except IndexError:
            reply = self._responder or self._refuse("The script has no reply left.")
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Reply | Failure):
            return reply
        return Reply(*reply) if isinstance(reply, list | tuple) else Reply(reply)

    def _refuse(self, fault: str) -> Failure:
        self.refused.append(fault)
        return Failure("invalid_request_error", fault)

    def _stream(self, frames: Iterator[tuple[str, bool] | float]) -> _Body:
        last = False
        try:
            for frame in frames:
                if isinstance(frame, tuple):
                    text, last = frame
                    yield text.encode()
                else:
                    yield frame
        except GeneratorExit:
            if not last:
                self.hung_up.set()
            raise


def unknown_keys(at: str, keys: Iterable[str], shape: Any) -> Iterator[str]:
    """Legal keys are read from the SDK's own types."""
    legal = {key for variant in get_args(shape) or [shape] for key in variant.__annotations__}
    for key in set(keys) - legal:
        yield f"{at}.{key}: Extra inputs are not permitted"


def _whole(body: Json) -> _Body:
    yield json.dumps(body).encode()


class _Transport(httpx2.BaseTransport, httpx2.AsyncBaseTransport):
    def __init__(self, answer: _Answer) -> None:
        self._answer = answer

    def handle_request(self, request: httpx2.Request) -> httpx2.Response:
        status, content_type, body = self._answer(request.read())
        return httpx2.Response(status, headers={"Content-Type": content_type}, stream=_Stream(body))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        await request.aread()
        # A script's functions may block, or query the database.
        return await threads.off_loop(partial(self.handle_request, request))


class _Stream(httpx2.SyncByteStream, httpx2.AsyncByteStream):
    def __init__(self, body: _Body) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        for piece in self._body:
            if isinstance(piece, bytes):
                yield piece
            else:
                time.sleep(piece)

    async def __aiter__(self) -> AsyncIterator[bytes]:
        for piece in self._body:
            if isinstance(piece, bytes):
                yield piece
            else:
                await asyncio.sleep(piece)

    def close(self) -> None:
        self._body.close()

    async def aclose(self) -> None:
        self._body.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, answer: _Answer) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.answer = answer


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def do_POST(self) -> None:
        status, content_type, body = self.server.answer(self.rfile.read(int(self.headers["Content-Length"])))
        with closing(body), suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Connection", "close")
            self.end_headers()
            for chunk in _Stream(body):
                self.wfile.write(chunk)

    def log_message(self, format: str, *args: Any) -> None:
        """A test's output is no place for an access log."""
