"""Run a turn: ask the model, run its calls, and ask again, until it is done or a call has to wait.

`starting` runs a `Turn` under a lease. `advance` carries on a turn that was waiting.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import partial
from typing import Any
from uuid import UUID, uuid4

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments, config, history, leases
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.exceptions import AtCapacity, HandedOver, LeaseLost, Stopped, TurnFailed
from kizuna_tools.assistant.history import History, summarize
from kizuna_tools.assistant.leases import Lease
from kizuna_tools.assistant.models import OPEN_TURN, Conversation, TurnState
from kizuna_tools.assistant.providers import (
    Block,
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    StopReason,
    estimate_tokens,
    text_block,
    text_of,
)
from kizuna_tools.assistant.tool_calls import ToolCalls, is_due
from kizuna_tools.assistant.usage import Meter
from kizuna_tools.conf import duration
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.events import Event
from kizuna_tools.runtime import tracing
from kizuna_tools.types import Reason, Refusal

STILL_WAITING_SECONDS = 10
_NEARLY_FULL = 0.9
_WORTH_TRIMMING = 0.3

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
                tracing.describe(span, {"gen_ai.provider.name": self.conversation.provider})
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

    async def _take_steps(self) -> TurnState:
        """Run the calls and ask the model, in turn, from wherever the stored turn stands."""
        model = _ModelSteps(self.lease, self.get_principal)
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


def advance(conversation_id: UUID) -> Conversation | None:
    """Run the turn if it has anything to do. Returns the conversation if it has not, and nobody holds it."""
    if lease := leases.held.get(conversation_id):
        lease.changed.notify()
        return None
    conversation: Conversation | None = Conversation.objects.filter(pk=conversation_id).first()
    if conversation is None or (conversation.lease and not conversation.abandoned):
        return None
    if not (conversation.lease or conversation.stop_requested or is_due(conversation)):
        return conversation
    if runtime.is_stopping():
        return None
    try:
        lease = leases.take(conversation, ignore_limit=conversation.stop_requested)
    except AtCapacity:
        _postponed[conversation_id] = leases.person_of(conversation), runtime.RequestState()
    if lease:
        with starting(lease):
            pass
    return None


def advance_all() -> None:
    """Advance the turns that nobody follows: those of dead processes, and those whose signal was lost."""
    for pk in list(Conversation.objects.filter(state__in=OPEN_TURN).values_list("pk", flat=True)):
        advance(pk)


class _ModelSteps:
    """Asks the model for each reply of a turn, and shortens the history when it is too long."""

    # Found in the pool, since the project's functions choose them.
    _provider: Provider
    _meter: Meter
    _history: History

    def __init__(self, lease: Lease, get_principal: Callable[[], Principal]) -> None:
        self._lease, self._conversation, self._get_principal = lease, lease.conversation, get_principal
        self._is_prepared = False

    async def next(self) -> list[Block]:
        """Store the next reply and return its calls. A history that is too long is shortened first."""
        self._lease.check()
        request = await self._lease.in_pool(self._request)
        if self._is_nearly_full(request) and await self._shorten(unread=False):
            request = await self._lease.in_pool(self._request)
        while True:
            try:
                return await self._reply(request)
            except TurnFailed as failure:
                if failure.code != "too-long" or not await self._shorten(unread=True):
                    raise
            request = await self._lease.in_pool(self._request)

    @property
    def _window(self) -> int | None:
        return self._get_principal().assistant.context_window or self._provider.context_window

    def _request(self) -> ModelRequest:
        conversation, principal = self._conversation, self._get_principal()
        self._lease.mark_running()
        if self._lease.has_changes:
            self._lease.save()
        if conversation.steps >= principal.assistant.max_steps:
            raise TurnFailed("too-many-steps")
        if self._is_prepared:
            self._history = History(conversation)
        else:
            self._provider = principal.assistant.get_provider(principal.request)
            self._history = history.update(self._lease, principal)
            self._meter, self._is_prepared = principal.meter, True
        return ModelRequest(
            system=conversation.system,
            tools=conversation.tool_list.tools if conversation.tool_list else [],
            messages=attachments.load_into(self._history.for_model(), conversation),
            max_tokens=principal.assistant.max_tokens,
        )

    async def _reply(self, request: ModelRequest) -> list[Block]:
        lease, began = self._lease, self._lease.seq
        progress = ReplyProgress(partial(self._pass_on, "delta"), partial(self._pass_on, "thinking"))
        try:
            reply = await self._ask(request, progress)
        except Stopped:
            self._keep_text(progress)
            raise
        except HandedOver:
            lease.emit("retract", {"after": began})
            raise
        lease.change(steps=self._conversation.steps + 1, context_tokens=progress.usage.total)
        if reply.stop_reason is StopReason.CUT_OFF:
            self._keep_text(progress)
        elif reply.stop_reason is StopReason.TOO_LONG and lease.seq > began:
            lease.emit("retract", {"after": began})
        if reply.stop_reason not in (StopReason.DONE, StopReason.CALLS):
            raise TurnFailed(reply.stop_reason.value)
        if not (reply.calls or text_of(reply.content)):
            raise TurnFailed("empty")
        for index, call in enumerate(reply.calls):
            # A result names its call by id alone.
            if any(call["id"] == earlier["id"] for earlier in reply.calls[:index]):
                call["id"] = f"call_{uuid4().hex}"
        lease.add_message("assistant", reply.content)
        return reply.calls

    def _pass_on(self, event: str, text: str) -> None:
        self._lease.emit(event, {"text": text})

    def _keep_text(self, progress: ReplyProgress) -> None:
        """Store the text of an unfinished reply. The person has read it, so the model should know it."""
        if text := progress.text.strip():
            self._lease.add_message("assistant", [text_block(text)])

    async def _ask(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        asking = asyncio.create_task(self._traced(request, progress))
        asking.add_done_callback(lambda _task: self._lease.changed.notify())
        try:
            await self._watch(asking, progress)
            return asking.result()
        except ModelError as error:
            raise TurnFailed(error.code) from None
        finally:
            asking.cancel()
            await asyncio.gather(asking, return_exceptions=True)
            spent = {
                name: getattr(self._conversation, name) + n for name, n in asdict(progress.usage).items()
            }
            self._lease.change(provider=self._provider.name, **spent)

    async def _traced(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        provider = self._provider
        attributes = {
            "gen_ai.provider.name": provider.name,
            "gen_ai.request.model": provider.model,
            "gen_ai.request.max_tokens": request.max_tokens,
            "gen_ai.conversation.id": str(self._lease.id),
        }
        with tracing.span("chat", provider.model, attributes) as span:
            tracing.add_content(
                span, "gen_ai.input.messages", lambda: [_traced_message(**request.messages[-1])]
            )
            try:
                reply = await self._meter.ask(provider, request, progress)
            finally:
                total, written = progress.usage.total, progress.usage.output_tokens
                usage = {"gen_ai.usage.input_tokens": total - written, "gen_ai.usage.output_tokens": written}
                tracing.describe(span, usage)
            tracing.describe(span, {"gen_ai.response.finish_reasons": [reply.stop_reason.value]})
            tracing.add_content(
                span, "gen_ai.output.messages", lambda: [_traced_message("assistant", reply.content)]
            )
            return reply

    async def _watch(self, asking: asyncio.Task[ModelReply], progress: ReplyProgress) -> None:
        """Wait for the reply's end, unless the turn is stopped or the model stays silent."""
        limit, noticed = duration(self._get_principal().assistant.timeout).total_seconds(), None
        while not asking.done():
            self._lease.check()
            silence = time.monotonic() - progress.heard_at
            if silence >= limit:
                raise TurnFailed("timeout")
            if silence >= STILL_WAITING_SECONDS and noticed != progress.heard_at:
                noticed = progress.heard_at
                self._notice("still-waiting", _("Still waiting for the model…"))
            due = STILL_WAITING_SECONDS - silence % STILL_WAITING_SECONDS
            await self._lease.changed.await_notification(min(due, limit - silence))

    def _is_nearly_full(self, request: ModelRequest) -> bool:
        if (window := self._window) is None:
            return False
        measured = self._conversation.context_tokens
        tokens = measured + estimate_tokens(request.messages[-1] if measured else vars(request))
        return tokens > _NEARLY_FULL * (window - min(request.max_tokens, window // 4))

    async def _shorten(self, *, unread: bool) -> bool:
        """Trim old results if that is enough, else summarise older turns, else trim whatever there is."""
        history, in_pool = self._history, self._lease.in_pool
        fields = await in_pool(partial(history.trim, share=_WORTH_TRIMMING))
        if not fields and (older := await in_pool(history.older_turns)):
            self._notice("summarizing", _("Summarising the earlier conversation…"))
            summary = await summarize(self._conversation.summary, older[1], self._write, self._window)
            fields = history.rewritten(summary=summary, summarized_to=older[0])
            self._notice("summarized", _("From here on, the model has a summary of the earlier messages."))
            self._is_prepared = False
        if not fields:
            fields = await in_pool(lambda: history.trim() or (history.trim(unread=True) if unread else None))
        self._lease.change(**fields or {})
        return bool(fields)

    async def _write(self, instructions: str, text: str) -> str:
        """Ask the model for text, in a request that is no part of the conversation."""
        request = ModelRequest(
            system=[text_block(instructions)],
            tools=[],
            messages=[{"role": "user", "content": [text_block(text)]}],
            max_tokens=self._get_principal().assistant.max_tokens,
        )
        reply = await self._ask(request, ReplyProgress())
        if reply.stop_reason in (StopReason.REFUSED, StopReason.TOO_LONG) or not text_of(reply.content):
            raise TurnFailed("too-long")
        return text_of(reply.content)

    def _notice(self, code: str, message: str) -> None:
        self._lease.emit("notice", {"code": code, "message": message})


def _traced_message(role: str, content: list[Block]) -> dict[str, Any]:
    """Describe a message for a span, by its text alone. Calls and results have their own spans."""
    return {"role": role, "parts": [{"type": "text", "content": text_of(content)}]}
