"""How much some tools have been used lately, in one query that reads a bounded number of rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import IntegerField, QuerySet, Subquery
from django.utils import timezone

from kizuna_tools.pages.text import Moment, moment

RECENT = timedelta(days=7)
MAX_COUNTED = 1000


@dataclass(frozen=True)
class Usage:
    count: int = 0
    last: Moment | None = None

    @property
    def is_capped(self) -> bool:
        return self.count >= MAX_COUNTED


class _Count(Subquery):
    template = "(SELECT COUNT(*) FROM (%(subquery)s) counted)"
    output_field = IntegerField()


def usage_of(keys: Sequence[str], records: QuerySet) -> list[Usage]:
    since = timezone.now() - RECENT
    columns: dict[str, Any] = {}
    for number, key in enumerate(keys):
        times = records.filter(key=key).order_by("-created_at").values("created_at")
        columns[f"count{number}"] = _Count(times.filter(created_at__gte=since)[:MAX_COUNTED])
        columns[f"last{number}"] = Subquery(times[:1])
    # Any one call serves to hang the subqueries on. Without one, nothing has been used.
    found = next(iter(records.order_by().values(**columns)[:1]), {}) if keys else {}
    return [Usage(found.get(f"count{n}", 0), moment(found.get(f"last{n}"))) for n in range(len(keys))]
