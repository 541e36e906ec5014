"""Middleware of the kinds that projects have, and views that report where they run."""

import threading
import time
from contextvars import ContextVar

from django.db import transaction
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Event, Toolset, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView
from kizuna_tools.streams import ToolStreamView
from tests.project import streams

local = threading.local()
elevated = ContextVar("elevated", default=False)
outside = ContextVar("outside", default=None)


def current_request(get_response):
    def middleware(request):
        assert not hasattr(local, "request"), "This request is nested in another."
        local.request = request
        response = get_response(request)
        del local.request
        return response

    return middleware


def elevate(get_response):
    """Gives more rights to every request but those to the API."""

    def middleware(request):
        if request.path.startswith("/api/"):
            return get_response(request)
        token = elevated.set(True)
        try:
            return get_response(request)
        finally:
            elevated.reset(token)

    return middleware


def roll_back(get_response):
    """Has a transaction around each request, and rolls back those of the library's routes."""

    def middleware(request):
        with transaction.atomic():
            response = get_response(request)
            transaction.set_rollback(not request.path.startswith("/api/"))
        return response

    return middleware


class Gauge:
    def __init__(self):
        self.lock, self.now, self.peak = threading.Lock(), 0, 0

    def add(self, step):
        with self.lock:
            self.now += step
            self.peak = max(self.peak, self.now)


gauge = Gauge()


def read(view):
    return tool(key=f"site.{view.__name__}")(extend_schema(responses=dict)(api_view()(view)))


@read
def variables(request):
    return Response({"elevated": elevated.get(), "outside": outside.get()})


@read
def slow(request):
    gauge.add(1)
    time.sleep(0.05)
    gauge.add(-1)
    return Response({})


@read
def large(request):
    return Response([{"id": number, "text": f"Row {number} " * 500} for number in range(500)])


@read
def nested(request):
    run = Toolset("site").bind(request).run({"name": "site.slow"})
    return Response({"events": [event.name for event in run]})


class VariablesView(ToolStreamView):
    events = {"seen": None}

    def stream(self, data, tools):
        yield Event("seen", {"elevated": elevated.get(), "outside": outside.get()})


class FloodView(ToolStreamView):
    events = {"block": None}

    async def stream(self, data, tools):
        try:
            for number in range(data["blocks"]):
                yield Event("block", {"number": number, "text": "x" * 100_000})
        finally:
            print(f"The flood of {data['blocks']} has ended.", flush=True)


helper = Assistant(name="threads", toolset=Toolset("jobs"))
everything = Toolset("*")

urlpatterns = [
    path("api/variables/", variables),
    path("api/large/", large),
    path("api/slow/", slow),
    path("api/nested/", nested),
    path("sync/", streams.SyncView.as_view(toolset=everything)),
    path("async/", streams.AsyncView.as_view(toolset=everything)),
    path("variables/", VariablesView.as_view()),
    path("flood/", FloodView.as_view()),
    path("mcp/", MCPView.as_view()),
    path("assistant/", helper.urls),
    path("", include("tests.project.urls")),
]
