"""Run the calls that one answer has approved, one at a time and in the order asked.

Each call holds its own yes, and names its `Queue`. The process that runs a queue renews a lease on it. If
that process dies, the lease runs out, and whoever next reads one of the calls or sweeps carries on.
"""

import asyncio
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from itertools import islice
from uuid import UUID, uuid4

from django.db import DatabaseError, transaction
from django.db.models import QuerySet
from django.utils import timezone

from kizuna_tools import runtime
from kizuna_tools.calls import recording, store, switches, workers
from kizuna_tools.calls.running import Requester
from kizuna_tools.models import Queue, ToolCall, identity_of
from kizuna_tools.runtime import LEASE, notifications
from kizuna_tools.types import Reason, State

logger = logging.getLogger("kizuna_tools")

MAX_THROTTLED_SECONDS = 120
"""How long a queue waits for throttles, counted from the last call that got through."""

AfterEach = Callable[[], None]
"""What the thread that runs a queue does after each call, such as to report progress or to stop the rest."""

_READ_AT_ONCE = 25
_FRESH_SECONDS = 1
_POLL_SECONDS = 0.5


@contextmanager
def filling(queue: UUID) -> Iterator[None]:
    """Make a queue, in one transaction with the block that puts calls in it. Then `run` or `start` it."""
    with transaction.atomic(store.database()):
        # A write comes first, since SQLite cannot wait for its lock in a transaction that has read.
        Queue.objects.create(pk=queue, lease_until=timezone.now() + LEASE)
        yield


def start(queue: UUID, by: Requester | None = None) -> None:
    """Run a queue in the background."""

    def run_and_log() -> None:
        try:
            run(queue, by)
        except Exception:
            logger.exception("Queue %s broke off. It goes on when its lease has run out.", queue)

    runtime.submit(run_and_log, share=runtime.Share(by and identity_of(by.user())))


def run(queue: UUID, by: Requester | None = None, after_each: AfterEach | None = None) -> None:
    """Run a queue on this thread, unless another runs it. `by` gave the yes, and has fresh credentials."""
    token = uuid4()
    if not Queue.objects.filter(pk=queue, lease=None).update(lease=token, lease_until=timezone.now() + LEASE):
        return
    ours = Queue.objects.filter(pk=queue, lease=token)
    topics, may_wait = set(), float(MAX_THROTTLED_SECONDS)
    with runtime.delaying_shutdown(), _Renewal(queue, token) as renewal:
        for record in _in_order(queue):
            if renewal.is_lost or runtime.is_stopping():
                ours.update(lease=None, lease_until=timezone.now())
                return
            if record.is_queued and workers.pause_if_off(record):
                return
            try:
                _run_call(record, by, may_wait)
            except recording.PutBack as put_back:
                may_wait -= put_back.seconds
                _wait(record, put_back.seconds, after_each)
            if record.state != State.APPROVED and record.status != HTTPStatus.TOO_MANY_REQUESTS:
                may_wait = MAX_THROTTLED_SECONDS
            topics.add(topic(record.thread_id))
            if after_each:
                after_each()
        ours.delete()
    notifications.notify(*topics)


def topic(thread_id: object) -> str:
    """Return the name under which the end of a queue is announced to the conversation of its calls."""
    return f"queue:{thread_id}"


def resume(*, wait: bool) -> None:
    """Run the paused queues in which nothing is switched off any longer, here or in the background."""
    paused = defaultdict(list)
    for record in ToolCall.objects.filter(state=State.APPROVED, paused=True).order_by("created_at"):
        paused[record.queue].append(record)
    # All are lined up first, so that if this process dies, the next reader or sweep carries on.
    lined_up = []
    for records in paused.values():
        if not any(map(switches.against, records)):
            with filling(queue := uuid4()):
                store.apply(store.resuming(record, queue) for record in records)
            lined_up.append(queue)
    for queue in lined_up:
        (run if wait else start)(queue)


