"""The demo as a user runs it: migrated, seeded and served on a free port, with a database of its own.

with serve(tmp_path) as demo:
    demo.api("member").get("/tools/")
"""

import os
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import httpx2

from kizuna_tools.assistant.testing import ScriptedChatModel
from tests.support.databases import SQLite
from tests.support.programs import ROOT, Program, free_port, running

PASSWORD = "sample-password"

# Whatever the shell has set, the demo gets SQLite, no broker, and rules in place of a model.
DEFAULTS = {
    "DJANGO_SETTINGS_MODULE": "demo_project.settings",
    "ANTHROPIC_API_KEY": "",
    "DEMO_MODEL": "",
    "DATABASE_URL": "",
    "REDIS_URL": "",
    "PYTHONUNBUFFERED": "1",
}


class Demo(ExitStack):
    def __init__(self, folder, env=None):
        super().__init__()
        self.database, port = Path(folder) / "demo.sqlite3", free_port()
        places = {"DEMO_SQLITE": str(self.database), "DEMO_MEDIA": str(Path(folder) / "media")}
        self.env = {**DEFAULTS, **places, **(env or {})}
        command = [sys.executable, "manage.py", "runserver", "--noreload", f"127.0.0.1:{port}"]
        self.server = Program(command, log=Path(folder) / "demo.log", env=self.env, port=port)
        self.url, self.port = self.server.url, port

    def manage(self, *arguments):
        """Run a management command and return what it printed."""
        command = [sys.executable, "manage.py", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, cwd=ROOT, env=os.environ | self.env)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def fill(self):
        self.manage("migrate", "--verbosity=0", "--skip-checks")
        self.manage("seed_demo", "--skip-checks")

    def sql(self, statement, *values):
        with closing(sqlite3.connect(self.database, timeout=20)) as connection, connection:
            return connection.execute(statement, values).fetchall()

    def token(self, username):
        """The account's DRF token, for `Authorization: Token <token>`."""
        query = "SELECT key FROM authtoken_token JOIN auth_user ON id = user_id WHERE username = ?"
        [(key,)] = self.sql(query, username)
        return key

    def api(self, username=None):
        """An HTTP client for this account, or for a visitor."""
        headers = {"Authorization": f"Token {self.token(username)}"} if username else {}
        return self.enter_context(
            httpx2.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        )


@contextmanager
def serve(folder, *, env=None):
    with Demo(folder, env) as demo:
        SQLite(demo.database).create(demo.fill, like="demo_project")
        with running(demo.server):
            yield demo


@contextmanager
def serve_scripted(folder):
    """The demo on a model from its environment, whose replies a test adds to `demo.model`."""
    with (model := ScriptedChatModel()).serve() as url:
        env = {"DEMO_MODEL": "openai-chat:local", "OPENAI_API_KEY": "sample", "OPENAI_BASE_URL": url}
        with serve(folder, env=env) as demo:
            demo.model = model
            yield demo
    assert not model.refused
