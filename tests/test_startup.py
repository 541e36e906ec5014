"""What a process imports when it starts, and where its first turn imports the rest."""

import json
import sys

import pytest

from kizuna_tools.assistant.testing import ScriptedChatModel, ScriptedModel
from tests.support.programs import ROOT, succeed

SLOW_TO_IMPORT = {
    *("anthropic", "genai_prices", "httpx2", "jsonschema", "jwt", "mcp_types", "openai"),
    *("pydantic", "pydantic_ai", "pydantic_core", "drf_spectacular.plumbing"),
}

PROJECT = """
import json, sys
import django
from django.conf import settings
settings.configure(
    SECRET_KEY="sample", ROOT_URLCONF=__name__, ALLOWED_HOSTS=["testserver"],
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions", "messages", "admin")),
        "kizuna_tools", "kizuna_tools.assistant",
    ],
    SILENCED_SYSTEM_CHECKS=["admin.E403", "admin.E408", "admin.E409", "admin.E410"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": sys.argv[1]}},
)
django.setup()
from django.core.management import call_command
from django.urls import include, path
from rest_framework import routers, serializers, viewsets
from rest_framework.decorators import api_view
from rest_framework.response import Response
from kizuna_tools import Toolset, UrlTarget, declare, expose, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.mcp import MCPView

@tool(key="ping")
@api_view()
def ping(request):
    return Response({})

class NameSerializer(serializers.Serializer):
    name = serializers.CharField()

@expose
class NameViewSet(viewsets.ModelViewSet):
    serializer_class = NameSerializer

(router := routers.SimpleRouter()).register("names", NameViewSet, basename="names")
declare("weather", target=UrlTarget("https://example.com/weather"))
claude = Assistant(name="claude", toolset=Toolset("ping"), options={"thinking": {"type": "adaptive"}})
gpt = Assistant(name="gpt", toolset=Toolset("ping"), model="openai-chat:gpt-5", options={"openai_user": "x"})
urlpatterns = [
    path("ping/", ping), path("tools/", include("kizuna_tools.urls")), path("mcp/", MCPView.as_view()),
    path("claude/", claude.urls), path("gpt/", gpt.urls), *router.urls,
]
"""

START = """
call_command("check")
print(json.dumps(list(sys.modules)))
"""

FIRST_TURN = """
import asyncio
from django.contrib.auth.models import User
from rest_framework.test import APIClient

call_command("migrate", verbosity=0, skip_checks=True)
(api := APIClient()).force_authenticate(User.objects.create_user("alice"))
on_the_loop = []

class Watcher:
    def find_spec(self, name, *arguments):
        if asyncio._get_running_loop():
            on_the_loop.append(name)

sys.meta_path.insert(0, Watcher())
chat = f"/{sys.argv[2]}/conversations/"
chat += api.post(chat).json()["id"]
events = b"".join(api.post(f"{chat}/messages/", {"prompt": "Hi"}, format="json").streaming_content)
assert b'{"text":"Hello"}' in events, events
print(json.dumps([name for name in on_the_loop if name in sys.modules]))
"""


def run(code, folder, *arguments):
    output = succeed(sys.executable, "-c", PROJECT + code, folder / "db.sqlite3", *arguments, cwd=ROOT)
    return json.loads(output.splitlines()[-1])


def test_start_up_and_the_system_checks_import_no_sdk(tmp_path):
    assert SLOW_TO_IMPORT & set(run(START, tmp_path)) == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("assistant", "script", "vendor"),
    [("claude", ScriptedModel, "ANTHROPIC"), ("gpt", ScriptedChatModel, "OPENAI")],
)
def test_a_first_turn_imports_nothing_on_the_event_loop(assistant, script, vendor, tmp_path, monkeypatch):
    with script("Hello").serve() as url:
        monkeypatch.setenv(f"{vendor}_BASE_URL", url)
        monkeypatch.setenv(f"{vendor}_API_KEY", "stand-in")

        imported = run(FIRST_TURN, tmp_path, assistant)

    assert not imported, " ".join(imported)
