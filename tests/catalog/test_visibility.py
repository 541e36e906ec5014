"""By default a person is told only of the tools whose permission classes admit them."""

import json
import time

import pytest
from django.contrib.auth.models import Permission
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import include, path
from drf_spectacular.views import SpectacularJSONAPIView
from rest_framework import exceptions, permissions

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import ScriptedModel
from kizuna_tools.calls import toolset
from kizuna_tools.mcp import MCPView
from kizuna_tools.streams import ToolStreamView
from tests.assistant.chat import Chat
from tests.catalog.views import definitions, products, routed
from tests.mcp.wire import Wire

helper = Assistant(name="visibility", toolset=Toolset("*"))


def guarded(name, *rules, prefix="", options=None, **attributes):
    view = products(permission_classes=rules, **attributes)
    return routed(expose(create=tool(**options or {}))(view), name, prefix)


def rule(function):
    return type("Rule", (permissions.BasePermission,), {"has_permission": staticmethod(function)})


@pytest.fixture
def site(serve):
    def with_tools(*more):
        serve(
            guarded("open", permissions.IsAuthenticated),
            guarded("payroll", permissions.DjangoModelPermissions, http_method_names=["post"]),
            *more,
            path("tools/", include("kizuna_tools.urls")),
            path("mcp/", MCPView.as_view()),
            path("search/", MCPView.as_view(search=True)),
            path("everything/", MCPView.as_view(toolset=Toolset("*", hide_forbidden=False))),
            path("stream/", ToolStreamView.as_view(toolset=Toolset("*"))),
            path("assistant/", helper.urls),
            path("schema/", SpectacularJSONAPIView.as_view(serve_public=False)),
            path("public/", SpectacularJSONAPIView.as_view(serve_public=True)),
        )

    with_tools()
    return with_tools


def grant(user):
    user.user_permissions.add(Permission.objects.get(codename="add_product"))


def searched(user, name, /, **input):
    return json.dumps(Wire(user, path="/search/").call(name, input))


WAYS = {
    "Tools API": lambda user: user.api.get("/tools/").content.decode(),
    "a hint": lambda user: user.api.post("/tools/run/payrol_create/").content.decode(),
    "tools/list": lambda user: json.dumps(Wire(user, path="/mcp/").tools()),
    "a hint over MCP": lambda user: Wire(user, path="/mcp/").post("tools/call", name="payrol_create").text,
    "the search tool's overview": lambda user: json.dumps(Wire(user, path="/search/").tools()),
    "search_tools": lambda user: searched(user, "search_tools", query="create product"),
    "OpenAPI": lambda user: user.api.get("/schema/").content.decode(),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_tool_is_named_only_while_its_permission_is_held(site, alice, way):
    assert "payroll" not in WAYS[way](alice).lower()
    grant(alice)
    assert "payroll" in WAYS[way](alice).lower()
    alice.user_permissions.clear()
    assert "payroll" not in WAYS[way](alice).lower()


def test_a_forbidden_tool_is_not_described(site, alice):
    assert "body*:" not in searched(alice, "describe_tool", name="payroll_create")
    grant(alice)
    assert "body*:" in searched(alice, "describe_tool", name="payroll_create")


def test_a_project_can_list_everything(site, alice):
    assert "payroll_create" in Wire(alice, path="/everything/").tools()
    assert "Payroll" in json.dumps(list(alice.api.get("/public/").json()["components"]["schemas"]))


def test_the_tools_api_can_list_everything(site, alice, settings):
    settings.KIZUNA_TOOLS = {"API_TOOLSET": Toolset("*", hide_forbidden=False)}
    assert "payroll" in WAYS["Tools API"](alice)


def test_wrong_input_does_not_describe_a_forbidden_tool(site, alice):
    def reply():
        return alice.api.post("/tools/run/payroll.create/", {"title": "Tea"}, format="json").json()

    assert reply()["status"] == 403
    assert "body.title" not in json.dumps(reply())
    grant(alice)
    assert reply()["status"] == 400


def test_a_view_that_chooses_its_rules_by_the_call_is_listed_after_one_that_refuses(serve, alice, settings):
    def unless(is_open):
        return lambda view: [] if is_open(view) else [permissions.IsAdminUser()]

    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.mark_section"]
    serve(
        guarded("audit", permissions.IsAdminUser, prefix="<org>/"),
        guarded("by_path", prefix="<org>/", get_permissions=unless(lambda view: view.kwargs["org"] == "me")),
        guarded("by_query", prefix="<org>/", get_permissions=unless(lambda view: "mine" in view.request.GET)),
        guarded("closed", permissions.IsAdminUser),
        guarded("shop", get_permissions=unless(lambda view: getattr(view.request, "section", "") == "shop")),
    )
    assert set(definitions(alice)) == {"by_path.create", "by_query.create", "shop.create"}


def test_a_conversation_follows_the_persons_permissions(transactional_db, site, alice):
    with ScriptedModel(responder=lambda request: "Yes.").standing_in(helper) as model:
        chat = Chat(alice.api)
        chat.say("One")
        grant(alice)
        chat.say("Two")
        alice.user_permissions.clear()
        chat.say("Three")
    offered = ["payroll_create" in json.dumps(request["tools"]) for request in model.requests]
    assert offered == [False, True, False]


def test_a_long_list_is_remembered_for_each_person_for_a_few_seconds(site, alice, bob, monkeypatch):
    site(*(guarded(f"more{number}") for number in range(toolset.MAX_CHECKED_EACH_TIME)))
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)

    def is_listed(user):
        return "payroll_create" in Wire(user, path="/mcp/").tools()

    grant(alice)
    assert (is_listed(alice), is_listed(bob)) == (True, False)
    alice.user_permissions.clear()
    grant(bob)
    assert (is_listed(alice), is_listed(bob)) == (True, False)
    now += toolset.OFFER_SECONDS + 0.1
    assert (is_listed(alice), is_listed(bob)) == (False, True)


