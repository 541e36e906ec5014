import json
import os
import re
import subprocess
import sys
from zipfile import ZipFile

import pytest

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.install.newcomer import QUICK_START, Newcomer, approve_in_admin
from tests.mcp.wire import request
from tests.support.programs import ROOT, need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

UUID_USER = """
import uuid
from django.contrib.auth.models import AbstractUser
from django.db import models

class User(AbstractUser):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
"""
CHAT_AND_MCP = """
from django.http import HttpResponse
from django.template import RequestContext, Template
from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant

page = Template('{% load kizuna_chat %}{% kizuna_chat "helper" %}')
urlpatterns += [
    path("assistant/", Assistant(name="helper", toolset=Toolset("groups")).urls),
    path("", include("kizuna_tools.mcp.urls")),
    path("", lambda request: HttpResponse(page.render(RequestContext(request)))),
]
"""


def python(version):
    path = os.pathsep.join(
        [os.path.dirname(sys.executable), str(ROOT / ".cache/python/bin"), os.environ["PATH"]]
    )
    return need(f"python{version}", how="run .ci/install-python, or install it", path=path)


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, so that has to be whole too."""
    folder = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder, ROOT], check=True, capture_output=True)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_whole_package_and_nothing_else(wheel):
    tracked = subprocess.check_output(["git", "ls-files", "kizuna_tools"], cwd=ROOT, text=True).split()
    packed = [name for name in ZipFile(wheel).namelist() if ".dist-info/" not in name]
    assert set(tracked) <= set(packed)
    assert {name.partition("/")[0] for name in packed} == {"kizuna_tools"}


def test_the_quick_start_with_no_extras_on_the_oldest_versions(tmp_path):
    (tmp_path / "kizuna_tools").symlink_to(ROOT)
    newcomer = Newcomer(tmp_path, python("3.11"), "5.2")
    newcomer.follow(QUICK_START)
    newcomer.run("python", "manage.py", "check", "--fail-level", "WARNING")
    with newcomer.serving() as client:
        approve_in_admin(client)

    for extra, code in {
        "anthropic": "from kizuna_tools.assistant import Assistant",
        "mcp": "import kizuna_tools.mcp.urls",
        "oauth": "import kizuna_tools.mcp.oauth.urls",
        "channels": "from kizuna_tools.streams import with_tool_streams; with_tool_streams(None)",
    }.items():
        assert f"kizuna-tools[{extra}]" in newcomer.attempt("python", "manage.py", "shell", "-c", code).stderr


def test_the_quick_start_from_a_git_url(tmp_path):
    newcomer = Newcomer(tmp_path, python("3.13"), "6.0")
    newcomer.run("pip", "install", f"git+{ROOT.as_uri()}")
    newcomer.follow(QUICK_START[1:])
    with newcomer.serving() as client:
        approve_in_admin(client)


def test_the_wheel_with_every_extra_and_a_uuid_user_on_the_newest_versions(tmp_path, wheel):
    newcomer = Newcomer(tmp_path, python("3.13"), "6.1")
    newcomer.run("pip", "install", f"{wheel}[all]")
    newcomer.append("people/models.py", UUID_USER)
    newcomer.append("people/__init__.py", "")
    newcomer.append("mysite/settings.py", 'INSTALLED_APPS += ["people"]\nAUTH_USER_MODEL = "people.User"')
    newcomer.run("python", "manage.py", "makemigrations", "people")
    newcomer.follow(QUICK_START[1:])
    newcomer.append("mysite/settings.py", 'INSTALLED_APPS += ["kizuna_tools.assistant"]')
    newcomer.append("mysite/urls.py", CHAT_AND_MCP)
    newcomer.run("python", "manage.py", "migrate")
    newcomer.run("python", "manage.py", "makemigrations", "--check")
    assert newcomer.run("python", "-m", "django", "--version").startswith("6.1")

    model = ScriptedModel(tool_use("groups_create", {"body": {"name": "Writers"}}), "Added.")
    with (
        model.serve() as url,
        newcomer.serving(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="stand-in") as client,
    ):
        approve_in_admin(client)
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
