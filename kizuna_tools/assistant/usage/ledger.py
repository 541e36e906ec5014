"""Count each request to a model, and hold a person to their tokens for the day."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from time import monotonic
from typing import Any

from django.db import DatabaseError
from django.db.models import F, Q, Sum
from django.utils import timezone
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools import tenants, threads
from kizuna_tools.assistant.providers import (
    ModelError,
    ModelReply,
    ModelRequest,
    Progress,
    Provider,
    Usage,
    estimate_tokens,
)
from kizuna_tools.assistant.usage.models import TOKEN_FIELDS, DailyUsage
from kizuna_tools.calls.accounts import account_of, external_id_of

logger = logging.getLogger("kizuna_tools")

_POLL_SECONDS = 0.05

_in_flight: dict[object, tuple[Hashable, int]] = {}
"""This process's requests that are under a budget, oldest first: whose each is, and the most it may cost."""


@dataclass(frozen=True)
class Meter:
    """One person's use of one assistant, in one tenant."""

    assistant: str
    owner_id: Any
    external_id: str
    tenant: str | None
    budget: int | None = field(compare=False)

    @classmethod
    def of(cls, assistant: Any, request: Any) -> "Meter":
        """Calls the project's functions, so it is not for an event loop."""
        budget, owner = assistant.token_budget, account_of(request.user)
        return cls(
            assistant=assistant.name,
            owner_id=owner.pk if owner else None,
            external_id=external_id_of(request.user),
            tenant=tenants.tenant_of(request),
            budget=budget(request) if callable(budget) else budget,
        )

    def check(self) -> None:
        """Raise `Throttled` if today's budget is spent."""
        if self.budget is not None and self.spent_today() >= self.budget:
            midnight = datetime.combine(today() + timedelta(days=1), time(), timezone.get_default_timezone())
            wait = (midnight - timezone.now().astimezone(UTC)).total_seconds()
            raise Throttled(wait, _("You have used as much of the assistant as you may today."))

    async def ask(self, provider: Provider, request: ModelRequest, progress: Progress) -> ModelReply:
        """`provider.ask`, within the budget. A reply that fails or is stopped is counted as well."""
        with self._take_place(request) as place:
            if self.budget is not None:
                await self._wait_for_room(place, self.budget)
                progress.heard_at = monotonic()
            try:
                return await provider.ask(request, progress)
            finally:
                if progress.usage.total:
                    counting = threads.submit(partial(self.record, provider, progress.usage), quick=True)
                    await asyncio.shield(asyncio.wrap_future(counting))

    def spent_today(self) -> int:
        person = {"owner_id": self.owner_id, "external_id": self.external_id, "assistant": self.assistant}
        in_tenant = Q() if self.tenant is None else Q(tenant=self.tenant) | Q(tenant__isnull=True)
        rows = DailyUsage.objects.filter(in_tenant, day=today(), **person)
        return sum(rows.aggregate(*(Sum(name, default=0) for name in TOKEN_FIELDS)).values())

    def record(self, provider: Provider, usage: Usage) -> None:
        columns = {
            "day": today(),
            "owner_id": self.owner_id,
            "external_id": self.external_id,
            "tenant": self.tenant,
            "assistant": self.assistant,
            "provider": provider.name[:100],
            "model": provider.model[:255],
        }
        digest = hashlib.sha256(json.dumps(columns, default=str).encode()).hexdigest()
        row = DailyUsage.objects.filter(pk=digest)
        more = {name: F(name) + count for name, count in {"requests": 1, **asdict(usage)}.items()}
        try:
            if not row.update(**more):
                DailyUsage.objects.bulk_create([DailyUsage(digest, **columns)], ignore_conflicts=True)
                row.update(**more)
        except DatabaseError:  # The reply has been paid for, so it is not thrown away.
            logger.exception("%s of %s was not counted.", usage, provider.model)

    @contextmanager
    def _take_place(self, request: ModelRequest) -> Iterator[object]:
        place = object()
        if self.budget is not None:
            _in_flight[place] = self, estimate_tokens(vars(request)) + request.max_tokens
        try:
            yield place
        finally:
            _in_flight.pop(place, None)

    async def _wait_for_room(self, place: object, budget: int) -> None:
        """Near the end of a budget, a person's chats ask one by one, so that only one reply can pass it."""
        while True:
            # In this order, a reply that ends in between is counted twice rather than not at all.
            ahead = self._ahead_of(place)
            spent = await threads.off_loop(self.spent_today, quick=True)
            if spent >= budget:
                raise ModelError("over-budget")
            if spent + ahead < budget:
                return
            while self._ahead_of(place) == ahead:
                await asyncio.sleep(_POLL_SECONDS)

    def _ahead_of(self, place: object) -> int:
        places = _in_flight.copy()  # Another event loop may change it.
        earlier = list(places.values())[: list(places).index(place)]
        return sum(tokens for meter, tokens in earlier if meter == self)


def today() -> date:
    """In the project's time zone. In a person's own, they could begin a new day at will."""
    return timezone.now().astimezone(timezone.get_default_timezone()).date()
