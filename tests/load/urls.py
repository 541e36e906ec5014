"""Views that hang, wait or answer at length, and an assistant that calls them."""

import time
from pathlib import Path

from django.db import transaction
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Toolset, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView
from tests.project import urls
from tests.project.models import Effect


class GateSerializer(serializers.Serializer):
    until = serializers.CharField(required=False, help_text="The view waits until this file exists.")


class RowsSerializer(serializers.Serializer):
    rows = serializers.ListField(child=serializers.DictField())


def wait(until):
    while until and not Path(until).exists():
        time.sleep(0.1)


@tool(key="read")
@extend_schema(parameters=[GateSerializer], responses=dict)
@api_view()
def read(request):
    wait(request.query_params.get("until"))
    return Response({})


@tool(key="write", needs_approval=False)
@transaction.non_atomic_requests
@extend_schema(request=GateSerializer, responses=dict)
@api_view(["POST"])
def write(request):
    Effect.objects.create(name=request.data["until"])
    wait(request.data["until"])
    return Response({"written": True})


@tool(key="rows")
@extend_schema(request=RowsSerializer, responses=dict)
@api_view(["POST"])
def rows(request):
    return Response({"count": len(request.data["rows"])})


@tool(key="large")
@extend_schema(responses=dict)
@api_view()
def large(request):
    return Response([{"id": number, "text": f"Row {number:06} " * 40} for number in range(100_000)])


toolset = Toolset("read", "write", "rows", "large", "jobs.gated")
helper = Assistant(name="helper", toolset=toolset, max_messages=None)

urlpatterns = [
    *urls.urlpatterns,
    *(path(f"load/{view.cls.__name__}/", view) for view in (read, write, rows, large)),
    path("assistant/", helper.urls),
    path("load/mcp/", MCPView.as_view(toolset=toolset)),
]
