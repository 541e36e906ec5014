"""Pages of calls that cost the same however many calls there are.

Nothing is counted and nothing is skipped over: each query walks one index, from where the last page ended.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from django.core import signing
from django.db.models import Case, Q, QuerySet, When
from django.db.models.functions import Coalesce

from kizuna_tools.models import ToolCall
from kizuna_tools.pages.rows import COLUMNS

MAX_SEARCHED = 2000
"""How many calls a condition that no index answers is tried on, unless the person asks for all."""

_SALT = "kizuna_tools.page"
_NEWEST = ("-created_at", "-pk")


@dataclass(frozen=True)
class Source:
    records: QuerySet
    """Chosen by one index."""
    condition: Q | None = None
    """Tried row by row."""
    is_few: bool = False
    """Whether the index gives few enough to sort. Otherwise it gives them newest first."""
    reach: int | None = None
    """How many rows the condition is tried on."""

    def read(self, after: Q, count: int) -> tuple[list[ToolCall], bool]:
        """The newest rows, and whether older ones that might fit were left unread."""
        records, edge = self.records, None
        if self.is_few:
            # An expression, so that the database does not walk an index in date order to save the sort.
            records = records.filter(_unindexed(after)).order_by(
                Coalesce("created_at", "updated_at").desc(), "-pk"
            )
        else:
            records = records.filter(after).order_by(*_NEWEST)
            if self.reach and (edge := records.values_list("created_at", flat=True)[self.reach :].first()):
                records = records.filter(created_at__gte=edge)
        records = records.filter(_unindexed(self.condition)).select_related("user", "answered_by")
        found = list(records.only(*COLUMNS)[:count])
        return found, edge is not None and len(found) < count


Section = Sequence[Source]
"""Sources whose rows are listed together, newest first."""


@dataclass(frozen=True)
class Page:
    records: list[ToolCall]
    is_first: bool
    next: str | None
    """The cursor of the page after this one."""
    is_partial: bool
    """Whether a search stopped before it reached the oldest calls."""

    @classmethod
    def of(cls, sections: Sequence[Section], cursor: str, size: int) -> Self:
        """One page of the sections laid end to end. A cursor that is not ours gives the first."""
        start, after = _place(cursor)
        found: list[tuple[int, ToolCall]] = []
        is_partial = False
        for number, section in list(enumerate(sections))[start:]:
            reads = [source.read(after if number == start else Q(), size + 1) for source in section]
            is_partial |= len(found) <= size and any(stopped for _, stopped in reads)
            records = {record for records, _ in reads for record in records}
            found += [(number, r) for r in sorted(records, key=lambda r: (r.created_at, r.pk), reverse=True)]
        following = _cursor(*found[size - 1]) if len(found) > size else None
        return cls([record for _, record in found[:size]], not after, following, is_partial)


def _unindexed(condition: Q | None) -> Case | Q:
    """Given a choice of indexes, a database may take one that holds most of the table."""
    return Case(When(condition, then=True), default=False) if condition else Q()


def _cursor(section: int, record: ToolCall) -> str:
    return signing.Signer(salt=_SALT).sign_object([section, record.created_at.isoformat(), record.pk.hex])


def _place(cursor: str) -> tuple[int, Q]:
    try:
        section, created_at, pk = signing.Signer(salt=_SALT).unsign_object(cursor)
    except signing.BadSignature:
        return 0, Q()
    return section, Q(created_at__lte=created_at) & ~Q(created_at=created_at, pk__gte=pk)
