"""The filters beside a list of calls. None of them reads the whole table for its choices."""

from collections.abc import Iterator
from datetime import date, datetime, time
from typing import Any

from django import forms
from django.contrib.admin import ChoicesFieldListFilter, SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import build_q_object_from_lookup_parameters
from django.contrib.auth import get_user_model
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import connections
from django.db.models import Q, QuerySet
from django.forms.utils import from_current_timezone
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.models import STATES, ToolCall, in_states, unindexed
from kizuna_tools.values.calls import OPEN_STATES, State
from kizuna_tools.values.history import WITHDRAWALS

RECENT_APPROVALS = 250
MAX_LINKS = 8

_LAPSING: dict[str, tuple[State, ...]] = {State.EXPIRED: OPEN_STATES, State.UNKNOWN: (State.RUNNING,)}
"""For each state that a deadline leads to, those that an overdue row may still be stored in."""


class ShowFilter(SimpleListFilter):
    """The queue shows what waits, until it is searched or filtered."""

    title = _("age")
    parameter_name = "show"

    def __init__(self, request: Any, *args: Any) -> None:
        super().__init__(request, *args)
        is_narrowed = any(value for name, value in request.GET.items() if name not in ("p", "o", "e", "all"))
        self._default = "recent" if is_narrowed else "waiting"

    def value(self) -> str:
        return super().value() or self._default

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, Any]]:
        return [("waiting", _("Waiting")), ("recent", _("Waiting and recent")), ("all", _("All"))]

    def choices(self, changelist: Any) -> Iterator[Any]:
        _all, *choices = super().choices(changelist)
        yield from choices

    def queryset(self, request: Any, queryset: QuerySet) -> QuerySet:
        from kizuna_tools.pages import queue

        if self.value() == "all":
            return queryset.filter(queue.approvals_of(request).condition)
        return queryset.filter(
            queue.recent(request, RECENT_APPROVALS) if self.value() == "recent" else queue.waiting()
        )


class StateFilter(SimpleListFilter):
    """By the state that a row is shown in: an overdue call has expired, whether or not it has been swept."""

    title = _("state")
    parameter_name = "state"

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, Any]]:
        return [*STATES, ("withdrawn", _("Withdrawn"))]

    def queryset(self, request: Any, queryset: QuerySet) -> QuerySet:
        state, now = self.value(), timezone.now()
        if not state:
            return queryset
        if state in (State.DECLINED, "withdrawn"):
            withdrawn = Q(reason_code__in=WITHDRAWALS)
            return queryset.filter(withdrawn if state == "withdrawn" else ~withdrawn, state=State.DECLINED)
        if state not in set(State):
            raise IncorrectLookupParameters(state)
        if not State(state).is_settled:
            return queryset.filter(state=state, expires_at__gt=now)
        lapsing = _LAPSING.get(state, ())
        overdue = Q(state__in=lapsing, expires_at__lte=now)
        # Ordered, so that PostgreSQL stops at the index's first entry.
        if not ToolCall.objects.filter(overdue).order_by("state", "expires_at").values("state")[:1]:
            return queryset.filter(in_states(state))
        began = Q(state=State.RUNNING, started_at__isnull=False)
        shown = Q(state=state) | (overdue & (began if state == State.UNKNOWN else ~began))
        request.kizuna_states = (state, *lapsing)  # for the paginator
        return queryset.filter(in_states(state, *lapsing), unindexed(shown))


def _narrowed(request: Any, queryset: QuerySet, condition: Q) -> QuerySet:
    """Beside a rare state, SQLite has to be kept from taking this condition's index and not the state's."""
    is_rare = request.GET.get(StateFilter.parameter_name) not in (None, "", State.DONE)
    on_sqlite = connections[queryset.db].vendor == "sqlite"
    return queryset.filter(unindexed(condition) if is_rare and on_sqlite and condition else condition)


class EntryPointFilter(ChoicesFieldListFilter):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.title = _("entry point")

    def queryset(self, request: Any, queryset: QuerySet) -> QuerySet:
        chosen: Any = self.used_parameters
        try:
            return _narrowed(request, queryset, build_q_object_from_lookup_parameters(chosen))
        except ValueError as error:
            raise IncorrectLookupParameters(error) from None


class InputFilter(SimpleListFilter):
    """A filter with a box to type in, since it has too many values to list."""

    template = "kizuna_tools/admin/input_filter.html"
    parameter_name: str
    field: forms.Field = forms.CharField(max_length=255)
    input_type = "search"
    column = ""
    """Its most recent values are offered as links."""

    def has_output(self) -> bool:
        return True

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        values = model_admin.get_recent(request).values_list(self.column, flat=True) if self.column else ()
        return [
            (value, value) for value in sorted([*dict.fromkeys(map(str, filter(None, values)))][:MAX_LINKS])
        ]

    def choices(self, changelist: Any) -> Iterator[Any]:
        self.other_parameters = [pair for pair in changelist.params.items() if pair[0] != self.parameter_name]
        return super().choices(changelist)

    def queryset(self, request: Any, queryset: QuerySet) -> QuerySet:
        if not self.value():
            return queryset
        try:
            condition = self.condition(self.field.clean(self.value()))
            # The state's index has the dates too.
            return _narrowed(request, queryset, condition) if self.column else queryset.filter(condition)
        except (forms.ValidationError, ValueError) as error:
            raise IncorrectLookupParameters(error) from None

    def condition(self, value: Any) -> Q:
        return Q((self.column, value))


class ToolFilter(InputFilter):
    title = _("tool")
    parameter_name = "tool"
    column = "key"


class AnsweredByFilter(InputFilter):
    title = _("answered by")
    parameter_name = "answered_by"
    column = f"answered_by__{get_user_model().USERNAME_FIELD}"

    def condition(self, value: str) -> Q:
        # Given the key and not a join, the database knows whether this person has answered few calls or many.
        users = get_user_model()._default_manager.filter(**{get_user_model().USERNAME_FIELD: value})
        return Q(answered_by__in=list(users.values_list("pk", flat=True)))


class SinceFilter(InputFilter):
    title = _("asked on or after")
    parameter_name = "since"
    input_type = "date"
    # A day at either end of the calendar has no equal in UTC.
    field = forms.DateField(
        validators=[MinValueValidator(date(1970, 1, 2)), MaxValueValidator(date(2999, 12, 31))]
    )

    def condition(self, value: date) -> Q:
        return Q(created_at__gte=from_current_timezone(datetime.combine(value, time.min)))


class UntilFilter(SinceFilter):
    title = _("asked on or before")
    parameter_name = "until"

    def condition(self, value: date) -> Q:
        return Q(created_at__lte=from_current_timezone(datetime.combine(value, time.max)))
