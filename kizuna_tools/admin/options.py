"""The filters beside a list of calls. None of them reads the whole table for its choices."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import date, datetime, time
from importlib import import_module
from typing import Any, ClassVar

from django import forms
from django.contrib import admin, messages
from django.contrib.admin import ChoicesFieldListFilter, SimpleListFilter
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.utils import build_q_object_from_lookup_parameters
from django.contrib.admin.views.main import ALL_VAR, PAGE_VAR, ChangeList
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import connections
from django.db.models import Case, Lookup, Q, QuerySet, TextField, Value, When
from django.db.models.functions import Now
from django.db.models.lookups import IContains, StartsWith
from django.forms import CheckboxInput
from django.forms.utils import from_current_timezone
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse_lazy
from django.utils import timezone
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.views.generic import RedirectView

from kizuna_tools.calls.fields import JSONTextField
from kizuna_tools.models import STATES, ToolCall, in_states, unindexed
from kizuna_tools.pages.pagination import BoundedPaginator, reach_for
from kizuna_tools.types import OPEN_STATES, WITHDRAWALS, Refusal, State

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
        from kizuna_tools.pages import views

        if self.value() == "all":
            return queryset.filter(views.approvals_of(request).condition)
        return queryset.filter(
            views.recent(request, RECENT_APPROVALS) if self.value() == "recent" else views.waiting()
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


_USERNAME = get_user_model().USERNAME_FIELD
ASKER, ANSWERER = f"user__{_USERNAME}", f"answered_by__{_USERNAME}"

_ID_START = re.compile(r"[0-9a-f]{6,32}")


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
    """Someone else's question may name an object, which a search would give away a guess at a time."""
    names_nothing = Q(preview__isnull=True) | Q(StartsWith(Case(default="preview"), Value('{"subject": "",')))
    return Case(When(own | names_nothing, then="confirm"), default="title", output_field=TextField())


def indexed_matches(term: str, search_fields: Collection[str]) -> Iterator[Q]:
    """Ways in which the whole term might match a search field, each of which an index answers."""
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


# The three entries in admin's index.
#
# Admin imports this module while the apps are still loading. Whatever imports DRF's views, and with them the
# project's authentication and permission classes, is therefore imported on first use.


class ReadOnlyAdmin(admin.ModelAdmin):
    """Its pages run outside any transaction, where a call can be claimed. Django's change form does not."""

    def get_urls(self) -> list[URLPattern]:
        from kizuna_tools.pages.views import form_view

        site, prefix = self.admin_site, f"{self.opts.app_label}_{self.opts.model_name}"
        login_url = reverse_lazy("admin:login", current_app=site.name)
        urls = [
            path(route, form_view(site.admin_view(view), login_url), name=f"{prefix}_{name}")
            for name, (route, view) in self.get_views().items()
        ]
        short = RedirectView.as_view(pattern_name=f"{site.name}:{prefix}_change")
        return [*urls, path("<str:object_id>/", site.admin_view(short))]

    def get_views(self) -> dict[str, tuple[str, Any]]:
        """Each URL's name, route and view."""
        return {
            "changelist": ("", self.changelist_view),
            "change": ("<path:object_id>/change/", self.change_view),
        }

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def _serve(self, view: str, request: HttpRequest, extra_context: Any, **kwargs: Any) -> Any:
        module, name = view.split(".")
        page = getattr(import_module(f"kizuna_tools.admin.{module}"), name)
        return page.as_view(model_admin=self, extra_context=extra_context)(request, **kwargs)


class CallList(ChangeList):
    def get_results(self, request: Any) -> None:
        from kizuna_tools.pages.context import Row, for_lists

        super().get_results(request)
        if not (self.query or self.has_active_filters):
            # Or the search bar offers to "Show all" when nothing is left out.
            self.full_result_count = self.result_count
        self.result_list = for_lists(self.result_list, request.user)
        for record in self.result_list:
            record.row = Row.of(record, request.user)


