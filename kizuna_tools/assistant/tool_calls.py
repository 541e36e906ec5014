"""Run the calls of one reply, and follow those that wait.

Reads run side by side, and writes one at a time in the order asked. Each call is a `PendingCall`, stored with
the conversation, so that any process can carry on. Calls that are answered together run in a queue of their
own (`calls.queues`), and are followed by their rows.
"""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import takewhile
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.leases import Lease
from kizuna_tools.assistant.models import Conversation, TurnState
from kizuna_tools.assistant.providers import FAULT, Block, text_block
from kizuna_tools.calls import batches, builtin, output, queues, running, store
from kizuna_tools.calls.builtin import call_many
from kizuna_tools.calls.output.file_bodies import file_in
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.conf import conf
from kizuna_tools.events import Emit, Event, announce, call_event, event_for
from kizuna_tools.models import ToolCall
from kizuna_tools.runtime import notifications
from kizuna_tools.types import Call, EntryPoint, Reason, Refusal, Result, State

logger = logging.getLogger("kizuna_tools")

_MAX_SIDE_BY_SIDE = 8
_POLL_SECONDS = 1
_SAVES_PER_REPLY = 8
"""The list of pending calls is stored whole, so a longer one than this is not stored after every call."""
_LOOK_SECONDS = 0.4
"""How often the rows are read while a queue or a long reply runs."""
_FOLLOWED = "followed"
"""The `detail` of a `call_many` whose calls are pending too."""
_STILL_RUNNING = "This call was still running when the turn ended. It may take effect, so do not repeat it."
_NO_RESULT = "This call gave no result: it failed on the server, or took too long."

# A call's input is in the history alone, and its result goes there as it settles.
_STORED = {
    **{key: key for key in ("id", "key", "started_at", "record_id", "seen_at", "state", "detail", "offers")},
    **{key: key for key in ("reported", "reply_id", "queue", "batch_id", "parent")},
    "in_hand": "executing",
}
"""Each stored key, and the field of `PendingCall` that it holds."""


@dataclass(eq=False)
class PendingCall:
    """One call of the model's, from when it is asked for until the chat has shown its end."""

    id: str
    key: str = ""
    started_at: str | None = None
    executing: bool = False
    """The holder of the lease is carrying it out."""
    record_id: str | None = None
    seen_at: str | None = None
    """The `updated_at` of its row, when that was last read."""
    state: str | None = None
    detail: Any = None
    offers: dict[str, Any] | None = None
    """The version of its question, and what else a client may do about it."""
    reported: bool = False
    """The model has had a result for it. It is kept only while `is_followed`."""
    reply_id: str | None = None
    """The batch that it joins if it has to wait."""
    queue: str | None = None
    """The queue in which it waits or runs, unless that is paused."""
    batch_id: str | None = None
    """For a `call_many`: the batch that it makes. It has no row, and is open while any of those calls is."""
    parent: str | None = None
    """For a call of such a batch: that `batch_id`. The model gets no result of its own for it."""
    content: Any = ""
    cancelled: bool = False

    @property
    def is_open(self) -> bool:
        return self.state is not None and not State(self.state).is_settled

    @property
    def is_followed(self) -> bool:
        """Whether the chat may yet have to show a change: its end, or that its "always" is revoked."""
        return self.is_open or bool(self.offers and self.offers["always"])

    @property
    def may_begin(self) -> bool:
        """Whether it is stored as started, and has no result yet."""
        return self.state is None and self.started_at is not None

    def differs_from(self, result: Result) -> bool:
        same_offers = self.offers is None or self.offers == _offers(result)
        return (self.state, self.detail) != (result.state, _detail(result)) or not same_offers

    def take(self, result: Result) -> None:
        self.record_id, self.state, self.detail = result.record_id, result.state.value, _detail(result)
        self.offers, self.content, self.cancelled = _offers(result), result.content, result.cancelled
        if (file := file_in(result)) and file.is_picture:
            source = {"type": "base64", "media_type": file.media_type, "data": file.base64}
            self.content = [text_block(result.content), {"type": "image", "source": source}]

    def note_read(self, record: ToolCall) -> None:
        self.seen_at = record.updated_at.isoformat()
        self.queue = str(record.queue) if record.queue and not record.paused else None

    def to_json(self) -> dict[str, Any]:
        stored = {key: getattr(self, name) for key, name in _STORED.items()}
        stored["in_hand"] = self.executing or self.may_begin
        return {key: value for key, value in stored.items() if value}


