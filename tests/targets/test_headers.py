"""The headers of a view's response that the model reads."""

import json

import pytest
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from rest_framework.response import Response
from rest_framework.views import APIView

from kizuna_tools import Toolset, tool
from kizuna_tools.mcp import MCPView
from tests.mcp.wire import Wire
from tests.project.streams import SyncView
from tests.support.calls import answer, call, stream

pytestmark = pytest.mark.urls(__name__)

NEXT = '<http://testserver/api/pages/?page=2>; rel="next"'


class PagesView(APIView):
    @tool(key="pages.list")
    @extend_schema(responses=list[int])
    def get(self, request):
        response = Response([1, 2], headers={"link": NEXT, "ETag": '"7"', "X-Internal": "db-3"})
        response.set_cookie("sessionid", "sample-session")
        return response

    @tool(key="pages.start", needs_approval=True)
    @extend_schema(request=None, responses=None)
    def post(self, request):
        return Response(status=202, headers={"Location": "/api/exports/1/"})

    @tool(key="pages.clear", needs_approval=False)
    @extend_schema(request=None, responses=None)
    def delete(self, request):
        return Response({"detail": "Later."}, status=503, headers={"Retry-After": "30"})


urlpatterns = [
    path("api/pages/", PagesView.as_view()),
    path("sync/", SyncView.as_view(toolset=Toolset("pages"))),
    path("mcp", MCPView.as_view()),
    path("", include("tests.project.urls")),
]


def headers_in(events):
    [text] = [event.data["text"] for event in events if event.name == "delta"]
    return json.loads(text)["headers"]


@pytest.mark.parametrize(
    ("name", "headers"),
    [("pages_list", {"Link": NEXT, "ETag": '"7"'}), ("pages_clear", {"Retry-After": "30"})],
)
def test_the_model_reads_these_and_no_others(alice, name, headers):
    assert headers_in(stream(alice, steps=[call(name)])) == headers
    assert Wire(alice).call(name)["structuredContent"]["headers"] == headers


@pytest.mark.parametrize("is_answered_elsewhere", [False, True])
def test_they_reach_the_model_after_an_approval(alice, is_answered_elsewhere):
    asked = stream(alice, steps=[call("pages.start")])[0].data
    if is_answered_elsewhere:
        assert answer(alice, asked["recordId"]).status_code == 200
    assert headers_in(stream(alice, answer={"call": asked, "approved": True})) == {
        "Location": "/api/exports/1/"
    }