class BaseCallAdmin(ReadOnlyAdmin):
    change_list_template = "kizuna_tools/admin/change_list.html"
    list_per_page = 25
    list_select_related = ("user", "answered_by")
    paginator: ClassVar[Any] = BoundedPaginator
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    # Never the outcome, which only the person who asked may learn.
    search_fields: ClassVar[Any] = (
        *("question", "title", "key", "called_as", "input__has_text", "edited_input__has_text", "note"),
        *("^id", "thread_id", "username", ASKER, ANSWERER),
    )
    search_help_text = _(
        "Words in a call’s input or note, a username, a tool, a thread or the start of an id."
    )

    class Media:
        js = ["kizuna_tools/changelist.js"]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        from kizuna_tools.calls import permissions

        question = readable_question(permissions.asked_by(request.user))
        rows: QuerySet = super().get_queryset(request).alias(question=question)
        return permissions.reachable(request, rows)

    def get_recent(self, request: HttpRequest) -> QuerySet:
        """The calls from which filters take their choices."""
        return self.get_queryset(request).order_by("-created_at", "-pk")[:200]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return CallList

    def get_paginator(
        self, request: HttpRequest, queryset: QuerySet, per_page: int, *args: Any, **kwargs: Any
    ) -> Any:
        if issubclass(self.paginator, BoundedPaginator):
            bounds = {"reach": self._reach(request), "states": getattr(request, "kizuna_states", ())}
            return self.paginator(queryset, per_page, *args, **bounds, **kwargs)
        return super().get_paginator(request, queryset, per_page, *args, **kwargs)

    def get_actions(self, request: HttpRequest, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # A site's own actions, such as an export of every column, know nothing of who may read which.
        site_wide = {name for name, _action in self.admin_site.actions}.difference(self.actions or ())
        actions = super().get_actions(request, *args, **kwargs)
        return {name: action for name, action in actions.items() if name not in site_wide}

    def lookup_allowed(self, lookup: str, value: str, request: HttpRequest) -> bool:
        # Admin takes a filter on any column from the URL, which would let staff read one a guess at a time.
        entries = (
            each[0] if isinstance(each, list | tuple) else each for each in self.get_list_filter(request)
        )
        offered = [str(getattr(each, "parameter_name", each)) for each in (*entries, self.date_hierarchy)]
        is_offered = any(f"{lookup}__".startswith(f"{name}__") for name in offered)
        return is_offered and super().lookup_allowed(lookup, value, request)

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        title = capfirst(self.opts.verbose_name_plural)
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def response_action(self, request: HttpRequest, queryset: QuerySet, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().response_action(request, queryset, *args, **kwargs)
        except ValidationError as error:  # a selected id is no UUID
            self.message_user(request, " ".join(error.messages), messages.ERROR)
            return None

    @admin.action(description=_("Export the history of the selected calls as CSV"))
    def export_history(self, request: HttpRequest, queryset: QuerySet) -> HttpResponse | None:
        from kizuna_tools.pages.views import history_csv

        try:
            return history_csv(queryset)
        except Refusal as refusal:
            self.message_user(request, refusal.detail, messages.ERROR)
            return None

    # Columns

    def action_checkbox(self, obj: Any) -> SafeString:
        # Django's own is labelled with `str(obj)`.
        checkbox = CheckboxInput(
            {"class": "action-select", "aria-label": obj.row.question}, lambda value: False
        )
        return checkbox.render(ACTION_CHECKBOX_NAME, str(obj.pk))

    @admin.display(description=_("call"))
    def call(self, obj: Any) -> str:
        return _cell("call", obj)

    @admin.display(description=_("asked by"))
    def asked_by(self, obj: Any) -> str:
        return _cell("asked_by", obj)

    @admin.display(description=_("asked at"), ordering="created_at")
    def asked_at(self, obj: Any) -> str:
        return _cell("asked_at", obj)

    @admin.display(description=_("answered by"))
    def answerer(self, obj: Any) -> str:
        return str(obj.row.answered_by)

    @admin.display(description=_("expires"), ordering="expires_at")
    def expires(self, obj: Any) -> str:
        return str(obj.row.expires.relative) if obj.row.expires else ""

    @admin.display(description=_("state"), ordering="state")
    def standing(self, obj: Any) -> str:
        return _cell("standing", obj)

    def _reach(self, request: HttpRequest) -> int:
        return max(reach_for(request.GET.get(PAGE_VAR), self.list_per_page), self.list_max_show_all)


class ApprovalAdmin(BaseCallAdmin):
    """Open to all whom the site lets in, since each call's own rule says who sees it."""

    actions: Any = ("decline", "export_history")
    list_display: Any = ("call", "asked_by", "expires", "standing")
    list_filter: ClassVar[Any] = (
        ShowFilter,
        StateFilter,
        ToolFilter,
        AnsweredByFilter,
        ("door", EntryPointFilter),
    )
    ordering: ClassVar[Any] = (
        Case(When(waiting=True, expires_at__gt=Now(), then="expires_at")).asc(nulls_last=True),
        "-created_at",
    )

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.admin_site.has_permission(request)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        from kizuna_tools.calls import permissions, store
        from kizuna_tools.pages import views

        rows = super().get_queryset(request)
        if object_id := request.resolver_match and request.resolver_match.kwargs.get("object_id"):
            # A call that somebody else has answered has left an approver's queue, but its page still opens.
            record = store.find(object_id)
            return (
                rows.filter(pk=record.pk)
                if record and permissions.rights(request, record).see
                else rows.none()
            )
        return rows & views.approvals_of(request).rows.order_by()

    def get_recent(self, request: HttpRequest) -> QuerySet:
        from kizuna_tools.pages import views

        return self.get_queryset(request).filter(views.recent(request, 50)).order_by("-created_at")[:200]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        from kizuna_tools.pages import views

        context = {
            "is_queue": True,
            "is_incomplete": views.approvals_of(request).undecided is not None,
            "waiting_count": views.count_for_viewer(request),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        return self._serve("views.ApprovalView", request, extra_context, object_id=object_id)

    @admin.action(description=_("Decline the selected calls"))
    def decline(self, request: HttpRequest, queryset: QuerySet) -> Any:
        return self._serve("views.DeclineView", request, None, queryset=queryset)


class ToolCallAdmin(BaseCallAdmin):
    """Everyone's calls, for holders of `view_toolcall`. Override `get_queryset` to show them fewer."""

    actions: Any = ("export_history",)
    list_display: Any = ("call", "asked_by", "asked_at", "answerer", "standing")
    list_filter: ClassVar[Any] = (
        *(StateFilter, ToolFilter, AnsweredByFilter),
        ("door", EntryPointFilter),
        *(SinceFilter, UntilFilter),
    )
    ordering: ClassVar[Any] = ("-created_at",)
    search_limit: int | None = 2000
    """How many of the newest calls a search looks through for words, unless the person asks for all."""

    def get_views(self) -> dict[str, tuple[str, Any]]:
        return {"export": ("history.csv", self.export_view), **super().get_views()}

    def get_search_results(self, request: Any, queryset: QuerySet, search_term: str) -> tuple[QuerySet, bool]:
        from kizuna_tools.catalog.registry import get_catalog

        term = tool.key if (tool := get_catalog().find(search_term.strip())) else search_term.strip()
        if not (term and self.search_limit) or request.method == "POST" or ALL_VAR in request.GET:
            return super().get_search_results(request, queryset, term)
        newest = window = queryset.order_by("-created_at", "-pk")
        if edge := newest.values_list("created_at", flat=True)[self.search_limit :].first():
            window, request.kizuna_searched = newest.filter(created_at__gte=edge), self.search_limit
        found, _duplicates = super().get_search_results(request, window, term)
        indexed = map(newest.filter, indexed_matches(term, self.get_search_fields(request)))
        reach = self._reach(request) + 1
        keys = {pk for rows in (found, *indexed) for pk in rows.values_list("pk", flat=True)[:reach]}
        return queryset.filter(pk__in=keys), False

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        return self._serve("views.CallView", request, extra_context, object_id=object_id)

    def export_view(self, request: HttpRequest) -> Any:
        return self._serve("views.ExportView", request, None)


class ToolInventoryAdmin(ReadOnlyAdmin):
    """Every tool, for holders of `view_toolinventory`. Tools have no table, so it has a list of its own."""

    list_per_page = 50

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return self._serve("inventory.InventoryView", request, extra_context)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        return self._serve("inventory.ToolView", request, extra_context, object_id=object_id)


def _cell(column: str, obj: Any) -> str:
    return render_to_string("kizuna_tools/admin/cell.html", {"column": column, "call": obj.row})
