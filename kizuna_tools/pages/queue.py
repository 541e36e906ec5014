"""One person's approvals, those that wait first. `Row.section` names the three parts."""

from typing import Any

from django.db.models import Q, QuerySet, Value
from django.utils import timezone

from kizuna_tools.calls import access, records
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.lists import Section, Source
from kizuna_tools.values.calls import WAITING_STATES, State


def waiting_for(request: Any) -> QuerySet:
    # The states lead the database to the calls that wait, and away from all that this person ever asked.
    return access.answerable(request).filter(state__in=(State.NEEDS_APPROVAL, State.APPROVED))


def queue_of(request: Any) -> list[Section]:
    """What waits for this person, what they asked or approved that waits for another, and the rest."""
    if (user := records.storable(request.user)) is None:
        return []
    calls = ToolCall.objects.latest_state()
    waits = Q(state__in=WAITING_STATES, expires_at__gt=timezone.now())
    involved = Q(user=user) | Q(answered_by=user)
    for_them = Q(user=user) & (Q(state=State.NEEDS_APPROVAL, approvers="") | Q(state=State.APPROVED))
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    gated = calls.filter(gated=Value(True))
    return [
        [Source(waiting_for(request).using(calls.db), is_few=True)],
        [Source(calls.filter(waits), Q(gated=True) & involved & ~for_them, is_few=True)],
        [Source(gated.filter(user=user), ~waits), Source(gated.filter(answered_by=user), ~waits)],
    ]
