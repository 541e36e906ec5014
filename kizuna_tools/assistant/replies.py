"""Ask the model for its next reply, pass it on as it arrives, and keep as much of it as is valid."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any
from uuid import uuid4

from django.utils.translation import gettext as _

from kizuna_tools import tracing
from kizuna_tools.assistant import attachments, prompts
from kizuna_tools.assistant.auth import Principal
from kizuna_tools.assistant.exceptions import HandedOver, Stopped, TurnFailed
from kizuna_tools.assistant.history import History, summarize
from kizuna_tools.assistant.providers import (
    Block,
    ModelError,
    ModelReply,
    ModelRequest,
    Progress,
    Provider,
    StopReason,
    estimate_tokens,
    text_block,
)
from kizuna_tools.assistant.store.leases import Lease
from kizuna_tools.assistant.store.messages import text_of
from kizuna_tools.assistant.usage.ledger import Meter
from kizuna_tools.conf import duration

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
            self._history, self._is_prepared = prompts.update(self._lease, principal, self._provider), True
        return ModelRequest(
            system=conversation.system,
            tools=conversation.tool_list.tools if conversation.tool_list else [],
            messages=attachments.load_into(self._history.for_model(), conversation),
            max_tokens=principal.assistant.max_tokens,
        )

    async def _reply(self, request: ModelRequest) -> list[Block]:
        lease, began = self._lease, self._lease.seq
        progress = Progress(partial(self._pass_on, "delta"), partial(self._pass_on, "thinking"))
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

    def _keep_text(self, progress: Progress) -> None:
        """The person has read it, so the model should know it too."""
        if text := progress.text.strip():
            self._lease.add_message("assistant", [text_block(text)])

    async def _ask(self, request: ModelRequest, progress: Progress) -> ModelReply:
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

    async def _traced(self, request: ModelRequest, progress: Progress) -> ModelReply:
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

    async def _watch(self, asking: asyncio.Task[ModelReply], progress: Progress) -> None:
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
        reply = await self._ask(request, Progress())
        if reply.stop_reason in (StopReason.REFUSED, StopReason.TOO_LONG) or not text_of(reply.content):
            raise TurnFailed("too-long")
        return text_of(reply.content)

    def _notice(self, code: str, message: str) -> None:
        self._lease.emit("notice", {"code": code, "message": message})


def _said(role: str, content: list[Block]) -> dict[str, Any]:
    """Text alone. Calls and results are on their own spans, with their secrets hidden."""
    return {"role": role, "parts": [{"type": "text", "content": text_of(content)}]}
