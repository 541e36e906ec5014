"""The routes of `allauth_settings`, with a view that asks for the project's own scopes."""

from allauth.idp.oidc.contrib.rest_framework.authentication import TokenAuthentication
from allauth.idp.oidc.contrib.rest_framework.permissions import TokenPermission
from django.urls import include, path
from rest_framework.generics import ListAPIView
from rest_framework.permissions import IsAuthenticated
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet

from kizuna_tools import expose
from tests.project.models import Note
from tests.project.views import NoteSerializer
from tests.support.examples import example, execute


@expose("list", "create")
class MemoViewSet(ModelViewSet):
    serializer_class = NoteSerializer
    queryset = Note.objects.all()
    permission_classes = [TokenPermission.has_scope({"GET": "api:read", "POST": "api:write"})]

    def perform_create(self, serializer):
        serializer.save(owner=self.request.user)


PLAIN = {"authentication_classes": [TokenAuthentication], "permission_classes": [IsAuthenticated]}

router = SimpleRouter()
router.register("memos", MemoViewSet, basename="memos")

urlpatterns = [
    # allauth's class for Django Ninja decides as this one does.
    path("plain/", ListAPIView.as_view(queryset=[], serializer_class=NoteSerializer, **PLAIN)),
    path("api/", include(router.urls)),
    path("accounts/", include("allauth.urls")),
    path("tools/", include("kizuna_tools.urls")),
    path("", include("kizuna_tools.mcp.urls")),
]
execute(example("oauth.md", "mcp.allauth.urls"), urlpatterns=urlpatterns, path=path, include=include)
