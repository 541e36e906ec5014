"""How admin's lists of calls are paged, filtered and searched. None of it reads the whole table."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from typing import TYPE_CHECKING, Any

from django import forms
from django.contrib.admin import ChoicesFieldListFilter, SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import build_q_object_from_lookup_parameters
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.core.paginator import Page, Paginator
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import connections
from django.db.models import Case, Lookup, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Coalesce, Greatest
from django.db.models.lookups import IContains, StartsWith
from django.forms.utils import from_current_timezone
from django.utils import timezone
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _

from kizuna_tools.calls.fields import JSONTextField
from kizuna_tools.extras import lazy_module
from kizuna_tools.models import STATES, Approval, ToolCall, in_states, unindexed
from kizuna_tools.types import OPEN_STATES, WITHDRAWALS, State

# Imported on first use, for the reason that `options.py` gives.
if TYPE_CHECKING:
    from kizuna_tools.calls import lists
    from kizuna_tools.pages import context
else:
    lists = lazy_module("kizuna_tools.calls.lists")
    context = lazy_module("kizuna_tools.pages.context")

RECENT_APPROVALS = 250
MAX_LINKS = 8

_USERNAME = get_user_model().USERNAME_FIELD
ASKER, ANSWERER = f"user__{_USERNAME}", f"answered_by__{_USERNAME}"

_ID_START = re.compile(r"[0-9a-f]{6,32}")

_LAPSING: dict[str, tuple[State, ...]] = {State.EXPIRED: OPEN_STATES, State.UNKNOWN: (State.RUNNING,)}
"""For each state that a deadline leads to, those that an overdue row may still be stored in."""


class CallList(ChangeList):
    """A list of calls, each with the `row` that its columns show."""

    def get_results(self, request: Any) -> None:
        calls = self.queryset
        if self._is_queue():
            self.queryset = lists.one_for_each_batch(calls)
        super().get_results(request)
        if not (self.query or self.has_active_filters):
            # Or the search bar offers to "Show all" when nothing is left out.
            self.full_result_count = self.result_count
        self.result_list = context.for_lists(self.result_list, request.user)
        if self._is_queue():
            lists.note_members(self.result_list, calls)
        for record in self.result_list:
            record.row = context.Row.of(record, request.user)

    def url_for_result(self, result: Any) -> str:
        return self.model_admin.page_url(result.row.slug)  # type: ignore[attr-defined,no-any-return]

    def _is_queue(self) -> bool:
        """Whether a batch is one entry. A search, a filter and the history find single calls."""
        is_whole = self.get_filters_params() in ({}, {"show": ["waiting"]}, {"show": ["recent"]})
        return is_whole and not self.query and issubclass(self.model, Approval)


class BoundedPaginator(Paginator):
    """Counts only up to `reach`, a little past the page that is asked for, so a long table costs no more.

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
        """Show the last page in place of one past it, which answering a page's last calls leads to."""
        return super().validate_number(min(number, self.num_pages) if isinstance(number, int) else number)


class MoreThan(int):
    """A count that was stopped. It prints as "250+"."""

    def __str__(self) -> str:
        return f"{self - 1}+"


# Filters


class ShowFilter(SimpleListFilter):
    """Chooses how far back the queue goes. It shows what waits, until it is searched or filtered."""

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
        if self.value() == "all":
            return queryset.filter(lists.approvals_of(request).condition)
        return queryset.filter(
            lists.recent(request, RECENT_APPROVALS) if self.value() == "recent" else lists.waiting()
        )


class StateFilter(SimpleListFilter):
    """Filters by the state that a call is shown in. An overdue one has expired, even before a sweep."""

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
    """Filter by a condition, and keep SQLite from taking its index in place of a rare state's."""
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
    columns: tuple[str, ...] = ()
    """Their most recent values are offered as links."""

    def has_output(self) -> bool:
        return True

    def lookups(self, request: Any, model_admin: Any) -> list[tuple[str, str]]:
        if not self.columns:
            return []
        recent = model_admin.get_recent(request).values_list(*self.columns)
        distinct = list(dict.fromkeys(str(value) for row in recent for value in row if value))
        return [(value, value) for value in sorted(distinct[:MAX_LINKS])]

    def choices(self, changelist: Any) -> Iterator[Any]:
        self.other_parameters = [pair for pair in changelist.params.items() if pair[0] != self.parameter_name]
        return super().choices(changelist)

    def queryset(self, request: Any, queryset: QuerySet) -> QuerySet:
        if not self.value():
            return queryset
        try:
            condition = self.condition(self.field.clean(self.value()))
            # The state's index has the dates too.
            return _narrowed(request, queryset, condition) if self.columns else queryset.filter(condition)
        except (forms.ValidationError, ValueError) as error:
            raise IncorrectLookupParameters(error) from None

    def condition(self, value: Any) -> Q:
        return Q((self.columns[0], value))


class ToolFilter(InputFilter):
    title = _("tool")
    parameter_name = "tool"
    columns = ("key",)


class AnsweredByFilter(InputFilter):
    title = _("answered by")
    parameter_name = "answered_by"
    columns = (ANSWERER, "deleted_answerer")

    def condition(self, value: str) -> Q:
        # Given the key and not a join, the database knows whether this person has answered few calls or many.
        users = get_user_model()._default_manager.filter(**{_USERNAME: value})
        return Q(answered_by__in=list(users.values_list("pk", flat=True))) | lists.answered_by_deleted(value)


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


# Search


@JSONTextField.register_lookup
class HasText(Lookup):
    """`icontains` for text inside JSON, where `é` is stored as `\\u00e9` and so has no case."""

    lookup_name = "has_text"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        cases = {self.rhs, self.rhs.lower(), self.rhs.upper(), self.rhs.title()}
        texts = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
        escaped = sorted({json.dumps(text)[1:-1].lower() for text in texts})
        parts = [compiler.compile(IContains(self.lhs, Value(text, TextField()))) for text in escaped]
        return f"({' OR '.join(sql for sql, _params in parts)})", tuple(
            p for _sql, params in parts for p in params
        )


def readable_question(own: Q) -> Case:
    """Give the question that a search may look in, or else the title. `own` selects the person's own calls.

    Someone else's question may name an object, which a search would give away a guess at a time.
    """
    names_nothing = Q(preview__isnull=True) | Q(StartsWith(Case(default="preview"), Value('{"subject": "",')))
    return Case(When(own | names_nothing, then="confirm"), default="title", output_field=TextField())


def indexed_matches(term: str, search_fields: Collection[str]) -> Iterator[Q]:
    """Yield the ways in which a whole term may match a search field that has an index."""
    for name in {"key", "thread_id"}.intersection(search_fields):
        yield Q((name, term))
    if "^id" in search_fields and _ID_START.fullmatch(start := term.replace("-", "").lower()):
        yield Q(pk__range=(start.ljust(32, "0"), start.ljust(32, "f")))
    user = None
    with suppress(ValidationError, ValueError):
        user = get_user_model()._default_manager.filter(**{_USERNAME: term}).first()
    if user and ASKER in search_fields:
        yield Q(user=user)
    if user and ANSWERER in search_fields:
        yield Q(answered_by=user)
    if "deleted_answerer" in search_fields:
        yield lists.answered_by_deleted(term)
