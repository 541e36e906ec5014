from collections.abc import Callable
from typing import Any

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_deny
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.debug import sensitive_post_parameters
from django.views.decorators.http import require_http_methods, require_safe

from kizuna_tools.api.base import non_atomic
from kizuna_tools.calls import access
from kizuna_tools.pages.answering import AnswerForm
from kizuna_tools.pages.lists import Page
from kizuna_tools.pages.queue import queue_of
from kizuna_tools.pages.rows import Row
from kizuna_tools.pages.sheets import Sheet
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal

PAGE_SIZE = 25


def _page(view: Callable[..., HttpResponse]) -> Any:
    """What a page needs, whichever middleware the project has."""
    view = sensitive_post_parameters()(login_required(csrf_protect(view)))
    return non_atomic(never_cache(xframe_options_deny(view)))


@_page
@require_safe
def approvals(request: HttpRequest, **kwargs: Any) -> HttpResponse:
    page = Page.of(queue_of(request), request.GET.get("after", ""), PAGE_SIZE)
    rows = [Row.of(record, request.user) for record in page.records]
    context = {"rows": rows, "page": page, "username": request.user.get_username()}
    return render(request, "kizuna_tools/approvals/list.html", context)


@_page
@require_http_methods(["GET", "HEAD", "POST"])
def approval(request: HttpRequest, record_id: str, **kwargs: Any) -> HttpResponse:
    context: dict[str, Any] = {"username": request.user.get_username()}
    try:
        record = access.find(request, record_id)
    except Refusal as refusal:
        return render(request, "kizuna_tools/approvals/missing.html", context, status=refusal.status)
    form = AnswerForm(request, record)
    if form.submit(EntryPoint.PAGE):
        return HttpResponseRedirect(request.get_full_path())
    context |= {"call": Sheet.shown_to(request, record), "form": form}
    return render(request, "kizuna_tools/approvals/detail.html", context, status=form.status)
