"""Paging whose cost does not grow with the table."""

from typing import Any

from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.utils.functional import cached_property

COUNTED_AHEAD = 250


class MoreThan(int):
    """A count that was stopped. It prints as "250+"."""

    def __str__(self) -> str:
        return f"{self - 1}+"


class BoundedPaginator(Paginator):
    """Counts only a little past the page that is asked for, so a long table costs no more."""

    def __init__(self, object_list: QuerySet, per_page: int, *args: Any, reach: int, **kwargs: Any) -> None:
        super().__init__(object_list, per_page, *args, **kwargs)
        self._rows, self._reach = object_list, reach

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
