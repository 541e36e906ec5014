"""Run one call in the pool, and give its events to a sync or an async reader."""

import threading
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator
from concurrent.futures import Future
from contextlib import aclosing, closing
from functools import partial

from kizuna_tools import runtime
from kizuna_tools.events import Emit, Event, event_for
from kizuna_tools.runtime import notifications
from kizuna_tools.runtime.notifications import Steps, Wait
from kizuna_tools.types import Result, State

_POLL_SECONDS = 0.5
_MAX_UNREAD_PROGRESS = 1000


class StreamedCall:
    """A call whose events can be read with `yield from` or `async for`. Afterwards `result` is set.

    The call runs in the pool, so that its progress arrives as it happens and a stream that is closed cannot
    cut it short. A call that went to a worker is followed, through `reread`, to its end. The reader does all
    the waiting, and holds no database connection meanwhile.
    """

    result: Result
    _state: runtime.RequestState
    _first: Future[Result] | None = None

    def __init__(
        self,
        work: Callable[[Emit], Result],
        reread: Callable[[Result], Result] | None,
        hung_up: threading.Event,
        get_share: Callable[[], runtime.Share],
    ) -> None:
        self._work, self._reread, self._hung_up, self._get_share = work, reread, hung_up, get_share
        self._unread: deque[Event] = deque()
        self._changed = notifications.Subscription()
        self._inline = False

    def __iter__(self) -> Generator[Event, None, Result]:
        with closing(self.events()) as events:
            yield from filter(None, events)
        return self.result

    async def __aiter__(self) -> AsyncGenerator[Event, None]:
        async with aclosing(self.aevents()) as events:
            async for event in events:
                if event:
                    yield event

    def begin(self) -> None:
        """Hand the call to the pool, in this thread's tenant. Reading does so if nothing else has."""
        self._state, share = runtime.RequestState(), self._get_share()
        # A tool that calls a tool already has a place in the pool, and must not wait for another.
        self._inline = runtime.is_pinned() or runtime.holds_worker()
        if self._inline:
            self._reread = None
        else:
            runtime.release_connections()
        self._first = self._submit(partial(self._work, self._emit), share)

    def events(self, patience: float | None = None) -> Generator[Event | None, None, None]:
        """Yield the events, and None after each `patience` seconds without one. Reading may be resumed."""
        if self._first is None:
            self.begin()
        yield from notifications.pump(self._follow(), patience)

    async def aevents(self, patience: float | None = None) -> AsyncGenerator[Event | None, None]:
        if self._first is None:
            await runtime.on_sync_thread(self.begin)
        async with aclosing(notifications.apump(self._follow(), patience)) as events:
            async for event in events:
                yield event

    def _emit(self, event: Event) -> None:
        if len(self._unread) >= _MAX_UNREAD_PROGRESS and event.name == "tool_progress":
            return
        self._unread.append(event)
        self._changed.notify()

    def _submit(self, work: Callable[[], Result], share: runtime.Share | None = None) -> Future[Result]:
        if self._inline:
            future: Future[Result] = Future()
            try:
                future.set_result(work())
            except Exception as error:
                future.set_exception(error)
            return future
        future = runtime.submit(work, share=share, state=self._state)
        future.add_done_callback(lambda future: self._changed.notify())
        return future

    def _follow(self) -> Steps[Event]:
        assert self._first
        self.result = yield from self._until(self._first)
        if not self._reread or self.result.state is not State.RUNNING:
            return
        with notifications.subscribe(f"call:{self.result.record_id}") as subscription:
            while not self._hung_up.is_set():
                earlier = self.result
                self.result = yield from self._until(self._submit(partial(self._reread, earlier)))
                if (event := event_for(self.result)) != event_for(earlier):
                    yield event
                if self.result.state is not State.RUNNING:
                    return
                yield Wait(subscription, _POLL_SECONDS)

    def _until(self, future: Future[Result]) -> Generator[Event | Wait, None, Result]:
        """Yield the events that the work emits, and return its result."""
        while not future.done() or self._unread:
            yield self._unread.popleft() if self._unread else Wait(self._changed)
        return future.result()
