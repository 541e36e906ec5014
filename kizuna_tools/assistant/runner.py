"""Turns as tasks on the event loop: start them, renew their leases, and carry them on from any process."""

import asyncio
import logging
import threading
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.utils import timezone, translation

from kizuna_tools import threads, tracing
from kizuna_tools.assistant import auth, loop
from kizuna_tools.assistant.auth import Principal
from kizuna_tools.assistant.exceptions import AtCapacity, HandedOver, LeaseLost, Stopped, TurnFailed
from kizuna_tools.assistant.models import OPEN_TURN, Conversation, TurnState
from kizuna_tools.assistant.replies import Replies
from kizuna_tools.assistant.store import leases, slots
from kizuna_tools.assistant.store.leases import Lease
from kizuna_tools.assistant.tool_calls import ToolCalls
from kizuna_tools.targets.view import state_of
from kizuna_tools.values.events import Event
from kizuna_tools.values.history import Reason
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")

_RENEW_SECONDS = 0.5
_RENEW_AT_ONCE = 20
_OVERDUE_SECONDS = leases.DURATION.total_seconds() / 3
_TOLD_OF_STOP = "The person stopped the turn, so this call did not go ahead."

_renewed: dict[Hashable, dict[Lease, float]] = {}
"""When each running turn's lease was last renewed, by the table that holds it and the loop that renews it."""
_postponed: dict[UUID, tuple[Hashable, threads.RequestState]] = {}
"""Conversations that were due while there was no room. A follower or a sweep would advance them too."""
_lock = threading.Lock()


class Turn:
    """As much of a turn as runs under one lease. It can begin at any point, since all it knows is in rows."""

    def __init__(self, lease: Lease, principal: Principal | None) -> None:
        self.lease, self.conversation, self._principal = lease, lease.conversation, principal
        self.calls = ToolCalls(lease, self.get_principal)
        died = lease.inherited and self.conversation.state == TurnState.RUNNING
        self._interrupted = died and not self.calls.were_only_waiting

    def get_principal(self) -> Principal:
        self._principal = self._principal or auth.restore(self.conversation)
        return self._principal

    def begin(self, **fields: Any) -> None:
        """The person sets the turn going, with fresh credentials and a fresh count of steps."""
        self._interrupted = self.lease.stopping = False
        self.lease.emit("turn", {"state": TurnState.RUNNING.value})
        fresh = {"failure": {}, "steps": 0, "stop_requested": False, "updated_at": timezone.now()}
        self.lease.save(state=TurnState.RUNNING, credentials=self.get_principal().sealed(), **fresh, **fields)

    async def run(self) -> None:
        """Go as far as is possible now, and give the lease back."""
        name, parent = self.conversation.assistant, None if self._principal else self.conversation.trace
        attributes = {"gen_ai.agent.name": name, "gen_ai.conversation.id": str(self.lease.id)}
        try:
            with tracing.span("invoke_agent", name, attributes, parent=parent) as span:
                trace = parent or tracing.traceparent() or ""
                state, failure = await self._outcome()
                tracing.describe(span, {"gen_ai.provider.name": self.conversation.provider})
                if failure:
                    tracing.fail(span, failure["code"])
            self.lease.change(trace=trace)
            await threads.off_loop(partial(self._release, state, failure), quick=True)
        except LeaseLost:
            logger.info("The turn of conversation %s was deleted or taken over.", self.lease.id)
        finally:
            self.lease.forget()

    async def _outcome(self) -> tuple[str, dict[str, Any]]:
        try:
            if self.conversation.state not in OPEN_TURN:
                await self.calls.finish()
                return self.conversation.state, self.conversation.failure
            if self._interrupted and not self.lease.stopping:
                await self.calls.finish()
                raise TurnFailed("interrupted")
            return await loop.run(Replies(self.lease, self.get_principal), self.calls), {}
        except Stopped:
            return TurnState.STOPPED, {}
        except HandedOver:
            return TurnState.RUNNING, {}
        except TurnFailed as failure:
            return TurnState.FAILED, failure.to_json()
        except LeaseLost:
            raise
        except Exception:
            logger.exception("A turn in conversation %s failed.", self.lease.id)
            return TurnState.FAILED, TurnFailed("broken").to_json()

    def _release(self, state: str, failure: dict[str, Any]) -> None:
        was = self.conversation.state
        if state == TurnState.STOPPED and was in OPEN_TURN:
            self.lease.save()  # A turn that has lost its lease is stopped too, and must withdraw nothing.
            self.calls.close_pending(Reason.STOPPED, _TOLD_OF_STOP)
        # A client that has seen new events is told again that the turn waits, since that ends its stream.
        news = state != was or (state == TurnState.WAITING and self.lease.has_events)
        last = Event("turn", {"state": str(state), **failure}) if news else None
        wiped = {} if state in OPEN_TURN else {"credentials": "", "stop_requested": False}
        self.lease.release(last, state=state, failure=failure, **wiped)
        # Whoever changed a row while the lease was held has left the rest to its holder.
        if state in OPEN_TURN or self.conversation.calls:
            advance(self.lease.id)
        for conversation_id, (person, due) in list(_postponed.items()):
            if not leases.is_share_used(person) and _postponed.pop(conversation_id, None) is not None:
                threads.submit(partial(advance, conversation_id), quick=True, state=due)
                break


