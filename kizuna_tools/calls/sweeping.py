"""Housekeeping that readers would otherwise do late, or never."""

from collections import Counter
from dataclasses import dataclass

from django.db.models import Q
from django.dispatch import Signal
from django.utils import timezone

from kizuna_tools.calls import states
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import OPEN_STATES, State

_BATCH = 500

swept = Signal()
"""Sent after a sweep, so that the layers above can tidy up too."""


@dataclass(frozen=True)
class Swept:
    expired: int
    unknown: int
    wiped: int
    pruned: int


def sweep() -> Swept:
    now = timezone.now()
    ended: Counter[str] = Counter()
    overdue = ToolCall.objects.filter(state__in=OPEN_STATES, expires_at__lte=now)
    while batch := list(overdue[:_BATCH]):
        ended.update(states.apply_deadline(record).state for record in batch)

    # A row's credentials go when it ends. Its unredacted outcome is kept a while, for a model to collect.
    uncollected = Q(ended_at__lt=now - conf.EXPIRES_IN) & (
        ~Q(sealed_outcome="") | Q(repeat_key__isnull=False)
    )
    wiped = states.forget(uncollected, sealed_outcome="", repeat_key=None)

    pruned = 0
    if conf.RETENTION is not None:
        cutoff = now - conf.RETENTION
        pruned = states.delete(ToolCall.objects.filter(created_at__lt=cutoff, ended_at__lt=cutoff))

    swept.send_robust(ToolCall)
    return Swept(ended[State.EXPIRED], ended[State.UNKNOWN], wiped, pruned)
