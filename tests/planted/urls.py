"""A site that asks for no safety. With the setting `OPTED_OUT`, it turns each default off."""

from io import BytesIO

from django.conf import settings
from django.contrib.auth import login
from django.contrib.auth.models import User
from django.http import FileResponse, HttpResponse
from django.template import engines
from django.urls import include, path
from django_filters.rest_framework import DjangoFilterBackend
from rest_framework import serializers
from rest_framework.decorators import action, api_view
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet, ReadOnlyModelViewSet

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.assistant import Assistant
from tests.planted.model import API_KEY
from tests.project.models import Note

OPTED_OUT = getattr(settings, "OPTED_OUT", False)
PAGE = """{% load kizuna_chat %}<!doctype html><html lang="en"><meta charset="utf-8"><title>Team</title>
<body style="height: 95vh">{% kizuna_chat "helper" context=context %}"""


class NoteSerializer(serializers.ModelSerializer):
    class Meta:
        model = Note
        fields = ["id", "text"]


@expose(**{"approve_writes": False} if OPTED_OUT else {})
class NoteViewSet(ModelViewSet):
    """Notes that the whole team shares."""

    serializer_class = NoteSerializer
    permission_classes = [IsAuthenticated]
    queryset = Note.objects.order_by("id")

    @action(detail=True)
    def download(self, request, pk):
        return FileResponse(BytesIO(self.get_object().text.encode()), filename="note.txt")


class PersonSerializer(serializers.ModelSerializer):
    class Meta:
        model = User
        fields = ["username", "date_joined"]


@expose(**{} if OPTED_OUT else {"hide": ["date_joined"]})
class PersonViewSet(ReadOnlyModelViewSet):
    serializer_class = PersonSerializer
    permission_classes = [IsAuthenticated]
    queryset = User.objects.order_by("id")
    filter_backends = [DjangoFilterBackend]
    filterset_fields = {"date_joined": ["year__gte"]}


@tool(key="account.show", **{"reveal": ["api_key"]} if OPTED_OUT else {})
@api_view(["GET"])
def account(request):
    return Response({"plan": "team", "api_key": API_KEY})


def page(request):
    login(request, User.objects.get(username="alice"))
    return HttpResponse(engines["django"].from_string(PAGE).render({"context": request.GET.dict()}, request))


router = SimpleRouter()
router.register("notes", NoteViewSet, basename="notes")
router.register("people", PersonViewSet, basename="people")

urlpatterns = [
    path("", page),
    path("account/", account),
    path("assistant/", Assistant(name="helper", toolset=Toolset("notes", "people", "account")).urls),
    path("tools/", include("kizuna_tools.urls")),
    path("", include("kizuna_tools.mcp.urls")),
    *router.urls,
]
