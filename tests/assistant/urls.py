"""A few tools, and an assistant over them whose model each test supplies."""

import threading
import time
from hashlib import sha256

from django.contrib import admin
from django.http import HttpResponse
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter

from kizuna_tools import ActionRequired, Button, ClientTarget, Toolset, declare, expose, tool, tool_context
from kizuna_tools.assistant import Assistant
from tests.assistant.chat import PNG
from tests.project.models import Effect, Note


class Gate:
    """Lets a test hold views until it says so."""

    def __init__(self):
        self.entered = threading.Semaphore(0)
        self.open = threading.Event()

    def pass_through(self):
        self.entered.release()
        assert self.open.wait(30)


class NoteSerializer(serializers.ModelSerializer):
    class Meta:
        model = Note
        fields = ["id", "text"]


@expose(
    "list",
    "retrieve",
    "destroy",
    create=tool(allow_always=True),
    partial_update=tool(needs_approval=False),
)
class NoteViewSet(viewsets.ModelViewSet):
    serializer_class = NoteSerializer
    permission_classes = [IsAuthenticated]
    queryset = Note.objects.all()

    def get_queryset(self):
        return Note.objects.filter(owner=self.request.user.pk).order_by("pk")

    def perform_create(self, serializer):
        serializer.save(owner=self.request.user)


class FileSerializer(serializers.Serializer):
    file = serializers.FileField()


class ChoreViewSet(viewsets.ViewSet):
    permission_classes = [IsAuthenticated]
    gate = Gate()

    @classmethod
    def as_view(cls, *args, **kwargs):
        # A view that is held must not hold SQLite's one lock as well.
        view = super().as_view(*args, **kwargs)
        view._non_atomic_requests = {"default"}
        return view

    @tool
    @action(detail=False)
    def held_read(self, request):
        self.gate.pass_through()
        return Response({"read": True})

    @tool(needs_approval=False)
    @action(detail=False, methods=["post"])
    def held_write(self, request):
        self.gate.pass_through()
        return Response({"id": Effect.objects.create(name="held_write").pk})

    @tool(needs_approval=True)
    @action(detail=False, methods=["post"])
    def held_approved(self, request):
        tool_context(request).progress("Working", 0.5)
        self.gate.pass_through()
        return Response({"id": Effect.objects.create(name="held_approved").pk})

    @tool(needs_approval=False)
    @action(detail=True, methods=["post"])
    def write(self, request, pk):
        Effect.objects.create(name=f"begin {pk}")
        time.sleep(float(pk))
        Effect.objects.create(name=f"end {pk}")
        return Response({"thread": tool_context(request).thread_id})

    @tool(background=True, needs_approval=False)
    @action(detail=True, methods=["post"])
    def export(self, request, pk):
        tool_context(request).progress("Exporting", 0.5)
        time.sleep(float(pk))
        return Response({"file": "export.csv"})

    @tool(needs_approval=True)
    @extend_schema(request=FileSerializer)
    @action(detail=False, methods=["post"])
    def keep(self, request):
        file = request.data["file"]
        return Response({"name": file.name, "sha256": sha256(file.read()).hexdigest()})

    @tool
    @action(detail=False)
    def chart(self, request):
        return HttpResponse(PNG, content_type="image/png")

    @tool
    @action(detail=False)
    def deep(self, request):
        return HttpResponse('{"a":' * 600 + "1" + "}" * 600, content_type="application/json")

    @tool
    @action(detail=False)
    def connect(self, request):
        button = Button(id="go", label="Connect", input={"connected": True})
        return ActionRequired(title="Connect mail", buttons=[button])


class ThemeSerializer(serializers.Serializer):
    theme = serializers.CharField()


declare(
    "chores.theme",
    input=ThemeSerializer,
    description="Switch theme.",
    target=ClientTarget("theme"),
    needs_approval=False,
)

router = SimpleRouter()
router.register("memos", NoteViewSet, basename="memos")
router.register("chores", ChoreViewSet, basename="chores")
ChoreViewSet.lookup_value_regex = "[^/]+"

helper = Assistant(
    name="helper", toolset=Toolset("memos", "chores", instructions="Memos are short."), system="Be brief."
)
other = Assistant(name="other")
teams = Assistant(name="teams", toolset=Toolset("memos"))

urlpatterns = [
    path("api/", include(router.urls)),
    path("assistant/", helper.urls),
    path("shop/", include(([path("chat/", other.urls)], "shop"))),
    path("<slug:team>/assistant/", teams.urls),
    path("tools/", include("kizuna_tools.urls")),
    path("admin/", admin.site.urls),
]
