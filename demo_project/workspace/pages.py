from typing import Any

from django.contrib.auth.decorators import login_required
from django.core.signing import BadSignature
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.clickjacking import xframe_options_sameorigin
from django.views.decorators.http import require_POST
from rest_framework.authtoken.models import Token

from demo_project.assistant import HAS_MODEL
from demo_project.workspace import prompts, samples
from demo_project.workspace.api.dashboard import figures_of, workspace_for
from demo_project.workspace.models import Membership, Workspace


@login_required
def home(request: HttpRequest) -> HttpResponse:
    chat = {"has_model": HAS_MODEL, "tour": prompts.TOUR, "starters": prompts.STARTERS}
    return render(request, "demo/home.html", {**chat, **_items(request.user), **_manager_admin(request)})


@login_required
@never_cache
def panels(request: HttpRequest) -> HttpResponse:
    """The lists beside the chat, which the page fetches again when a tool has run."""
    return render(request, "demo/panels.html", {**_items(request.user), **_manager_admin(request)})


@login_required
@never_cache
def connect(request: HttpRequest) -> HttpResponse:
    token = Token.objects.get_or_create(user=request.user)[0]
    return render(request, "demo/connect.html", {"token": token.key, "root": request.build_absolute_uri("/")})


@login_required
@require_POST
def restore(request: HttpRequest) -> HttpResponse:
    samples.seed()
    return redirect("home")


@xframe_options_sameorigin
def dashboard(request: HttpRequest, ticket: str) -> HttpResponse:
    try:
        workspace = workspace_for(ticket)
    except (BadSignature, Workspace.DoesNotExist):
        return render(request, "demo/dashboard.html", status=404)
    context = {"workspace": workspace, "figures": figures_of(workspace)}
    return render(request, "demo/dashboard.html", context)


def _items(user: Any) -> dict[str, Any]:
    if not (membership := Membership.objects.filter(user=user).first()):
        return {}
    workspace = membership.workspace
    return {
        "workspace": workspace,
        "notes": workspace.notes.filter(author=user)[:20],
        "bookmarks": workspace.bookmarks.filter(author=user)[:5],
        "refunds": workspace.refunds.select_related("approved_by")[:5],
    }


def _manager_admin(request: HttpRequest) -> dict[str, str]:
    """Cookies belong to a host name, so under this machine's other name a second person can sign in."""
    other = "127.0.0.1" if request.get_host().startswith("localhost") else "localhost"
    return {"second_origin": f"http://{other}:{request.get_port()}"}
