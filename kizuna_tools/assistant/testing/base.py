"""What the scripted models share: the script, and the ways in which a client reaches it."""

import asyncio
import hashlib
import json
import re
import threading
import time
from abc import ABC, abstractmethod
from base64 import b64decode
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from typing import Any, Self, get_args
from uuid import uuid4

import httpx2

from kizuna_tools import runtime

Json = dict[str, Any]
Step = Json | float
"""An event to send, or seconds to wait."""

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}

_Body = Generator[bytes | float, None, None]
"""Bytes to send, and seconds to wait."""
_Answer = Callable[[bytes], tuple[int, str, _Body]]


def text(text: str) -> Json:
    """Return a block of text."""
    return {"type": "text", "text": text}


def thinking(thinking: str) -> Json:
    """Return a block of thinking. It is signed when it is sent, for the request that it answers."""
    return {"type": "thinking", "thinking": thinking}


def tool_use(name: str, input: Mapping[str, Any] | str | None = None, *, id: str | None = None) -> Json:
    """Return a call. A string `input` is sent as it is, for JSON that is cut off or malformed."""
    return {"type": "tool_use", "id": id or f"toolu_{uuid4().hex[:24]}", "name": name, "input": input or {}}


@dataclass(frozen=True)
class Failure:
    """An HTTP error when it is the whole reply, and an error event when it is a part of one."""

    type: str = "api_error"
    message: str = "The stand-in failed, as scripted."
    details: Json | None = None
    """The error's `error_code`, and the `paths` of the blocks that it is about."""

    @property
    def status(self) -> int:
        return _STATUSES.get(self.type, 500)

    def to_json(self) -> Json:
        details = {"details": self.details} if self.details else {}
        return {"type": "error", "error": {"type": self.type, "message": self.message, **details}}


@dataclass(frozen=True)
class Pause:
    """Holds a reply until `release()`, or for `seconds` at most. `reached` is set when it begins."""

    seconds: float = 30
    reached: threading.Event = field(default_factory=threading.Event, init=False)
    _released: threading.Event = field(default_factory=threading.Event, init=False)

    def release(self) -> None:
        self._released.set()

    def steps(self) -> Iterator[Step]:
        self.reached.set()
        deadline = time.monotonic() + self.seconds
        while (left := deadline - time.monotonic()) > 0 and not self._released.is_set():
            yield min(left, 0.025)
            yield {"type": "ping"}  # which is how a server learns that its client has hung up


class Reply:
    """One message. Its parts are strings, content blocks, a `Pause` or a `Failure`.

    Text streams a word at a time, `delay` seconds apart. The stop reason follows from the parts unless
    it is given; None ends the stream early, without one. `usage` replaces the estimated token counts.
    """

    def __init__(
        self, *parts: Any, stop_reason: str | None = "", delay: float = 0, usage: Json | None = None
    ) -> None:
        self.parts = [text(part) if isinstance(part, str) else part for part in parts]
        calls = any(isinstance(part, dict) and part["type"] == "tool_use" for part in self.parts)
        self.stop_reason = ("tool_use" if calls else "end_turn") if stop_reason == "" else stop_reason
        self.delay, self.usage = delay, usage or {}

    def message(self, request: Json) -> Json:
        """Return the whole reply as JSON. A token is counted for every four characters."""
        content = [
            {**part, "signature": signature(part["thinking"], request, request["messages"])}
            if part["type"] == "thinking"
            else part
            for part in self.parts
            if isinstance(part, dict)
        ]
        return {
            "id": f"msg_{uuid4().hex[:24]}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": self.stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": _tokens(request), "output_tokens": _tokens(content), **self.usage},
        }

    def events(self, request: Json) -> Iterator[Json]:
        for step in self.steps(request):
            if isinstance(step, dict):
                yield step
            else:
                time.sleep(step)

    def steps(self, request: Json) -> Iterator[Step]:
        """Yield the reply's events in the Messages API, and the seconds to wait between them."""
        message = self.message(request)
        usage = message["usage"]
        opening: Json = {
            **message,
            "content": [],
            "stop_reason": None,
            "usage": {**usage, "output_tokens": 1},
        }
        yield {"type": "message_start", "message": opening}
        blocks = enumerate(message["content"])
        for part in self.parts:
            if isinstance(part, Failure):
                yield part.to_json()
                return
            yield from part.steps() if isinstance(part, Pause) else self._block_steps(*next(blocks))
        if self.stop_reason:
            ending = {"stop_reason": self.stop_reason, "stop_sequence": None}
            yield {
                "type": "message_delta",
                "delta": ending,
                "usage": {"output_tokens": usage["output_tokens"]},
            }
            yield {"type": "message_stop"}

    def _block_steps(self, index: int, block: Json) -> Iterator[Step]:
        emptied, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **emptied}}
        for delta in deltas:
            if self.delay:
                yield self.delay
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


