from django.urls import include, path
from opentelemetry import propagate, trace

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant


def request_span(get_response):
    """As OpenTelemetry's instrumentation of Django does: under the current span, or else the header's."""

    def middleware(request):
        is_inner = trace.get_current_span().get_span_context().is_valid
        parent = None if is_inner else propagate.extract(request.headers)
        with trace.get_tracer("tests").start_as_current_span(f"{request.method} {request.path}", parent):
            return get_response(request)

    return middleware


helper = Assistant(name="traced", toolset=Toolset("notes", "jobs"), model="sample-model")

urlpatterns = [
    path("assistant/", helper.urls),
    path("", include("kizuna_tools.mcp.urls")),
    path("", include("tests.project.urls")),
]
