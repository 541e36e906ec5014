"""A schema for each tenant, with django-tenants and django-reversion on PostgreSQL."""

import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import httpx2
import pytest
from websockets.sync.client import connect

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.mcp import wire
from tests.support.calls import call
from tests.support.examples import example
from tests.support.programs import eventually
from tests.support.sse import events_in
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def respond(request):
    """Saves the prompt as a note, and then repeats its system text."""
    last = request["messages"][-1]["content"]
    if any(block["type"] == "tool_result" for block in last):
        return json.dumps(request["system"])
    return tool_use("notes_create", {"body": {"text": last[-1]["text"]}})


@pytest.fixture(scope="module")
def stack(tmp_path_factory, postgres, redis):
    with ScriptedModel(responder=respond).serve() as model:
        env = {
            "DJANGO_SETTINGS_MODULE": "tests.tenants.settings",
            "ANTHROPIC_API_KEY": "stand-in",
            "ANTHROPIC_BASE_URL": model,
        }
        with Stack(tmp_path_factory.mktemp("tenants"), postgres=postgres, redis=redis, env=env) as stack:
            stack.manage("shell", "-v0", "-c", "from tests.tenants.site import seed; seed()")
            stack.worker()
            # So few workers that each serves both tenants in turn.
            few = {"KIZUNA_TOOLS": {"MAX_WORKERS": 2}}
            stack.servers = {"asgi": stack.uvicorn(**few), "wsgi": stack.gunicorn(**few)}
            yield stack


class Tenant(httpx2.Client):
    def __init__(self, stack, name, by, server):
        self.stack, self.name, self.server = stack, name, stack.servers[server]
        self.prefix = f"/customers/{name}" if by == "path" else ""
        self.host = f"{name}.example.com" if by == "host" else "localhost"
        self.own = {"Authorization": f"Token {name}", **({"X-Tenant": name} if by == "header" else {})}
        headers = {**self.own, "Host": self.host}
        super().__init__(base_url=self.server.url + self.prefix, headers=headers, timeout=60, trust_env=False)

    def count(self, table, column, value):
        return self.stack.sql(f"SELECT count(*) FROM {self.name}.{table} WHERE {column} = %s", value)[0][0]

    def saved(self, text):
        """How many notes have this text, and how many revisions."""
        return self.count("project_note", "text", text), self.count("reversion_version", "object_repr", text)

    def events(self, path, **body):
        return events_in(self.post(path, json=body))

    def socket(self):
        url = f"ws://{self.host}{self.prefix}/socket/"
        return connect(url, sock=self.server.connect(), additional_headers=self.own, proxy=None)


@pytest.fixture(params=["host", "path", "header"])
def by(request):
    return request.param


@pytest.fixture(params=["asgi", "wsgi"])
def server(request):
    return request.param


@pytest.fixture
def tenants(stack, by, server):
    with Tenant(stack, "acme", by, server) as acme, Tenant(stack, "other", by, server) as other:
        yield acme, other


def side_by_side(tenants, story):
    with ThreadPoolExecutor() as clients:
        list(clients.map(story, tenants))


def test_a_yes_through_the_api_runs_once_with_one_revision(tenants):
    (acme, other), text = tenants, uuid4().hex
    record_id = acme.post("/tools/run/notes.create/", json={"body": {"text": text}}).json()["recordId"]
    answer = {"url": f"/tools/calls/{record_id}/answer/", "json": {"approved": True}}
    assert [tenant.post(**answer).status_code for tenant in (other, acme, acme)] == [404, 200, 409]
    assert (acme.saved(text), other.saved(text)) == ((1, 1), (0, 0))


def test_a_chat_stays_in_its_tenant(tenants):
    def chat(tenant):
        text = uuid4().hex
        path = f"/assistant/conversations/{tenant.post('/assistant/conversations/', json={}).json()['id']}/"
        asked = dict(tenant.events(f"{path}messages/", prompt=text))["tool_call"]
        events = tenant.events(f"{path}messages/", answer={"call": asked, "approved": True})
        assert f"Only at {tenant.name}" in "".join(data["text"] for name, data in events if name == "delta")
        assert (events[-1], tenant.saved(text)) == (("done", {"state": "idle"}), (1, 1))

    side_by_side(tenants, chat)


