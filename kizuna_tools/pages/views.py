"""The history of some calls, as CSV."""

import csv
import json
import re
from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required, login_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.db.models import Case, Q, QuerySet, Value, When
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_deny
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_safe
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.api.base import BaseAPIView, non_atomic
from kizuna_tools.calls import permissions
from kizuna_tools.calls.approvals import MAX_NOTE_CHARS
from kizuna_tools.conf import conf
from kizuna_tools.models import Approval, HistoryEntry, ToolCall, account_of, unindexed
from kizuna_tools.pages.context import Detail, Row, for_lists, readable, state_now
from kizuna_tools.pages.forms import UNSENT_ANSWER, AnswerForm
from kizuna_tools.pages.pagination import reach_for
from kizuna_tools.types import WAITING_STATES, EntryPoint, HistoryEvent, Refusal, State

MAX_CALLS = 20_000
MAX_CELL_CHARS = 32_000
"""Spreadsheets hold no more in one cell."""
COLUMNS = (
    *("call", "tool", "title", "requested_by", "state"),
    *("event", "by", "at", "through", "note", "reason", "status", "input"),
)

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_BATCH = 500


def history_csv(records: QuerySet) -> HttpResponse:
    """A line for each step of each call. It has nothing that only the person who asked may read."""
    keys = list(records.values_list("pk", flat=True)[: MAX_CALLS + 1])
    if len(keys) > MAX_CALLS:
        detail = _("An export holds up to %(count)d calls. Narrow the list first, for example by date.")
        raise Refusal(400, detail % {"count": MAX_CALLS})
    disposition = f'attachment; filename="call-history-{timezone.now():%Y-%m-%d}.csv"'
    response = HttpResponse(
        content_type="text/csv; charset=utf-8", headers={"Content-Disposition": disposition}
    )
    # Without the mark, Excel reads the file in the system's own encoding.
    response.write("\N{BYTE ORDER MARK}")
    writer = csv.writer(response)
    writer.writerow(COLUMNS)
    calls = ToolCall.objects.defer(
        "sealed", "sealed_outcome", "outcome", "preview", "answered_preview", "card"
    )
    calls = calls.select_related("user").prefetch_related("history__user")
    for start in range(0, len(keys), _BATCH):
        batch = calls.in_bulk(keys[start : start + _BATCH])
        for record in filter(None, map(batch.get, keys[start : start + _BATCH])):
            writer.writerows(map(_cell, _line(record, entry)) for entry in record.history.all())
    return response


def _line(record: ToolCall, entry: HistoryEntry) -> tuple[Any, ...]:
    input = {HistoryEvent.ASKED.value: record.input, HistoryEvent.EDITED.value: record.edited_input}.get(
        entry.event
    )
    state = "withdrawn" if record.is_withdrawn else state_now(record).value
    return (
        *(record.pk, record.key, record.title, record.requested_by, state),
        *(
            entry.event,
            entry.by,
            entry.at.isoformat(),
            entry.through,
            entry.note,
            entry.reason_text,
            entry.status,
        ),
        None if input is None else json.dumps(input, ensure_ascii=False),
    )


def _cell(value: Any) -> str:
    text = "" if value is None else readable(value)
    if len(text) > MAX_CELL_CHARS:
        text = f"{text[:MAX_CELL_CHARS]}… {_('(cut: the call’s page has the rest)')}"
    # A spreadsheet runs a cell that starts like a formula, and reads one that starts with a quote as text.
    return f"'{text}" if _FORMULA.match(text) else text


def approvals_of(request: Any) -> permissions.VisibleCalls:
    """The gated calls that this person asked, answered or may answer. It is worked out once for a request."""
    if "_kizuna_approvals" not in vars(request):
        rows = Approval.objects.filter(gated=True).order_by("expires_at", "pk")
        request._kizuna_approvals = permissions.visible(request, rows)
    selection: permissions.VisibleCalls = request._kizuna_approvals
    return selection


def waiting() -> Q:
    return Q(state__in=WAITING_STATES, expires_at__gt=timezone.now())


def recent(request: Any, count: int) -> Q:
    """Whatever waits, and the last `count` approvals that this person asked for and that they answered."""
    # For a bare `True` Django writes no comparison, and SQLite then passes over the index.
    rows = ToolCall.objects.filter(unindexed(permissions.within_reach(request)), gated=Value(True)).order_by(
        "-created_at", "-pk"
    )
    account = account_of(request.user)
    own = [permissions.asked_by(request.user), *([Q(answered_by=account)] if account else [])]
    return waiting() | Q(
        pk__in=[pk for each in own for pk in rows.filter(each).values_list("pk", flat=True)[:count]]
    )


