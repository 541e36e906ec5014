"""The three entries in admin's index.

They serve views of their own. Django's change form runs in a transaction, where no call can be claimed.
Its change list counts the table, and takes a filter on any column from the URL, a result's body among them.
"""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django.urls import URLPattern, path
from django.utils.module_loading import import_string
from django.views.decorators.debug import sensitive_post_parameters
from django.views.generic import RedirectView


class Section(admin.ModelAdmin):
    _views: dict[str, tuple[str, str]]
    """Each URL's name, route and view. The views import DRF's, which may need every app to be ready."""

    def get_urls(self) -> list[URLPattern]:
        from kizuna_tools.api.base import non_atomic

        prefix = f"{self.opts.app_label}_{self.opts.model_name}"
        urls = []
        for name, (route, dotted) in self._views.items():
            view = import_string(f"kizuna_tools.admin.{dotted}").as_view(section=self)
            view = sensitive_post_parameters()(self.admin_site.admin_view(view))
            urls.append(path(route, non_atomic(view), name=f"{prefix}_{name}"))
        short = RedirectView.as_view(pattern_name=f"{self.admin_site.name}:{prefix}_change")
        return [*urls, path("<str:object_id>/", self.admin_site.admin_view(short))]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False


class ApprovalAdmin(Section):
    """Open to all whom the site lets in, since each call's own rule says who sees it."""

    list_per_page = 25
    _views = {
        "changelist": ("", "approvals.QueueView"),
        "decline": ("decline/", "approvals.DeclineView"),
        "change": ("<str:object_id>/change/", "approvals.ApprovalView"),
    }

    def has_module_permission(self, request: HttpRequest) -> bool:
        return self.has_view_permission(request)

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return self.admin_site.has_permission(request)


class ToolCallAdmin(Section):
    """Everyone's calls, for holders of `view_toolcall`. Override `get_queryset` to show them fewer."""

    list_per_page = 25
    _views = {
        "changelist": ("", "history.HistoryView"),
        "change": ("<str:object_id>/change/", "history.CallView"),
    }


class ToolInventoryAdmin(Section):
    """Every tool, for holders of `view_toolinventory`."""

    list_per_page = 50
    _views = {
        "changelist": ("", "inventory.InventoryView"),
        "change": ("<path:object_id>/change/", "inventory.ToolView"),
    }
