"""Someone with a new virtual environment and a new `startproject`, outside the checkout."""

import os
import re
import shlex
import sys
from contextlib import contextmanager

import httpx2

from tests.support.examples import blocks
from tests.support.programs import ROOT, Program, attempt, free_port, need, running, succeed

PASSWORD = "sample-password"
QUICK_START = blocks((ROOT / "README.md").read_text().partition("## Your first tool")[2])


def python(version):
    path = os.pathsep.join(
        [os.path.dirname(sys.executable), str(ROOT / ".cache/python/bin"), os.environ["PATH"]]
    )
    return need(f"python{version}", how="run .ci/install-python, or install it", path=path)


class Newcomer:
    def __init__(self, folder, python, *, constraints):
        self.project, self.bin = folder / "mysite", folder / "venv/bin"
        self.env = {
            "PATH": f"{self.bin}{os.pathsep}{os.environ['PATH']}",
            "DJANGO_SETTINGS_MODULE": "mysite.settings",
            "DJANGO_SUPERUSER_PASSWORD": PASSWORD,
            "PYTHONPATH": "",
            "PIP_COMPILE": "no",  # Compiling every installed file takes longer than all the rest.
            "PIP_CONSTRAINT": str(folder / "constraints.txt"),
        }
        (folder / "constraints.txt").write_text(constraints)
        self.project.mkdir()
        self.run(python, "-m", "venv", self.bin.parent)
        self.run("pip", "install", "django")
        self.run("env", "-u", "DJANGO_SETTINGS_MODULE", "django-admin", "startproject", "mysite", ".")

    def attempt(self, *command):
        return attempt(*command, cwd=self.project, env=os.environ | self.env)

    def run(self, *command):
        return succeed(*command, cwd=self.project, env=os.environ | self.env)

    def append(self, file, code):
        (path := self.project / file).parent.mkdir(exist_ok=True)
        with path.open("a") as source:
            source.write(f"\n{code}\n")

    def follow(self, steps):
        """Do what the README's blocks say, up to `runserver`, with no terminal to type a password at."""
        for language, code in steps:
            if language == "python":
                self.append(code.splitlines()[0].removeprefix("# "), code)
                continue
            for command in map(shlex.split, code.splitlines()):
                if "runserver" not in command:
                    self.run(*command, *(["--noinput"] if "createsuperuser" in command else []))

    @contextmanager
    def serving(self, **env):
        """A client of `runserver` that is signed in to admin, and sends its CSRF token."""
        port = free_port()
        command = [self.bin / "python", "manage.py", "runserver", port, "--noreload"]
        server = Program(command, log=self.project / "log", env=self.env | env, port=port, cwd=self.project)
        with running(server), httpx2.Client(base_url=server.url, trust_env=False, timeout=60) as client:
            client.follow_redirects = True
            client.headers["X-CSRFToken"] = client.get("/admin/login/").cookies["csrftoken"]
            client.post("/admin/login/?next=/admin/", data={"username": "admin", "password": PASSWORD})
            client.headers["X-CSRFToken"] = client.cookies["csrftoken"]
            yield client


def approve_in_admin(client):
    queue = client.get("/admin/kizuna_tools/approval/").text
    assert "Create group?" in queue
    assert client.get("/api/groups/").json() == []
    client.post(re.search(r'href="([^"]+/approval/[^"]+/change/)"', queue)[1], data={"answer": "approve"})
    assert client.get("/api/groups/").json() == [{"id": 1, "name": "Editors"}]
