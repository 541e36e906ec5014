"""The approval pages: a person's list, a page for each call, and the guards that admin's pages share."""

from collections.abc import Callable
from functools import wraps
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_not_required, login_required
from django.contrib.auth.views import redirect_to_login
from django.core.exceptions import PermissionDenied
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_deny
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_safe
from rest_framework.authentication import SessionAuthentication
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.api.base import BaseAPIView, non_atomic
from kizuna_tools.calls import batches, lists, permissions
from kizuna_tools.calls.serializers import MAX_NOTE_CHARS
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.batches import BatchPage
from kizuna_tools.pages.context import Detail, Row, for_lists, neighbours, readable
from kizuna_tools.pages.export import history_csv
from kizuna_tools.pages.forms import UNSENT_ANSWER, AnswerForm
from kizuna_tools.types import EntryPoint, Refusal

PAGE_SIZE = 25
MAX_ALWAYS_LISTED = 50

View = Callable[..., HttpResponse]


def form_view(view: View, login_url: Any = None) -> Any:
    """Guard a page that has a form, whichever middleware the project has. `view` checks the sign-in."""

    @wraps(view)
    def tell_if_signed_out(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        if request.method == "POST" and not request.user.is_authenticated:
            return _signed_out(request, login_url or settings.LOGIN_URL)
        return view(request, *args, **kwargs)

    guarded = sensitive_post_parameters()(csrf_protect(tell_if_signed_out))
    return login_not_required(non_atomic(never_cache(guarded)))


def _page(view: View) -> Any:
    """Make a view an approval page: it needs a sign-in, cannot be framed, and shows a refusal as missing."""

    @wraps(view)
    def or_missing(request: HttpRequest, **kwargs: Any) -> HttpResponse:
        _check_permissions(request, kwargs)
        try:
            return view(request, **kwargs)
        except Refusal as refusal:
            return _render(request, "missing", status=refusal.status)

    return xframe_options_deny(form_view(login_required(or_missing)))


@_page
@require_safe
def approvals(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    number, selection = request.GET.get("page", "1"), lists.approvals_of(request)
    records = selection.rows.filter(lists.recent(request, lists.rows_to_reach(number, PAGE_SIZE)))
    entries = lists.most_urgent_first(request, for_lists(lists.one_for_each_batch(records), request.user))
    page = Paginator(entries, PAGE_SIZE).get_page(number)
    lists.note_members(page, records)
    always = for_lists(permissions.always_allowed(request), request.user).order_by("-created_at")
    return _render(
        request,
        "list",
        page=page,
        rows=[Row.of(record, request.user) for record in page],
        waiting_count=lists.count_for_viewer(request),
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
    links = _links(request, record)
    return _render(request, "detail", form.status, call=call, form=form, csv_url="history.csv", **links)


@_page
@require_http_methods(["GET", "HEAD", "POST"])
def batch(request: HttpRequest, batch_id: str, **kwargs: Any) -> HttpResponse:
    records = batches.find(request, batch_id)
    page = BatchPage(request, records, EntryPoint.PAGE)
    if page.submit():
        return HttpResponseRedirect(request.path)
    return page.follow(
        _render(request, "batch", page.status, **page.context(), **_links(request, records[0]))
    )


@_page
@require_safe
def history(request: HttpRequest, record_id: str, **kwargs: Any) -> HttpResponse:
    return history_csv(ToolCall.objects.filter(pk=permissions.find(request, record_id).pk))


def _links(request: HttpRequest, record: ToolCall) -> dict[str, Any]:
    return {name: f"../{slug}/" for name, slug in neighbours(request, record).items()}


def _render(request: HttpRequest, name: str, status: int = 200, **context: Any) -> HttpResponse:
    context["username"] = request.user.get_username()
    return render(request, f"kizuna_tools/approvals/{name}.html", context, status=status)


def _signed_out(request: HttpRequest, login_url: Any) -> HttpResponse:
    """Say that a form was not taken, and keep its note. A redirect to sign in would look like success."""
    note = readable(request.POST.get("note", "")[: 2 * MAX_NOTE_CHARS])
    if "answer" in request.POST:
        request.session[UNSENT_ANSWER] = {"path": request.path, "note": note}
    context = {"note": note, "login_url": redirect_to_login(request.get_full_path(), login_url).url}
    return render(request, "kizuna_tools/approvals/signed_out.html", context, status=403)


def _check_permissions(request: HttpRequest, kwargs: dict[str, Any]) -> None:
    """Apply `PERMISSION_CLASSES`, which may be what keeps a person out of a tenant."""
    if conf.PERMISSION_CLASSES is None:
        return
    view = BaseAPIView(authentication_classes=[_PageAuthentication], args=(), kwargs=kwargs)
    view.request = view.initialize_request(request)
    try:
        view.perform_authentication(view.request)
        view.check_permissions(view.request)
    except APIException as error:
        raise PermissionDenied(error.detail) from None


class _PageAuthentication(SessionAuthentication):
    def enforce_csrf(self, request: Request) -> None:
        """Do nothing, since `form_view` has checked the CSRF token."""
