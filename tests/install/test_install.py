import json
import re
import subprocess
import sys
import tomllib
from zipfile import ZipFile

import pytest

from kizuna_tools.assistant.testing import ScriptedChatModel, ScriptedModel, tool_use
from tests.install.newcomer import QUICK_START, Newcomer, approve_in_admin, python
from tests.mcp.wire import request
from tests.support.programs import ROOT, succeed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

UUID_USER = """
import uuid
from django.contrib.auth.models import AbstractUser
from django.db import models

class User(AbstractUser):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
"""
WITH_ASSISTANT = 'INSTALLED_APPS = list(dict.fromkeys([*INSTALLED_APPS, "kizuna_tools.assistant"]))'
CHAT_AND_MCP = """
from django.http import HttpResponse
from django.template import RequestContext, Template
from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant

page = Template('{% load kizuna_chat %}{% kizuna_chat "helper" %}')
urlpatterns += [
    path("assistant/", Assistant(name="helper", toolset=Toolset("groups"), model=MODEL).urls),
    path("", include("kizuna_tools.mcp.urls")),
    path("", lambda request: HttpResponse(page.render(RequestContext(request)))),
]
"""


def test_the_wheel_holds_the_whole_package_and_nothing_else(tmp_path):
    """It is built from the source distribution, so that has to be whole too."""
    succeed(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
    [wheel] = tmp_path.glob("*.whl")
    tracked = subprocess.check_output(["git", "ls-files", "kizuna_tools"], cwd=ROOT, text=True).split()
    packed = [name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert set(tracked) <= set(packed)
    assert {name.partition("/")[0] for name in packed} == {"kizuna_tools"}


def lowest_bounds():
    """Constraints that hold each of our users' dependencies at the lowest version that we allow."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    needs = [each for extra in extras.keys() - {"all", "demo", "dev"} for each in extras[extra]]
    bounds = [
        re.match(r"([\w-]+)(?:\[.*\])?>=([\d.]+)", each)
        for each in project["dependencies"] + needs
        if ">=" in each
    ]
    return "".join(f"{bound[1]}=={bound[2]}\n" for bound in bounds)


def chat_and_call_over_mcp(newcomer, stand_in, model=None):
    newcomer.append("mysite/settings.py", WITH_ASSISTANT)
    newcomer.append("mysite/urls.py", f"MODEL = {model!r}\n{CHAT_AND_MCP}")
    newcomer.run("python", "manage.py", "migrate")
    newcomer.run("python", "manage.py", "makemigrations", "--check")

    vendor = "OPENAI" if stand_in is ScriptedChatModel else "ANTHROPIC"
    with (
        stand_in(tool_use("groups_create", {"body": {"name": "Writers"}}), "Added.").serve() as url,
        newcomer.serving(**{f"{vendor}_BASE_URL": url, f"{vendor}_API_KEY": "stand-in"}) as client,
    ):
        assets = re.findall(r'"(/static/[^"]+)"', client.get("/").text)
        assert {client.get(asset).status_code for asset in assets} == {200}

        messages = (
            f"/assistant/conversations/{client.post('/assistant/conversations/').json()['id']}/messages/"
        )
        record_id = re.search(r'"recordId": ?"(.+?)"', client.post(messages, json={"prompt": "Go"}).text)[1]
        answer = {"call": {"recordId": record_id}, "approved": True}
        assert "Added." in client.post(messages, json={"answer": answer}).text

        body, headers = request("tools/call", {"name": "groups_list"})
        listed = client.post("/mcp", content=json.dumps(body), headers=headers).json()["result"]
        assert [group["name"] for group in listed["structuredContent"]["body"]] == ["Editors", "Writers"]


@pytest.mark.release
def test_the_quick_start_with_no_extras_and_then_all_on_the_lowest_bounds(tmp_path):
    (tmp_path / "kizuna_tools").symlink_to(ROOT)
    newcomer = Newcomer(tmp_path, python("3.11"), constraints=lowest_bounds())
    newcomer.follow(QUICK_START)
    newcomer.run("python", "manage.py", "check", "--fail-level", "WARNING")
    assert newcomer.run("python", "-m", "django", "--version").strip() == "5.2"
    with newcomer.serving() as client:
        approve_in_admin(client)

    newcomer.append("mysite/settings.py", WITH_ASSISTANT)
    assistant = "from kizuna_tools.assistant import Assistant; Assistant(name='a', model={!r})"
    for extra, code in {
        "anthropic": assistant.format(None),
        "pydantic-ai": assistant.format("openai-chat:sample"),
        "mcp": "import kizuna_tools.mcp.urls",
        "oauth": "import kizuna_tools.mcp.oauth.urls",
        "channels": "from kizuna_tools.streams import with_tool_streams; with_tool_streams(None)",
    }.items():
        assert f"kizuna-tools[{extra}]" in newcomer.attempt("python", "manage.py", "shell", "-c", code).stderr

    newcomer.run("pip", "install", "../kizuna_tools[all]")
    chat_and_call_over_mcp(newcomer, ScriptedModel)


@pytest.mark.release
def test_the_quick_start_from_a_git_url_with_a_uuid_user_and_no_sdk_of_anthropic(tmp_path):
    newcomer = Newcomer(tmp_path, python("3.13"), constraints="django==6.0.*")
    newcomer.run("pip", "install", f"kizuna-tools[mcp,pydantic-ai] @ git+{ROOT.as_uri()}")
    assert newcomer.attempt("python", "-c", "import anthropic").returncode
    newcomer.append("people/models.py", UUID_USER)
    newcomer.append("people/__init__.py", "")
    newcomer.append("mysite/settings.py", 'INSTALLED_APPS += ["people"]\nAUTH_USER_MODEL = "people.User"')
    newcomer.run("python", "manage.py", "makemigrations", "people")
    newcomer.follow(QUICK_START[1:])
    with newcomer.serving() as client:
        approve_in_admin(client)
    chat_and_call_over_mcp(newcomer, ScriptedChatModel, "openai-chat:sample")