def carry_on(records: Iterable[ToolCall]) -> None:
    """Start those queues of these calls that no process runs any longer."""
    carry_on_with({record.queue for record in records if record.queue}, wait=True)


def carry_on_with(queues: Collection[UUID | str], *, wait: bool = False) -> None:
    for queue in _reclaim(Queue.objects.filter(pk__in=queues), wait) if queues else ():
        start(queue)


def run_abandoned() -> None:
    """Run, on this thread, every queue that no process runs any longer."""
    for queue in _reclaim(Queue.objects.all(), wait=True):
        run(queue)


def _reclaim(queues: QuerySet[Queue], wait: bool) -> Iterator[UUID]:
    """Free each abandoned queue, with a new deadline so that the next reader does not start it too."""
    abandoned = runtime.abandoned(queues, wait=wait)
    for pk in list(abandoned.values_list("pk", flat=True)):
        if abandoned.filter(pk=pk).update(lease=None, lease_until=timezone.now() + LEASE):
            yield pk


def _in_order(queue: UUID) -> Iterator[ToolCall]:
    """Yield a queue's calls, each as it was a moment ago. One that has since changed will lose its claim.

    A call that was put back comes again.
    """
    calls = ToolCall.objects.filter(queue=queue, state__in=(State.APPROVED, State.RUNNING))
    left = deque(calls.order_by("created_at", "batch_row").values_list("pk", flat=True))
    while left:
        pks = list(islice(left, _READ_AT_ONCE))
        records, read_at = store.find_records(pks), time.monotonic()
        for pk in pks:
            left.popleft()
            if (record := records.get(str(pk))) and record.queue == queue:
                revision = record.revision
                yield record
                if record.is_queued and record.revision > revision:
                    left.appendleft(pk)
                    break
            if time.monotonic() - read_at > _FRESH_SECONDS:
                break


def _wait(record: ToolCall, seconds: float, after_each: AfterEach | None) -> None:
    """Sleep, unless the call is stopped or the process shuts down meanwhile."""
    until = time.monotonic() + seconds
    unchanged = ToolCall.objects.filter(pk=record.pk, revision=record.revision)
    while (left := until - time.monotonic()) > 0 and not runtime.is_stopping() and unchanged.exists():
        runtime.release_connections()
        time.sleep(min(left, _POLL_SECONDS))
        if after_each:
            after_each()


def _run_call(record: ToolCall, by: Requester | None, may_wait: float) -> None:
    if record.state == State.RUNNING:
        # The last holder of the lease began it. If the call does report back, its row will say so.
        store.end(record, Reason.SERVER_STOPPED)
        return
    try:
        workers.run_approved(record, by, may_wait=may_wait)
    except (DatabaseError, recording.PutBack):
        raise
    except Exception:
        logger.exception("Call %s failed in its queue.", record.pk)
        store.end(record, Reason.NOT_QUEUED if record.is_queued else Reason.NO_REPORT)


class _Renewal:
    """Renews a queue's lease from another thread, so that a slow call is not taken for a dead process."""

    def __init__(self, queue: UUID, token: UUID) -> None:
        self._queue, self._token = queue, token
        self.is_lost = False

    def __enter__(self) -> "_Renewal":
        self._task = None if runtime.is_pinned() else runtime.start(self._repeat(), daemon=True)
        return self

    def __exit__(self, *exception: object) -> None:
        if self._task:
            self._task.cancel()

    async def _repeat(self) -> None:
        while not self.is_lost:
            await asyncio.sleep(LEASE.total_seconds() / 5)
            with suppress(DatabaseError):  # The next try is still in time.
                await runtime.off_loop(self._renew, quick=True)

    def _renew(self) -> None:
        ours = Queue.objects.filter(pk=self._queue, lease=self._token)
        self.is_lost = not ours.update(lease_until=timezone.now() + LEASE)
