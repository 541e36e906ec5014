"""Two web processes that share a database and a broker, and the people who use them."""

import json
import secrets
from contextlib import contextmanager
from uuid import uuid4

import httpx2
from redis import Redis

from tests.support.programs import eventually


class Site:
    def __init__(self, stack, redis):
        self.stack = stack
        self.broker = Redis("127.0.0.1", redis.port)
        self.broker.flushall()
        self.daphne, self.gunicorn = stack.daphne(), stack.gunicorn()
        self._http = stack.enter_context(httpx2.Client(timeout=60, trust_env=False))

    def person(self, *, superuser=False):
        name, token = uuid4().hex, secrets.token_hex(20)
        [(pk,)] = self.stack.sql(
            "INSERT INTO auth_user (username, password, first_name, last_name, email, is_superuser, is_staff,"
            " is_active, date_joined) VALUES (%s, '', '', '', '', %s, false, true, CURRENT_TIMESTAMP)"
            " RETURNING id",
            name,
            superuser,
        )
        self.stack.sql(
            "INSERT INTO authtoken_token (key, user_id, created) VALUES (%s, %s, CURRENT_TIMESTAMP)",
            token,
            pk,
        )
        return Person(pk, name, token, self._http, self.daphne)

    def runs(self, name):
        """How many times a view has run for the job of this name."""
        return self.stack.sql("SELECT count(*) FROM project_effect WHERE name = %s", name)[0][0]

    def pass_deadline(self, record_id):
        self.stack.sql(
            "UPDATE kizuna_tools_toolcall SET expires_at = created_at WHERE id = %s",
            record_id.replace("-", ""),
        )

    @contextmanager
    def worker(self, **settings):
        worker = self.stack.worker(**settings)
        try:
            eventually(lambda: " ready." in worker.output(), timeout=90)
            yield worker
        finally:
            worker.kill()


class Person:
    def __init__(self, pk, name, token, http, server):
        self.pk, self.name, self.token = pk, name, token
        self.headers = {"Authorization": f"Token {token}"}
        self._http, self._server = http, server

    def post(self, path, body, at=None):
        return self._http.post((at or self._server).url + path, json=body, headers=self.headers)

    def ask(self, tool, at=None, **body):
        """The record id of a call that waits for a person or a worker."""
        response = self.post(f"/tools/run/{tool}/", {"body": body}, at)
        assert response.status_code == 202, response.text
        return response.json()["recordId"]

    def answer(self, record_id, approved=True, at=None):
        return self.post(f"/tools/calls/{record_id}/answer/", {"approved": approved}, at)

    def call(self, record_id):
        return self._http.get(f"{self._server.url}/tools/calls/{record_id}/", headers=self.headers).json()

    def wait_for(self, record_id, state):
        return eventually(lambda: (call := self.call(record_id))["state"] == state and call, timeout=60)

    def events(self, path, body, at=None):
        """Each server-sent event as it arrives, as its name and data. A heartbeat is ("heartbeat", None)."""
        url = (at or self._server).url + path
        with self._http.stream("POST", url, json=body, headers=self.headers) as response:
            name = None
            for line in response.iter_lines():
                field, _, value = line.partition(": ")
                if field == "event":
                    name = value
                elif field == "data":
                    yield name, json.loads(value)
                elif value == "heartbeat":
                    yield value, None
