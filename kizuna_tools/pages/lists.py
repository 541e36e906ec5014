"""Pages of calls that cost the same however many calls there are: nothing counts the table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from django.db.models import Q, QuerySet
from django.utils import timezone

from kizuna_tools.calls import access
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.rows import COLUMNS
from kizuna_tools.values.calls import State

MAX_PAGE = 1_000_000


def approvals_of(request: Any) -> QuerySet:
    return access.visible(request).filter(gated=True)


def waiting_first(records: QuerySet, viewer: Any) -> list[QuerySet]:
    """What the viewer can answer, what else still waits, and the rest. See `Row.section`."""
    live = Q(waiting=True, expires_at__gt=timezone.now())
    theirs = Q(state=State.NEEDS_APPROVAL) & (~Q(user=viewer) | Q(approvers=""))
    # Only the person who asked or answered sees a call after that, which lets the database use their indexes.
    involved = records.filter(Q(user=viewer) | Q(answered_by=viewer))
    return [records.filter(live & theirs), involved.filter(live).exclude(theirs), involved.exclude(live)]


@dataclass(frozen=True)
class Pages:
    first: int
    last: int
    previous: int | None
    next: int | None


@dataclass(frozen=True)
class Window:
    records: list[ToolCall]
    pages: Pages

    @classmethod
    def over(cls, sections: Sequence[QuerySet], number: int, size: int) -> Self:
        """One page of the sections laid end to end, each newest first."""
        if not 1 <= number <= MAX_PAGE:
            raise ValueError(f"There is no page {number}.")
        start = skip = (number - 1) * size
        found: list[ToolCall] = []
        for section in sections:
            newest = section.order_by("-created_at", "-pk").select_related("user", "answered_by")
            found += newest.only(*COLUMNS)[skip : skip + size + 1]
            if skip and section is not sections[-1]:
                skip -= section.order_by()[:skip].count()
        following = number + 1 if len(found) > size else None
        return cls(found[:size], Pages(start + 1, start + len(found[:size]), number - 1 or None, following))
