"""The model reads the same of a JSON reply however the view wrote it."""

import json

import pytest
from django.http import HttpResponse
from django.urls import path
from drf_spectacular.utils import extend_schema
from rest_framework.views import APIView

from kizuna_tools import Toolset, tool
from kizuna_tools.mcp import MCPView
from tests.mcp.wire import Wire

pytestmark = pytest.mark.urls(__name__)

TEXT = '{"name":"café","sizes":[1,2.5]}'
BODIES = {
    "compact": (TEXT.encode(), TEXT),
    "spaced": (json.dumps(json.loads(TEXT), ensure_ascii=False).encode(), TEXT),
    "indented": (json.dumps(json.loads(TEXT), indent=2).encode(), TEXT),
    "escaped": (TEXT.replace("é", r"\u00e9").encode(), TEXT),
    "marked": (TEXT.encode("utf-8-sig"), TEXT),
    "utf-16": (TEXT.replace("é", "e").encode("utf-16-le"), TEXT.replace("é", "e")),
    "nan": (b"[NaN,-Infinity]", '["NaN","-Infinity"]'),
    "surrogate": (b'["\xed\xa0\x80"]', '["?"]'),
}


class RawView(APIView):
    @tool(key="raw.get")
    @extend_schema(responses=dict)
    def get(self, request, name):
        return HttpResponse(BODIES[name][0], content_type="application/json")


urlpatterns = [path("raw/<name>/", RawView.as_view()), path("mcp", MCPView.as_view(toolset=Toolset("raw")))]


@pytest.mark.parametrize("name", BODIES)
def test_the_content_is_compact_json(alice, name):
    result = Wire(alice).call("raw_get", {"params": {"name": name}})
    assert result["content"] == [{"type": "text", "text": f'{{"status":200,"body":{BODIES[name][1]}}}'}]
    assert result["structuredContent"] == {"status": 200, "body": json.loads(BODIES[name][1])}
