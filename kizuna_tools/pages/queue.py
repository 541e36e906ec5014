"""One person's approvals, for the list of them on the pages and in admin."""

from typing import Any

from django.db.models import Case, Q, QuerySet, Value, When
from django.utils import timezone

from kizuna_tools.calls import access
from kizuna_tools.calls.accounts import account_of
from kizuna_tools.models import Approval, ToolCall
from kizuna_tools.values.calls import WAITING_STATES, State


def approvals_of(request: Any) -> access.Selection:
    """The gated calls that this person asked, answered or may answer. It is worked out once for a request."""
    if "_kizuna_approvals" not in vars(request):
        rows = Approval.objects.filter(gated=True).order_by("expires_at", "pk")
        request._kizuna_approvals = access.visible(request, rows)
    selection: access.Selection = request._kizuna_approvals
    return selection


def waiting() -> Q:
    return Q(state__in=WAITING_STATES, expires_at__gt=timezone.now())


def recent(request: Any, count: int) -> Q:
    """Whatever waits, and the last `count` approvals that this person asked for and that they answered."""
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = ToolCall.objects.filter(access.within_reach(request), gated=Value(True)).order_by(
        "-created_at", "-pk"
    )
    account = account_of(request.user)
    own = [access.asked_by(request.user), *([Q(answered_by=account)] if account else [])]
    return waiting() | Q(
        pk__in=[pk for each in own for pk in rows.filter(each).values_list("pk", flat=True)[:count]]
    )


def most_urgent_first(request: Any, rows: QuerySet) -> QuerySet:
    """What waits for this person and then what waits for another, soonest to expire first. Then the rest."""
    waits = Q(waiting=True, expires_at__gt=timezone.now())
    section = Case(When(waits & _is_their_turn(request), then=0), When(waits, then=1), default=2)
    return rows.order_by(section, Case(When(waits, then="expires_at")), "-created_at", "-pk")


def count_for_viewer(request: Any) -> int:
    """How many calls wait for this person's answer."""
    count: int = approvals_of(request).rows.filter(waiting(), _is_their_turn(request)).count()
    return count


def _is_their_turn(request: Any) -> Q:
    own = access.asked_by(request.user)
    return (Q(state=State.NEEDS_APPROVAL) & (Q(approvers="") | ~own)) | (Q(state=State.APPROVED) & own)
