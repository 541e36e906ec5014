import subprocess
import sys
from types import ModuleType

import pytest
from django.core.checks import run_checks
from django.urls import include, path
from rest_framework.authentication import SessionAuthentication, TokenAuthentication

from kizuna_tools import Toolset
from kizuna_tools.mcp import MCPView
from tests.mcp.wire import Wire, body, status
from tests.project import urls as project
from tests.project.views import NoteViewSet
from tests.support.examples import example, execute
from tests.support.programs import ROOT

API = path("api/", include(project.router.urls))
PAGES = path("tools/", include("kizuna_tools.urls"))
MCP = path("", include("kizuna_tools.mcp.urls"))
OAUTH = path("", include("kizuna_tools.mcp.oauth.urls"))


@pytest.fixture
def found(settings):
    """The ids of the MCP checks that fail for some routes."""

    def check(*patterns):
        settings.ROOT_URLCONF = ModuleType("urls")
        settings.ROOT_URLCONF.urlpatterns = [API, *patterns]
        return [each.id[-4:] for each in run_checks(tags=["kizuna_tools"]) if each.id[-3] == "7"]

    return check


def test_a_project_without_an_endpoint_is_left_alone(found, oauth, settings):
    settings.OAUTH2_PROVIDER = {"CIMD_ENABLED": True}
    assert found() == []


def test_the_manual_s_routes_pass_and_serve(found, alice):
    routes = execute(example("mcp.md", "kizuna_tools.mcp.urls"))["urlpatterns"]
    assert (
        found(*execute(example("mcp.md", "MCPView.as_view"), urlpatterns=routes, path=path)["urlpatterns"])
        == []
    )
    assert "approvalUrl" in body(Wire(alice).call("jobs_gated"))
    assert status(Wire(alice, path="/mcp/notes").call("notes_list")) == 200


def test_the_manual_s_oauth_set_up_passes(found, oauth):
    routes = execute(
        example("oauth.md", "mcp.oauth.urls"), urlpatterns=[MCP, PAGES], path=path, include=include
    )["urlpatterns"]
    assert found(*routes) == []


def test_tools_that_need_approval_need_the_page(found):
    assert found(MCP) == ["W701"]
    assert found(path("mcp", MCPView.as_view(toolset=Toolset("notes.list")))) == []


def test_sessions_alone_are_not_enough(found):
    assert found(PAGES, path("mcp", MCPView.as_view(authentication_classes=[SessionAuthentication]))) == [
        "W702"
    ]


def test_a_view_that_would_refuse_the_endpoint_s_tokens_is_named(found, oauth, monkeypatch):
    monkeypatch.setattr(NoteViewSet, "authentication_classes", [TokenAuthentication])
    assert found(PAGES, MCP, OAUTH) == ["W703"]


def test_oauth_needs_its_metadata(found, oauth):
    assert found(PAGES, MCP) == ["W704"]


def test_a_project_s_own_scopes_need_one_that_writes(found, oauth, settings):
    settings.KIZUNA_TOOLS = {"MCP_SCOPES": ["api:read", "api:write"]}
    assert found(PAGES, MCP, OAUTH) == ["W707"]
    settings.KIZUNA_TOOLS = {**settings.KIZUNA_TOOLS, "WRITE_SCOPE": "api:write"}
    assert found(PAGES, MCP, OAUTH) == []


@pytest.mark.parametrize(
    ("setting", "id"),
    [("RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR", "E705"), ("OAUTH2_VALIDATOR_CLASS", "E706")],
)
def test_neither_guard_can_be_left_out(found, oauth, settings, setting, id):
    settings.OAUTH2_PROVIDER = {
        key: value for key, value in settings.OAUTH2_PROVIDER.items() if key != setting
    }
    assert found(PAGES, MCP, OAUTH) == [id]


@pytest.mark.slow
def test_without_the_extras_the_checks_run_and_the_routes_name_what_to_install():
    script = """if True:
        import sys, django
        from django.conf import settings
        sys.modules.update(mcp_types=None, oauth2_provider=None, allauth=None)
        settings.INSTALLED_APPS.remove("oauth2_provider")
        django.setup()
        django.core.checks.run_checks()
        for name in ("kizuna_tools.mcp.urls", "kizuna_tools.mcp.oauth.urls", "kizuna_tools.mcp.allauth"):
            try:
                __import__(name)
            except ImportError as error:
                print(error)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT)
    assert "kizuna-tools[mcp]" in done.stdout, done.stderr
    assert "kizuna-tools[oauth]" in done.stdout
    assert "kizuna-tools[allauth]" in done.stdout
