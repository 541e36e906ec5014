"""Ask the model for each reply of a turn, and store it.

A failure that may pass is tried again. A request that is refused is made again with less history, as
`recovery` chooses.
"""

import asyncio
import hashlib
import json
import random
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any
from uuid import uuid4

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments, history
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.exceptions import HandedOver, Stopped, TurnFailed, notice
from kizuna_tools.assistant.history import History, Omission, summarize
from kizuna_tools.assistant.leases import Lease
from kizuna_tools.assistant.providers import (
    Block,
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    StopReason,
    estimate_tokens,
    is_thinking,
    text_block,
    text_of,
)
from kizuna_tools.assistant.recovery import REFUSALS, Recovery
from kizuna_tools.assistant.usage import Meter
from kizuna_tools.conf import duration
from kizuna_tools.runtime import tracing

STILL_WAITING_SECONDS = 10
RETRY_SECONDS: tuple[float, ...] = (0.5, 1.5, 4)
"""About how long to wait before each new attempt, after a failure that may pass."""
_NEARLY_FULL = 0.9
_FINISH_REASONS = {
    StopReason.DONE: "stop",
    StopReason.CALLS: "tool_call",
    StopReason.REFUSED: "content_filter",
}
_NO_HISTORY = [{"role": "user", "content": [text_block("Reply with one word.")]}]
_PASSING = ("overloaded", "unreachable", "broken")


@dataclass(frozen=True)
class _Attempt:
    """A request for the next reply, and what is stored if the model answers it."""

    request: ModelRequest
    omission: Omission
    digest: str


