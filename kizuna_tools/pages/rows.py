"""A call as one line of a list. Templates are given these and never a record, which has sealed columns."""

from dataclasses import dataclass
from typing import Any, Self

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools.models import STATES, ToolCall
from kizuna_tools.pages.text import Moment, elapsed, moment, readable
from kizuna_tools.values.calls import OPEN_STATES, WAITING_STATES, State

COLUMNS = (
    *("state", "user", "key", "title", "door", "gated", "approvers", "confirm", "status", "answered_by"),
    *("created_at", "answered_at", "started_at", "ended_at", "expires_at"),
)
"""All that a list reads."""


def state_now(record: ToolCall) -> State:
    """The state that `states.apply_deadline` would give, without a write for each row of a list."""
    if record.expires_at is None or record.expires_at > timezone.now():
        return State(record.state)
    return State.UNKNOWN if record.state == State.RUNNING and record.started_at else State.EXPIRED


def in_state(state: State) -> Q:
    """The rows for which `state_now` gives this."""
    now = timezone.now()
    if not state.is_settled:
        return Q(state=state, expires_at__gt=now)
    lapsing = {
        State.UNKNOWN: Q(state=State.RUNNING, started_at__isnull=False),
        State.EXPIRED: Q(state=State.RUNNING, started_at=None) | Q(state__in=WAITING_STATES),
    }
    return Q(state=state) | (lapsing[state] & Q(expires_at__lte=now)) if state in lapsing else Q(state=state)


def stored_as(state: State) -> tuple[State, ...]:
    """The states that the rows of `in_state` may have in the database."""
    return {State.UNKNOWN: (state, State.RUNNING), State.EXPIRED: (state, *OPEN_STATES)}.get(state, (state,))


@dataclass(frozen=True)
class Row:
    id: str
    question: str
    title: str
    key: str
    state: State
    state_label: str
    status: int | None
    is_own: bool
    waits_for_viewer: bool
    """Meaningful only for a row out of `queue_of`."""
    asked_by: str
    asked_through: str
    asked: Moment
    answered_by: str
    answered: Moment | None
    expires: Moment | None
    took: str

    @classmethod
    def of(cls, record: ToolCall, viewer: Any) -> Self:
        state, is_own = state_now(record), record.is_by(viewer)
        return cls(
            id=str(record.pk),
            question=readable(record),
            title=record.title,
            key=record.key,
            state=state,
            state_label=str(dict(STATES)[state]),
            status=record.status,
            is_own=is_own,
            waits_for_viewer=(state is State.NEEDS_APPROVAL and not (is_own and record.approvers))
            or (state is State.APPROVED and is_own),
            asked_by=_name(record.user, _("a deleted account") if record.gated else _("no account")),
            asked_through=record.get_door_display(),
            asked=Moment(record.created_at),
            answered_by=_name(record.answered_by, _("a deleted account") if record.answered_at else ""),
            answered=moment(record.answered_at),
            expires=moment(record.expires_at if state.is_waiting else None),
            took=elapsed(record.started_at, record.ended_at if state is not State.UNKNOWN else None),
        )

    @property
    def section(self) -> str:
        if self.waits_for_viewer:
            return _("Waiting for you")
        return _("Still waiting") if self.state.is_waiting else _("Earlier")


def _name(user: Any, otherwise: str) -> str:
    return str(user.get_username()) if user else otherwise
