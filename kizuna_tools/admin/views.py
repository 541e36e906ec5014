"""Admin's pages about calls: one call, its answer form, the export, and the page that declines many."""

from contextlib import suppress
from typing import Any

import django
from django import forms
from django.contrib import messages
from django.contrib.admin import ModelAdmin
from django.contrib.admin.helpers import ACTION_CHECKBOX_NAME
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.views.main import ALL_VAR
from django.core.exceptions import PermissionDenied
from django.db.models import Model, QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.template.response import TemplateResponse
from django.urls import reverse
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from django.views import View

from kizuna_tools.calls import batches, permissions, store
from kizuna_tools.calls.running import Requester, tool_of
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import Approval, ToolCall, ToolInventory
from kizuna_tools.pages.batches import BatchPage
from kizuna_tools.pages.context import Detail, Row, for_lists, neighbours
from kizuna_tools.pages.export import history_csv
from kizuna_tools.pages.forms import AnswerForm, NoteField
from kizuna_tools.types import Answer, EntryPoint, HistoryEvent, Refusal

MAX_DECLINED = batches.MAX_CALLS


class AdminView(View):
    """A page in the site's frame, with links that the person can follow."""

    model_admin: Any = None
    extra_context: Any = None
    request: Any

    def require_permission(self) -> None:
        if not self.model_admin.has_view_permission(self.request):
            raise PermissionDenied

    def render(self, template: str, title: str, status: int = 200, **context: Any) -> HttpResponse:
        site, opts = self.model_admin.admin_site, self.model_admin.opts
        self.request.current_app = site.name
        list_url = self.link(self.model_admin.model)
        frame = {
            **site.each_context(self.request),
            "title": title,
            "subtitle": None,
            "opts": opts,
            "list_url": list_url and self.with_filters(list_url),
            "breadcrumbs_are_a_list": django.VERSION >= (6, 1),
        }
        context = frame | context | (self.extra_context or {})
        return TemplateResponse(self.request, f"kizuna_tools/admin/{template}.html", context, status=status)

    def with_filters(self, url: str) -> str:
        """Add to a URL the search and filters of the list that the person came from."""
        filters = self.model_admin.get_preserved_filters(self.request)
        return add_preserved_filters({"opts": self.model_admin.opts, "preserved_filters": filters}, url)

    def links_from(self, record: ToolCall) -> dict[str, Any]:
        slugs = neighbours(self.request, record)
        return {name: self.with_filters(self.model_admin.page_url(slug)) for name, slug in slugs.items()}

    def missing(self, title: str) -> HttpResponse:
        hint = _("The link may be incomplete or old, or it may be meant for another account.")
        return self.render("missing", title, 404, hint=hint)

    def link(self, model: type[Model], *object_id: Any) -> str:
        """Give the URL of a model's list or page. It is empty if the person cannot open it on this site."""
        return self.url(model, *object_id) if self.admin_of(model) else ""

    def url(self, model: type[Model], *object_id: Any) -> str:
        name = f"admin:kizuna_tools_{model._meta.model_name}_{'change' if object_id else 'changelist'}"
        return reverse(name, args=object_id, current_app=self.model_admin.admin_site.name)

    def admin_of(self, model: type[Model]) -> ModelAdmin | None:
        site = self.model_admin.admin_site
        found = site.get_model_admin(model) if site.is_registered(model) else None
        return found if found and found.has_view_permission(self.request) else None


class CallView(AdminView):
    """One call with its history, to read."""

    template = "call"

    def get(self, request: HttpRequest, object_id: str) -> HttpResponse:
        record = store.find_record(object_id)
        if record is None or not self.may_see(record):
            return self.missing(_("No such call"))
        if "csv" in request.GET:
            return history_csv(ToolCall.objects.filter(pk=record.pk))
        return self.show(record)

    def may_see(self, record: ToolCall) -> bool:
        return self.is_listed(record) or permissions.rights(self.request, record).see

    def is_listed(self, record: ToolCall) -> bool:
        admin = self.model_admin
        return bool(
            admin.has_view_permission(self.request, record) and admin.get_object(self.request, str(record.pk))
        )

    def show(self, record: ToolCall, status: int = 200, **context: Any) -> HttpResponse:
        call = Detail.shown_to(self.request, record, EntryPoint.ADMIN)
        can_act = call.rights.decline or call.rights.cancel or call.rights.revoke
        context |= {
            "call": call,
            "tool_is_gone": tool_of(record) is None,
            "tool_url": self.link(ToolInventory, record.key) if get_catalog().find(record.key) else "",
            "history_url": self.link(ToolCall),
            "approval_url": self.link(Approval, record.pk) if can_act else "",
            "csv_url": "?csv",
        }
        return self.render(self.template, Truncator(call.question).chars(80), status, **context)


