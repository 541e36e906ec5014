"""One call's events, for a sync or an async stream."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Generator
from contextlib import suppress
from queue import SimpleQueue

from asgiref.sync import sync_to_async

from kizuna_tools import notifications, threads
from kizuna_tools.calls.progress import Emit
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.events import Event, event_for

_POLL_SECONDS = 0.5

Item = Event | Result | Exception


class Run:
    """Iterate it for the events, with `yield from` or `async for`. Then `result` is set.

    The call goes on a thread of its own, so that its progress arrives as it happens and a stream that is
    closed cannot cut it short. A call that went to a worker is followed, through `reread`, to its end.
    """

    result: Result

    def __init__(
        self,
        work: Callable[[Emit], Result],
        reread: Callable[[Result], Result] | None,
        hung_up: threading.Event,
    ) -> None:
        self._work, self._reread, self._hung_up = work, reread, hung_up
        self._started = self._abandoned = False

    def __iter__(self) -> Generator[Event, None, Result]:
        items: SimpleQueue[Item] = SimpleQueue()
        self._begin(items.put)
        try:
            while isinstance(item := items.get(), Event):
                yield item
        finally:
            self._abandoned = True
        return self._end(item)

    async def __aiter__(self) -> AsyncIterator[Event]:
        loop = asyncio.get_running_loop()
        items: asyncio.Queue[Item] = asyncio.Queue()

        def put(item: Item) -> None:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(items.put_nowait, item)

        try:
            await sync_to_async(self._begin)(put)
            while isinstance(item := await items.get(), Event):
                yield item
        finally:
            self._abandoned = True
        self._end(item)

    def _begin(self, put: Callable[[Item], object]) -> None:
        if self._started:
            raise RuntimeError("A run can be iterated only once.")
        self._started = True
        if threads.in_transaction():
            self._produce(put, follow=False)
        else:
            threads.spawn(lambda: self._produce(put, follow=True), name="kizuna-call")

    def _end(self, item: Result | Exception) -> Result:
        if isinstance(item, Exception):
            raise item
        self.result = item
        return item

    def _produce(self, put: Callable[[Item], object], *, follow: bool) -> None:
        try:
            result = self._work(put)
            if follow and self._reread and result.state is State.RUNNING:
                result = self._follow(result, self._reread, put)
        except Exception as error:
            put(error)
        else:
            put(result)

    def _follow(self, result: Result, reread: Callable[[Result], Result], emit: Emit) -> Result:
        with notifications.subscribe(f"call:{result.record_id}") as subscription:
            while not (self._abandoned or self._hung_up.is_set()):
                earlier, result = result, reread(result)
                if (event := event_for(result)) != event_for(earlier):
                    emit(event)
                if result.state is not State.RUNNING:
                    break
                subscription.wait(_POLL_SECONDS)
        return result
