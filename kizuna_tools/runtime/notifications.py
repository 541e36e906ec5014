"""Tell whoever is listening that some rows have changed.

A notification carries no data and may be lost, so a listener reads the rows itself, and reads them again
after a time-out while it expects a change. A channel layer that spans processes carries notifications too.
"""

import asyncio
import logging
import os
import threading
import time
from collections.abc import AsyncGenerator, Generator, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from contextvars import Context
from functools import cache
from typing import Any, NamedTuple, TypeVar
from uuid import uuid4

from django.conf import settings

from kizuna_tools import runtime
from kizuna_tools.runtime.internals import running_loop

logger = logging.getLogger("kizuna_tools")

T = TypeVar("T")

_GROUP = "kizuna_tools.notifications"
_REJOIN_SECONDS = 20

_subscriptions: dict[str, set["Subscription"]] = {}
_lock = threading.Lock()


class Subscription:
    """Lets one listener wait for notifications. One that comes between two waits ends the next at once."""

    def __init__(self) -> None:
        self._notified = threading.Event()
        self._waiter: asyncio.Future[None] | None = None

    def notify(self) -> None:
        self._notified.set()
        if (waiter := self._waiter) is None:
            return
        if (loop := waiter.get_loop()) is running_loop():
            _wake(waiter)  # Waking a loop from outside costs a system call, and with it the GIL.
            return
        with suppress(RuntimeError):  # its loop has closed
            loop.call_soon_threadsafe(_wake, waiter)

    def wait(self, timeout: float | None) -> bool:
        if notified := self._notified.wait(timeout):
            self._notified.clear()
        return notified

    async def await_notification(self, timeout: float | None) -> bool:
        loop = asyncio.get_running_loop()
        self._waiter = waiter = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _wake, waiter)
        try:
            if not self._notified.is_set():
                await waiter
        finally:
            self._waiter = None
            if timer:
                timer.cancel()
        return self.wait(0)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)


@contextmanager
def subscribe(topic: str) -> Iterator[Subscription]:
    """Listen to a topic for the length of a block."""
    _relay()
    subscription = Subscription()
    with _lock:
        _subscriptions.setdefault(topic, set()).add(subscription)
    try:
        yield subscription
    finally:
        with _lock:
            _subscriptions[topic].discard(subscription)
            if not _subscriptions[topic]:
                del _subscriptions[topic]


def notify(*topics: str) -> None:
    """Wake the listeners to these topics, in every process. It never blocks and never fails."""
    notify_local(topics)
    notify_remote(topics)


def notify_remote(topics: Iterable[str]) -> None:
    """Wake the listeners in other processes only."""
    if relay := _relay():
        relay.send(topics)


def notify_local(topics: Iterable[str]) -> None:
    """Wake the listeners in this process only."""
    with _lock:
        subscriptions = [subscription for topic in topics for subscription in _subscriptions.get(topic, ())]
    for subscription in subscriptions:
        subscription.notify()


class Wait(NamedTuple):
    """What a generator yields in place of waiting, so that both `pump` and `apump` can read it."""

    subscription: Subscription
    timeout: float | None = None


Steps = Generator[T | Wait, None, None]


def pump(steps: Steps[T], patience: float | None) -> Generator[T | None, None, None]:
    """Yield the items of `steps` and do its waiting. Yield None after each `patience` seconds of silence."""
    with closing(_with_silences(steps, patience)) as timed:
        for step in timed:
            if isinstance(step, Wait):
                step.subscription.wait(step.timeout)
            else:
                yield step


async def apump(steps: Steps[T], patience: float | None) -> AsyncGenerator[T | None, None]:
    """Do as `pump` does, without blocking the event loop."""
    with closing(_with_silences(steps, patience)) as timed:
        for step in timed:
            if isinstance(step, Wait):
                await step.subscription.await_notification(step.timeout)
            else:
                yield step


def _with_silences(steps: Steps[T], patience: float | None) -> Steps[T | None]:
    silent_since = time.monotonic()
    with closing(steps):
        for step in steps:
            if patience is None or not isinstance(step, Wait):
                yield step
                silent_since = time.monotonic()
            elif (left := silent_since + patience - time.monotonic()) > 0:
                yield Wait(step.subscription, min(left, step.timeout or left))
            else:
                yield None
                silent_since = time.monotonic()


def _relay() -> "_Relay | None":
    backend = getattr(settings, "CHANNEL_LAYERS", {}).get("default", {}).get("BACKEND", "")
    if not backend or backend.endswith(".InMemoryChannelLayer"):
        return None
    with _lock:
        return _relay_of_process(os.getpid())


@cache
def _relay_of_process(pid: int) -> "_Relay":
    return _Relay()


class _Relay:
    """Carries notifications between processes, with a channel layer of its own."""

    def __init__(self) -> None:
        self._sender = uuid4().hex
        self._unsent: set[str] = set()
        self._due = Subscription()
        # Not on the server's loop, which a worker or a command does not have.
        self._task = Context().run(asyncio.run_coroutine_threadsafe, self._run(), runtime.background_loop())

    def send(self, topics: Iterable[str]) -> None:
        with _lock:
            self._unsent.update(topics)
        self._due.notify()

    async def _run(self) -> None:
        from channels.layers import channel_layers

        while True:
            try:
                layer = channel_layers.make_backend("default")
                # channels-redis blocks for five seconds, which is just when redis-py gives up on a read.
                layer.brpop_timeout = 2
                # So that a process that dies leaves the group soon, and not after a day.
                layer.group_expiry = 3 * _REJOIN_SECONDS
                channel = await layer.new_channel()
                await layer.group_add(_GROUP, channel)
                # Notifications may have been missed while this process was out of the group.
                notify_local(list(_subscriptions))
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._receive(layer, channel))
                    tasks.create_task(self._send(layer))
                    tasks.create_task(self._stay_joined(layer, channel))
            except Exception as error:
                logger.warning("The channel layer failed, so listeners fall back on polling: %r", error)
                await asyncio.sleep(1)

    async def _receive(self, layer: Any, channel: str) -> None:
        while True:
            message = await layer.receive(channel)
            if message["sender"] != self._sender:
                notify_local(message["topics"])

    async def _send(self, layer: Any) -> None:
        while True:
            with _lock:
                topics = list(self._unsent)
                self._unsent.clear()
            if topics:
                await layer.group_send(_GROUP, {"type": "notify", "sender": self._sender, "topics": topics})
            await self._due.await_notification(None)

    async def _stay_joined(self, layer: Any, channel: str) -> None:
        # Membership expires, and is lost when Redis restarts.
        while True:
            await asyncio.sleep(_REJOIN_SECONDS)
            await layer.group_add(_GROUP, channel)
