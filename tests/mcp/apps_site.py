"""Tools that have pages for MCP Apps. Whatever is hidden has SECRET in it."""

from pathlib import Path

from django.http import HttpResponse
from django.urls import include, path
from django.views.decorators.clickjacking import xframe_options_exempt
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.generics import GenericAPIView
from rest_framework.permissions import IsAdminUser
from rest_framework.response import Response
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ViewSet

from kizuna_tools import ToolResponse, tool
from kizuna_tools.mcp import MCPView
from tests.project import urls as project
from tests.project.settings import TEMPLATES as USUAL
from tests.project.views import post, read
from tests.support.examples import example, execute

MANUAL = {"notes/count.html": example("mcp-apps.md", "kizuna.onResult")}
TEMPLATES = [
    {**USUAL[0], "DIRS": [str(Path(__file__).with_name("templates"))]},
    {
        "NAME": "manual",
        "BACKEND": USUAL[0]["BACKEND"],
        "OPTIONS": {"loaders": [("django.template.loaders.locmem.Loader", MANUAL)]},
    },
]
TOKEN = "SECRET" * 4
PERSON = {"name": "Ann", "salary": "SECRET", "api_key": TOKEN, "photo": f"/photos/{TOKEN}.png"}
MARKDOWN = """## Sign-ups
**42** people, by [our report]({site}), [a stranger](https://stranger.example/?a=1) and [a partner](https://a.partner.example/).

![A picture](https://stranger.example/a.png) <b>Raw</b>

| Plan | People |
|---|--:|
| Free | 30 |
| Team | 12 |
"""


def as_lines(body):
    return ToolResponse("Shown.", "\n".join(f"- {name}: {value}" for name, value in body.items()))


class PageViewSet(ViewSet):
    @read()
    def text(self, request):
        return ToolResponse("42", MARKDOWN.format(site=request.build_absolute_uri("/embedded/")))

    @read()
    def embedded(self, request):
        return ToolResponse("42", "**Instead**", request.build_absolute_uri("/embedded/"))

    @read()
    def foreign(self, request):
        return ToolResponse("42", embed_url="https://stranger.example/page")

    @read()
    def plain(self, request):
        return Response({"count": 42})

    @read(ui=False)
    def unshown(self, request):
        return ToolResponse("42", "**42**")

    @read(ui="apps/any.html")
    def long(self, request):
        return Response({"numbers": list(range(int(request.query_params.get("count", 30_000))))})

    @read(ui="apps/any.html", hide=["salary"])
    def person(self, request):
        return Response(PERSON)

    @post(ui="apps/any.html", hide=["salary"], needs_approval=True)
    def hire(self, request):
        return Response(PERSON)

    @read(hide=["salary"], present=as_lines)
    def presented(self, request):
        return Response(PERSON)

    @read(hide=["salary"], present=lambda body: ToolResponse("Shown.", f"Earns {body['salary']}"))
    def quoted(self, request):
        return Response(PERSON)

    @read(ui="apps/any.html", hide=["salary"])
    def rich(self, request):
        return ToolResponse(PERSON, f"Earns {PERSON['salary']}")

    @read(ui="apps/any.html", hide=["salary"])
    def csv(self, request):
        return HttpResponse("name,salary\nAnn,SECRET\n", content_type="text/csv")

    @read(hide=["salary"])
    def people(self, request):
        return Response([{**PERSON, "name": f"Person {n}", "sales": n * 12.5} for n in range(1, 26)])

    @tool(ui="apps/staff.html")
    @action(detail=False, permission_classes=[IsAdminUser])
    def staff(self, request):
        return Response({})


class PaySerializer(serializers.Serializer):
    name = serializers.CharField()
    pay = serializers.CharField(source="salary")


class PayView(GenericAPIView):
    serializer_class = PaySerializer

    @tool(key="pages.renamed", ui="apps/any.html", hide=["salary"])
    def get(self, request):
        return Response(self.get_serializer(PERSON).data)


@xframe_options_exempt
def embedded(request):
    return HttpResponse("<h1>Embedded</h1><script>parent.postMessage({__kizuna_height: 123}, '*')</script>")


router = SimpleRouter()
router.register("pages", PageViewSet, basename="pages")

urlpatterns = [
    *project.urlpatterns,
    path("api/", include(router.urls)),
    path("api/pay/", PayView.as_view()),
    path("api/count/", execute(example("mcp-apps.md", "def count_notes"))["count_notes"]),
    path("embedded/", embedded),
    path("", include("kizuna_tools.mcp.urls")),
    path("mcp/search", MCPView.as_view(search=True)),
]
