"""Paging whose cost does not grow with the table."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from django.core.paginator import Page, Paginator
from django.db.models import QuerySet, Value
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone
from django.utils.functional import cached_property

COUNTED_AHEAD = 250


class MoreThan(int):
    """A count that was stopped. It prints as "250+"."""

    def __str__(self) -> str:
        return f"{self - 1}+"


class BoundedPaginator(Paginator):
    """Counts only a little past the page that is asked for, so a long table costs no more.

    An index gives the newest rows of one state, but the rows of several would all be sorted. So if they are
    in any of `states`, a page looks no further back than it would for one of those alone.
    """

    def __init__(
        self, object_list: QuerySet, *args: Any, reach: int, states: Sequence[str] = (), **kwargs: Any
    ) -> None:
        super().__init__(object_list, *args, **kwargs)
        self._rows, self._reach, self._states = object_list, reach, states

    def page(self, number: Any) -> Page:
        page = super().page(number)
        if self._states and self._rows.query.order_by[:1] == ("-created_at",):
            times, start, end = self._rows.values("created_at"), page.start_index(), page.end_index()
            long_ago = Value(timezone.now() - timedelta(days=36_500))
            edges = (Coalesce(times.filter(state=state)[end : end + 1], long_ago) for state in self._states)
            page.object_list = self._rows.filter(created_at__gte=Greatest(*edges))[max(start - 1, 0) : end]
        return page

    @cached_property
    def count(self) -> int:
        count = self._rows.order_by().values("pk")[: self._reach + 1].count()
        return MoreThan(count) if count > self._reach else count

    def validate_number(self, number: Any) -> int:
        """Answering the last calls of a page leaves no such page, so the one before stands in."""
        return super().validate_number(min(number, self.num_pages) if isinstance(number, int) else number)


def reach_for(page: Any, per_page: int) -> int:
    """How many rows it takes to show a page, named as in the query string, and to link to the next few."""
    number = int(page) if str(page).isdecimal() and len(str(page)) < 10 else 1
    return max(number - 1, 0) * per_page + max(COUNTED_AHEAD, per_page)