class BaseScriptedModel(ABC):
    """Answers each request with the next reply of a script, and after those with `responder(request)`.

    A reply is a string, a content block, a list of those, a `Reply`, a `Failure`, or a function that
    takes the request's JSON and returns one of them. A request that the real API would refuse gets its
    400 and uses up no reply.
    """

    path = ""
    max_request_bytes = 32_000_000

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
        """Return the `client` and `model` that an assistant has while it is stood in for."""

    @abstractmethod
    def faults(self, request: Json) -> Iterator[str | Failure]:
        """Yield what is wrong with a request. Read only the first, since later checks rely on it."""

    @abstractmethod
    def error(self, failure: Failure) -> tuple[int, Json]:
        """Return the status and body of a failure."""

    @abstractmethod
    def frames(self, reply: Reply, request: Json) -> Iterator[tuple[str, bool] | float]:
        """Yield each server-sent event with whether it is the last, and the seconds to wait."""

    def as_listed(self, request: Json) -> Json:
        """Return a request as `requests` lists it and as a reply's function gets it."""
        return request

    def as_sent(self, reply: Reply, request: Json) -> Reply:
        """Return a scripted reply as the model that was asked would send it."""
        return reply

    def _answer(self, body: bytes) -> tuple[int, str, _Body]:
        request = json.loads(body)
        self.requests.append(listed := self.as_listed(request))
        reply: Reply | Failure
        if len(body) > self.max_request_bytes:
            reply = self._refuse(Failure("request_too_large", "Request exceeds the maximum size"))
        elif fault := next(self.faults(request), None):
            reply = self._refuse(fault)
        else:
            reply = self._next_reply(listed)
        if isinstance(reply, Failure):
            status, error = self.error(reply)
            return status, "application/json", _whole(error)
        reply = self.as_sent(reply, request)
        if not request.get("stream"):
            return 200, "application/json", _whole(reply.message(request))
        return 200, "text/event-stream", self._stream(self.frames(reply, request))

    def _next_reply(self, request: Json) -> Reply | Failure:
        try:
            reply = self._script.popleft()
        except IndexError:
            reply = self._responder or self._refuse("The script has no reply left.")
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Reply | Failure):
            return reply
        return Reply(*reply) if isinstance(reply, list | tuple) else Reply(reply)

    def _refuse(self, fault: str | Failure) -> Failure:
        failure = Failure("invalid_request_error", fault) if isinstance(fault, str) else fault
        self.refused.append(failure.message)
        return failure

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


def signature(thinking: str, request: Json, history: list[Json]) -> str:
    """Bind a thinking block to the system text, tools and history that it was made with."""
    turns = [(turn["role"], _unmarked(turn["content"])) for turn in turns_of(history)]
    if turns and turns[-1][0] == "assistant":  # A reply that was paused goes on in the same turn.
        turns.pop()
    bound = [
        thinking,
        _unmarked(blocks_of(request.get("system", []))),
        _unmarked(request.get("tools", [])),
        turns,
    ]
    return hashlib.sha256(json.dumps(bound).encode()).hexdigest()


def turns_of(messages: list[Json]) -> list[Json]:
    """Merge the messages that come in a row from one side, as the API does."""
    turns: list[Json] = []
    for message in messages:
        if not turns or turns[-1]["role"] != message["role"]:
            turns.append({"role": message["role"], "content": []})
        turns[-1]["content"] += blocks_of(message.get("content") or [])
    return turns


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def picture_size(media_type: str, data: str) -> tuple[int, int] | None:
    """Return the width and height of a picture in base64, or None if it is no picture of that type."""
    from PIL import Image

    try:
        with Image.open(BytesIO(b64decode(data))) as picture:
            return picture.size if picture.get_format_mimetype() == media_type else None
    except (OSError, ValueError, Image.DecompressionBombError):
        return None


def _unmarked(blocks: list[Json]) -> list[Json]:
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """Return the fields that a block opens without, and the deltas that fill them in."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(block["thinking"])]
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*deltas, signed]
        case "tool_use":
            whole = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
    return {}, []


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _tokens(value: Any) -> int:
    return len(json.dumps(value)) // 4 + 1


def unknown_keys(at: str, keys: Iterable[str], shape: Any) -> Iterator[str]:
    """Yield a fault for each key that the SDK's type `shape` does not have."""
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
        return await runtime.off_loop(partial(self.handle_request, request))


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
