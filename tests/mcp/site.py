"""The test project with MCP endpoints, OAuth, and tools whose output is awkward to carry."""

from base64 import b64decode
from pathlib import Path

from django.contrib.auth.views import LoginView
from django.db import transaction
from django.http import HttpResponse
from django.urls import include, path
from django.utils.translation import gettext_lazy
from drf_spectacular.utils import extend_schema
from oauth2_provider.contrib.rest_framework import OAuth2Authentication, TokenHasReadWriteScope
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import CreateModelMixin
from rest_framework.permissions import IsAdminUser, IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import GenericViewSet, ViewSet

from kizuna_tools import Toolset, expose, tool, tool_context
from kizuna_tools.mcp import MCPView
from tests.project import urls as project
from tests.project.models import Effect
from tests.project.views import NoteSerializer, post, read
from tests.support.programs import eventually

PICTURE = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
)


class PostSerializer(serializers.Serializer):
    text = serializers.CharField()


class StaffPostSerializer(PostSerializer):
    rank = serializers.IntegerField()


@expose("create", approve_writes=False)
class PostViewSet(CreateModelMixin, GenericViewSet):
    def get_serializer_class(self):
        return StaffPostSerializer if self.request.user.is_staff else PostSerializer


class OddViewSet(ViewSet):
    permission_classes = [IsAuthenticated]

    @classmethod
    def as_view(cls, *args, **kwargs):
        return transaction.non_atomic_requests(super().as_view(*args, **kwargs))

    @tool(needs_approval=False)
    @extend_schema(request=None, responses=NoteSerializer)
    @action(detail=False, methods=["post"])
    def stray(self, request):
        Effect.objects.create(name="stray")
        return Response(["not", "a", "note"])

    @tool(needs_approval=False)
    @extend_schema(request=None, responses=NoteSerializer)
    @action(detail=False, methods=["post"])
    def empty(self, request):
        return Response(status=204)

    @read()
    def deep(self, request):
        return HttpResponse("[" * 300 + "]" * 300, content_type="application/json")

    @read()
    def broken_text(self, request):
        return HttpResponse(r'{"text": "a\ud800b", "number": NaN}', content_type="application/json")

    @read()
    def large(self, request):
        return Response({"text": "x" * 2_000_000})

    @read()
    def large_with_progress(self, request):
        tool_context(request).progress("Nearly", 0.9)
        return Response({"text": "x" * 2_000_000})

    @read()
    def erratic(self, request):
        for step in [("a", None), ("b", 0.5), ("c", 0.5), ("d", 0.2), ("", 1), ("f", None)]:
            tool_context(request).progress(*step)
        return Response({})

    @post()
    def held(self, request):
        """Reports progress, then waits for a file to appear."""
        tool_context(request).progress("Waiting", 0.5)
        eventually(Path(request.data["name"]).exists)
        Effect.objects.create(name=request.data["name"])
        return Response({"released": True})

    @post()
    def silent(self, request):
        """Waits for a file to appear, and reports nothing."""
        eventually(Path(request.data["name"]).exists)
        return Response({"released": True})

    @post(background=True)
    def held_in_background(self, request):
        return self.held(request)

    @read()
    def picture(self, request):
        return HttpResponse(PICTURE, content_type="image/png")

    @read()
    def report(self, request):
        disposition = {"Content-Disposition": 'attachment; filename="a b.pdf"'}
        return HttpResponse(b"%PDF", content_type="application/pdf", headers=disposition)

    @tool(title=gettext_lazy("Yes"))
    @extend_schema(responses=dict)
    @action(detail=False, permission_classes=[IsAdminUser])
    def staff(self, request):
        return Response({})

    @tool
    @extend_schema(responses=dict)
    @action(detail=False)
    def effects(self, request):
        return Response(Effect.objects.order_by("pk").values_list("name", flat=True))


class ScopedViewSet(ViewSet):
    authentication_classes = [OAuth2Authentication]
    permission_classes = [TokenHasReadWriteScope]

    @read()
    def whoami(self, request):
        return Response({"as": request.user.username})

    @post()
    def write(self, request):
        Effect.objects.create(name="written")
        return Response({})

    @post(needs_approval=True)
    def gated(self, request):
        Effect.objects.create(name="approved")
        return Response({"as": request.user.username})


class AnyoneViewSet(ViewSet):
    authentication_classes = permission_classes = []

    @read()
    def hello(self, request):
        Effect.objects.create(name="greeted")
        return Response({})

    @post()
    def write(self, request):
        return self.hello(request)


router = SimpleRouter()
router.register("anyone", AnyoneViewSet, basename="anyone")
router.register("odd", OddViewSet, basename="odd")
router.register("posts", PostViewSet, basename="posts")
router.register("scoped", ScopedViewSet, basename="scoped")

urlpatterns = [
    *project.urlpatterns,
    path("api/", include(router.urls)),
    path("", include("kizuna_tools.mcp.urls")),
    path("", include("kizuna_tools.mcp.oauth.urls")),
    path("mcp/pinned", MCPView.as_view(toolset=Toolset("*", params=lambda r: {"email": r.user.email}))),
    path("mcp/notes", MCPView.as_view(toolset=Toolset("notes", instructions="Notes are private."))),
    path("mcp/paged", MCPView.as_view(page_size=7)),
    path("mcp/search", MCPView.as_view(toolset=Toolset("*"), search=True)),
    path("mcp/search/notes", MCPView.as_view(toolset=Toolset("notes"), search=True)),
    path("mcp/mine", MCPView.as_view(toolset=Toolset("*"))),
    path("login/", LoginView.as_view(template_name="admin/login.html")),
]
