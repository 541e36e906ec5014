"""Carry a sync or an async `stream()` to a sync or an async reader, as each event happens."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable, Iterator
from contextlib import ExitStack, aclosing, closing, contextmanager
from contextvars import Context
from functools import partial
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.dispatch import receiver

from kizuna_tools import threads
from kizuna_tools.notifications import Subscription
from kizuna_tools.streams.checking import Frame, Framer
from kizuna_tools.values.events import Event

Events = Iterable[Event] | AsyncIterator[Event]

_MAX_UNREAD_FRAMES = 1000
_MAX_UNREAD_CHARS = 1_000_000
_IDLE_SECONDS = 3
"""At a shutdown, a stream that has been silent for this long is not waited for."""

_being_read: set["Feed"] = set()


class Feed:
    """A stream's frames. A sync generator gets a thread, since it may block. An async one is a task."""

    def __init__(self, events: Events, framer: Framer, hung_up: threading.Event) -> None:
        self._events: Any = events
        self._framer, self._hung_up = framer, hung_up
        self.is_async = hasattr(events, "__anext__")
        self.state = threads.RequestState()
        self._pinned = threads.is_pinned()
        self._unread: deque[Frame] = deque()
        self._chars_put = self._chars_taken = 0
        self._filled, self._drained = Subscription(), Subscription()
        self._last_frame_at = time.monotonic()

    @property
    def is_open(self) -> bool:
        return not self._hung_up.is_set()

    def close(self) -> None:
        """Readers end without a last frame, which tells a client to resume."""
        self._hung_up.set()
        self._drained.notify()
        self._filled.notify()

    async def release_request_thread(self) -> None:
        if not self._pinned:
            await threads.release_request_thread(self.state)

    def batches(self, patience: float) -> Generator[list[Frame], None, None]:
        """An empty batch means that the stream has been silent for `patience` seconds."""
        with closing(self):
            if self._pinned:
                yield from ([frame] for frame in self._here())
                return
            threads.release_connections()
            with self._filling(on_loop=False):
                while not _ends(batch := self._take(self._filled.wait(patience))) and self.is_open:
                    yield batch
                yield batch

    async def abatches(self, patience: float | None) -> AsyncGenerator[list[Frame], None]:
        with closing(self):
            if self._pinned:
                yield await sync_to_async(lambda: list(self._here()))()
            elif self.is_async and patience is None:
                # With no silence to report, a task in between would only delay each frame.
                with self._reading():
                    async with aclosing(self._aframes_in_state()) as frames:
                        async for frame in frames:
                            yield [frame]
            else:
                with self._filling(on_loop=True):
                    wait = self._filled.await_notification
                    while not _ends(batch := self._take(await wait(patience))) and self.is_open:
                        yield batch
                    yield batch

    @contextmanager
    def _reading(self) -> Iterator[None]:
        _being_read.add(self)
        try:
            yield
        finally:
            _being_read.discard(self)

    @contextmanager
    def _filling(self, *, on_loop: bool) -> Iterator[None]:
        with self._reading(), ExitStack() as stack:
            if not self.is_async:
                threads.spawn(self._fill, name="kizuna-stream", state=self.state)
            elif on_loop:
                stack.callback(asyncio.create_task(self._afill()).cancel)
            else:
                stack.callback(threads.start(self._afill(), daemon=True, state=self.state).cancel)
            yield

    def _take(self, is_filled: bool) -> list[Frame]:
        batch = [self._unread.popleft() for _ in range(len(self._unread) if is_filled else 0)]
        self._chars_taken += sum(len(frame.data) for frame in batch)
        self._drained.notify()
        return batch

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
                self._last_frame_at = time.monotonic()
                self._put(frame)
                while self._is_ahead():
                    threads.release_connections()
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
        with threads.own_thread(self.state):
            async with aclosing(self._aframes()) as frames:
                async for frame in frames:
                    self._last_frame_at = time.monotonic()
                    yield frame

    def _here(self) -> Iterator[Frame]:
        async def gather() -> list[Frame]:
            return [frame async for frame in self._aframes()]

        if self.is_async:
            yield from self.state.run(async_to_sync(gather))
            return
        (context := Context()).run(self.state.restore_variables)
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
            last = self._framer.broken(error)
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
            last = self._framer.broken(error)
        yield last or self._framer.done()


@receiver(threads.work_drained)
def _end_streams(deadline: float, **kwargs: Any) -> None:
    """A server waits for its responses to end, which an idle stream never does."""
    while feeds := _being_read.copy():
        for feed in feeds:
            if time.monotonic() > min(deadline, feed._last_frame_at + _IDLE_SECONDS):
                feed.close()
                _being_read.discard(feed)
        time.sleep(0.05)


def _ends(batch: list[Frame]) -> bool:
    return bool(batch) and batch[-1].is_last


def _generate(events: Iterable[Event]) -> Generator[Event, None, None]:
    """Anything iterable, as a generator that can be closed."""
    yield from events