def most_urgent_first(request: Any, rows: QuerySet) -> QuerySet:
    """What waits for this person and then what waits for another, soonest to expire first. Then the rest."""
    waits = Q(waiting=True, expires_at__gt=timezone.now())
    section = Case(When(waits & _is_their_turn(request), then=0), When(waits, then=1), default=2)
    return rows.order_by(section, Case(When(waits, then="expires_at")), "-created_at", "-pk")


def count_for_viewer(request: Any) -> int:
    """How many calls wait for this person's answer."""
    count: int = approvals_of(request).rows.filter(waiting(), _is_their_turn(request)).count()
    return count


def _is_their_turn(request: Any) -> Q:
    own = permissions.asked_by(request.user)
    return (Q(state=State.NEEDS_APPROVAL) & (Q(approvers="") | ~own)) | (Q(state=State.APPROVED) & own)


PAGE_SIZE = 25
MAX_ALWAYS_LISTED = 50

View = Callable[..., HttpResponse]


def form_view(view: View, login_url: Any = None) -> Any:
    """What a page with a form needs, whichever middleware the project has. `view` checks who is signed in."""

    @wraps(view)
    def tell_if_signed_out(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" and not request.user.is_authenticated:
            return _signed_out(request, login_url or settings.LOGIN_URL)
        return view(request, *args, **kwargs)

    guarded = sensitive_post_parameters()(csrf_protect(tell_if_signed_out))
    return login_not_required(non_atomic(never_cache(guarded)))


def _signed_out(request: HttpRequest, login_url: Any) -> HttpResponse:
    """A redirect to sign in would lose the note, and leave the person thinking that they had answered."""
    note = readable(request.POST.get("note", "")[: 2 * MAX_NOTE_CHARS])
    if "answer" in request.POST:
        request.session[UNSENT_ANSWER] = {"path": request.path, "note": note}
    context = {"note": note, "login_url": redirect_to_login(request.get_full_path(), login_url).url}
    return render(request, "kizuna_tools/approvals/signed_out.html", context, status=403)


class _PageAuthentication(SessionAuthentication):
    def enforce_csrf(self, request: Request) -> None:
        """`form_view` has done so."""


def _check_permissions(request: HttpRequest, kwargs: dict[str, Any]) -> None:
    """`PERMISSION_CLASSES` may be what keeps a person out of a tenant, so it guards these routes too."""
    if conf.PERMISSION_CLASSES is None:
        return
    view = BaseAPIView(authentication_classes=[_PageAuthentication], args=(), kwargs=kwargs)
    view.request = view.initialize_request(request)
    try:
        view.perform_authentication(view.request)
        view.check_permissions(view.request)
    except APIException as error:
        raise PermissionDenied(error.detail) from None


def _page(view: View) -> Any:
    @wraps(view)
    def or_missing(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        _check_permissions(request, kwargs)
        try:
            return view(request, **kwargs)
        except Refusal as refusal:
            return _render(request, "missing", status=refusal.status)

    return xframe_options_deny(form_view(login_required(or_missing)))


def _render(request: HttpRequest, name: str, status: int = 200, **context: Any) -> HttpResponse:
    context["username"] = request.user.get_username()
    return render(request, f"kizuna_tools/approvals/{name}.html", context, status=status)


@_page
@require_safe
def approvals(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    number, selection = request.GET.get("page", "1"), approvals_of(request)
    records = selection.rows.filter(recent(request, reach_for(number, PAGE_SIZE)))
    page = Paginator(most_urgent_first(request, for_lists(records, request.user)), PAGE_SIZE).get_page(number)
    always = for_lists(permissions.always_allowed(request), request.user).order_by("-created_at")
    return _render(
        request,
        "list",
        page=page,
        rows=[Row.of(record, request.user) for record in page],
        waiting_count=count_for_viewer(request),
        is_incomplete=selection.undecided is not None,
        always=[Row.of(record, request.user) for record in always[:MAX_ALWAYS_LISTED]],
    )


@_page
@require_http_methods(["GET", "HEAD", "POST"])
def approval(request: HttpRequest, record_id: str, **kwargs: Any) -> HttpResponse:
    record = permissions.find(request, record_id)
    form = AnswerForm(request, record)
    if form.submit(EntryPoint.PAGE):
        return HttpResponseRedirect(request.get_full_path())
    call = Detail.shown_to(request, record, EntryPoint.PAGE)
    return _render(request, "detail", form.status, call=call, form=form, csv_url="history.csv")


@_page
@require_safe
def history(request: HttpRequest, record_id: str, **kwargs: Any) -> HttpResponse:
    return history_csv(ToolCall.objects.filter(pk=permissions.find(request, record_id).pk))
