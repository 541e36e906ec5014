"""The history of calls, which nobody can change."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.text import Truncator
from django.utils.translation import gettext as _

from kizuna_tools.admin.filters import CallFilters
from kizuna_tools.admin.frame import AdminPage
from kizuna_tools.calls import access, records
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import Approval, ToolCall, ToolInventory
from kizuna_tools.pages.lists import MAX_SEARCHED, Page
from kizuna_tools.pages.rows import Row
from kizuna_tools.pages.sheets import Sheet


class HistoryView(AdminPage):
    def get(self, request: HttpRequest) -> HttpResponse:
        self.require_permission()
        keys = {tool.key for tool in get_catalog().tools}
        filters = CallFilters(request.GET, keys)
        sources = filters.choose_from(self.section.get_queryset(request))
        page = Page.of([sources], request.GET.get("after", ""), self.section.list_per_page)
        rows = [Row.of(record, request.user) for record in page.records]
        context: dict[str, Any] = {"filters": filters, "page": page, "rows": rows, "searched": MAX_SEARCHED}
        linked = keys if self.open_section(ToolInventory) else ()
        return self.render("history", _("Calls"), linked_tools=linked, **context)


class CallPage(AdminPage):
    def show(self, template: str, record: ToolCall, status: int = 200, **context: Any) -> HttpResponse:
        call, is_listed = Sheet.shown_to(self.request, record), get_catalog().find(record.key) is not None
        context |= {
            "call": call,
            "tool_is_gone": not is_listed,
            "tool_url": self.link(ToolInventory, record.key) if is_listed else "",
            "history_url": self.link(ToolCall),
            "approval_url": self.link(Approval, record.pk) if call.rights.decline else "",
        }
        return self.render(template, Truncator(call.question).chars(80), status, **context)


class CallView(CallPage):
    def get(self, request: HttpRequest, object_id: str) -> HttpResponse:
        record = records.find(object_id)
        if record and (self._is_in_history(record) or access.rights(request, record).see):
            return self.show("call", record)
        return self.missing(_("No such call"))

    def _is_in_history(self, record: ToolCall) -> bool:
        if not self.section.has_view_permission(self.request, record):
            return False
        return bool(
            self.section.get_queryset(self.request).using(record._state.db).filter(pk=record.pk).exists()
        )
