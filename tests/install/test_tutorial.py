"""docs/tutorial.md, followed as it is printed: its commands in a shell, its pages in a browser.

The package comes from a wheel or a git URL, so that nothing is found in the checkout.
"""

import os
import re
import sys
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import ScriptedModel
from tests.install.newcomer import PASSWORD, python
from tests.support.browser import chromium
from tests.support.examples import blocks
from tests.support.programs import ROOT, Program, eventually, free_port, listening, running, succeed

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]


class Reader:
    """Follows the page a step at a time. The folder and the variables last from one command to the next."""

    def __init__(self, folder, source):
        (folder / "bin").mkdir()
        (folder / "bin/python3").symlink_to(os.path.realpath(python("3.13")))
        self.home, self.port, self.printed = folder, free_port(), ""
        self.server, self.servers = None, ExitStack()
        self.url = f"http://127.0.0.1:{self.port}"
        page = (ROOT / "docs/tutorial.md").read_text().replace("http://127.0.0.1:8000", self.url)
        page, found = re.subn(r'"\.\./kizuna_tools(\[.+\])"', rf'"kizuna-tools\1 @ {source}"', page)
        assert found == 1
        self.steps = re.split(r"^## ", page, flags=re.MULTILINE)
        self.env = os.environ | {
            "PATH": f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PWD": str(folder),
            "PYTHONPATH": "",
            "PYTHONUNBUFFERED": "1",
            "PIP_COMPILE": "no",
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
        }
        del self.env["DJANGO_SETTINGS_MODULE"]
        self.env.pop("ANTHROPIC_API_KEY", None)

    def follow(self, step):
        for language, code in blocks(self.steps[step]):
            if language == "text":
                # What a person types is not part of the output, and a call's id is random.
                assert re.sub(r"call_(?!many)\w+", "call_…", self.printed) == code.replace("] y\n", "] ")
            elif language != "sh":
                self.add(code)
            elif "runserver" in code:
                self.serve()
            else:
                self.type(code)

    def add(self, code):
        name = re.match(r"\{?# (\S+)", code)[1]
        (path := self.home / "mysite" / name).parent.mkdir(exist_ok=True)
        starts = self.starts() if self.server and path.exists() else None
        with path.open("a") as file:
            file.write(f"\n{code}")
        if starts:
            eventually(lambda: self.starts() > starts, timeout=90)

    def starts(self):
        return self.server.output().count("Quit the server")

    def type(self, commands):
        commands = commands.replace("createsuperuser", "createsuperuser --noinput")
        if "YOUR_TOKEN" in commands:
            commands = commands.replace("YOUR_TOKEN", re.search(r"Generated token (\w+)", self.printed)[1])
        script = f"{commands}env -0 > {self.home / 'env'}"
        self.printed = succeed("bash", "-ec", script, cwd=self.env["PWD"], env=self.env, input="y\n")
        self.env = dict(each.split("=", 1) for each in (self.home / "env").read_text().split("\0") if each)

    def serve(self, **env):
        self.servers.close()
        eventually(lambda: not listening(self.port))
        command = ["env", "-u", "DJANGO_SETTINGS_MODULE", "python", "manage.py", "runserver", self.port]
        options = {"log": self.home / "log", "env": self.env | env, "port": self.port, "cwd": self.env["PWD"]}
        self.server = self.servers.enter_context(running(Program(command, **options)))

    def send(self, page, step, message):
        assert f"**{message}**" in self.steps[step]
        page.get_by_role("textbox", name="Message").fill(message)
        page.get_by_role("button", name="Send", exact=True).click()

    def read(self, page, text):
        """Wait for the text, and then for the turn to be stored, since the next step may kill the server."""
        expect(page.get_by_role("log")).to_contain_text(text, timeout=60_000)
        expect(page.get_by_role("button", name="Send", exact=True)).to_be_visible(timeout=60_000)


def wheel(folder):
    succeed(sys.executable, "-m", "build", "--wheel", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl")).as_uri()


def git_url(folder):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, pytest.param(git_url, marks=pytest.mark.release)])
def test_the_tutorial_leads_from_startproject_to_an_approved_call_in_the_chat_and_over_mcp(tmp_path, source):
    reader = Reader(tmp_path, source(tmp_path))
    with reader.servers, chromium() as browser:
        for step in (1, 2, 3, 4):
            reader.follow(step)
        assert "no issues" in eventually(
            lambda: "check identified" in (log := reader.server.output()) and log
        )

        page = browser.new_page(base_url=reader.url, viewport={"width": 760, "height": 520})
        page.goto("/")
        page.get_by_label("Username").fill("alice")
        page.locator("[name=password]").fill(PASSWORD)
        page.get_by_role("button", name="Log in").click()
        reader.send(page, 4, "Remember to buy milk")
        reader.read(page, "Create note?")
        page.screenshot(path=tmp_path / "tutorial.png")  # docs/images/tutorial.png is a copy of this.
        assert page.request.get("/api/notes/").json() == []

        reader.serve()
        page.reload()
        page.get_by_role("button", name="Yes", exact=True).click()
        reader.read(page, '{"status":201,"body":{"id":1,"text":"to buy milk"}}')
        reader.send(page, 4, "What are my notes?")
        reader.read(page, '{"status":200,"body":[{"id":1,"text":"to buy milk"}]}')
        page.goto(re.search(r"<(\S+/admin/\S+)>", reader.steps[4])[1])
        page.locator("#result_list tbody a").first.click()
        expect(page.locator("#content")).to_contain_text(re.compile("Asked.*Approved.*Ran", re.DOTALL))
        page.screenshot(path=tmp_path / "admin.png", full_page=True)

        reader.follow(5)
        page.goto("/")
        expect(page.locator("kizuna-chat:defined")).to_be_attached()
        reader.send(page, 5, "What are my notes?")
        reader.read(page, '{"id":2,"text":"Water the plants"}]')

        assistant = tmp_path / "mysite/notes/assistant.py"
        with ScriptedModel("Hello from the API.").serve() as url:
            reader.servers.close()
            assistant.write_text(re.sub(r" +client=.*\n", "", assistant.read_text()))
            reader.serve(ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="stand-in")
            page.reload()
            reader.send(page, 5, "What are my notes?")
            reader.read(page, "Hello from the API.")
