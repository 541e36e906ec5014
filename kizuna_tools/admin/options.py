"""The `ModelAdmin`s of the entries in admin's index: approvals, calls, the inventory and the switches."""

from typing import TYPE_CHECKING, Any, ClassVar

from django.contrib import admin, messages
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.views.main import ALL_VAR, PAGE_VAR, ChangeList
from django.core.exceptions import ValidationError
from django.db.models import Case, QuerySet, When
from django.db.models.functions import Now
from django.forms import CheckboxInput
from django.http import HttpRequest, HttpResponse
from django.template.loader import render_to_string
from django.urls import URLPattern, path, reverse, reverse_lazy
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _
from django.views.generic import RedirectView

from kizuna_tools.admin.changelist import (
    ANSWERER,
    ASKER,
    AnsweredByFilter,
    BoundedPaginator,
    CallList,
    EntryPointFilter,
    ShowFilter,
    SinceFilter,
    StateFilter,
    ToolFilter,
    UntilFilter,
    indexed_matches,
    readable_question,
)
from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module
from kizuna_tools.types import Refusal

# Admin imports this module while the apps are still loading. These import DRF's views, and with them the
# project's authentication and permission classes, so they are imported on first use.
if TYPE_CHECKING:
    from kizuna_tools.admin import inventory, switches, views
    from kizuna_tools.calls import lists, permissions, store
    from kizuna_tools.catalog import registry
    from kizuna_tools.pages import export
    from kizuna_tools.pages import views as pages
else:
    inventory = lazy_module("kizuna_tools.admin.inventory")
    switches = lazy_module("kizuna_tools.admin.switches")
    views = lazy_module("kizuna_tools.admin.views")
    lists = lazy_module("kizuna_tools.calls.lists")
    permissions = lazy_module("kizuna_tools.calls.permissions")
    store = lazy_module("kizuna_tools.calls.store")
    registry = lazy_module("kizuna_tools.catalog.registry")
    export = lazy_module("kizuna_tools.pages.export")
    pages = lazy_module("kizuna_tools.pages.views")


class ReadOnlyAdmin(admin.ModelAdmin):
    """Lets nobody add, change or delete a row."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class OwnPagesAdmin(ReadOnlyAdmin):
    """Serves pages of its own, since Django's change form runs in a transaction and a call may not."""

    def get_urls(self) -> list[URLPattern]:
        site, prefix = self.admin_site, f"{self.opts.app_label}_{self.opts.model_name}"
        login_url = reverse_lazy("admin:login", current_app=site.name)
        urls = [
            path(route, pages.form_view(site.admin_view(view), login_url), name=f"{prefix}_{name}")
            for name, (route, view) in self.get_views().items()
        ]
        short = RedirectView.as_view(pattern_name=f"{site.name}:{prefix}_change")
        return [*urls, path("<str:object_id>/", site.admin_view(short))]

    def get_views(self) -> dict[str, tuple[str, Any]]:
        """Return the route and the view of each URL, by its name."""
        return {
            "changelist": ("", self.changelist_view),
            "change": ("<path:object_id>/change/", self.change_view),
        }

    def _serve(self, view: Any, request: HttpRequest, extra_context: Any, **kwargs: Any) -> Any:
        return view.as_view(model_admin=self, extra_context=extra_context)(request, **kwargs)


