"""The tools that the conformance suite calls. It sends no credentials, so middleware adds a token."""

import json
import os
import time
from base64 import b64decode
from contextlib import suppress
from io import BytesIO

from django.http import HttpResponse
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.exceptions import ValidationError

from kizuna_tools import ToolResponse, tool, tool_context

PIXEL = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


def with_a_token(get_response):
    def middleware(request):
        request.META["HTTP_AUTHORIZATION"] = f"Token {os.environ['CONFORMANCE_TOKEN']}"
        return get_response(request)

    return middleware


def as_a_host(get_response):
    """At /mcp?apps, declare MCP Apps for the suite, and map the one text that it reads to a page."""
    text, page = "test://static-text", "ui://kizuna_tools/result.html"
    extensions = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}

    def middleware(request):
        if "apps" in request.GET:
            with suppress(ValueError, LookupError, TypeError):
                message = json.loads(request.body.replace(text.encode(), page.encode()))
                params = message["params"]
                for holder in (params, params.get("_meta") or {}):
                    for key in holder.keys() & {"capabilities", "io.modelcontextprotocol/clientCapabilities"}:
                        holder[key]["extensions"] = extensions
                request._stream = BytesIO(json.dumps(message).encode())
            if request.META.get("HTTP_MCP_NAME") == text:
                request.META["HTTP_MCP_NAME"] = page
        return get_response(request)

    return middleware


def fixture(name, respond, **options):
    view = extend_schema(request=None, responses=dict)(api_view(["POST"])(lambda request: respond(request)))
    options.setdefault("approve_writes", False)
    return path(f"{name}/", tool(key=name, description=f"The suite's {name}.", **options)(view))


def fail(request):
    raise ValidationError("This tool always fails.")


def report(request):
    for fraction in (0, 0.5, 1):
        tool_context(request).progress("Working", fraction)
        time.sleep(0.05)
    return ToolResponse("Finished.")


urlpatterns = [
    path("", include("kizuna_tools.mcp.urls")),
    path("tools/", include("kizuna_tools.urls")),
    fixture("test_simple_text", lambda _: ToolResponse("This is a simple text response for testing.")),
    fixture("test_image_content", lambda _: HttpResponse(PIXEL, content_type="image/png")),
    fixture("test_audio_content", lambda _: HttpResponse(b"RIFF", content_type="audio/wav")),
    fixture("test_embedded_resource", lambda _: HttpResponse(b"%PDF", content_type="application/pdf")),
    fixture("test_error_handling", fail),
    fixture("test_tool_with_progress", report),
    *(
        fixture(f"test_input_required_result_{name}", lambda _: ToolResponse("state-ok"), needs_approval=True)
        for name in ("elicitation", "request_state", "tampered_state")
    ),
]
