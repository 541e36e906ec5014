"""Whatever a view returns, the result says something sensible."""

import base64
import io
import json

import pytest
from django.http import FileResponse, Http404, HttpResponse, HttpResponseRedirect, StreamingHttpResponse
from django.urls import path
from rest_framework import renderers
from rest_framework.decorators import api_view, renderer_classes
from rest_framework.response import Response

from kizuna_tools import tool
from kizuna_tools.testing import call_tool


@pytest.fixture
def returning(serve):
    def call(make, renderer=renderers.JSONRenderer):
        view = api_view()(renderer_classes([renderer])(lambda request: make()))
        serve(path("it/", tool(key="it")(view)))
        return call_tool("it")

    return call


async def pieces():
    for piece in ("a", "é"):
        yield piece


@pytest.mark.parametrize(
    ("make", "status", "body"),
    [
        (lambda: Response(status=204), 204, None),
        (lambda: Response({"content": "just data"}), 200, {"content": "just data"}),
        (lambda: HttpResponse("plain", content_type="text/plain"), 200, "plain"),
        (lambda: HttpResponse("a,é\r\n", content_type="text/csv; charset=latin-1"), 200, "a,é\r\n"),
        (lambda: HttpResponse("<svg/>", content_type="image/svg+xml"), 200, "<svg/>"),
        (lambda: HttpResponse('{"a": 1}', content_type="application/vnd.api+json"), 200, {"a": 1}),
        (lambda: HttpResponse("{oops", content_type="application/json"), 200, "{oops"),
        (lambda: StreamingHttpResponse(iter(["a", "é"]), content_type="text/csv"), 200, "aé"),
        (lambda: StreamingHttpResponse(pieces(), content_type="text/plain"), 200, "aé"),
    ],
)
def test_text_and_json(returning, make, status, body):
    result = returning(make)
    assert (result.state, result.status, result.body) == ("done", status, body)
    assert json.loads(result.content) == {"status": status, "body": body}


def test_a_view_that_renders_no_json(returning):
    assert returning(lambda: Response("<p>Hi</p>"), renderers.StaticHTMLRenderer).body == "<p>Hi</p>"


def test_a_redirect_is_told_and_not_followed(returning):
    result = returning(lambda: HttpResponseRedirect("/elsewhere/"))
    assert result.status == 302
    assert "/elsewhere/" in result.content


def test_a_file_reaches_the_client_whole_and_is_closed(returning):
    file = io.BytesIO(data := bytes(range(256)) * 40)
    result = returning(lambda: FileResponse(file, filename="scan.pdf"))
    assert base64.b64decode(result.body["base64"]) == data
    assert file.closed
    assert "scan.pdf" in result.content
    assert len(result.content) < 400


def test_an_endless_stream_is_cut_and_says_so(returning, settings):
    settings.KIZUNA_TOOLS = {"MAX_OUTPUT_BYTES": 1000}
    result = returning(lambda: StreamingHttpResponse(iter(lambda: "tick\n", None), content_type="text/plain"))
    assert result.body["start"].startswith("tick\ntick")
    assert "never ended" in result.body["incomplete"]


def test_djangos_own_404(returning):
    def missing():
        raise Http404("No such thing.")

    assert (returning(missing).status, returning(missing).body) == (404, {"detail": "No such thing."})
