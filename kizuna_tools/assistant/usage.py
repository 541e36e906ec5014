"""Count the tokens that each person uses, and keep them within the daily budget."""

import asyncio
import hashlib
import json
import logging
import math
import random
from dataclasses import asdict, dataclass
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from time import monotonic
from typing import Any
from uuid import UUID

from django.db import DatabaseError
from django.db.models import F, Q, QuerySet, Sum
from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools import runtime
from kizuna_tools.assistant.models import TOKEN_FIELDS, Conversation, DailyUsage
from kizuna_tools.assistant.providers import (
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    Usage,
    estimate_tokens,
)
from kizuna_tools.assistant.providers.base import CHARS_PER_TOKEN
from kizuna_tools.dispatch import tenants

logger = logging.getLogger("kizuna_tools")

_POLL_SECONDS = (0.05, 0.4)
_LEAST_RESERVED = 10_000
"""Providers and gateways add text of their own, which can be most of a short request."""


@dataclass(frozen=True)
class Meter:
    """One person's use of one assistant, in one tenant, as one of their conversations sees it."""

    conversation_id: UUID
    assistant: str
    owner_id: Any
    external_id: str
    tenant: str | None
    budget: int | None

    @classmethod
    def of(cls, assistant: Any, request: Any, conversation: Conversation) -> "Meter":
        """Make the meter for a request. This calls the project's functions, so keep it off an event loop."""
        budget = assistant.token_budget
        return cls(
            conversation_id=conversation.pk,
            assistant=conversation.assistant,
            owner_id=conversation.owner_id,
            external_id=conversation.external_id,
            tenant=tenants.tenant_of(request),
            budget=budget(request) if callable(budget) else budget,
        )

    def check(self) -> None:
        """Raise `Throttled` if today's budget is spent."""
        if self.budget is not None and self._spent_today() >= self.budget:
            midnight = datetime.combine(today() + timedelta(days=1), time(), timezone.get_default_timezone())
            wait = (midnight - timezone.now().astimezone(UTC)).total_seconds()
            raise Throttled(wait, _("You have used as much of the assistant as you may today."))

    async def ask(self, provider: Provider, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        """`provider.ask`, within the budget. A reply that fails or is stopped is counted as well.

        So is a request that the provider refuses for what it holds, though that has no tokens.
        """
        refused = False
        try:
            if self.budget is not None:
                most = _most_tokens(request, provider.context_window or self.budget)
                while not await runtime.off_loop(partial(self._reserve, most, self.budget), quick=True):
                    await asyncio.sleep(random.uniform(*_POLL_SECONDS))
                progress.heard_at = monotonic()
            return await provider.ask(request, progress)
        except ModelError as error:
            refused = error.code in ("rejected", "too-long")
            raise
        finally:
            usage = progress.usage if progress.usage.total or refused else None
            if usage or self.budget is not None:
                names = progress.answered_by or (provider.name, provider.model)
                settling = runtime.submit(partial(self._settle, *names, usage), quick=True)
                await asyncio.shield(asyncio.wrap_future(settling))

    def _reserve(self, tokens: int, budget: int) -> bool:
        """Set aside the most that a reply may cost, unless the replies in progress may use up the budget.

        So a person's chats, in whatever process, pass the budget by one reply at most. Of two that reserve
        at once, at least one sees the other when it looks again, and gives way.
        """
        if self._has_room(budget):
            Conversation.objects.filter(pk=self.conversation_id).update(reserved_tokens=tokens)
            if self._has_room(budget):
                return True
        self._release()
        return False

    def _release(self) -> None:
        Conversation.objects.filter(pk=self.conversation_id, reserved_tokens__gt=0).update(reserved_tokens=0)

    def _has_room(self, budget: int) -> bool:
        # A reservation lapses with its turn's lease, so a process that dies holds up nobody for long.
        others = self._own(Conversation.objects.filter(lease_until__gt=timezone.now()))
        others = others.exclude(pk=self.conversation_id)
        # In this order, a reply that ends in between is counted twice rather than not at all.
        reserved: int = others.aggregate(all=Sum("reserved_tokens", default=0))["all"]
        if (spent := self._spent_today()) >= budget:
            raise ModelError("over-budget")
        return spent + reserved < budget

    def _spent_today(self) -> int:
        rows = self._own(DailyUsage.objects.filter(day=today()))
        return sum(rows.aggregate(*(Sum(name, default=0) for name in TOKEN_FIELDS)).values())

    def _own(self, rows: QuerySet) -> QuerySet:
        person = {"owner_id": self.owner_id, "external_id": self.external_id, "assistant": self.assistant}
        in_tenant = Q() if self.tenant is None else Q(tenant=self.tenant) | Q(tenant__isnull=True)
        return rows.filter(in_tenant, **person)

    def _settle(self, provider: str, model: str, usage: Usage | None) -> None:
        try:
            if usage:
                runtime.retrying(partial(self._record, provider, model, usage), math.inf)
            if self.budget is not None:
                runtime.retrying(self._release)
        except DatabaseError:  # The reply has been paid for, so it is not thrown away.
            logger.exception("%s of %s may not have been counted.", usage, model)

    def _record(self, provider: str, model: str, usage: Usage) -> None:
        columns = {
            "day": today(),
            "owner_id": self.owner_id,
            "external_id": self.external_id,
            "tenant": self.tenant,
            "assistant": self.assistant,
            "provider": provider[:100],
            "model": model[:255],
        }
        digest = hashlib.sha256(json.dumps(columns, default=str).encode()).hexdigest()
        row = DailyUsage.objects.filter(pk=digest)
        more = {name: F(name) + count for name, count in {"requests": 1, **asdict(usage)}.items()}
        if not row.update(**more):
            DailyUsage.objects.bulk_create([DailyUsage(digest=digest, **columns)], ignore_conflicts=True)
            row.update(**more)


def _most_tokens(request: ModelRequest, window: int) -> int:
    """Return the most that a request and its reply may cost. With a PDF, only the window bounds that."""
    blocks = [block for message in request.messages for block in message["content"]]
    if any(block["type"] == "document" for block in blocks):
        return window + request.max_tokens
    # Digits and some scripts come to nearly a token for each byte.
    return max(CHARS_PER_TOKEN * estimate_tokens(vars(request)) + request.max_tokens, _LEAST_RESERVED)


def today() -> date:
    """Return the date in the project's time zone. In a person's own, they could begin a new day at will."""
    return timezone.now().astimezone(timezone.get_default_timezone()).date()
