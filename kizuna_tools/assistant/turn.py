"""Run a turn: ask the model, run its calls, and ask again, until it is done or a call has to wait.

`starting` runs a `Turn` under a lease. `advance` carries on a turn that was waiting.
"""

import asyncio
import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils import timezone, translation

from kizuna_tools import runtime
from kizuna_tools.assistant import config, leases
from kizuna_tools.assistant.asking import ModelSteps
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.exceptions import (
    AtCapacity,
    HandedOver,
    LeaseLost,
    Stopped,
    SwitchedOff,
    TurnFailed,
)
from kizuna_tools.assistant.leases import Lease
from kizuna_tools.assistant.models import OPEN_TURN, Conversation, TurnState
from kizuna_tools.assistant.tool_calls import ToolCalls, is_due
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.events import Event
from kizuna_tools.runtime import tracing
from kizuna_tools.types import Reason, Refusal

logger = logging.getLogger("kizuna_tools")
_TOLD_OF_STOP = "The person stopped the turn, so this call did not go ahead."
_postponed: dict[UUID, tuple[Hashable, runtime.RequestState]] = {}
"""Conversations that were due while there was no room. A follower or a sweep would advance them too."""


class Turn:
    """As much of a turn as runs under one lease. It can begin at any point, since all it knows is in rows."""

    def __init__(self, lease: Lease, principal: Principal | None) -> None:
        self.lease, self.conversation, self._principal = lease, lease.conversation, principal
        self.calls = ToolCalls(lease, self.get_principal)
        died = lease.inherited and self.conversation.state == TurnState.RUNNING
        self._interrupted = died and not self.calls.were_only_waiting

    def get_principal(self) -> Principal:
        self._principal = self._principal or config.restore(self.conversation)
        return self._principal

    def begin(self, **fields: Any) -> None:
        """Set the turn going for the person, with fresh credentials and a fresh count of steps."""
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
                provider = tracing.provider_name(self.conversation.provider)
                tracing.describe(span, {"gen_ai.provider.name": provider})
                if failure:
                    tracing.fail(span, failure["code"])
            self.lease.change(trace=trace)
            await runtime.off_loop(partial(self._release, state, failure), quick=True)
        except LeaseLost:
            logger.info("The turn of conversation %s was deleted or taken over.", self.lease.id)
        finally:
            self.lease.forget()

    async def _outcome(self) -> tuple[str, dict[str, Any]]:
        """Run the turn, and return the state in which it ends or pauses, and its failure."""
        try:
            if self.conversation.state not in OPEN_TURN:
                await self.calls.finish()
                return self.conversation.state, self.conversation.failure
            if self._interrupted and not self.lease.stopping:
                await self.calls.finish()
                raise TurnFailed("interrupted")
            return await self._take_steps(), {}
        except SwitchedOff:
            return TurnState.FAILED, TurnFailed("switched-off").to_json()
        except Stopped:
            return TurnState.STOPPED, {}
        except HandedOver:
            return TurnState.RUNNING, {}
        except TurnFailed as failure:
            if failure.detail:
                logger.error("The model gave no reply in conversation %s: %s", self.lease.id, failure.detail)
            return TurnState.FAILED, failure.to_json()
        except LeaseLost:
            raise
        except Exception:
            logger.exception("A turn in conversation %s failed.", self.lease.id)
            return TurnState.FAILED, TurnFailed("broken").to_json()

    async def _take_steps(self) -> TurnState:
        """Run the calls and ask the model, in turn, from wherever the stored turn stands."""
        model = ModelSteps(self.lease, self.get_principal)
        while True:
            if paused := await self.calls.run():
                return paused
            asked = await model.next()
            if not asked:
                return TurnState.IDLE
            self.calls.add(asked)

    def _release(self, state: str, failure: dict[str, Any]) -> None:
        """Store the outcome, give the lease back, and start any turn that was waiting for room."""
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
                runtime.submit(partial(advance, conversation_id), quick=True, state=due)
                break


@contextmanager
def starting(lease: Lease, principal: Principal | None = None) -> Iterator[Turn]:
    """Give the block a turn to prepare, and then run it in the background.

    It runs however the block ends, since that is what gives the lease back.
    """
    try:
        turn = Turn(lease, principal)
        state = runtime.RequestState() if principal else _state_of_owner(lease.conversation)
    except BaseException:
        lease.forget()
        raise
    try:
        yield turn
    finally:
        lease.share()
        if not runtime.is_pinned():
            leases.keep_renewing(lease, state)
        runtime.start(_run(turn), state=state)


def _state_of_owner(conversation: Conversation) -> runtime.RequestState:
    """Return the owner's language and time zone, and not those of whoever advanced the turn."""
    if caller := config.stored_caller(conversation):
        with suppress(Refusal), translation.override(caller.language):
            return state_of(caller)
    return runtime.RequestState()


async def _run(turn: Turn) -> None:
    running = asyncio.create_task(turn.run())
    try:
        await asyncio.shield(running)
    except asyncio.CancelledError:  # The process is shutting down.
        turn.lease.hand_over()
        await running


def advance(conversation_id: UUID, *, wait: bool = False) -> Conversation | None:
    """Run the turn if it has anything to do. Returns the conversation if it has not, and nobody holds it."""
    if lease := leases.held.get(conversation_id):
        lease.changed.notify()
        return None
    unheld = Conversation.objects.filter(Q(lease=None) | Q(lease_until__lt=timezone.now()))
    if (conversation := unheld.filter(pk=conversation_id).first()) is None:
        return None
    if not (conversation.lease or conversation.stop_requested or is_due(conversation)):
        return conversation
    if runtime.is_stopping():
        return None
    try:
        lease = leases.take(conversation, ignore_limit=conversation.stop_requested, wait=wait)
    except AtCapacity:
        _postponed[conversation_id] = leases.person_of(conversation), runtime.RequestState()
    if lease:
        with starting(lease):
            pass
    return None


def advance_all() -> None:
    """Advance the turns that nobody follows: those of dead processes, and those whose signal was lost."""
    turns = Conversation.objects.filter(state__in=OPEN_TURN).values_list("pk", flat=True)
    for pk in list(turns):
        advance(pk)
    # The moment that their holders get has now begun for all of these, so they share one wait.
    for pk in list(turns.filter(lease_until__lt=timezone.now())):
        advance(pk, wait=True)
