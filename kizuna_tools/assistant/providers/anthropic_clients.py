"""The events of one streamed request, as JSON, from any client of the `anthropic` SDK."""

import asyncio
import json
import os
import socket
import threading
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import anthropic
import httpx2
from anthropic._base_client import SyncHttpxClientWrapper

from kizuna_tools.assistant.providers.base import ModelError
from kizuna_tools.conf import conf
from kizuna_tools.threads import RequestState
from kizuna_tools.threads.executor import Executor

Event = dict[str, Any]

# Not the shared pool, where slow models would hold up every tool and query.
_readers = Executor("kizuna-model", lambda: conf.MAX_WORKERS)


def events(client: Any, parameters: dict[str, Any]) -> AsyncGenerator[Event, None]:
    """Closing the generator hangs up. `client` is None for the one that the environment describes."""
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
    type = response.headers.get("Content-Type", "").partition(";")[0]
    if type in ("application/json", "text/html"):
        raise ModelError(
            "misconfigured", f"{response.url.host} answered with {type}, not a stream of events."
        )
    return type


def _is_only_settings(client: Any) -> bool:
    """Whether a sync client is a key, a URL and limits, with no code or connections of the project's own."""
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
    """A connection belongs to the event loop that opened it."""
    return anthropic.DefaultAsyncHttpxClient()


class _HungUp(Exception):
    pass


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
