"""A small site with the widget on a page, under as strict a policy as a site can have."""

from datetime import timedelta
from hashlib import sha256
from pathlib import Path

from django.contrib import admin
from django.contrib.auth import get_user_model, login, logout
from django.contrib.auth.models import Permission
from django.db import transaction
from django.http import HttpResponse
from django.shortcuts import redirect
from django.template import engines
from django.urls import include, path
from django.utils.translation import gettext_lazy
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.authtoken.models import Token
from rest_framework.decorators import api_view, parser_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet

from kizuna_tools import (
    ActionRequired,
    AppTarget,
    Button,
    ClientTarget,
    ToolResponse,
    Toolset,
    declare,
    expose,
    tool,
    tool_context,
)
from kizuna_tools.assistant import Assistant
from tests.assistant.widget.markup import MARKUP
from tests.project.models import Note
from tests.support.programs import eventually

FILES = Path(__file__).with_name("files")
POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; frame-src 'self'; "
    "base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)


class NoteSerializer(serializers.ModelSerializer):
    password = serializers.CharField(write_only=True, required=False, label=gettext_lazy("Password"))

    class Meta:
        model = Note
        fields = ["id", "text", "pinned", "password"]

    def validate(self, fields):
        if fields.pop("password", "sample-password") != "sample-password":
            raise serializers.ValidationError({"password": "Wrong password."})
        return fields


@expose(
    list=tool(title="List notes"),
    create=tool(
        title="Save a note",
        needs_approval=True,
        confirm="Save “${input.body.text}” to your notes?",
        allow_always=True,
    ),
    partial_update=tool(title="Change a note", needs_approval=True, confirm="Change this note?"),
    destroy=tool(title="Delete a note", approvers="project.delete_note", confirm="Delete this note?"),
)
class NoteViewSet(ModelViewSet):
    serializer_class = NoteSerializer
    permission_classes = [IsAuthenticated]
    queryset = Note.objects.order_by("id")

    def get_queryset(self):
        return self.queryset.filter(owner=self.request.user)

    def perform_create(self, serializer):
        serializer.save(owner=self.request.user)


@tool(key="show.markdown", title="Show a bookmark", read_only_hint=True)
@api_view(["POST"])
def show_markdown(request):
    return ToolResponse(content="Shown.", markdown=request.data["markdown"])


@tool(key="show.page", title="Show a page", read_only_hint=True)
@api_view(["POST"])
def show_page(request):
    return ToolResponse(content="Shown.", embed_url=request.data["url"])


@tool(key="show.dashboard", title="Dashboard")
@api_view(["GET"])
def show_dashboard(request):
    url = request.build_absolute_uri("/static/embed.html")
    return ToolResponse(content="Shown.", markdown="The embed wins.", embed_url=url)


@tool(key="signups.chart", title="Sign-ups")
@api_view(["GET"])
def signups(request):
    return Response({"total": 42, "goal": 50})


@tool(key="mail.search", title="Search mail")
@api_view(["GET"])
def search_mail(request):
    return ActionRequired(
        title="Connect mail",
        description="Choose a mailbox to search.",
        buttons=[
            Button(id="work", label="Work", variant="primary", input={"mailbox": "work"}),
            Button(id="home", label="Home", input={"mailbox": "home"}),
        ],
        assignee=tool_context(request).device,
    )


@tool(key="mail.style", title="Style mail")
@api_view(["GET"])
def style_mail(request):
    """One card leads to another, whose button is the browser's."""
    if "sure" in request.GET:
        dark = Button("next", "Go dark", input={"theme": "dark"}, target=ClientTarget("switch_theme"))
        return ActionRequired(title="Which theme?", buttons=[dark])
    again = AppTarget(path="/mail/style/", method="GET", query={"sure": "1"})
    return ActionRequired(title=MARKUP, description=MARKUP, buttons=[Button("next", MARKUP, target=again)])


@tool(key="show.offer", title="Take the offer", needs_approval=True, expires_in=timedelta(seconds=1))
@api_view(["GET"])
def take_offer(request):
    return Response({"taken": True})


