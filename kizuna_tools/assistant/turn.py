"""Ask the model, run its calls, and ask again, until it is done or a call has to wait."""

import asyncio
import logging
import threading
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
from kizuna_tools.assistant import attachments, config, history, store
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.history import History, summarize
from kizuna_tools.assistant.models import (
    OPEN_TURN,
    AtCapacity,
    Conversation,
    HandedOver,
    LeaseLost,
    Stopped,
    TurnFailed,
    TurnState,
)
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
)
from kizuna_tools.assistant.store import Lease, text_of
from kizuna_tools.assistant.tool_calls import ToolCalls
from kizuna_tools.assistant.usage import Meter
from kizuna_tools.conf import duration
from kizuna_tools.dispatch.handler import state_of
from kizuna_tools.events import Event
from kizuna_tools.runtime import tracing
from kizuna_tools.types import Reason, Refusal

STILL_WAITING_SECONDS = 10
_NEARLY_FULL = 0.9
_WORTH_TRIMMING = 0.3


class Replies:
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
            self._provider, self._meter = principal.assistant.get_provider(principal.request), principal.meter
            self._history, self._is_prepared = history.update(self._lease, principal), True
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
        """The person has read it, so the model should know it too."""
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
            tracing.add_content(span, "gen_ai.input.messages", lambda: [_said(**request.messages[-1])])
            try:
                reply = await self._meter.ask(provider, request, progress)
            finally:
                total, written = progress.usage.total, progress.usage.output_tokens
                usage = {"gen_ai.usage.input_tokens": total - written, "gen_ai.usage.output_tokens": written}
                tracing.describe(span, usage)
            tracing.describe(span, {"gen_ai.response.finish_reasons": [reply.stop_reason.value]})
            tracing.add_content(span, "gen_ai.output.messages", lambda: [_said("assistant", reply.content)])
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
        """The model's reply to a request that is no part of the conversation."""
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


def _said(role: str, content: list[Block]) -> dict[str, Any]:
    """Text alone. Calls and results are on their own spans, with their secrets hidden."""
    return {"role": role, "parts": [{"type": "text", "content": text_of(content)}]}


async def run(replies: Replies, calls: ToolCalls) -> TurnState:
    """Go on from wherever the stored turn stands. Raises `Stopped`, `HandedOver` or `TurnFailed`."""
    while True:
        if pending := await calls.run():
            return pending
        asked = await replies.next()
        if not asked:
            return TurnState.IDLE
        calls.add(asked)


logger = logging.getLogger("kizuna_tools")

_RENEW_SECONDS = 0.5
_RENEW_AT_ONCE = 20
_OVERDUE_SECONDS = store.DURATION.total_seconds() / 3
_TOLD_OF_STOP = "The person stopped the turn, so this call did not go ahead."

_renewed: dict[Hashable, dict[Lease, float]] = {}
"""When each running turn's lease was last renewed, by the table that holds it and the loop that renews it."""
_postponed: dict[UUID, tuple[Hashable, runtime.RequestState]] = {}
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
        self._principal = self._principal or config.restore(self.conversation)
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
            await runtime.off_loop(partial(self._release, state, failure), quick=True)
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
            return await run(Replies(self.lease, self.get_principal), self.calls), {}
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
            if not store.is_share_used(person) and _postponed.pop(conversation_id, None) is not None:
                runtime.submit(partial(advance, conversation_id), quick=True, state=due)
                break


def advance(conversation_id: UUID) -> Conversation | None:
    """Run the turn if it has anything to do. Returns the conversation if it has not, and nobody holds it."""
    if lease := store.held.get(conversation_id):
        lease.changed.notify()
        return None
    conversation: Conversation | None = Conversation.objects.filter(pk=conversation_id).first()
    if conversation is None or (conversation.lease and not conversation.abandoned):
        return None
    if not (conversation.lease or conversation.stop_requested or store.are_due(conversation)):
        return conversation
    if runtime.is_stopping():
        return None
    try:
        lease = store.take(conversation, ignore_limit=conversation.stop_requested)
    except AtCapacity:
        _postponed[conversation_id] = store.person_of(conversation), runtime.RequestState()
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
        state = runtime.RequestState() if principal else _state_of_owner(lease.conversation)
    except BaseException:
        lease.forget()
        raise
    try:
        yield turn
    finally:
        lease.share()
        if not runtime.is_pinned():
            _keep_renewing(lease, state)
        runtime.start(_run(turn), state=state)


def _state_of_owner(conversation: Conversation) -> runtime.RequestState:
    """Whoever advanced the turn, such as a manager in admin, has a language and a time zone of their own."""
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


def _keep_renewing(lease: Lease, state: runtime.RequestState) -> None:
    key = runtime.database_key(Conversation), state.loop
    with _lock:
        if key not in _renewed:
            _renewed[key] = {}
            runtime.start(_renew(key), daemon=True, state=state)
        _renewed[key][lease] = time.monotonic()


async def _renew(key: Hashable) -> None:
    """One task does this for many turns, so that a turn needs no connection while the model streams."""
    while True:
        await asyncio.sleep(_RENEW_SECONDS / 2)
        with _lock:
            now = time.monotonic()
            times = {lease: at for lease, at in _renewed[key].items() if store.held.get(lease.id) is lease}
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
                await runtime.off_loop(partial(store.renew, due), quick=True)
        except Exception:
            logger.warning("The running turns could not be saved, and will be tried again.", exc_info=True)
        else:
            with _lock:
                times.update(dict.fromkeys(due, now))
