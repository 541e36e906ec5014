"""The queue of approvals: approve one at a time, having seen it, and decline one or many."""

from contextlib import suppress
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from kizuna_tools.admin.filters import CallFilters
from kizuna_tools.admin.frame import AdminPage
from kizuna_tools.admin.history import CallPage
from kizuna_tools.calls import access, answers
from kizuna_tools.calls.starting import Requester
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import Approval, ToolCall
from kizuna_tools.pages.answering import AnswerForm, NoteField
from kizuna_tools.pages.lists import MAX_SEARCHED, Page
from kizuna_tools.pages.queue import queue_of
from kizuna_tools.pages.rows import Row
from kizuna_tools.values.calls import Answer
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal


class QueueView(AdminPage):
    def get(self, request: HttpRequest) -> HttpResponse:
        self.require_permission()
        keys = (tool.key for tool in get_catalog().tools if tool.options.needs_approval)
        filters = CallFilters(request.GET, keys)
        sections = [[filters.narrow(source) for source in section] for section in queue_of(request)]
        page = Page.of(sections, request.GET.get("after", ""), self.section.list_per_page)
        rows = [Row.of(record, request.user) for record in page.records]
        context: dict[str, Any] = {"filters": filters, "page": page, "rows": rows, "searched": MAX_SEARCHED}
        return self.render("queue", _("Approvals"), **context)


class ApprovalView(CallPage):
    def get(self, request: HttpRequest, object_id: str) -> HttpResponse:
        self.require_permission()
        try:
            record = access.find(request, object_id)
        except Refusal:
            return self.missing(_("No such call"))
        form = AnswerForm(request, record)
        if form.submit(EntryPoint.ADMIN):
            return HttpResponseRedirect(request.get_full_path())
        return self.show("approval", record, form.status, form=form)

    post = get


class DeclineForm(forms.Form):
    note = NoteField()


class DeclineView(AdminPage):
    """Shows the calls that were ticked and asks for a note, and then declines them."""

    def get(self, request: HttpRequest) -> HttpResponse:
        return HttpResponseRedirect(f"{self.url(Approval)}?{request.GET.urlencode()}".rstrip("?"))

    def post(self, request: HttpRequest) -> HttpResponse:
        self.require_permission()
        ids = dict.fromkeys(request.POST.getlist("shown" if "all" in request.POST else "calls"))
        chosen = [record for record in map(self._open_call, ids) if record]
        form = DeclineForm(request.POST if "confirm" in request.POST else None, label_suffix="")
        if form.is_valid():
            declined = sum(self._decline(record, form.cleaned_data["note"]) for record in chosen)
            self._report(declined, len(ids) - declined)
        elif chosen:
            rows = [Row.of(record, request.user) for record in chosen]
            title = ngettext("Decline %(count)d call?", "Decline %(count)d calls?", len(rows))
            status = 400 if form.errors else 200
            return self.render("decline", title % {"count": len(rows)}, status, rows=rows, form=form)
        else:
            self._report(0, len(ids))
        return self.get(request)

    def _open_call(self, record_id: str) -> ToolCall | None:
        with suppress(Refusal):
            record = access.find(self.request, record_id)
            return record if access.rights(self.request, record).decline else None
        return None

    def _decline(self, record: ToolCall, note: str) -> bool:
        with suppress(Refusal):
            answers.answer(
                record, Answer(approved=False, note=note), Requester(self.request, EntryPoint.ADMIN)
            )
            return True
        return False

    def _report(self, declined: int, left: int) -> None:
        if declined:
            text = ngettext("Declined %(count)d call.", "Declined %(count)d calls.", declined)
            messages.success(self.request, text % {"count": declined})
        if left:
            text = ngettext(
                "%(count)d call was not waiting for your answer, and is as it was.",
                "%(count)d calls were not waiting for your answer, and are as they were.",
                left,
            )
            messages.warning(self.request, text % {"count": left})
        if not (declined or left):
            messages.warning(self.request, _("Tick the calls to decline first."))