def test_hiding_adds_no_query_to_a_read(site, alice):
    site(routed(expose("list")(products()), "things"))

    def queries_at(path):
        client = Wire(alice, path=path)
        client.call("things_list")
        with CaptureQueriesContext(connection) as queries:
            assert not client.call("things_list").get("isError")
        return [query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]]

    hiding = queries_at("/mcp/")
    assert hiding == queries_at("/everything/")
    assert hiding
    assert not [sql for sql in hiding if "auth_permission" in sql]


def mark_section(get_response):
    def middleware(request):
        request.section = request.path.split("/")[1]
        return get_response(request)

    return middleware


def initial(view, request, *args, **kwargs):
    view.is_member = True
    super(type(view), view).initial(request, *args, **kwargs)


def test_a_tool_that_the_person_could_use_stays_listed(serve, alice, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.mark_section"]
    in_shop = rule(lambda request, view: getattr(request, "section", None) == "shop")
    by_path = rule(lambda request, view: request.path.startswith("/shop/"))
    by_header = rule(lambda request, view: request.headers.get("X-Reason") == "audit")
    serve(
        guarded("middleware_no", in_shop, prefix="office/"),
        guarded("middleware", in_shop, prefix="shop/"),
        guarded("path_no", by_path, prefix="office/"),
        guarded("path", by_path, prefix="shop/"),
        guarded("header_no", by_header),
        guarded("header", by_header, options={"headers": ["X-Reason"]}),
        guarded("initial_no", rule(lambda request, view: view.is_member), is_member=False),
        guarded("initial", rule(lambda request, view: view.is_member), is_member=False, initial=initial),
        guarded("body", rule(lambda request, view: request.data.get("title") == "Tea")),
        guarded("parameter", rule(lambda request, view: view.kwargs["org"] == "acme"), prefix="orgs/<org>/"),
    )
    assert {key.removesuffix(".create") for key in definitions(alice)} == {
        *("middleware", "path", "header", "initial", "body", "parameter")
    }


def test_a_views_own_way_of_refusing_hides_its_tool(serve, alice, person):
    def pretend_absent(view, request):
        if not request.user.is_staff:
            raise exceptions.NotFound

    serve(
        guarded("check", check_permissions=pretend_absent),
        guarded("chosen", get_permissions=lambda view: [permissions.IsAdminUser()]),
        guarded("nested", permissions.IsAdminUser, prefix="orgs/<org>/", initial=initial),
    )
    assert definitions(alice) == {}
    assert len(definitions(person("staff", is_staff=True))) == 3
