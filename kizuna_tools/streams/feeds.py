"""Run a stream view's generator, check and number its events, and buffer them for the response."""

import asyncio
import json
import logging
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Iterator, Mapping
from contextlib import ExitStack, aclosing, closing, contextmanager
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.core.exceptions import PermissionDenied
from django.dispatch import receiver
from django.http import Http404
from django.utils.translation import gettext as _
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.serializers import BaseSerializer
from rest_framework.utils.encoders import JSONEncoder
from rest_framework.views import exception_handler

from kizuna_tools import runtime
from kizuna_tools.events import LAST_EVENTS, TOOL_EVENTS, Event, error_event
from kizuna_tools.runtime.notifications import Steps, Subscription, Wait, apump, pump
from kizuna_tools.types import Refusal, message_in

logger = logging.getLogger("kizuna_tools")

Events = Iterable[Event] | AsyncIterator[Event]

_MAX_UNREAD_FRAMES = 1000
_MAX_UNREAD_CHARS = 1_000_000
_IDLE_SECONDS = 3
"""At a shutdown, a stream that has been silent for this long is not waited for."""

# These are rules for input. A delta of one space is fine, and so is a row that exists.
_FINE_IN_OUTPUT = {"blank", "unique", "null_characters_not_allowed", "surrogate_characters_not_allowed"}

_dump = JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_open: set["Feed"] = set()


class BadEvent(Exception):
    """A view yielded something that it has not declared."""


@dataclass(frozen=True)
class Frame:
    """An event that is ready to send."""

    event: Event
    seq: int
    data: str

    @property
    def is_last(self) -> bool:
        return self.event.name in LAST_EVENTS

    def as_server_sent(self) -> str:
        return f"id: {self.seq}\nevent: {self.event.name}\ndata: {self.data}\n\n"

    def as_socket_text(self, stream: Any) -> str:
        head = f'"stream":{json.dumps(stream)},"event":{json.dumps(self.event.name)}'
        return f'{{{head},"data":{self.data},"seq":{self.seq}}}'


class Framer:
    """Checks the events of one stream against what its view declares, and numbers and encodes them."""

    def __init__(self, declared: Mapping[str, type[BaseSerializer] | None], view: str = "") -> None:
        self._declared, self._view = declared, view
        self._serializers: dict[str, BaseSerializer] = {}
        self._seq, self._step = 0, 1

    def frame(self, event: Any) -> Frame:
        if not isinstance(event, Event):
            raise BadEvent(f"{self._view} yielded a {type(event).__name__}, not an Event.")
        if event.name not in TOOL_EVENTS and event.name not in LAST_EVENTS:
            self._check(event)
        data = _dump(event.data)
        if event.seq is None:
            self._seq += self._step
        else:
            # A stream that can be replayed owns its numbers, so other events only repeat the last one.
            self._seq, self._step = event.seq, 0
        return Frame(event, self._seq, data)

    def done(self) -> Frame:
        return self.frame(Event("done"))

    def error(self, error: Exception) -> Frame:
        """Make the last frame of a stream that raised `error`."""
        if isinstance(error, Refusal):
            return self.frame(error_event(error.detail, error.status, error.problem))
        if isinstance(error, APIException | Http404 | PermissionDenied) and (
            response := exception_handler(error, {})
        ):
            return self.frame(error_event(message_in(response.data), response.status_code, response.data))
        logger.error("The stream of %s broke.", self._view, exc_info=error)
        return self.frame(error_event(_("Something went wrong on the server."), 500))

    def _check(self, event: Event) -> None:
        if event.name not in self._declared:
            raise BadEvent(f"{self._view} yielded the event {event.name!r}, which is not in its `events`.")
        if (declared := self._declared[event.name]) is None:
            return
        if event.name not in self._serializers:
            self._serializers[event.name] = declared()
        try:
            self._serializers[event.name].run_validation(event.data)
        except ValidationError as error:
            codes = error.get_codes()
            if not set(_leaves(codes)) <= _FINE_IN_OUTPUT:
                raise BadEvent(
                    f"The event {event.name!r} of {self._view} fails its serializer: {codes}"
                ) from None


def _leaves(codes: Any) -> Iterator[Any]:
    if isinstance(codes, dict | list):
        for inner in codes.values() if isinstance(codes, dict) else codes:
            yield from _leaves(inner)
    else:
        yield codes