class ApprovalView(CallView):
    """One call with the form that answers it."""

    template = "approval"

    def post(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return self.get(request, object_id)

    def may_see(self, record: ToolCall) -> bool:
        self.require_permission()
        return self.is_listed(record) and permissions.rights(self.request, record).see

    def show(self, record: ToolCall, status: int = 200, **context: Any) -> HttpResponse:
        form = AnswerForm(self.request, record)
        if form.submit(EntryPoint.ADMIN):
            return HttpResponseRedirect(self.request.get_full_path())
        return super().show(record, form.status, form=form, **self.links_from(record))


class BatchView(AdminView):
    """The calls of a batch, with the form that answers them."""

    def get(self, request: HttpRequest, batch_id: Any) -> HttpResponse:
        self.require_permission()
        listed = set(self.model_admin.get_queryset(request).values_list("pk", flat=True))
        records = []
        with suppress(Refusal):
            records = [record for record in batches.find(request, batch_id) if record.pk in listed]
        if not records:
            return self.missing(_("No such call"))
        page = BatchPage(request, records, EntryPoint.ADMIN)
        if page.submit():
            return HttpResponseRedirect(self.with_filters(request.path))
        context = page.context() | self.links_from(records[0])
        return page.follow(self.render("batch", page.title, page.status, **context))

    post = get


class ExportView(AdminView):
    """The history of all the calls that the list's search and filters find."""

    def get(self, request: Any) -> HttpResponse:
        self.require_permission()
        back = HttpResponseRedirect(f"{self.url(ToolCall)}?{request.GET.urlencode()}")
        request.GET = request.GET.copy()
        request.GET[ALL_VAR] = ""
        with suppress(IncorrectLookupParameters):
            changelist = self.model_admin.get_changelist_instance(request)
            return self.model_admin.export_history(request, changelist.queryset) or back
        return back


class DeclineForm(forms.Form):
    note = NoteField()


class DeclineView(AdminView):
    """Shows the calls that were selected and asks for a note, and then declines them."""

    def post(self, request: HttpRequest, queryset: QuerySet) -> HttpResponse | None:
        """Ask for the note, or decline. Returning None sends the person back to the list."""
        form = DeclineForm(request.POST if "confirm" in request.POST else None, label_suffix="")
        if form.is_valid():
            self._decline(request.POST.getlist(ACTION_CHECKBOX_NAME), form.cleaned_data["note"])
            return None
        selected = list(for_lists(queryset, request.user)[: MAX_DECLINED + 1])
        if len(selected) > MAX_DECLINED:
            self._say(messages.ERROR, _("Select up to %(count)d calls at a time.") % {"count": MAX_DECLINED})
            return None
        rows = [row for record in selected if (row := Row.of(record, request.user)).state.is_waiting]
        if not rows:
            self._say(messages.WARNING, _("None of the selected calls is waiting for your answer."))
            return None
        title = ngettext("Decline %(count)d call?", "Decline %(count)d calls?", len(rows)) % {
            "count": len(rows)
        }
        status = 400 if form.errors else 200
        return self.render("decline", title, status, rows=rows, form=form, list_url=request.get_full_path())

    def _decline(self, ids: list[str], note: str) -> None:
        """Decline calls by id. A form that is sent twice finds that they have left the list."""
        listed = self.model_admin.get_queryset(self.request).filter(pk__in=ids)
        records = store.find_records(listed.values_list("pk", flat=True)).values()
        answers = [(record, Answer(approved=False, note=note)) for record in records]
        with suppress(Refusal):  # The counts below say so.
            batches.take(answers, Requester(self.request, EntryPoint.ADMIN))
        noes = (HistoryEvent.DECLINED, HistoryEvent.WITHDRAWN, HistoryEvent.SKIPPED)
        declined = listed.filter(history__event__in=noes, history__user=self.request.user).count()
        if declined:
            text = ngettext("Declined %(count)d call.", "Declined %(count)d calls.", declined)
            self._say(messages.SUCCESS, text % {"count": declined})
        if left := len(set(ids)) - declined:
            text = ngettext(
                "%(count)d call was not waiting for your answer, and is as it was.",
                "%(count)d calls were not waiting for your answer, and are as they were.",
                left,
            )
            self._say(messages.WARNING, text % {"count": left})

    def _say(self, level: int, text: str) -> None:
        """Show a message once, even if an earlier submission queued it and its page was never shown."""
        storage: Any = messages.get_messages(self.request)
        is_queued = any(message.message == text for message in storage)
        storage.used = False
        if not is_queued:
            self.model_admin.message_user(self.request, text, level)
