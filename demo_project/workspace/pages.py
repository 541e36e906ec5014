from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.signing import BadSignature
from django.http import HttpRequest, HttpResponse
from django.http.request import split_domain_port
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_exempt
from django.views.decorators.http import require_POST
from rest_framework.authtoken.models import Token

from demo_project.assistant import HAS_MODEL
from demo_project.workspace import prompts, samples
from demo_project.workspace.api.dashboard import figures_of, workspace_for
from demo_project.workspace.models import Membership, Workspace


@login_required
@never_cache
def home(request: HttpRequest) -> HttpResponse:
    context = {
        "has_model": HAS_MODEL,
        "tour": prompts.TOUR,
        "starters": prompts.STARTERS,
        "import_prompt": prompts.IMPORT,
        "sample": prompts.SPREADSHEET,
        "second_origin": _second_origin(request),
        **_lists(request.user),
    }
    return render(request, "demo/home.html", context)


@login_required
@never_cache
def connect(request: Any) -> HttpResponse:
    context = {
        "has_model": HAS_MODEL,
        "page": {"title": "Connect", "about": "How to use the tools from an MCP client or the Tools API"},
        "token": Token.objects.get_or_create(user=request.user)[0].key,
        "mcp_url": request.build_absolute_uri(reverse("kizuna_tools_mcp:endpoint")),
        "run_url": request.build_absolute_uri(reverse("kizuna_tools:run", args=["notes_create"])),
    }
    return render(request, "demo/connect.html", context)


@login_required
@require_POST
def revoke_token(request: Any) -> HttpResponse:
    Token.objects.filter(user=request.user).delete()
    return redirect(reverse("connect", query={"revoked": 1}, fragment="token"))


@login_required
@require_POST
def restore(request: HttpRequest) -> HttpResponse:
    samples.seed()
    return redirect("home")


# An MCP host frames it from an origin of its own. It has no form, and its ticket is its only credential.
@xframe_options_exempt
def dashboard(request: HttpRequest, ticket: str) -> HttpResponse:
    try:
        workspace = workspace_for(ticket)
    except (BadSignature, Workspace.DoesNotExist):
        return render(request, "demo/dashboard.html", status=404)
    months = workspace.sign_ups.order_by("-month")
    context = {"workspace": workspace, "figures": figures_of(workspace), "months": months}
    return render(request, "demo/dashboard.html", context)


def _lists(user: Any) -> dict[str, Any]:
    if not (membership := Membership.objects.filter(user=user).first()):
        return {}
    workspace = membership.workspace
    return {
        "workspace": workspace,
        "notes": workspace.notes.filter(author=user)[:20],
        "bookmarks": workspace.bookmarks.filter(author=user)[:5],
        "receipts": workspace.receipts.filter(author=user)[:5],
        "refunds": workspace.refunds.select_related("approved_by")[:5],
    }


def _second_origin(request: HttpRequest) -> str:
    """Cookies belong to a host name, so under this machine's other name a second person can sign in."""
    name, port = split_domain_port(request.get_host())
    return f"http://{'127.0.0.1' if name == 'localhost' else 'localhost'}:{port or 80}"
