"""The test project, with more ways to sign in and with tools for each turn that a call's life can take."""

import time

from django.db import transaction
from django.urls import include, path
from drf_spectacular.utils import extend_schema, inline_serializer
from oauth2_provider.contrib.rest_framework import OAuth2Authentication
from rest_framework.authentication import BaseAuthentication, SessionAuthentication, TokenAuthentication
from rest_framework.authtoken.models import Token
from rest_framework.fields import CharField, FileField
from rest_framework.permissions import BasePermission
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet, ViewSet
from rest_framework_simplejwt.authentication import JWTStatelessUserAuthentication

from kizuna_tools import Toolset, expose, tool, tool_context
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView
from tests.project import streams, urls
from tests.project.models import Effect, Note
from tests.project.views import NoteSerializer, post


class ApiKeyAuthentication(BaseAuthentication):
    def authenticate(self, request):
        token = Token.objects.filter(key=request.headers.get("X-Api-Key")).first()
        return token and (token.user, token)


class ServiceAuthentication(BaseAuthentication):
    """A team's token, which has no user."""

    def authenticate(self, request):
        return (None, "service") if request.headers.get("Authorization") == "Service sample" else None


class HasCredentials(BasePermission):
    def has_permission(self, request, view):
        return request.auth == "service" or bool(request.user and request.user.is_authenticated)


AUTHENTICATION = [
    ServiceAuthentication,
    TokenAuthentication,
    OAuth2Authentication,
    JWTStatelessUserAuthentication,
    ApiKeyAuthentication,
    SessionAuthentication,
]
SETTINGS = {"AUTHENTICATION_CLASSES": [f"{each.__module__}.{each.__name__}" for each in AUTHENTICATION]}


def tenant_by_header(request):
    return request.headers.get("X-Tenant")


def urlconf_by_host(get_response):
    """Middleware. Only the host `api.testserver` serves this module's routes."""

    def middleware(request):
        if request.get_host() == "api.testserver":
            request.urlconf = __name__
        return get_response(request)

    return middleware


def shares_a_group(request, record):
    return record.user.groups.filter(pk__in=request.user.groups.all()).exists()


def is_named_in_input(request, record):
    return (
        type(request.user).objects.filter(pk=request.user.pk, username=record.input["body"]["name"]).exists()
    )


@expose(
    "retrieve",
    partial_update=tool(needs_approval=True),
    update=tool(approvers="project.change_effect", background=True),
    destroy=tool(approvers="project.change_effect"),
)
class BoardViewSet(ModelViewSet):
    """Notes that everybody may read."""

    authentication_classes = AUTHENTICATION
    permission_classes = [HasCredentials]
    serializer_class = NoteSerializer
    queryset = Note.objects.all()


class ChoreViewSet(ViewSet):
    authentication_classes = AUTHENTICATION
    permission_classes = [HasCredentials]

    @classmethod
    def as_view(cls, *args, **kwargs):
        return transaction.non_atomic_requests(super().as_view(*args, **kwargs))

    def work(self, request):
        Effect.objects.create(name=request.data.get("name", "job"))
        seen = {name: request.headers.get(name) for name in ("Idempotency-Key", "X-Tenant")}
        return Response({**seen, "host": request.get_host(), "as": str(request.user and request.user.pk)})

    @post()
    def plain(self, request):
        return self.work(request)

    @post(needs_approval=True)
    def gated(self, request):
        return self.work(request)

    @post(approvers="project.change_effect")
    def managed(self, request):
        return self.work(request)

    @post(needs_approval=True, allow_always=True)
    def routine(self, request):
        return self.work(request)

    @post(approvers=shares_a_group)
    def by_group(self, request):
        return self.work(request)

    @post(approvers=is_named_in_input)
    def by_input(self, request):
        return self.work(request)

    @extend_schema(request=inline_serializer("Attachment", {"title": CharField(), "file": FileField()}))
    @post(needs_approval=True)
    def attach(self, request):
        return Response({"title": request.data["title"], "size": request.data["file"].size})

    @post(needs_approval=True)
    def leave(self, request):
        request.user.delete()
        return Response(status=204)

    @post()
    def vanish(self, request):
        type(request.user).objects.filter(pk=request.user.pk).delete()
        return Response(status=204)

    @post(background=True)
    def export(self, request):
        """Works until it is asked to stop. One named "stubborn" then finishes as usual."""
        Effect.objects.create(name=request.data["name"])
        context, end = tool_context(request), time.monotonic() + request.data["seconds"]
        while time.monotonic() < end and not context.cancel_requested:
            time.sleep(0.02)
        if request.data["name"] != "stubborn":
            context.raise_if_cancelled()
        return Response({})


class ChoreStream(streams.SyncView):
    toolset = Toolset("*")

    def get_thread_id(self, data):
        return self.kwargs["thread"]


chores = Assistant(name="chores", toolset=Toolset("chores.gated"))

router = SimpleRouter()
router.register("board", BoardViewSet, basename="board")
router.register("chores", ChoreViewSet, basename="chores")

urlpatterns = [
    *urls.urlpatterns,
    path("api/", include(router.urls)),
    path("threads/<thread>/", ChoreStream.as_view()),
    path("chores/assistant/", chores.urls),
    path("mcp", MCPView.as_view()),
    path("other/mcp", MCPView.as_view()),
]
