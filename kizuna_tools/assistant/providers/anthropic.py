"""Ask Claude, or any server that speaks the Messages API, through a client of the `anthropic` SDK."""

import asyncio
import inspect
import json
import os
import re
import socket
import threading
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable, Collection, Iterator, Mapping
from contextlib import aclosing, suppress
from functools import lru_cache, partial
from typing import Any

import anthropic
import httpx2
from anthropic._base_client import SyncHttpxClientWrapper
from django.core.exceptions import ImproperlyConfigured

from kizuna_tools.assistant.providers import base
from kizuna_tools.assistant.providers.base import (
    ORIGIN,
    PDF,
    PICTURES,
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    StopReason,
    Usage,
)
from kizuna_tools.assistant.providers.messages import Block, is_blank, is_thinking
from kizuna_tools.conf import conf
from kizuna_tools.runtime import RequestState
from kizuna_tools.runtime.pool import Executor

Event = dict[str, Any]

THINKS_UNASKED = re.compile(r"claude-(fable|mythos|(haiku|opus|sonnet)-[5-9])")
"""Matches the models that think in every reply, in silence unless the request asks to see it."""
TAKES_SYSTEM_ROLE = re.compile(r"claude-(fable-5|mythos-5|opus-4-8|opus-5|sonnet-5-6)")
"""Matches the models that obey a system message within the history. Others refuse or ignore it."""

# Not the shared pool, where slow models would hold up every tool and query.
_readers = Executor("kizuna-model", lambda: conf.MAX_WORKERS)

