import json
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import TYPE_CHECKING, Any, Self

import anthropic
import httpx2

from kizuna_tools.assistant.testing.replies import Failure, Json, Reply
from kizuna_tools.assistant.testing.rules import faults

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant

_Body = Generator[bytes, None, None]


class ScriptedModel:
    """Answers each request with the next reply of a script, and after those with `responder(request)`.

    A reply is a string, a content block, a list of those, a `Reply`, a `Failure`, or a function that
    takes the request's JSON and returns one of them. A request that the real API would refuse gets its
    400 and uses up no reply.
    """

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

    def client(self, **options: Any) -> anthropic.Anthropic:
        """The real SDK's client, answered in this process. It does not retry unless `options` say so."""
        http_client = httpx2.Client(transport=httpx2.MockTransport(self._answer_in_process), trust_env=False)
        options = {"api_key": "stand-in", "base_url": "http://127.0.0.1", "max_retries": 0, **options}
        return anthropic.Anthropic(http_client=http_client, **options)

    @contextmanager
    def standing_in(self, assistant: "Assistant") -> Iterator[Self]:
        """Answer for an assistant's model during the block, which fails if a request was refused."""
        own, assistant.client = assistant.client, self.client()
        try:
            yield self
        finally:
            assistant.client = own
        if self.refused:
            raise AssertionError(f"The stand-in refused a request: {'; '.join(self.refused)}")

    @contextmanager
    def serve(self, port: int = 0) -> Iterator[str]:
        """Answer over HTTP on loopback, and give the URL to use as `ANTHROPIC_BASE_URL`."""
        with _Server(port, self._answer) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()

    def _answer_in_process(self, request: httpx2.Request) -> httpx2.Response:
        status, content_type, body = self._answer(request.read())
        return httpx2.Response(status, headers={"Content-Type": content_type}, stream=_Stream(body))

    def _answer(self, body: bytes) -> tuple[int, str, _Body]:
        self.requests.append(request := json.loads(body))
        reply = self._reply(request)
        if isinstance(reply, Failure):
            return reply.status, "application/json", _whole(reply.to_json())
        if not request.get("stream"):
            return 200, "application/json", _whole(reply.message(request))
        return 200, "text/event-stream", self._stream(reply.events(request))

    def _reply(self, request: Json) -> Reply | Failure:
        if fault := next(faults(request), None):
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

    def _stream(self, events: Iterator[Json]) -> _Body:
        for event in events:
            try:
                yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
            except GeneratorExit:
                if event["type"] not in ("message_stop", "error"):
                    self.hung_up.set()
                raise


def _whole(body: Json) -> _Body:
    yield json.dumps(body).encode()


class _Stream(httpx2.SyncByteStream):
    def __init__(self, body: _Body) -> None:
        self._body = body

    def __iter__(self) -> Iterator[bytes]:
        return self._body

    def close(self) -> None:
        self._body.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, port: int, answer: Callable[[bytes], tuple[int, str, _Body]]) -> None:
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
            for chunk in body:
                self.wfile.write(chunk)

    def log_message(self, format: str, *args: Any) -> None:
        """A test's output is no place for an access log."""