class ModelSteps:
    """Asks the model for each reply of a turn, and asks again or with less history when that fails."""

    # Found in the pool, since the project's functions choose them.
    _provider: Provider
    _meter: Meter
    _history: History
    _system: list[Block]

    def __init__(self, lease: Lease, get_principal: Callable[[], Principal]) -> None:
        self._lease, self._conversation, self._get_principal = lease, lease.conversation, get_principal
        self._is_prepared = False
        self._began: int | None = None
        """The last event before the text of a reply that failed, until that text is taken back."""

    async def next(self) -> list[Block]:
        """Store the next reply and return its calls. A history that is nearly too long is shortened first."""
        self._lease.check()
        attempt = await self._lease.in_pool(self._first_attempt)
        if self._is_nearly_full(attempt.request):
            async for shortening in self._recovery().shortenings(unread=False):
                await self._lease.in_pool(partial(self._store, shortening))
                attempt = await self._lease.in_pool(self._first_attempt)
                break
        try:
            reply, progress = await self._ask_patiently(attempt.request)
        except TurnFailed as failure:
            attempt, reply, progress = await self._recover(attempt, failure)
        if attempt.omission:
            await runtime.off_loop(partial(self._store, attempt.omission), quick=True)
        return self._take(reply, progress, attempt.digest)

    async def _recover(
        self, first: _Attempt, failure: TurnFailed
    ) -> tuple[_Attempt, ModelReply, ReplyProgress]:
        """Ask with less history, a step at a time, until the model answers. Otherwise raise the failure."""
        async for attempt in self._further_attempts(first, failure):
            try:
                return attempt, *await self._ask_patiently(attempt.request, failure.code)
            except TurnFailed as error:
                if error.code not in REFUSALS:
                    raise
        raise failure

    async def _further_attempts(self, first: _Attempt, failure: TurnFailed) -> AsyncIterator[_Attempt]:
        """Yield a request for each step of the recovery.

        A server's own error may be an outage, which must cost no history. So the history is blamed only if
        the server answers a request without it, and then fails once more with it.
        """
        may_be_outage = failure.code == "broken"
        if may_be_outage and self._began is not None:  # The reply had begun, so the history was taken.
            return
        async for step in self._recovery().steps(failure, self._get_principal().assistant.options):
            if may_be_outage:
                await self._ask_once(replace(first.request, messages=_NO_HISTORY), is_shown=False)
                may_be_outage = False
                yield first
            yield await self._lease.in_pool(partial(self._attempt, step))

    def _recovery(self) -> Recovery:
        return Recovery(self._history, self._system, self._lease, self._summarize)

    @property
    def _window(self) -> int | None:
        return self._get_principal().assistant.context_window or self._provider.context_window

    def _first_attempt(self) -> _Attempt:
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
            self._system = history.system_of(principal)
            self._history = history.update(self._lease, principal, self._system)
            self._meter, self._is_prepared = principal.meter, True
        return self._attempt(Omission())

    def _attempt(self, omission: Omission) -> _Attempt:
        """Build the request for the history without this part.

        Thinking is signed together with all that came before it. So it is left out as well unless the request
        begins with the last one that was answered, whatever has changed since.
        """
        history = self._history.without(omission)
        conversation, messages = history.conversation, history.for_model()
        omission |= self._load_files(history, messages)
        request = ModelRequest(
            system=conversation.system,
            tools=conversation.tool_list.tools if conversation.tool_list else [],
            messages=messages,
            max_tokens=self._get_principal().assistant.max_tokens,
        )
        digests = self._digests(request)
        if conversation.last_request and conversation.last_request not in digests:
            omission |= Omission(fields=history.rewritten())
            for message in messages:
                message["content"] = [block for block in message["content"] if not is_thinking(block)]
            digests = self._digests(request)
        return _Attempt(request, omission, digests[-1])

    def _load_files(self, history: History, messages: list[dict[str, Any]]) -> Omission:
        """Put the attached files into the messages, and withhold those that are lost or do not fit."""
        keys = {id(file.block): file.key for file in history.files()}
        places = [
            (keys[id(block)], message, index)
            for message in messages
            for index, block in enumerate(message["content"])
            if id(block) in keys
        ]
        attachments.load_into(messages, self._conversation)
        loaded = {key: message["content"][index] for key, message, index in places}
        return Omission(files={key: block["text"] for key, block in loaded.items() if "text" in block})

    def _digests(self, request: ModelRequest) -> list[str]:
        """Return a digest of the request up to each of its messages."""
        basis = [self._provider.name, self._provider.model, request.system, self._conversation.tool_list_id]
        digest, digests = hashlib.sha256(json.dumps(basis).encode()), []
        for message in request.messages:
            digest.update(json.dumps(message).encode())
            digests.append(digest.hexdigest())
        return digests

    def _store(self, omission: Omission) -> None:
        """Leave this out of every later request too, and tell the person."""
        ids = [file.block.get("id") for file in self._history.files() if file.key in omission.files]
        for file in self._conversation.attachments.filter(pk__in=filter(None, ids)).order_by("created_at"):
            self._notice("left-out", what="attachment", name=file.name)
        if None in ids:
            self._notice("left-out", what="tool-files")
        for what in omission.told:
            if what == "summary":
                self._notice("summarized")
            else:
                self._notice("left-out", what=what)
        self._lease.change(**omission.changes_to(self._conversation))
        self._lease.refuse_messages(omission.messages)

    async def _ask_patiently(
        self, request: ModelRequest, known: str = "", *, is_shown: bool = True
    ) -> tuple[ModelReply, ReplyProgress]:
        """Ask, and ask again a few times after a failure that may pass, unless it is `known` to last."""
        for seconds in RETRY_SECONDS:
            try:
                return await self._ask_once(request, is_shown)
            except TurnFailed as failure:
                if failure.code not in _PASSING or failure.code == known:
                    raise
            self._retract()
            self._notice("retrying")
            until = time.monotonic() + seconds * random.uniform(0.75, 1.25)
            while (left := until - time.monotonic()) > 0:
                self._lease.check()
                await self._lease.changed.await_notification(left)
        return await self._ask_once(request, is_shown)

    async def _ask_once(self, request: ModelRequest, is_shown: bool) -> tuple[ModelReply, ReplyProgress]:
        """Return a reply that can be stored. The person reads it as it comes, if it `is_shown`."""
        self._retract()
        self._lease.check()
        listeners = (partial(self._pass_on, "delta"), partial(self._pass_on, "thinking")) if is_shown else ()
        progress = ReplyProgress(*listeners)
        try:
            reply = await self._ask(request, progress)
        except Stopped:
            if is_shown:
                self._keep_text(progress)
            raise
        except HandedOver:
            self._retract()
            raise
        if reply.stop_reason is StopReason.TOO_LONG:
            self._retract()
        if reply.stop_reason in (StopReason.TOO_LONG, StopReason.REFUSED):
            raise TurnFailed(reply.stop_reason.value)
        self._began = None
        return reply, progress

    def _take(self, reply: ModelReply, progress: ReplyProgress, digest: str) -> list[Block]:
        """Add the reply to the history, and return its calls."""
        lease = self._lease
        lease.change(steps=self._conversation.steps + 1, context_tokens=progress.usage.total)
        if reply.stop_reason is StopReason.CUT_OFF:
            self._keep_text(progress)
            raise TurnFailed("cut-off")
        if not (reply.calls or text_of(reply.content)):
            raise TurnFailed("empty")
        for index, call in enumerate(reply.calls):
            # A result names its call by id alone.
            if any(call["id"] == earlier["id"] for earlier in reply.calls[:index]):
                call["id"] = f"call_{uuid4().hex}"
        lease.add_message("assistant", reply.content)
        lease.change(last_request=digest)
        return reply.calls

    def _pass_on(self, event: str, text: str) -> None:
        if self._began is None:
            self._began = self._lease.seq
        self._lease.emit(event, {"text": text})

    def _retract(self) -> None:
        """Take back the text and thinking of a reply that failed."""
        if self._began is not None:
            self._lease.emit("retract", {"after": self._began})
            self._began = None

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
            raise TurnFailed(error.code, error.detail) from None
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
            "gen_ai.provider.name": tracing.provider_name(provider.name),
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
                tracing.describe(span, _traced_progress(progress))
            reason = _FINISH_REASONS.get(reply.stop_reason, "length")
            tracing.describe(span, {"gen_ai.response.finish_reasons": [reason]})
            tracing.add_content(
                span,
                "gen_ai.output.messages",
                lambda: [{**_traced_message("assistant", reply.content), "finish_reason": reason}],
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
                self._notice("still-waiting")
            due = STILL_WAITING_SECONDS - silence % STILL_WAITING_SECONDS
            await self._lease.changed.await_notification(min(due, limit - silence))

    def _is_nearly_full(self, request: ModelRequest) -> bool:
        if (window := self._window) is None:
            return False
        measured = self._conversation.context_tokens
        tokens = measured + estimate_tokens(request.messages[-1] if measured else vars(request))
        return tokens > _NEARLY_FULL * (window - min(request.max_tokens, window // 4))

    async def _summarize(self, summary: str, transcript: str) -> str:
        self._notice("summarizing")
        return await summarize(summary, transcript, self._write, self._window)

    async def _write(self, instructions: str, text: str) -> str:
        """Ask the model for text, in a request that is no part of the conversation."""
        request = ModelRequest(
            system=[text_block(instructions)],
            tools=[],
            messages=[{"role": "user", "content": [text_block(text)]}],
            max_tokens=self._get_principal().assistant.max_tokens,
        )
        reply, _progress = await self._ask_patiently(request, is_shown=False)
        if not text_of(reply.content):
            raise TurnFailed("too-long")
        return text_of(reply.content)

    def _notice(self, code: str, **about: str) -> None:
        self._lease.emit("notice", notice(code, **about))


def _traced_progress(progress: ReplyProgress) -> dict[str, Any]:
    """Describe for a span who answered, and the tokens. The conventions count cached ones as input."""
    usage = progress.usage
    return {
        "gen_ai.provider.name": progress.answered_by and tracing.provider_name(progress.answered_by[0]),
        "gen_ai.response.model": progress.response_model,
        "gen_ai.usage.input_tokens": usage.total - usage.output_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _traced_message(role: str, content: list[Block]) -> dict[str, Any]:
    """Describe a message for a span, by its text alone. Calls and results have their own spans."""
    return {"role": role, "parts": [{"type": "text", "content": text_of(content)}]}
