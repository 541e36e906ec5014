"""The calls of one reply: reads side by side, writes one at a time in the order asked, and waiting."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments, store
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.models import TurnState
from kizuna_tools.assistant.providers import Block
from kizuna_tools.assistant.store import Lease, PendingCall
from kizuna_tools.calls import output, running, search_tools
from kizuna_tools.calls import store as call_store
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.conf import conf
from kizuna_tools.events import Emit, Event, announce, call_event, event_for
from kizuna_tools.types import Call, EntryPoint, Reason, Refusal, Result, State

logger = logging.getLogger("kizuna_tools")

_MAX_SIDE_BY_SIDE = 8
_POLL_SECONDS = 1
_STILL_RUNNING = "This call was still running when the turn ended. It may take effect, so do not repeat it."
_NO_RESULT = "This call gave no result: it failed on the server, or took too long."


@dataclass
class _Job:
    """A call, or an answer to one, that is in the pool."""

    writes: bool
    future: Future[Result] = field(init=False)
    heard_at: float = field(default_factory=time.monotonic)


class ToolCalls:
    """Its sync methods query the database, and run one at a time."""

    def __init__(self, lease: Lease, get_principal: Callable[[], Principal]) -> None:
        self._lease, self._get_principal = lease, get_principal
        self._slots = store.read_slots(lease.conversation)
        self._jobs: dict[PendingCall, _Job] = {}
        self._reply: list[Block] = []
        self.were_only_waiting = bool(self.unreported) and all(
            s.is_open and not s.executing for s in self.unreported
        )
        """Whether the last holder of the lease was only waiting, for a person or a worker."""
        for slot in self._slots:
            if slot.executing:
                self._recover(slot, Reason.SERVER_STOPPED if lease.inherited else None)

    @property
    def unreported(self) -> list[PendingCall]:
        """The calls whose results are not in the history yet."""
        return [slot for slot in self._slots if not slot.reported]

    def add(self, blocks: list[Block]) -> None:
        self._reply = blocks
        self._slots += [PendingCall(block["id"]) for block in blocks]
        self._stage()

    async def run(self) -> TurnState | None:
        """None once every call has its result, and otherwise the state in which the turn has to pause."""
        while self._slots:
            await self.finish()
            self._lease.check()
            if not (unstarted := [slot for slot in self.unreported if slot.state is None]):
                break
            await self._lease.in_pool(partial(self._start, unstarted[:_MAX_SIDE_BY_SIDE]))
        if not self.unreported:
            return None
        return (
            TurnState.RUNNING if any(s.state == State.RUNNING for s in self.unreported) else TurnState.WAITING
        )

    async def finish(self) -> None:
        """Wait for the calls in the pool, and meanwhile show what happens to the others."""
        while bool(self._slots) and await runtime.off_loop(self._catch_up, quick=True):
            await self._lease.changed.await_notification(_POLL_SECONDS)

    def answer(self, record_id: str, give: Callable[[Emit], Result]) -> Future[Result] | None:
        """Give an answer with its events shown in the chat. None if the turn is not waiting for it."""
        slot = next((slot for slot in self.unreported if slot.is_open and slot.record_id == record_id), None)
        return self._submit(slot, give, writes=True) if slot else None

    def close_pending(self, reason: Reason, told: str) -> None:
        """Close every call that has not run, and give the model a result for each call that lacks one."""
        for slot in self.unreported:
            if slot.state is None:
                self._end(slot, State.DECLINED, str(reason.label), told)
            elif slot.is_open and call_store.find(slot.record_id):
                call_store.withdraw_all(Q(pk=slot.record_id), reason, EntryPoint.CHAT)
                self._show(slot, result := call_store.current(slot.record_id))
                if result.content == call_store.content_for(reason):
                    slot.content = told
        self._stage(every=True)

    def _catch_up(self) -> bool:
        """Take the results that are in. True while there are more to wait for."""
        for slot, job in list(self._jobs.items()):
            self._collect(slot, job)
        for slot, result in store.changes(self._slots):
            if result:
                self._show(slot, result)
            else:
                self._end(slot, State.UNKNOWN, _("The record of this call is gone."), output.UNKNOWN)
        if any(slot.cancelled for slot in self.unreported):
            self._lease.stop()
        self._stage()
        if self._jobs and self._lease.has_events:
            self._lease.mark_running()
        if self._jobs and self._lease.has_changes:
            self._lease.save()
        return bool(self._jobs)

    def _start(self, unstarted: list[PendingCall]) -> None:
        """The reads that come first, or else one write."""
        tools = self._get_principal().tools
        self._reply = self._reply or store.latest_message(self._lease.conversation, role="assistant").content
        calls = {block["id"]: Call.of(block) for block in self._reply if block["type"] == "tool_use"}
        unwrap = search_tools.unwrap if self._lease.conversation.tools_searched else lambda call: call
        found = {slot: _find(tools, unwrap(calls[slot.id])) for slot in unstarted}
        reads = list(takewhile(lambda slot: not found[slot][1], unstarted))
        for slot in (batch := reads or unstarted[:1]):
            slot.key, slot.started_at, slot.executing = found[slot][0], timezone.now().isoformat(), True
        # Stored first, so that whoever takes over after a crash looks for the call's row.
        self._stage()
        self._lease.mark_running()
        self._lease.save()
        for slot in batch:
            self._submit(slot, partial(self._perform, tools, slot, calls[slot.id]), writes=not reads)

    def _perform(self, tools: BoundToolset, slot: PendingCall, call: Call, emit: Emit) -> Result:
        conversation = self._lease.conversation
        try:
            resolved = search_tools.resolve(tools, call) if conversation.tools_searched else call
            resolved = (
                attachments.put_into(resolved, conversation) if isinstance(resolved, Call) else resolved
            )
        except Refusal as refusal:
            resolved = running.refused(call, None, refusal)
        if isinstance(resolved, Result):
            return announce(resolved, emit)
        result = tools.perform(resolved, emit)
        # If it was left behind, nobody would see its card.
        if not slot.executing and result.state.is_waiting:
            call_store.withdraw(result.record_id, Reason.STOPPED)
        return result

    def _submit(self, slot: PendingCall, work: Callable[[Emit], Result], *, writes: bool) -> Future[Result]:
        def emit(event: Event) -> None:
            if self._jobs.get(slot) is job:
                job.heard_at = time.monotonic()
                self._lease.emit(event.name, event.data)
                self._lease.changed.notify()

        slot.executing, self._jobs[slot] = True, (job := _Job(writes))
        job.future = runtime.submit(partial(work, emit))
        job.future.add_done_callback(lambda _future: self._lease.changed.notify())
        return job.future

    def _collect(self, slot: PendingCall, job: _Job) -> None:
        """Stop drops what is queued and leaves reads behind, but waits to learn what came of a write."""
        leaving = self._lease.stopping or self._lease.handing_over
        overdue = time.monotonic() - job.heard_at > conf.RUN_TIMEOUT.total_seconds()
        if (leaving or overdue) and slot.state is None and job.future.cancel():
            slot.started_at = None
        if not (job.future.done() or overdue or (leaving and not job.writes)):
            return
        del self._jobs[slot]
        slot.executing = False
        if job.future.cancelled() or not job.future.done():
            if overdue:
                self._abandon(slot, job)
        elif (error := job.future.exception()) is None:
            slot.take(job.future.result())
        elif slot.state is None:
            logger.error("The call of %s failed.", slot.key, exc_info=error)
            self._abandon(slot, job)
        elif not isinstance(error, Refusal):  # An answer's fault is told to its sender.
            self._abandon(slot, job)

    def _abandon(self, slot: PendingCall, job: _Job) -> None:
        if self._recover(slot, Reason.NO_REPORT):
            return
        if job.writes and slot.started_at:
            self._end(slot, State.UNKNOWN, _("This call gave no result. It may have run."), output.UNKNOWN)
        else:
            self._end(slot, State.FAILED, _("This call gave no result."), _NO_RESULT)

    def _recover(self, slot: PendingCall, given_up: Reason | None) -> bool:
        """Follow a call by its row from now on. One without a row has changed nothing."""
        slot.executing = False
        if (record := store.row_of(slot, self._lease.conversation)) is None:
            return False
        if slot.state is None:
            slot.record_id, slot.state = str(record.pk), State.RUNNING.value
            self._lease.emit("tool_call", call_event(call_store.result_of(record)).data)
        if given_up and record.state == State.RUNNING and not record.background:
            call_store.end(record, given_up)  # If the call does report back, its row will say so.
        return True

    def _show(self, slot: PendingCall, result: Result) -> None:
        if slot.differs_from(result):
            slot.take(result)
            event = event_for(result)
            # By now a later call may have the same id.
            self._lease.emit(
                event.name, {**event.data, **({"recordId": slot.record_id} if slot.reported else {})}
            )

    def _end(self, slot: PendingCall, state: State, message: str, told: str) -> None:
        """Settle a call that has no row to say how it ended."""
        shown = slot.started_at and (slot.state is None or slot.is_open)
        slot.state, slot.content, slot.offers = state.value, told, None
        if shown:
            data = {"id": slot.id, "name": slot.key, "message": message, "status": None, "state": state.value}
            self._lease.emit("tool_error", data)

    def _stage(self, *, every: bool = False) -> None:
        """Move the results that are in to the history, at the lease's next `save`."""
        if due := [slot for slot in self.unreported if every or (slot.state and not slot.is_open)]:
            self._lease.add_message("user", [_result_block(slot) for slot in due])
        for slot in due:
            slot.reported = True
        self._slots = [slot for slot in self._slots if slot.is_followed or not slot.reported]
        if (stored := [slot.to_json() for slot in self._slots]) != self._lease.conversation.calls:
            self._lease.change(calls=stored)


def _find(tools: BoundToolset, call: Call) -> tuple[str, bool]:
    """The tool's key, and whether it writes."""
    try:
        tool = tools.find(call.name)
    except Refusal:
        return call.name, False
    return tool.key, tool.writes


def _result_block(slot: PendingCall) -> Block:
    failed: dict[str, Any] = {} if slot.state == State.DONE else {"is_error": True}
    text = _STILL_RUNNING if slot.is_open else slot.content
    return {"type": "tool_result", "tool_use_id": slot.id, "content": text, **failed}