@tool(key="export.run", title="Export notes")
@api_view(["GET"])
def export(request):
    """Stays half done until the person has a note."""
    tool_context(request).progress("Packing notes", 0.5)
    eventually(Note.objects.filter(owner=request.user).exists)
    return Response({"rows": 1})


@tool(key="export.part", title="Export a part", needs_approval=True)
@extend_schema(parameters=[OpenApiParameter("part", int)])
@api_view(["GET"])
def export_part(request):
    """Every part but the first takes until the person has a note."""
    if request.GET["part"] != "0":
        eventually(Note.objects.filter(owner=request.user).exists)
    return Response({})


@tool(key="export.slowly", title="Export everything", background=True, needs_approval=False)
@api_view(["POST"])
def export_until_cancelled(request):
    call = tool_context(request)
    call.progress("Packing everything", 0.25)
    eventually(lambda: call.raise_if_cancelled() or Note.objects.filter(owner=request.user).exists())
    return Response({})


class ReceiptSerializer(serializers.Serializer):
    file = serializers.FileField()


@tool(key="show.receipt", title="File a receipt", needs_approval=True)
@extend_schema(request=ReceiptSerializer)
@api_view(["POST"])
@parser_classes([MultiPartParser])
def file_receipt(request):
    file = request.data["file"]
    return Response({"name": file.name, "sha256": sha256(file.read()).hexdigest()})


@tool(key="show.event", title="Show an event")
@api_view(["GET"])
def show_event(request, event):
    return Response({"event": event})


class ThemeSerializer(serializers.Serializer):
    theme = serializers.CharField()


declare(
    "theme.switch",
    title="Switch theme",
    description="Switch the page's theme.",
    input=ThemeSerializer,
    target=ClientTarget("switch_theme"),
    needs_approval=False,
)

helper = Assistant(
    name="helper", toolset=Toolset("notes", "show", "signups", "mail", "export", "theme"), system="Help."
)


def enter(request, name):
    user, _ = get_user_model().objects.get_or_create(username=name)
    if name.startswith("manager"):
        user.user_permissions.add(Permission.objects.get(codename="delete_note"))
    logout(request)
    login(request, user)
    return redirect(f"/?{request.GET.urlencode()}")


@api_view(["POST"])
def issue_token(request):
    return Response(Token.objects.create(user=request.user).key)


def page(request):
    template = engines["django"].from_string((FILES / "page.html").read_text(encoding="utf-8"))
    prompts = ["Remember the demo is on Friday", "Chart this week’s sign-ups", "Search my mail"]
    about = {"context": {"page": MARKUP}, "params": {"event": "spring"}} if "about" in request.GET else {}
    html = template.render({"prompts": prompts, **about}, request)
    return HttpResponse(html, headers={"Content-Security-Policy": POLICY})


def static_page(request):
    """Django only hands this file over, with the policy."""
    return HttpResponse((FILES / "static.html").read_bytes(), headers={"Content-Security-Policy": POLICY})


router = SimpleRouter()
router.register("notes", NoteViewSet, basename="notes")

urlpatterns = [
    path("admin/", admin.site.urls),
    path("", page),
    path("static-page/", static_page),
    path("favicon.ico", lambda request: HttpResponse(status=204)),
    path("enter/<name>/", enter),
    path("token/", issue_token),
    path("assistant/", helper.urls),
    path("tools/", include("kizuna_tools.urls")),
    path("markdown/", show_markdown),
    path("show-page/", show_page),
    path("dashboard/", show_dashboard),
    path("signups/", signups),
    path("mail/", search_mail),
    path("mail/style/", style_mail),
    path("offer/", take_offer),
    # A transaction would lock SQLite against the write that this view waits for.
    path("export/", transaction.non_atomic_requests(export)),
    path("export/part/", transaction.non_atomic_requests(export_part)),
    path("export/all/", transaction.non_atomic_requests(export_until_cancelled)),
    path("receipts/", file_receipt),
    path("events/<event>/", show_event),
    *router.urls,
]
