"""Carry a sync or an async `stream()` to a sync or an async reader, as each event happens."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterable
from contextlib import aclosing, closing
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async

from kizuna_tools import threads
from kizuna_tools.notifications import Subscription
from kizuna_tools.streams.checking import Frame, Framer
from kizuna_tools.values.events import Event

Events = Iterable[Event] | AsyncIterator[Event]

_MAX_UNREAD = 1000


class Feed:
    """Frames, in batches. An empty batch means that the stream has been silent for `patience` seconds."""

    def __init__(self, events: Events, framer: Framer, hung_up: threading.Event) -> None:
        self._events: Any = events
        self._framer, self._hung_up = framer, hung_up
        self.is_async = hasattr(events, "__anext__")
        self._pinned = threads.in_transaction()
        self._surroundings = threads.RequestState()
        self._unread: deque[Frame] = deque()
        self._filled, self._drained = Subscription(), Subscription()

    @property
    def is_open(self) -> bool:
        return not self._hung_up.is_set()

    def close(self) -> None:
        self._hung_up.set()
        self._drained.notify()

    def batches(self, patience: float) -> Generator[list[Frame], None, None]:
        with closing(self):
            if self._pinned:
                yield from ([frame] for frame in self._here())
                return
            threads.release_connections()
            threads.spawn(self._fill, name="kizuna-stream")
            while not _ends(batch := self._take() if self._filled.wait(patience) else []):
                yield batch
            yield batch

    async def abatches(self, patience: float | None) -> AsyncGenerator[list[Frame], None]:
        filler = None
        try:
            if self._pinned:
                yield await sync_to_async(lambda: list(self._here()))()
                return
            if self.is_async:
                filler = asyncio.create_task(self._afill())
            else:
                threads.spawn(self._fill, name="kizuna-stream")
            while not _ends(batch := self._take() if await self._filled.await_notification(patience) else []):
                yield batch
            yield batch
        finally:
            self.close()
            if filler:
                filler.cancel()
                await asyncio.wait([filler])

    def _take(self) -> list[Frame]:
        batch = [self._unread.popleft() for _ in range(len(self._unread))]
        self._drained.notify()
        return batch

    def _put(self, frame: Frame) -> None:
        self._unread.append(frame)
        self._filled.notify()

    def _is_ahead(self) -> bool:
        return self.is_open and len(self._unread) >= _MAX_UNREAD

    def _fill(self) -> None:
        if self.is_async:
            async_to_sync(self._afill_until_closed)()
            return
        self._surroundings.restore()
        with closing(self._frames()) as frames:
            for frame in frames:
                self._put(frame)
                while self._is_ahead():
                    self._drained.wait(None)
                if not self.is_open:
                    return

    async def _afill(self) -> None:
        self._surroundings.restore()
        async with aclosing(self._aframes()) as frames:
            async for frame in frames:
                self._put(frame)
                while self._is_ahead():
                    await self._drained.await_notification(None)

    async def _afill_until_closed(self) -> None:
        """A sync reader cannot cancel a task on another thread's loop, so this does."""
        filler = asyncio.create_task(self._afill())
        while self.is_open and not filler.done():
            await asyncio.wait([filler], timeout=0.25)
        filler.cancel()
        await asyncio.wait([filler])

    def _here(self) -> Iterable[Frame]:
        async def gather() -> list[Frame]:
            return [frame async for frame in self._aframes()]

        return async_to_sync(gather)() if self.is_async else self._frames()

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


def _ends(batch: list[Frame]) -> bool:
    return bool(batch) and batch[-1].is_last


def _generate(events: Iterable[Event]) -> Generator[Event, None, None]:
    """Anything iterable, as a generator that can be closed."""
    yield from events