@dataclass
class _Job:
    """A call, or an answer to one, that is in the pool."""

    writes: bool
    future: Future[Result] = field(init=False)
    heard_at: float = field(default_factory=time.monotonic)


class ToolCalls:
    """The pending calls of one conversation. Its sync methods query the database, and run one at a time."""

    def __init__(self, lease: Lease, get_principal: Callable[[], Principal]) -> None:
        self._lease, self._get_principal = lease, get_principal
        self._pending = _read_pending(lease.conversation)
        self._jobs: dict[PendingCall, _Job] = {}
        self._reply: dict[str, Block] = {}
        self._next_look = 0.0
        self.were_only_waiting = bool(self.unreported) and all(
            s.is_open and not s.executing for s in self.unreported
        )
        """Whether the last holder of the lease was only waiting, for a person or a worker."""
        for pending in list(self._pending):
            if pending.executing:
                self._recover(pending, Reason.SERVER_STOPPED if lease.inherited else None)

    @property
    def unreported(self) -> list[PendingCall]:
        """The calls whose results are not in the history yet."""
        return [pending for pending in self._pending if not pending.reported]

    def add(self, blocks: list[Block]) -> None:
        self._reply, reply_id = _by_id(blocks), str(uuid4())
        self._pending += [PendingCall(block["id"], reply_id=reply_id) for block in blocks]
        self._stage()

    async def run(self) -> TurnState | None:
        """Run the calls. Return None once each has its result, or else the state in which the turn pauses."""
        while self._pending:
            await self.finish()
            self._lease.check()
            if not (unstarted := [pending for pending in self.unreported if pending.state is None]):
                break
            await self._lease.in_pool(partial(self._start, unstarted))
        if not self.unreported:
            return None
        runs = any(each.queue or each.state == State.RUNNING for each in self._awaited)
        return TurnState.RUNNING if runs else TurnState.WAITING

    async def finish(self) -> None:
        """Wait for the calls in the pool or in a queue, and meanwhile show what happens to the others."""
        with notifications.subscribe(queues.topic(self._lease.id)) as queue_ended:
            while self._pending:
                if not await runtime.off_loop(self._catch_up, quick=True):
                    return
                if self._jobs:
                    await self._lease.changed.await_notification(_POLL_SECONDS)
                else:
                    await queue_ended.await_notification(_LOOK_SECONDS)

    def answer(self, record_id: str, give: Callable[[Emit], Result]) -> Future[Result] | None:
        """Give an answer with its events shown in the chat. None if the turn is not waiting for it."""
        pending = next(
            (pending for pending in self.unreported if pending.is_open and pending.record_id == record_id),
            None,
        )
        return (
            self._submit(pending, give, self._get_principal().tools.share(), writes=True) if pending else None
        )

    def close_pending(self, reason: Reason, told: str) -> None:
        """Close every call that has not run, and give the model a result for each call that lacks one."""
        awaited = [pending for pending in self._awaited if pending.is_open]
        store.withdraw_all(Q(pk__in=[pending.record_id for pending in awaited]), reason, EntryPoint.CHAT)
        self._look()
        for pending in self.unreported:
            if pending.state is None:
                self._end(pending, State.DECLINED, str(reason.label), told)
            elif pending.is_open and pending.batch_id:
                self._sum_up(pending)
            elif pending.content == store.content_for(reason):
                pending.content = told
        self._stage(every=True)

    @property
    def _awaited(self) -> list[PendingCall]:
        """The calls with which the turn waits, with those of a `call_many` in its place."""
        parents = {pending.batch_id for pending in self.unreported if pending.batch_id}
        return [
            pending
            for pending in self._pending
            if pending.parent in parents or not (pending.reported or pending.batch_id)
        ]

    def _catch_up(self) -> bool:
        """Take the results that are in. True while there are more to wait for."""
        for pending, job in list(self._jobs.items()):
            self._collect(pending, job)
        if self._lease.stopping and (stopped := _queues_of(self._pending)):
            store.withdraw_all(Q(queue__in=stopped), Reason.STOPPED, EntryPoint.CHAT)
        goes_on = self._jobs or (not self._lease.is_leaving and any(each.may_begin for each in self._pending))
        can_put_off = goes_on and len(self._pending) > _SAVES_PER_REPLY
        if not can_put_off or time.monotonic() >= self._next_look:
            self._look()
        if any(pending.cancelled for pending in self.unreported):
            self._lease.stop()
        is_in_queue = bool(_queues_of(self._pending)) and not self._lease.handing_over
        if not ((can_put_off and not self._lease.is_leaving) or is_in_queue):
            self._stage()
        if is_in_queue or (self._jobs and self._lease.has_events):
            self._lease.mark_running()
        if (is_in_queue or self._jobs) and self._lease.has_changes:
            self._lease.save()
        return is_in_queue or bool(self._jobs)

    def _look(self) -> None:
        """Show what has happened to the rows that are followed, and end each `call_many` that is over."""
        for pending in self.unreported:
            if pending.batch_id and pending.is_open and pending.detail != _FOLLOWED:
                self._follow_batch(pending)
        for pending, result in _changed(self._pending):
            if pending.queue:
                self._lease.mark_running()
            if result:
                self._show(pending, result)
            else:
                self._end(pending, State.UNKNOWN, _("The record of this call is gone."), output.UNKNOWN)
        still_open = [pending for pending in self._pending if pending.is_open]
        unfinished = {pending.parent for pending in still_open}
        for pending in still_open:
            if pending.batch_id and pending.batch_id not in unfinished:
                self._sum_up(pending)
        queues.carry_on_with(_queues_of(self._pending))
        self._next_look = time.monotonic() + _LOOK_SECONDS

    def _start(self, unstarted: list[PendingCall]) -> None:
        """Start the reads that come first, or else one write."""
        tools, conversation = self._get_principal().tools, self._lease.conversation
        self._reply = self._reply or _by_id(conversation.latest_message(role="assistant").content)

        @cache
        def find(pending: PendingCall) -> tuple[str, bool]:
            return _find(tools, Call.of(self._reply[pending.id]), search=conversation.tools_searched)

        reads = list(takewhile(lambda pending: not find(pending)[1], unstarted[:_MAX_SIDE_BY_SIDE]))
        beginning = reads or unstarted[:1]
        if not all(pending.may_begin for pending in beginning) or conversation.state == TurnState.WAITING:
            # Stored first, so that whoever takes over after a crash looks for the rows of these calls.
            for pending in unstarted[: max(len(beginning), len(self._pending) // _SAVES_PER_REPLY)]:
                pending.key, pending.started_at = find(pending)[0], timezone.now().isoformat()
                if pending.key == call_many.TOOL.key:
                    pending.batch_id = pending.batch_id or str(uuid4())
            self._stage()
            self._lease.mark_running()
            self._lease.save()
        for pending in beginning:
            work = partial(self._perform, tools, pending, Call.of(self._reply[pending.id]))
            self._submit(pending, work, tools.share({"name": pending.key}), writes=not reads)

    def _perform(self, tools: BoundToolset, pending: PendingCall, call: Call, emit: Emit) -> Result:
        conversation = self._lease.conversation
        if fault := self._reply[call.id].get(FAULT):
            return announce(running.refused(call, None, Refusal(400, fault)), emit)
        call, built_in = builtin.resolve(call, tools, search=conversation.tools_searched)
        if built_in is not call_many.TOOL:
            pending.batch_id = None  # A project may have its own tool of that name.
        if built_in:
            context = builtin.Context(
                tools,
                emit,
                lambda: self._lease.stopping or self._lease.switched_off or not pending.executing,
                read_attachment=partial(attachments.sheets_in, conversation),
                put_attachments=partial(attachments.put_into, conversation=conversation),
                batch_id=store.parse_id(pending.batch_id),
            )
            return built_in.perform(call, context)
        try:
            call = attachments.put_into(call, conversation)
        except Refusal as refusal:
            return announce(running.refused(call, None, refusal), emit)
        batch = (UUID(pending.reply_id), list(self._reply).index(call.id) + 1) if pending.reply_id else None
        result = tools.perform(call, emit, batch=batch)
        # If it was left behind, nobody would see its card.
        if not pending.executing and result.state.is_waiting:
            store.withdraw(result.record_id, Reason.STOPPED)
        return result

    def _submit(
        self, pending: PendingCall, work: Callable[[Emit], Result], share: runtime.Share, *, writes: bool
    ) -> Future[Result]:
        def emit(event: Event) -> None:
            if self._jobs.get(pending) is job:
                job.heard_at = time.monotonic()
                self._lease.emit(event.name, event.data)
                self._lease.changed.notify()

        pending.executing, self._jobs[pending] = True, (job := _Job(writes))
        job.future = runtime.submit(partial(work, emit), share=share)
        job.future.add_done_callback(lambda _future: self._lease.changed.notify())
        return job.future

    def _collect(self, pending: PendingCall, job: _Job) -> None:
        """Take a job's result if it has ended, or give it up if it is overdue.

        Stop drops what is queued and leaves reads behind, but waits to learn what came of a write. A
        background call that runs here, for want of a worker, is asked to stop.
        """
        leaving = self._lease.is_leaving
        overdue = time.monotonic() - job.heard_at > conf.RUN_TIMEOUT.total_seconds()
        if (leaving or overdue) and pending.state is None and job.future.cancel():
            pending.started_at = None
        if not (job.future.done() or overdue or (leaving and not job.writes)):
            record = _record_of(pending, self._lease.conversation) if self._lease.stopping else None
            if record and record.is_cancellable:
                store.cancel(record, EntryPoint.CHAT, Reason.STOPPED)
            return
        del self._jobs[pending]
        pending.executing = False
        if job.future.cancelled() or not job.future.done():
            if overdue:
                self._abandon(pending, job)
        elif (error := job.future.exception()) is None:
            pending.take(job.future.result())
        elif pending.state is None:
            logger.error("The call of %s failed.", pending.key, exc_info=error)
            self._abandon(pending, job)
        elif not isinstance(error, Refusal):  # An answer's fault is told to its sender.
            self._abandon(pending, job)

    def _abandon(self, pending: PendingCall, job: _Job) -> None:
        if self._recover(pending, Reason.NO_REPORT):
            return
        if job.writes and pending.started_at:
            self._end(pending, State.UNKNOWN, _("This call gave no result. It may have run."), output.UNKNOWN)
        else:
            self._end(pending, State.FAILED, _("This call gave no result."), _NO_RESULT)

    def _recover(self, pending: PendingCall, given_up: Reason | None) -> bool:
        """Follow a call by its row from now on. One without a row has changed nothing."""
        pending.executing = False
        if pending.batch_id and self._follow_batch(pending):
            return True
        if (record := _record_of(pending, self._lease.conversation)) is None:
            return False
        if pending.state is None:
            pending.record_id, pending.state = str(record.pk), State.RUNNING.value
            self._lease.emit("tool_call", call_event(store.result_of(record)).data)
        if given_up and record.state == State.RUNNING and not record.background:
            store.end(record, given_up)  # If the call does report back, its row will say so.
        return True

    def _follow_batch(self, pending: PendingCall) -> bool:
        """Show the calls that a `call_many` has made, and follow them. False if it has made none."""
        if not (records := list(batches.rows_of(pending.batch_id).select_related("user"))):
            return False
        pending.state, pending.detail = State.RUNNING.value, _FOLLOWED
        self._emit(call_many.checked_event(pending.id, records))
        for record in records:
            inner = PendingCall(record.call_id, record.key, pending.started_at, reported=True)
            inner.parent = pending.batch_id
            inner.note_read(record)
            inner.take(announce(store.result_of(record), self._emit))
            self._pending.append(inner)
        self._stage()
        return True

    def _sum_up(self, pending: PendingCall) -> None:
        call = Call(pending.id, pending.key, None)
        self._show(pending, call_many.result(call, batches.rows_of(pending.batch_id)))

    def _emit(self, event: Event) -> None:
        self._lease.emit(event.name, event.data)

    def _show(self, pending: PendingCall, result: Result) -> None:
        """Send an event for the result, if it differs from what the chat has shown."""
        if pending.differs_from(result):
            pending.take(result)
            event = event_for(result)
            # By now a later call may have the same id.
            self._lease.emit(
                event.name, {**event.data, **({"recordId": pending.record_id} if pending.reported else {})}
            )

    def _end(self, pending: PendingCall, state: State, message: str, told: str) -> None:
        """Settle a call that has no row to say how it ended."""
        shown = pending.started_at and (pending.state is None or pending.is_open)
        pending.state, pending.content, pending.offers, pending.queue = state.value, told, None, None
        if shown:
            data = {
                "id": pending.id,
                "name": pending.key,
                "message": message,
                "status": None,
                "state": state.value,
            }
            self._lease.emit("tool_error", data)

    def _stage(self, *, every: bool = False) -> None:
        """Move the results that are in to the history, at the lease's next `save`."""
        if due := [
            pending for pending in self.unreported if every or (pending.state and not pending.is_open)
        ]:
            self._lease.add_message("user", [_result_block(pending) for pending in due])
        for pending in due:
            pending.reported = True
        self._pending = [pending for pending in self._pending if pending.is_followed or not pending.reported]
        if (stored := [pending.to_json() for pending in self._pending]) != self._lease.conversation.calls:
            self._lease.change(calls=stored)


def is_due(conversation: Conversation) -> bool:
    """Say whether a conversation that nobody holds has something to show, or a turn to go on with."""
    calls = _read_pending(conversation)
    started = [pending.state for pending in calls if not pending.reported]
    handed_over = not (started and all(started)) and conversation.state == TurnState.RUNNING
    return handed_over or bool(_queues_of(calls)) or any(_changed(calls, whole=False))


def _queues_of(calls: list[PendingCall]) -> set[str]:
    """Return the queues to wait for. Work that is pinned to one thread cannot wait for that thread."""
    return set() if runtime.is_pinned() else {pending.queue for pending in calls if pending.queue}


def _by_id(reply: list[Block]) -> dict[str, Block]:
    return {block["id"]: block for block in reply if block["type"] == "tool_use"}


def _find(tools: BoundToolset, call: Call, *, search: bool) -> tuple[str, bool]:
    """Return the tool's key, and whether it writes."""
    call, built_in = builtin.resolve(call, tools, search=search)
    tool = built_in or tools.get(call.name)
    return (tool.key, tool.writes) if tool else (call.name, False)


def _result_block(pending: PendingCall) -> Block:
    failed: dict[str, Any] = {} if pending.state == State.DONE else {"is_error": True}
    text = _STILL_RUNNING if pending.is_open else pending.content
    return {"type": "tool_result", "tool_use_id": pending.id, "content": text, **failed}


def _read_pending(conversation: Conversation) -> list[PendingCall]:
    return [
        PendingCall(**{name: stored[key] for key, name in _STORED.items() if key in stored})
        for stored in conversation.calls
    ]


def _changed(calls: list[PendingCall], *, whole: bool = True) -> Iterator[tuple[PendingCall, Result | None]]:
    """Yield the calls whose records differ from what was shown, or are gone, with their results."""
    followed = [each for each in calls if each.is_followed and each.record_id and not each.executing]
    rows = ToolCall.objects.filter(pk__in=[str(pending.record_id) for pending in followed])
    in_time = rows.exclude(expires_at__lte=timezone.now()).values_list("pk", "updated_at")
    unchanged = {(str(pk), updated_at.isoformat()) for pk, updated_at in in_time}
    changed = [pending for pending in followed if (pending.record_id, pending.seen_at) not in unchanged]
    records = store.find_records(pending.record_id for pending in changed)
    for pending in changed:
        if (record := records.get(str(pending.record_id))) is None:
            yield pending, None
            continue
        pending.note_read(record)
        if pending.differs_from(result := store.result_of(record, whole=whole)):
            yield pending, result


def _record_of(pending: PendingCall, conversation: Conversation) -> ToolCall | None:
    """Find the call's record, even if its process died before it learned the id."""
    if pending.record_id or not pending.started_at:
        return store.find_record(pending.record_id)
    rows = ToolCall.objects.filter(thread_id=str(conversation.pk), created_at__gte=pending.started_at)
    return rows.filter(call_id=pending.id).first()


def _offers(result: Result) -> dict[str, Any]:
    return {name: getattr(result.shown, name) for name in ("version", "always", "cancellable")}


def _detail(result: Result) -> Any:
    if result.shown.queued:
        return "paused" if result.shown.paused else "queued"
    if result.shown.approved_by:
        return list(result.shown.approved_by)
    progress = result.shown.progress if result.state is State.RUNNING else None
    return result.card.id if result.card else progress and vars(progress)