class Feed:
    """Runs a stream's generator ahead of its reader, up to a limit.

    A sync generator gets a thread, since it may block. An async one runs as a task.
    """

    def __init__(self, events: Events, framer: Framer, hung_up: threading.Event) -> None:
        self._events: Any = events
        self._framer, self._hung_up = framer, hung_up
        self.is_async = hasattr(events, "__anext__")
        self.state = runtime.RequestState()
        self._pinned = runtime.is_pinned()
        self._unread: deque[Frame] = deque()
        self._chars_put = self._chars_taken = 0
        self._filled, self._drained = Subscription(), Subscription()
        self.last_frame_at = time.monotonic()
        # A shutdown has to find the stream from the moment that its headers can be sent.
        runtime.watch_signals()
        _open.add(self)

    @property
    def is_open(self) -> bool:
        return not self._hung_up.is_set()

    def close(self) -> None:
        """Stop the stream. Its readers end without a last frame, which tells a client to resume."""
        self._hung_up.set()
        _open.discard(self)
        self._drained.notify()
        self._filled.notify()

    async def release_request_thread(self) -> None:
        if not self._pinned:
            await runtime.release_request_thread(self.state)

    def batches(self, patience: float) -> Generator[list[Frame], None, None]:
        """Yield the frames in lists. An empty list means `patience` seconds of silence."""
        with closing(self):
            if self._pinned:
                yield from ([frame] for frame in self._pinned_frames())
                return
            runtime.release_connections()
            with self._filling(on_loop=False):
                for batch in pump(self._take(), patience):
                    yield batch or []

    async def abatches(self, patience: float | None) -> AsyncGenerator[list[Frame], None]:
        with closing(self):
            if self._pinned:
                yield await sync_to_async(lambda: list(self._pinned_frames()))()
            elif self.is_async and patience is None:
                # With no silence to report, a task in between would only delay each frame.
                async with aclosing(self._aframes_in_state()) as frames:
                    async for frame in frames:
                        yield [frame]
            else:
                with self._filling(on_loop=True):
                    async with aclosing(apump(self._take(), patience)) as batches:
                        async for batch in batches:
                            yield batch or []

    @contextmanager
    def _filling(self, *, on_loop: bool) -> Iterator[None]:
        """Run the generator for the length of a block."""
        with ExitStack() as stack:
            if not self.is_async:
                runtime.spawn(self._fill, name="kizuna-stream", state=self.state)
            elif on_loop:
                stack.callback(asyncio.create_task(self._afill()).cancel)
            else:
                stack.callback(runtime.start(self._afill(), daemon=True, state=self.state).cancel)
            yield

    def _take(self) -> Steps[list[Frame]]:
        """Yield whatever frames are unread, as they come, until the last one or until the feed is closed."""
        is_open = True
        while is_open:
            yield Wait(self._filled)
            is_open = self.is_open
            if batch := [self._unread.popleft() for _ in range(len(self._unread))]:
                self._chars_taken += sum(len(frame.data) for frame in batch)
                self._drained.notify()
                yield batch
                if batch[-1].is_last:
                    return

    def _put(self, frame: Frame) -> None:
        self._chars_put += len(frame.data)
        self._unread.append(frame)
        self._filled.notify()

    def _is_ahead(self) -> bool:
        chars = self._chars_put - self._chars_taken
        return self.is_open and (len(self._unread) >= _MAX_UNREAD_FRAMES or chars >= _MAX_UNREAD_CHARS)

    def _fill(self) -> None:
        with closing(self._frames()) as frames:
            for frame in frames:
                self.last_frame_at = time.monotonic()
                self._put(frame)
                while self._is_ahead():
                    runtime.release_connections()
                    self._drained.wait(None)
                if not self.is_open:
                    return

    async def _afill(self) -> None:
        async with aclosing(self._aframes_in_state()) as frames:
            async for frame in frames:
                self._put(frame)
                while self._is_ahead():
                    await self._drained.await_notification(None)

    async def _aframes_in_state(self) -> AsyncGenerator[Frame, None]:
        self.state.restore()
        with runtime.own_thread(self.state):
            async with aclosing(self._aframes()) as frames:
                async for frame in frames:
                    self.last_frame_at = time.monotonic()
                    yield frame

    def _pinned_frames(self) -> Iterator[Frame]:
        """Run the generator on this thread, whose transaction no other could see."""

        async def gather() -> list[Frame]:
            return [frame async for frame in self._aframes()]

        if self.is_async:
            yield from self.state.run(async_to_sync(gather))
            return
        context = Context()
        context.run(self.state.restore_variables)
        frames = self._frames()
        try:
            while frame := context.run(self.state.call, partial(next, frames, None)):
                yield frame
        finally:
            context.run(frames.close)

    def _frames(self) -> Generator[Frame, None, None]:
        last = None
        try:
            with closing(_generate(self._events)) as events:
                for event in events:
                    if (frame := self._framer.frame(event)).is_last:
                        last = frame
                        break
                    yield frame
        except Exception as error:
            last = self._framer.error(error)
        yield last or self._framer.done()

    async def _aframes(self) -> AsyncGenerator[Frame, None]:
        last = None
        try:
            async with aclosing(self._events) as events:
                async for event in events:
                    if (frame := self._framer.frame(event)).is_last:
                        last = frame
                        break
                    yield frame
        except Exception as error:
            last = self._framer.error(error)
        yield last or self._framer.done()


@receiver(runtime.work_drained)
def _end_streams(deadline: float, **kwargs: Any) -> None:
    """Close idle streams at a shutdown, since a server waits for every response to end."""
    while feeds := _open.copy():
        for feed in feeds:
            if time.monotonic() > min(deadline, feed.last_frame_at + _IDLE_SECONDS):
                feed.close()
        time.sleep(0.05)


def _generate(events: Iterable[Event]) -> Generator[Event, None, None]:
    """Turn any iterable into a generator, which can be closed."""
    yield from events
