import json
import re
import secrets
from contextlib import ExitStack
from pathlib import Path

import httpx2
import pytest

from kizuna_tools import read_tool_calls
from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel, tool_use
from tests.support import services
from tests.support.sse import events_in
from tests.support.stack import Stack


class Model(ScriptedModel):
    """Makes the calls that a prompt spells out. For the prompt "Pause", it waits before its last word."""

    def __init__(self):
        super().__init__(responder=self.respond)
        self.pause = Pause(200)

    def respond(self, request):
        blocks = [block for message in request["messages"] for block in message["content"]]
        if blocks[0]["text"] == "Pause":
            return Reply("All ", self.pause, "done.")
        if any(block["type"] == "tool_use" for block in blocks):
            return "All done."
        name, input, times = json.loads(blocks[0]["text"])
        return [tool_use(name, input) for _ in range(times)]


class Chat:
    def __init__(self, site, server, headers):
        self._http, self._headers = site.http, headers
        url = f"{server.url}/assistant/conversations/"
        self.url = f"{url}{site.http.post(url, json={}, headers=headers).json()['id']}/"

    def post(self, route, **body):
        """Return the response as soon as it has begun."""
        request = self._http.build_request("POST", f"{self.url}{route}/", json=body, headers=self._headers)
        return self._http.send(request, stream=True)

    def ask_for(self, name, input=None, times=1):
        return self.post("messages", prompt=json.dumps([name, input or {}, times]))


def read_to_end(response):
    """Return a stream's text, its calls, and the data of its last event."""
    response.read()
    assert response.status_code == 200, response.text
    events = events_in(response)
    text = "".join(data["text"] for name, data in events if name == "delta")
    return text, read_tool_calls({"event": name, "data": data} for name, data in events), events[-1][1]


def peak_megabytes(server):
    return int(re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{server.process.pid}/status").read_text())[1]) / 1000


class Site(ExitStack):
    def __init__(self, folder, postgres):
        super().__init__()
        self.model, self.postgres = Model(), postgres
        env = {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": self.enter_context(self.model.serve())}
        self.stack = self.enter_context(
            Stack(folder, postgres=postgres, env=env, ROOT_URLCONF="tests.load.urls")
        )
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.http = self.enter_context(httpx2.Client(timeout=110, trust_env=False, limits=limits))

    def serve(self, name, *, pool=False, **settings):
        database = {"ENGINE": "django.db.backends.postgresql", "HOST": "127.0.0.1", "USER": "kizuna"}
        database |= {"PORT": self.postgres.port, "NAME": self.stack.env["TEST_DATABASE"]}
        database |= {"OPTIONS": {"pool": pool}, "ATOMIC_REQUESTS": True}
        return getattr(self.stack, name)(DATABASES={"default": database}, **settings)

    def person(self):
        """Make a user, and return the headers that sign them in."""
        self.stack.sql(
            "WITH person AS (INSERT INTO auth_user (username, password, first_name, last_name, email,"
            " is_superuser, is_staff, is_active, date_joined)"
            " VALUES (%s, '', '', '', '', false, false, true, now()) RETURNING id, username)"
            " INSERT INTO authtoken_token (key, user_id, created) SELECT username, id, now() FROM person",
            token := secrets.token_hex(20),
        )
        return {"Authorization": f"Token {token}"}

    def chat(self, server, person):
        return Chat(self, server, person)


@pytest.fixture(scope="package")
def stock_postgres():
    """A server of these tests' own, since they fill it and stop it."""
    with services.postgres(max_connections=100) as server:
        yield server


@pytest.fixture
def site(tmp_path, stock_postgres):
    with Site(tmp_path, stock_postgres) as site:
        yield site