_STOP_REASONS = {
    "end_turn": StopReason.DONE,
    "max_tokens": StopReason.CUT_OFF,
    "model_context_window_exceeded": StopReason.TOO_LONG,
    "pause_turn": StopReason.DONE,
    "refusal": StopReason.REFUSED,
    "stop_sequence": StopReason.DONE,
    "tool_use": StopReason.CALLS,
}
# Stored replies may hold Anthropic's own tool search, which refers to tools that a request may not list.
_SERVER_CALLS = ("server_tool_use", "_tool_result")
_MAX_PAUSES = 10
_CLOUDS = {"Bedrock": "bedrock", "Vertex": "google-cloud"}
"""A word in the name of a client's class, and the provider that such a client asks."""
_COUNTS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class AnthropicProvider(Provider):
    legal_id = re.compile(r"[a-zA-Z0-9_-]{1,64}")

    def __init__(self, model: str, client: Any, options: Mapping[str, Any]) -> None:
        _check_arguments(client, options)
        self.model, self._client, self._options = model, client, options
        self._on_a_cloud = type(client) not in (type(None), anthropic.Anthropic, anthropic.AsyncAnthropic)
        self.name = next(
            (name for word, name in _CLOUDS.items() if word in type(client).__name__), "anthropic"
        )
        self.takes_system_messages = not self._on_a_cloud and bool(TAKES_SYSTEM_ROLE.search(model))

    async def media_types(self) -> Collection[str]:
        return PICTURES | {PDF}

    async def stream(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """Stream a reply. When the server pauses it, send back what there is so that it goes on."""
        parameters, content = self._parameters(request), list[Block]()
        for _ in range(_MAX_PAUSES + 1):
            so_far = [{"role": "assistant", "content": content}] if content else []
            sent = {**parameters, "messages": [*parameters["messages"], *so_far]}
            builder = _ReplyBuilder(progress)
            async with aclosing(_stream_events(self._client, sent)) as events:
                async for event in events:
                    builder.take(event)
            reply = builder.result()
            content = [*content, *(block for block in reply.content if not is_blank(block))]
            if reply.calls or not builder.is_paused:
                return ModelReply(content, reply.stop_reason)
        return ModelReply(content, StopReason.CUT_OFF)

    def code_of(self, error: Exception) -> str:
        if isinstance(error, anthropic.APIStatusError):
            return base.code_of_response(error.status_code, error.body)
        if isinstance(error, anthropic.APIConnectionError):
            # The SDK wraps whatever a transport raises, a fault in the project's own included.
            lost = isinstance(error.__cause__, httpx2.RequestError | OSError | None)
            return "unreachable" if lost else "broken"
        if isinstance(error, httpx2.RequestError | OSError):
            return "unreachable"
        # The SDK raises TypeError when it has no key.
        return "misconfigured" if isinstance(error, TypeError | anthropic.CredentialsError) else "broken"

    def _parameters(self, request: ModelRequest) -> dict[str, Any]:
        """Build the request, with cache marks after the tools, the system text and the history."""
        messages = list(_sendable(request.messages))
        parameters: dict[str, Any] = {"cache_control": {"type": "ephemeral"}, **self._options}
        if THINKS_UNASKED.search(self.model):
            parameters.setdefault("thinking", {"type": "adaptive"})
        if parameters.get("thinking") == {"type": "adaptive"}:
            parameters["thinking"] = {"type": "adaptive", "display": "summarized"}
        mark = {"cache_control": caching} if (caching := parameters.pop("cache_control")) else {}
        for name, parts in (("tools", self._tools(request)), ("system", request.system)):
            if parts:
                parameters[name] = _with_cache_mark(parts, mark)
        if self._on_a_cloud:  # Bedrock refuses a mark on the request as a whole.
            messages = [
                *messages[:-1],
                {**messages[-1], "content": _with_cache_mark(messages[-1]["content"], mark)},
            ]
        else:
            parameters |= mark
        return {**parameters, "model": self.model, "max_tokens": request.max_tokens, "messages": messages}

    def _tools(self, request: ModelRequest) -> list[dict[str, Any]]:
        """Return the tools, with portable schemas unless the model is Claude.

        Claude takes any schema, and its earlier thinking is bound to the very ones that it was sent.
        """
        if self._on_a_cloud or "claude" in self.model:
            return request.tools
        return [{**tool, "input_schema": base.portable(tool["input_schema"])} for tool in request.tools]


def _check_arguments(client: Any, options: Mapping[str, Any]) -> None:
    messages = anthropic.resources.Messages if client is None else getattr(client, "messages", None)
    if not (stream := getattr(messages, "stream", None)):
        raise ImproperlyConfigured(
            f"client= takes a client of the anthropic SDK, not {type(client).__name__}. For another "
            'provider, leave it out and give model="openai-chat:NAME" or a pydantic-ai Model, with the '
            "extra kizuna-tools[pydantic-ai]."
        )
    if options and (unknown := sorted(options.keys() - inspect.signature(stream).parameters.keys())):
        raise ImproperlyConfigured(
            f"options= has {', '.join(unknown)}, which the SDK's messages.stream does not take."
        )


def _with_cache_mark(parts: list[Block], mark: dict[str, Any]) -> list[Block]:
    """Put the cache mark on the last part, unless that is thinking, which cannot carry one."""
    if is_thinking(parts[-1]):
        return parts
    return [*parts[:-1], parts[-1] | mark]


def _sendable(messages: list[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Yield the messages without what only another provider takes, and without the server's own calls."""
    for message in messages:
        content = [
            {key: value for key, value in block.items() if key != ORIGIN}
            for block in message["content"]
            if not block["type"].endswith(_SERVER_CALLS)
            and not (block["type"] == "thinking" and ORIGIN in block)
        ]
        if content:
            yield {"role": message["role"], "content": content}


class _ReplyBuilder:
    """Puts a reply together from its events."""

    def __init__(self, progress: ReplyProgress) -> None:
        self._progress = progress
        self._stop_reason: str | None = None
        self._blocks: dict[int, Block] = {}
        self._pieces: dict[int, list[str]] = defaultdict(list)
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._earlier_usage = progress.usage
        self._is_thinking = False

    @property
    def is_paused(self) -> bool:
        return self._stop_reason == "pause_turn"

    def take(self, event: dict[str, Any]) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._extend(event["index"], event["delta"])
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                self._progress.add_text(event["content_block"].get("text", ""))
                self._is_thinking = event["content_block"]["type"] == "thinking"
            case "content_block_stop":
                self._is_thinking = False
            case "ping" if self._is_thinking:  # Nothing else comes while a model thinks in silence.
                self._progress.add_output()
            case "message_start":
                self._progress.response_model = event["message"].get("model")
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
            case "error":
                raise ModelError(base.code_of_response(200, event), json.dumps(event))

    def result(self) -> ModelReply:
        if self._stop_reason is None:
            raise ModelError("unreachable", "The stream ended before the reply did.")
        if self._stop_reason not in _STOP_REASONS:
            raise ModelError("broken", f"The reply stopped with {self._stop_reason!r}.")
        content = [self._completed(index) for index in sorted(self._blocks)]
        return ModelReply(content, _STOP_REASONS[self._stop_reason])

    def _extend(self, index: int, delta: dict[str, Any]) -> None:
        match delta["type"]:
            case "text_delta":
                self._pieces[index].append(delta["text"])
                self._progress.add_text(delta["text"])
            case "thinking_delta":
                self._pieces[index].append(delta["thinking"])
                self._progress.add_thinking(delta["thinking"])
            case "input_json_delta":
                self._pieces[index].append(delta["partial_json"])
                self._progress.add_output(delta["partial_json"])
            case "signature_delta":
                self._blocks[index]["signature"] = delta["signature"]
            case "citations_delta":
                block = self._blocks[index]
                block["citations"] = [*(block.get("citations") or []), delta["citation"]]

    def _count(self, counts: dict[str, Any] | None) -> None:
        self._counts |= {name: counts[name] for name in _COUNTS if counts and counts.get(name) is not None}
        self._progress.usage = self._earlier_usage + Usage(*self._counts.values())

    def _completed(self, index: int) -> Block:
        block, written = self._blocks[index], "".join(self._pieces[index])
        kind = block["type"]
        if kind in ("text", "thinking"):
            block[kind] = block.get(kind, "") + written
        elif kind == "tool_use":
            block["input"] = written or json.dumps(block.get("input", {}))
        elif written:  # The input of a call that the server runs itself.
            with suppress(ValueError):  # A reply that was cut off keeps only its text.
                block["input"] = json.loads(written)
        return block


def _stream_events(client: Any, parameters: dict[str, Any]) -> AsyncGenerator[Event, None]:
    """Send the request in the way that suits the client, and yield the reply's events.

    Closing the generator hangs up. `client` is None for the one that the environment describes.
    """
    loop = asyncio.get_running_loop()
    if client is None:
        key, url = os.environ.get("ANTHROPIC_API_KEY"), os.environ.get("ANTHROPIC_BASE_URL")
        return _read(_default_client(loop, key, url), parameters)
    if hasattr(client, "__aenter__"):
        return _read(client, parameters)
    if _is_only_settings(client):
        return _read(_async_copy(loop, client), parameters)
    return _BlockingRequest(client, parameters).events()


async def _read(client: Any, parameters: dict[str, Any]) -> AsyncGenerator[Event, None]:
    async with client.messages.stream(**parameters) as stream:
        if _content_type(stream.response) == "text/event-stream":
            # The SDK's typed events take several times as long to build as their JSON does to read.
            async for event in anthropic.AsyncStream.raw_events(stream.response):
                if event.data:
                    yield json.loads(event.data)
        else:
            async for event in stream:
                yield event.to_dict(mode="json")


def _content_type(response: httpx2.Response) -> str:
    """Return the response's media type, or raise `ModelError` if it is plainly no stream."""
    type = response.headers.get("Content-Type", "").partition(";")[0]
    if type in ("application/json", "text/html"):
        raise ModelError(
            "misconfigured", f"{response.url.host} answered with {type}, not a stream of events."
        )
    return type


def _is_only_settings(client: Any) -> bool:
    """Say whether a sync client is only a key, a URL and limits, so that an async copy can replace it."""
    return (
        type(client) is anthropic.Anthropic
        and isinstance(client._client, SyncHttpxClientWrapper)
        and bool(client.api_key or client.auth_token)
        and not client.middleware
        and "stream" not in vars(client.messages)
    )


def _async_copy(loop: asyncio.AbstractEventLoop, client: anthropic.Anthropic) -> anthropic.AsyncAnthropic:
    return anthropic.AsyncAnthropic(
        api_key=client.api_key,
        auth_token=None if client.api_key else client.auth_token,
        base_url=client.base_url,
        timeout=client.timeout,
        max_retries=client.max_retries,
        default_headers=client._custom_headers,
        default_query=client.default_query,
        http_client=_connections(loop),
        open_telemetry=False,
    )


@lru_cache(maxsize=4)
def _default_client(
    loop: asyncio.AbstractEventLoop, api_key: str | None, base_url: str | None
) -> anthropic.AsyncAnthropic:
    # The turn has the deadline and the span. A timeout here would send the prompt again.
    return anthropic.AsyncAnthropic(
        api_key=api_key,
        base_url=base_url,
        timeout=anthropic.Timeout(None, connect=5),
        http_client=_connections(loop),
        open_telemetry=False,
    )


@lru_cache(maxsize=4)
def _connections(loop: asyncio.AbstractEventLoop) -> httpx2.AsyncClient:
    """Return the connection pool of this event loop. A connection belongs to the loop that opened it."""
    return anthropic.DefaultAsyncHttpxClient()


class _HungUp(Exception):
    """The turn no longer wants the reply."""


class _BlockingRequest:
    """A request through a client that can only block, read on a thread."""

    def __init__(self, client: Any, parameters: dict[str, Any]) -> None:
        self._client, self._parameters = client, parameters
        self._hung_up = threading.Event()
        self._response: httpx2.Response | None = None

    async def events(self) -> AsyncGenerator[Event, None]:
        loop, queue = asyncio.get_running_loop(), asyncio.Queue[Event | None]()

        def put(event: Event) -> None:
            loop.call_soon_threadsafe(queue.put_nowait, event)

        reading = asyncio.wrap_future(_readers.submit(partial(RequestState().run, partial(self._read, put))))
        reading.add_done_callback(lambda _reading: queue.put_nowait(None))
        try:
            while (event := await queue.get()) is not None:
                yield event
            await reading
        finally:
            if reading.cancel():
                self._hang_up()

    def _read(self, put: Callable[[Event], None]) -> None:
        with self._client.with_middleware(self._unless_hung_up).messages.stream(**self._parameters) as stream:
            self._response = stream.response
            _content_type(stream.response)
            # With middleware, the SDK turns Bedrock's framing into server-sent events too.
            for event in () if self._hung_up.is_set() else anthropic.Stream.raw_events(stream.response):
                if self._hung_up.is_set():
                    return
                if event.data:
                    put(json.loads(event.data))

    def _unless_hung_up(self, request: Any, call_next: Callable[[Any], Any]) -> Any:
        """Keeps the SDK from sending the prompt again for a person who has pressed Stop."""
        if self._hung_up.is_set():
            raise _HungUp
        return call_next(request)

    def _hang_up(self) -> None:
        self._hung_up.set()
        response = self._response
        # Closing a socket would not wake the thread that reads it. HTTP/2 requests share theirs.
        if response and not response.is_closed and response.http_version.startswith("HTTP/1"):
            with suppress(KeyError, OSError):
                response.extensions["network_stream"].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