def advance(conversation_id: UUID) -> Conversation | None:
    """Run the turn if it has anything to do. Returns the conversation if it has not, and nobody holds it."""
    if lease := leases.held.get(conversation_id):
        lease.changed.notify()
        return None
    conversation: Conversation | None = Conversation.objects.filter(pk=conversation_id).first()
    if conversation is None or (conversation.lease and not conversation.abandoned):
        return None
    if not (conversation.lease or conversation.stop_requested or slots.are_due(conversation)):
        return conversation
    if threads.is_stopping():
        return None
    try:
        lease = leases.take(conversation, ignore_limit=conversation.stop_requested)
    except AtCapacity:
        _postponed[conversation_id] = leases.person_of(conversation), threads.RequestState()
    if lease:
        with starting(lease):
            pass
    return None


def advance_all() -> None:
    """For the turns that nobody is following: those of dead processes, and those whose signal was lost."""
    for pk in list(Conversation.objects.filter(state__in=OPEN_TURN).values_list("pk", flat=True)):
        advance(pk)


@contextmanager
def starting(lease: Lease, principal: Principal | None = None) -> Iterator[Turn]:
    """A turn to prepare. It then runs apart from the caller, however the block ends, to free the lease."""
    try:
        turn = Turn(lease, principal)
        state = threads.RequestState() if principal else _state_of_owner(lease.conversation)
    except BaseException:
        lease.forget()
        raise
    try:
        yield turn
    finally:
        lease.share()
        if not threads.is_pinned():
            _keep_renewing(lease, state)
        threads.start(_run(turn), state=state)


def _state_of_owner(conversation: Conversation) -> threads.RequestState:
    """Whoever advanced the turn, such as a manager in admin, has a language and a time zone of their own."""
    if caller := auth.stored_caller(conversation):
        with suppress(Refusal), translation.override(caller.language):
            return state_of(caller)
    return threads.RequestState()


async def _run(turn: Turn) -> None:
    running = asyncio.create_task(turn.run())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:  # The process is shutting down.
        turn.lease.hand_over()
        await running


def _keep_renewing(lease: Lease, state: threads.RequestState) -> None:
    key = threads.database_key(Conversation), state.loop
    with _lock:
        if key not in _renewed:
            _renewed[key] = {}
            threads.start(_renew(key), daemon=True, state=state)
        _renewed[key][lease] = time.monotonic()


async def _renew(key: Hashable) -> None:
    """One task does this for many turns, so that a turn needs no connection while the model streams."""
    while True:
        await asyncio.sleep(_RENEW_SECONDS / 2)
        with _lock:
            now = time.monotonic()
            times = {lease: at for lease, at in _renewed[key].items() if leases.held.get(lease.id) is lease}
            if not times:
                del _renewed[key]
                return
            # Deltas wait while a thread has the GIL, so a busy process renews only a few that can wait.
            due = [
                lease
                for rank, lease in enumerate(sorted(times, key=times.__getitem__))
                if now - times[lease] >= (_RENEW_SECONDS if rank < _RENEW_AT_ONCE else _OVERDUE_SECONDS)
            ]
            _renewed[key] = times
        try:
            if due:
                await threads.off_loop(partial(leases.renew, due), quick=True)
        except Exception:
            logger.warning("The running turns could not be saved, and will be tried again.", exc_info=True)
        else:
            with _lock:
                times.update(dict.fromkeys(due, now))
