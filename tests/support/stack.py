"""The test project as separate processes that share a database."""

import json
import sqlite3
import sys
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from uuid import uuid4

import psycopg

from tests.support.databases import Postgres, SQLite
from tests.support.programs import ROOT, Program, free_port, running, succeed

TABLE_SETTINGS = {"DATABASES", "INSTALLED_APPS"}
# Longer than clients keep an idle connection, or a server may close one just as a request is sent on it.
KEEP_ALIVE = 75


class Stack(ExitStack):
    """Use as a context manager: whatever it started ends with it.

    `settings` are JSON values laid over `tests.project.settings`, such as `ROOT_URLCONF`.
    """

    def __init__(self, folder, *, postgres=None, redis=None, env=None, **settings):
        super().__init__()
        self.folder = Path(folder)
        self.settings = settings
        self.env = {
            "DJANGO_SETTINGS_MODULE": "tests.project.settings",
            "PYTHONPATH": str(ROOT),
            **(env or {}),
        }
        database = Postgres(postgres) if postgres else SQLite(self.folder / "db.sqlite3")
        self.env.update(
            TEST_POSTGRES_PORT=str(postgres.port if postgres else ""), TEST_DATABASE=database.name
        )
        if redis:
            url = f"redis://127.0.0.1:{redis.port}/0"
            layer = {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {"hosts": [url]}}
            self.settings = {"CELERY_BROKER_URL": url, "CHANNEL_LAYERS": {"default": layer}, **settings}
        migrate = partial(self.manage, "migrate", "--verbosity=0", "--skip-checks")
        has_own_tables = "DJANGO_SETTINGS_MODULE" in (env or {}) or settings.keys() & TABLE_SETTINGS
        database.create(migrate, like=None if has_own_tables else "tests.project")

    def environment(self, **settings):
        return {**self.env, "TEST_SETTINGS": json.dumps({**self.settings, **settings})}

    def sql(self, query, *values):
        """Run one statement, with `%s` for each value, and return its rows."""
        name = self.env["TEST_DATABASE"]
        if port := self.env["TEST_POSTGRES_PORT"]:
            connection = psycopg.connect(host="127.0.0.1", port=port, user="kizuna", dbname=name)
        else:
            connection, query = sqlite3.connect(name, timeout=30), query.replace("%s", "?")
        with closing(connection), connection:
            cursor = connection.execute(query, values)
            return cursor.fetchall() if cursor.description else []

    def manage(self, *arguments, **settings):
        """Run a management command and return what it printed."""
        program = Program([], log=self.folder, env=self.environment(**settings))
        return succeed(sys.executable, "-m", "django", *arguments, timeout=None, **program.options)

    def token(self, username, key=""):
        """Make a user, and return their DRF token."""
        code = f"print(Token.objects.create(key={key!r}, user=User.objects.create_user({username!r})))"
        return self.manage("shell", "-v0", "-c", code).strip()

    def start(self, *arguments, port=None, python=sys.executable, **settings):
        """Run `python -m <arguments>` until the stack closes."""
        log = self.folder / f"{arguments[0]}-{uuid4().hex[:6]}.log"
        command = [python, "-m", *arguments]
        return self.enter_context(
            running(Program(command, log=log, env=self.environment(**settings), port=port))
        )

    def daphne(self, **settings):
        port = free_port()
        arguments = ["-b", "127.0.0.1", "-p", port, "tests.project.asgi:application"]
        return self.start("daphne", *arguments, port=port, **settings)

    def uvicorn(self, **settings):
        port = free_port()
        arguments = ["--port", port, "--timeout-keep-alive", KEEP_ALIVE, "tests.project.asgi:application"]
        return self.start("uvicorn", *arguments, port=port, **settings)

    def gunicorn(self, workers=1, kind="gthread", **settings):
        port = free_port()
        options = ["-b", f"127.0.0.1:{port}", "-w", workers, "-k", kind, "--threads", 8]
        return self.start(
            "gunicorn", *options, "--keep-alive", KEEP_ALIVE, "tests.project.wsgi", port=port, **settings
        )

    def worker(self, **settings):
        arguments = ["-A", "tests.project.celery", "worker", "-c", 2, "-l", "info", "--without-mingle"]
        return self.start("celery", *arguments, "-n", uuid4().hex, **settings)
