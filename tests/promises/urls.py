from hashlib import sha256

from django.contrib import admin
from django.contrib.auth.models import Group
from django.urls import include, path
from drf_spectacular.utils import extend_schema, inline_serializer
from rest_framework import serializers
from rest_framework.decorators import api_view, parser_classes, permission_classes
from rest_framework.parsers import MultiPartParser
from rest_framework.permissions import IsAuthenticated
from rest_framework.response import Response

from kizuna_tools import ActionRequired, AppTarget, Button, Toolset, tool
from kizuna_tools.assistant import Assistant

BODY = inline_serializer(
    "Job", {"name": serializers.CharField(), "password": serializers.CharField(required=False)}
)


def work(request):
    """Leaves a group behind, and fails if it is run twice."""
    if request.data["name"] == "failed":
        return Response({"detail": "No."}, 409)
    Group.objects.create(name=request.data["name"])
    return Response({"ran": request.data["name"], "knew": request.data.get("password") == "sample-secret"})


def card(request):
    target = AppTarget(path="/plain/", method="POST", body="${input}")
    return ActionRequired("Go on?", buttons=[Button("go", "Go", input={"name": "pressed"}, target=target)])


def job(name, respond=work, **options):
    view = api_view(["POST"])(permission_classes([IsAuthenticated])(lambda request: respond(request)))
    return path(
        f"{name}/", tool(key=f"jobs.{name}", **options)(extend_schema(request=BODY, responses=dict)(view))
    )


@tool(key="jobs.file", needs_approval=True)
@extend_schema(request=inline_serializer("File", {"file": serializers.FileField()}), responses=dict)
@api_view(["POST"])
@parser_classes([MultiPartParser])
def keep_file(request):
    return Response({"sha256": sha256(request.data["file"].read()).hexdigest()})


helper = Assistant(name="helper", toolset=Toolset("jobs"), system="Be brief.")

urlpatterns = [
    job("plain", needs_approval=False),
    job("gated", needs_approval=True),
    job("managed", approvers="auth.add_group"),
    job("card", card, needs_approval=False),
    path("file/", keep_file),
    path("admin/", admin.site.urls),
    path("tools/", include("kizuna_tools.urls")),
    path("assistant/", helper.urls),
]