def test_streams_and_mcp_read_their_own_tenant(tenants):
    def read(tenant):
        own = f"Only at {tenant.name}"
        for path in ("/sync/", "/async/"):
            assert (
                dict(tenant.events(path, steps=[call("notes.list")]))["tool_result"]["output"][0]["text"]
                == own
            )
        assert tenant.events("/first/")[0] == ("note", {"text": own})
        body, headers = wire.request("tools/call", {"name": "notes_list", "_meta": {"progressToken": 1}})
        assert own in tenant.post("/mcp/", json=body, headers=headers).text

    side_by_side(tenants, read)


@pytest.mark.parametrize("server", ["asgi"])
def test_a_worker_and_its_progress_find_the_tenant(tenants):
    def export(tenant):
        name = uuid4().hex
        events = dict(tenant.events("/async/", steps=[call("jobs.export", {"name": name, "seconds": 1})]))
        assert events["tool_progress"]["message"] == "Halfway"
        assert events["tool_result"]["output"]["as"] == tenant.name
        assert tenant.count("project_effect", "name", name) == 1

    side_by_side(tenants, export)


@pytest.mark.parametrize("server", ["asgi"])
def test_a_socket_reads_and_hears_its_own_tenant(tenants):
    acme, other = tenants
    with acme.socket() as socket, other.socket() as elsewhere:
        for tenant, each in ((acme, socket), (other, elsewhere)):
            each.send(json.dumps({"stream": 1, "path": f"{tenant.prefix}/first/"}))
            frames = [json.loads(each.recv(30)) for _ in range(2)]
            assert [frame["data"] for frame in frames] == [{"text": f"Only at {tenant.name}"}, {}]
        record_id = acme.post("/tools/run/jobs.gated/", json={"body": {}}).json()["recordId"]
        assert json.loads(socket.recv(30))["data"]["recordId"] == record_id
        with pytest.raises(TimeoutError):
            elsewhere.recv(0.3)


@pytest.mark.parametrize("server", ["wsgi"])
def test_a_yes_in_admin_runs_in_the_tenant(tenants):
    (acme, other), text = tenants, uuid4().hex
    record_id = acme.post("/tools/run/notes.create/", json={"body": {"text": text}}).json()["recordId"]
    page, csrf = f"/admin/kizuna_tools/approval/{record_id}/change/", "c" * 32
    for tenant, saved in ((other, (0, 0)), (acme, (1, 1))):
        form = {"csrfmiddlewaretoken": csrf, "username": tenant.name, "password": "sample-password"}
        signed_in = tenant.post("/admin/login/", data=form, headers={"Cookie": f"csrftoken={csrf}"})
        cookies = {"Cookie": f"csrftoken={csrf}; sessionid={signed_in.cookies['sessionid']}"}
        tenant.post(page, data={"csrfmiddlewaretoken": csrf, "answer": "approve"}, headers=cookies)
        assert acme.saved(text) == saved


def test_the_manuals_sweep_reaches_every_tenant(stack):
    with Tenant(stack, "other", "host", "wsgi") as other:
        record_id = other.post("/tools/run/jobs.gated/", json={"body": {}}).json()["recordId"]
    table = "other.kizuna_tools_toolcall"
    stack.sql(f"UPDATE {table} SET expires_at = created_at WHERE id = %s", record_id)
    stack.manage(*example("tenants.md", "sweep").split()[2:])
    assert stack.sql(f"SELECT state FROM {table} WHERE id = %s", record_id) == [("expired",)]


def test_each_schema_has_its_own_off_switch(stack):
    def statuses():
        return [tenant.post("/tools/run/notes.list/", json={}).status_code for tenant in (acme, other)]

    def switch(to):
        code = f"with schema_context('acme'): call_command('kizuna_tools', '{to}', 'notes.list')"
        imports = "from django.core.management import *; from django_tenants.utils import *"
        assert "in the schema “acme”" in stack.manage("shell", "-v0", "-c", f"{imports}\n{code}")

    with Tenant(stack, "acme", "host", "asgi") as acme, Tenant(stack, "other", "host", "asgi") as other:
        switch("disable")
        eventually(lambda: statuses() == [423, 200])
        switch("enable")
        assert statuses() == [200, 200]