class BaseCallAdmin(OwnPagesAdmin):
    """What the lists of approvals and of calls have in common."""

    change_list_template = "kizuna_tools/admin/change_list.html"
    list_per_page = 25
    list_select_related = ("user", "answered_by")
    paginator: ClassVar[Any] = BoundedPaginator
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    # Never the outcome, which only the person who asked may learn.
    search_fields: ClassVar[Any] = (
        *("question", "title", "key", "called_as", "input__has_text", "edited_input__has_text", "note"),
        *("^id", "thread_id", "username", ASKER, ANSWERER, "deleted_answerer"),
    )
    search_help_text = _(
        "Words in a call’s input or note, a username, a tool, a thread or the start of an id."
    )

    class Media:
        js = ["kizuna_tools/changelist.js"]

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        question = readable_question(permissions.asked_by(request.user))
        rows: QuerySet = super().get_queryset(request).alias(question=question)
        return lists.with_deleted_answerer(lists.reachable(request, rows))

    def get_recent(self, request: HttpRequest) -> QuerySet:
        """Return the calls from which filters take their choices."""
        return self.get_queryset(request).order_by("-created_at", "-pk")[:200]

    def page_url(self, slug: str) -> str:
        """Return the address of a call's page or a batch's."""
        page, _dash, batch_id = slug.partition("batch-")
        name = f"admin:{self.opts.app_label}_{self.opts.model_name}_{'change' if page else 'batch'}"
        return reverse(name, args=[page or batch_id], current_app=self.admin_site.name)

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

    def response_action(self, request: Any, queryset: QuerySet, *args: Any, **kwargs: Any) -> Any:
        # One box may stand for many calls, since Django takes only 1,000 fields.
        ids = [id for value in request.POST.getlist(ACTION_CHECKBOX_NAME) for id in value.split(",")]
        request.POST = request.POST.copy()
        request.POST.setlist(ACTION_CHECKBOX_NAME, ids)
        try:
            return super().response_action(request, queryset, *args, **kwargs)
        except ValidationError as error:  # a selected id is no UUID
            self.message_user(request, " ".join(error.messages), messages.ERROR)
            return None

    @admin.action(description=_("Export the history of the selected calls as CSV"))
    def export_history(self, request: HttpRequest, queryset: QuerySet) -> HttpResponse | None:
        try:
            return export.history_csv(queryset)
        except Refusal as refusal:
            self.message_user(request, refusal.detail, messages.ERROR)
            return None

    # Columns

    def action_checkbox(self, obj: Any) -> SafeString:
        # Django's own is labelled with `str(obj)`.
        checkbox = CheckboxInput(
            {"class": "action-select", "aria-label": obj.row.question}, lambda value: False
        )
        return checkbox.render(ACTION_CHECKBOX_NAME, ",".join(getattr(obj, "members", [str(obj.pk)])))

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
        return max(lists.rows_to_reach(request.GET.get(PAGE_VAR), self.list_per_page), self.list_max_show_all)


class ApprovalAdmin(BaseCallAdmin):
    """The queue of approvals. It is open to all staff, since each call's own rule says who sees it."""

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

    def get_views(self) -> dict[str, tuple[str, Any]]:
        return {"batch": ("batch-<uuid:batch_id>/", self.batch_view), **super().get_views()}

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.admin_site.has_permission(request)

    def get_queryset(self, request: HttpRequest) -> QuerySet:
        rows = super().get_queryset(request)
        kwargs = request.resolver_match.kwargs if request.resolver_match else {}
        if "batch_id" in kwargs:
            return rows.filter(batch_id=kwargs["batch_id"])  # Its view checks each call.
        if object_id := kwargs.get("object_id"):
            # A call that somebody else has answered has left an approver's queue, but its page still opens.
            record = store.find_record(object_id)
            if record and permissions.rights(request, record).see:
                return rows.filter(pk=record.pk)
            return rows.none()
        return rows & lists.approvals_of(request).rows.order_by()

    def get_recent(self, request: HttpRequest) -> QuerySet:
        return self.get_queryset(request).filter(lists.recent(request, 50)).order_by("-created_at")[:200]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {
            "is_queue": True,
            "is_incomplete": lists.approvals_of(request).undecided is not None,
            "waiting_count": lists.count_for_viewer(request),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        return self._serve(views.ApprovalView, request, extra_context, object_id=object_id)

    def batch_view(self, request: HttpRequest, batch_id: Any) -> Any:
        return self._serve(views.BatchView, request, None, batch_id=batch_id)

    @admin.action(description=_("Decline the selected calls"))
    def decline(self, request: HttpRequest, queryset: QuerySet) -> Any:
        return self._serve(views.DeclineView, request, None, queryset=queryset)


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
        """Look for words in the newest `search_limit` calls, and for a whole name or id in all of them."""
        term = tool.key if (tool := registry.get_catalog().find(search_term.strip())) else search_term.strip()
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
        return self._serve(views.CallView, request, extra_context, object_id=object_id)

    def export_view(self, request: HttpRequest) -> Any:
        return self._serve(views.ExportView, request, None)


class ToolInventoryAdmin(OwnPagesAdmin):
    """Every tool, for holders of `view_toolinventory`. Tools have no table, so it has a list of its own."""

    list_per_page = 50

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return self._serve(inventory.InventoryView, request, extra_context)

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        return self._serve(inventory.ToolView, request, extra_context, object_id=object_id)


class SwitchAdmin(OwnPagesAdmin):
    """The off switch, for holders of `change_switch`. Tenants may share it, so then for superusers alone."""

    def has_change_permission(self, request: Any, obj: Any = None) -> bool:
        permission = "kizuna_tools.change_switch"
        return bool(request.user.is_superuser if conf.TENANT else request.user.has_perm(permission))

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return self._serve(switches.SwitchesView, request, extra_context)

    def change_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        return self.changelist_view(request)


def _cell(column: str, obj: Any) -> str:
    return render_to_string("kizuna_tools/admin/cell.html", {"column": column, "call": obj.row})
