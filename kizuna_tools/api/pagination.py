"""Pages of the calls that a person may see, newest first."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

from django.core import signing
from django.db.models import Q, QuerySet
from rest_framework.request import Request
from rest_framework.utils.urls import replace_query_param

from kizuna_tools.calls import access
from kizuna_tools.models import ToolCall
from kizuna_tools.values.problems import Refusal

PAGE_SIZE = 50

_SALT = "kizuna_tools.cursor"


@dataclass(frozen=True)
class Page:
    """It is short, although more follow, if `approvers` functions have used up their budget."""

    records: list[ToolCall]
    next: str | None
    previous: str | None

    @classmethod
    def of(cls, request: Request, rows: QuerySet, *, are_few: bool = False) -> Self:
        """`are_few` says that `rows` are sooner read through than the person's own calls are."""
        start, backwards = _read_cursor(request)
        rows = rows.order_by(*(("created_at", "pk") if backwards else ("-created_at", "-pk")))
        selection = access.visible(request, rows.filter(_from(start, backwards)) if start else rows)
        following = _place(selection.undecided) if selection.undecided else None
        decided = ~_from(following, backwards) if following else Q()
        # An index gives each ground's rows in order. Asked for together, all of them would be sorted.
        parts = [selection.rows] if are_few else map(selection.among.filter, selection.grounds)
        found = {
            row for part in parts for row in part.filter(decided).select_related("user")[: PAGE_SIZE + 1]
        }
        records = sorted(found, key=attrgetter("created_at", "pk"), reverse=not backwards)[: PAGE_SIZE + 1]
        if len(records) > PAGE_SIZE:
            following = _place(records.pop())
        onward = _link(request, following, backwards) if following else None
        back = (
            _link(request, {**start, "inclusive": not start["inclusive"]}, not backwards) if start else None
        )
        return cls(records[::-1], back, onward) if backwards else cls(records, onward, back)


def _place(record: ToolCall) -> dict[str, Any]:
    return {"at": record.created_at.isoformat(), "id": record.pk.hex, "inclusive": True}


def _from(place: dict[str, Any], backwards: bool) -> Q:
    """The rows from this place on."""
    beyond = "gt" if backwards else "lt"
    tied = {f"pk__{beyond}e" if place["inclusive"] else f"pk__{beyond}": place["id"]}
    at = place["at"]
    return Q(**{f"created_at__{beyond}e": at}) & (~Q(created_at=at) | Q(**tied))


def _link(request: Request, place: dict[str, Any], backwards: bool) -> str:
    cursor = signing.Signer(salt=_SALT).sign_object([place, backwards])
    return replace_query_param(request.build_absolute_uri(), "cursor", cursor)


def _read_cursor(request: Request) -> tuple[dict[str, Any] | None, bool]:
    if not (cursor := request.query_params.get("cursor")):
        return None, False
    try:
        place, backwards = signing.Signer(salt=_SALT).unsign_object(cursor)
    except signing.BadSignature:
        raise Refusal(400, "This “cursor” is not one from a “next” or “previous” link.") from None
    return place, backwards
