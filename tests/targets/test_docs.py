"""The examples in docs/targets.md and docs/cards.md, run as they are printed."""

import json

import pytest
from django.core.management import call_command
from django.urls import path
from rest_framework.permissions import IsAuthenticated
from rest_framework.test import APIRequestFactory
from rest_framework.views import APIView

from kizuna_tools import AppTarget
from kizuna_tools.services import component_key
from kizuna_tools.testing import approve, call_tool
from tests.support import examples
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import example, execute
from tests.targets import entry_urls
from tests.targets.conftest import SERVICE_KEY, run
from tests.targets.test_entry_points import answer, stream


def route(settings, *patterns):
    examples.route(settings, *patterns, *entry_urls.urlpatterns)


@pytest.mark.usefixtures("declarations")
def test_the_bookmark_tool(alice, far, configure, settings):
    route(settings)
    configure(ENV={"BOOKMARKS_KEY": "sample-key"})
    execute(example("targets.md", "BookmarkSerializer").replace("https://example.com", far.url))
    assert approve(call_tool("bookmarks.save", {"url": far.url}, user=alice)).state == "done"
    assert (far.last.target, far.last.headers["X-Key"]) == ("/b/inbox", "sample-key")


def test_the_services_card(service):
    service.answers(json.loads(example("targets.md", '"elements"')))
    [button] = run(AppTarget("mail", "/search/")).card.buttons
    run(button.target, button.input)
    assert (service.last.target, service.last.json) == ("/mail/connect/", {"box": "work"})


def test_the_services_view(service, configure, monkeypatch):
    configure(INSTALLATION="production")
    monkeypatch.setenv("MAIL_KEY", SERVICE_KEY)
    code = "import os\n" + example("targets.md", "MailAuthentication")
    view = execute(code, APIView=APIView, IsAuthenticated=IsAuthenticated)["Search"].as_view()
    run(AppTarget("mail", "/search/"), device="laptop")
    response = view(APIRequestFactory().post("/", headers=dict(service.last.headers)))
    assert response.data == {"content": "Nothing for alice on laptop."}


def test_the_command_that_prints_a_key(far, configure, capsys):
    configure(COMPONENTS={"files": far.url})
    call_command("shell", "-v", "0", "-c", example("targets.md", "manage.py shell").split('"')[1])
    assert capsys.readouterr().out == component_key("files") + "\n"


@pytest.mark.django_db(transaction=True)
@pytest.mark.usefixtures("declarations")
def test_the_rich_result_and_the_card(alice, settings, monkeypatch):
    route(
        settings,
        path("signups/", execute(example("cards.md", "def signups"))["signups"]),
        path("search/", execute(example("cards.md", "def search"))["search"]),
        path("mail/connect/", entry_urls.urls.Folders.as_view({"post": "tree"})),
    )
    monkeypatch.setattr(entry_urls.ThreadView, "toolset", entry_urls.Toolset("reports", "mail"))
    result = stream(alice, {"call": {"name": "reports_signups"}})["tool_result"]
    assert result["embedUrl"] == "http://testserver/charts/signups/"
    shown = stream(alice, {"call": {"name": "mail_search"}})
    assert answer(alice, shown, button="connect")["tool_result"]["output"]["data"] == {"box": "work"}
    assert alice.api.post("/tools/run/mail_search/", {}).json()["status"] == 403
