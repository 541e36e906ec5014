"""Who gets into the library's own routes, and whose rows they find there."""

from datetime import timedelta
from io import StringIO
from types import SimpleNamespace

import pytest
from django.contrib.auth.models import User
from django.core.cache import cache
from django.core.management import call_command
from django.db import connections
from django.utils import timezone
from oauth2_provider.models import AccessToken
from rest_framework.test import APIClient
from rest_framework_simplejwt import tokens

from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool
from tests.assistant.chat import Chat
from tests.calls.lifecycle_site import chores
from tests.mcp.wire import Wire
from tests.support.calls import answer, ask, detail, effects, listed, run, stream

pytestmark = pytest.mark.usefixtures("lifecycle_site")

ASSISTANT = "/chores/assistant/"
SITE = "tests.calls.lifecycle_site"


def sending(**headers):
    return SimpleNamespace(api=APIClient(headers={k.replace("_", "-"): v for k, v in headers.items()}))


def with_oauth(user, scope):
    expires = timezone.now() + timedelta(hours=1)
    token = AccessToken.objects.create(
        user=user, token=f"sample-{user.pk}-{scope}".replace(" ", "-"), scope=scope, expires=expires
    )
    return sending(Authorization=f"Bearer {token.token}")


def with_jwt(user_id, **claims):
    token = tokens.AccessToken()
    token.payload.update(user_id=str(user_id), **claims)
    return sending(Authorization=f"Bearer {token}")


def in_tenant(person, tenant):
    return sending(Authorization=f"Token {person.token}", X_Tenant=tenant)


@pytest.mark.parametrize("approved", [True, False])
def test_a_token_without_the_write_scope_may_look_and_not_answer(alice, manager, approved):
    record_id, reader = ask(alice, "chores.managed"), with_oauth(manager, "read")
    refused = answer(reader, record_id, approved)
    assert (refused.status_code, "“write”" in refused.json()["detail"]) == (403, True)
    assert detail(reader, record_id)["state"] == "needs-approval"
    assert answer(with_oauth(manager, "read write"), record_id).json()["state"] == "done"


def test_the_scope_is_needed_in_a_stream_too(alice):
    said = {"call": {"recordId": ask(alice, "chores.gated")}, "approved": True}
    events = stream(with_oauth(alice, "read"), "/threads/one/", answer=said)
    assert (events[-1].data["status"], effects()) == (403, [])


def test_the_scope_is_needed_to_chat_and_to_delete_a_chat(alice):
    chat, reader = Chat(alice.api, ASSISTANT), with_oauth(alice, "read").api
    starts = [f"{ASSISTANT}{route}/" for route in ("conversations", "ai-sdk", "ag-ui")]
    refused = [reader.post(url, {"prompt": "Hi"}) for url in (*starts, f"{chat.url}messages/")]
    assert [response.status_code for response in (*refused, reader.delete(chat.url))] == [403] * 5
    assert reader.get(chat.url).status_code == 200


@pytest.mark.parametrize(
    ("claims", "status"),
    [({"scope": "openid read"}, 403), ({"scp": ["read"]}, 403), ({"scope": "write"}, 200)],
)
def test_scopes_are_read_from_claims(alice, claims, status):
    assert answer(with_jwt(alice.pk, **claims), ask(alice, "chores.gated")).status_code == status


def test_whether_a_scoped_token_may_call_is_for_the_tools_view_to_say(alice):
    assert run(with_oauth(alice, "read").api, "chores.plain").json()["state"] == "done"


def test_permission_classes_replace_the_default(alice, person, lifecycle_site):
    staff, record_id = person("staff", is_staff=True), ask(alice, "chores.gated")
    lifecycle_site(PERMISSION_CLASSES=["rest_framework.permissions.IsAdminUser"])
    for path in ("", "calls/", f"calls/{record_id}/"):
        assert alice.api.get(f"/tools/{path}").status_code == 403
    assert Wire(alice).post("tools/list").status_code == 403
    assert alice.api.post("/threads/one/", {}).status_code == 403
    assert answer(with_oauth(staff, "read"), ask(staff, "chores.gated")).status_code == 200

    lifecycle_site(PERMISSION_CLASSES=["kizuna_tools.api.permissions.HasWriteScope"])
    assert answer(with_oauth(alice, "read"), record_id).status_code == 403


def test_a_token_with_no_user_runs_ungated_tools_where_it_is_let_in(alice, lifecycle_site):
    service, record_id = sending(Authorization="Service sample"), ask(alice, "chores.gated")
    assert run(service.api, "chores.plain").status_code == 403
    lifecycle_site(PERMISSION_CLASSES=[f"{SITE}.HasCredentials"])
    assert run(service.api, "chores.plain").json()["state"] == "done"
    gated = run(service.api, "chores.gated").json()
    assert (gated["status"], "signed-in person" in gated["body"]["detail"]) == (403, True)
    assert (listed(service), answer(service, record_id).status_code) == ([], 404)


def test_a_site_wide_cache_never_serves_one_persons_calls_to_the_next(alice, bob, settings):
    settings.MIDDLEWARE = [
        "django.middleware.cache.UpdateCacheMiddleware",
        *settings.MIDDLEWARE,
        "django.middleware.cache.FetchFromCacheMiddleware",
    ]
    cache.clear()
    record_id = ask(alice, "chores.gated")
    first, second = sending(X_Api_Key=alice.token), sending(X_Api_Key=bob.token)
    assert (listed(first), listed(second)) == ([record_id], [])
    for path in ("", "calls/", f"calls/{record_id}/", "calls/missing/"):
        assert {"private", "no-store"} <= set(first.api.get(f"/tools/{path}")["Cache-Control"].split(", "))


class LaggingReplica:
    def db_for_read(self, model, **hints):
        return "replica" if model._meta.app_label == "kizuna_tools" else None


def test_the_librarys_rows_are_never_read_from_a_replica(alice, manager, settings, monkeypatch):
    empty = {**connections.settings["default"], "ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
    monkeypatch.setitem(connections.settings, "replica", {**empty, "OPTIONS": {}, "ATOMIC_REQUESTS": False})
    settings.DATABASE_ROUTERS = [LaggingReplica()]
    record_id = ask(alice, "chores.managed")
    assert listed(manager) == [record_id]
    assert answer(manager, record_id).json()["state"] == "done"
    assert len(detail(alice, record_id)["history"]) == 3


def test_from_another_tenant_a_call_does_not_exist(alice, manager, lifecycle_site):
    before = ask(alice, "chores.gated")
    lifecycle_site(TENANT=f"{SITE}.tenant_by_header")
    record_id = ask(in_tenant(alice, "acme"), "chores.managed")
    for outsider in (in_tenant(alice, "other"), in_tenant(manager, "other"), alice, manager):
        assert outsider.api.get(f"/tools/calls/{record_id}/").status_code == 404
        assert answer(outsider, record_id, False).status_code == 404
        assert record_id not in listed(outsider)
    assert listed(in_tenant(alice, "other")) == [before]
    assert answer(in_tenant(manager, "acme"), record_id).json()["state"] == "done"
    assert detail(in_tenant(alice, "acme"), record_id)["body"]["X-Tenant"] == "acme"


def test_the_test_helpers_answer_in_the_calls_tenant(alice, lifecycle_site):
    lifecycle_site(TENANT=f"{SITE}.tenant_by_header")
    headers = {"Authorization": f"Token {alice.token}", "X-Tenant": "acme"}
    assert approve(call_tool("chores.gated", user=alice, headers=headers)).body["X-Tenant"] == "acme"


def test_a_call_runs_on_the_host_that_it_was_asked_on(alice):
    record_id = run(alice.api, "chores.gated", headers={"Host": "a.example.com"}).json()["recordId"]
    said = alice.api.post(f"/tools/calls/{record_id}/answer/", {"approved": True}, HTTP_HOST="b.example.com")
    assert said.json()["body"]["host"] == "a.example.com"


@pytest.mark.parametrize(
    "elsewhere",
    [{"headers": {"Host": "b.example.com"}}, {"path": "/other/mcp"}, {"headers": {"X-Tenant": "other"}}],
    ids=["host", "prefix", "tenant"],
)
def test_the_same_mcp_call_elsewhere_is_another_call(alice, lifecycle_site, elsewhere):
    lifecycle_site(TENANT=f"{SITE}.tenant_by_header")
    for client in (Wire(alice), Wire(alice), Wire(alice, **elsewhere), Wire(alice, **elsewhere)):
        client.call("chores_gated", {"body": {"name": "job"}})
    assert ToolCall.objects.count() == 2


def test_an_approver_answers_from_a_host_that_does_not_route_the_tool(alice, bob, settings, lifecycle_site):
    lifecycle_site(TENANT=f"{SITE}.tenant_by_header")
    settings.ROOT_URLCONF, settings.ALLOWED_HOSTS = "tests.project.urls", [".testserver"]
    settings.MIDDLEWARE = [f"{SITE}.urlconf_by_host", *settings.MIDDLEWARE]
    on_api = sending(Authorization=f"Token {alice.token}", Host="api.testserver")
    record_id = ask(on_api, "chores.by_input", {"name": "bob"})
    assert listed(bob) == [record_id]
    assert answer(bob, record_id, version=detail(bob, record_id)["version"]).json()["state"] == "done"
    assert detail(alice, record_id)["body"]["host"] == "api.testserver"


def test_a_call_outlasts_the_renaming_of_its_urlconf(alice):
    record_id = ask(alice, "chores.gated")
    ToolCall.objects.update(urlconf="tests.calls.former_name")
    assert answer(alice, record_id).json()["state"] == "done"


def test_a_user_made_from_claims_is_the_account_that_they_name(alice, manager):
    asker = with_jwt(alice.pk)
    own, managed = ask(asker, "chores.gated"), ask(asker, "chores.managed")
    assert listed(asker) == listed(alice) == [managed, own]
    assert answer(asker, own).json()["body"]["as"] == str(alice.pk)
    done = answer(with_jwt(manager.pk), managed).json()
    assert (done["state"], done["requestedBy"]) == ("done", "alice")


def test_nobody_approves_their_own_call_by_signing_in_another_way(manager):
    assert answer(manager, ask(with_jwt(manager.pk), "chores.managed")).status_code == 403


def test_a_user_with_no_account_has_calls_of_their_own(manager):
    guest, other = with_jwt("guest-1", username="guest"), with_jwt("guest-2")
    own, managed = ask(guest, "chores.gated"), ask(guest, "chores.managed")
    assert (listed(guest), listed(other), answer(other, own).status_code) == ([managed, own], [], 404)
    assert answer(guest, own).json()["body"]["as"] == "guest-1"
    done = answer(manager, managed).json()
    assert (done["state"], done["requestedBy"]) == ("done", "guest")


def test_a_user_with_no_account_can_chat_approve_and_be_erased(transactional_db):
    people = [with_jwt(900 + number, username=name).api for number, name in enumerate(("carol", "dave"))]
    chat, others = (Chat(api, ASSISTANT) for api in people)
    with ScriptedModel(tool_use("chores_gated", {"body": {"name": "job"}}), "Done.").standing_in(chores):
        [row] = chat.say("Do the job").rows
        assert (chat.answer(row, approved=True).text, effects()) == ("Done.", ["job"])
    assert people[1].get(chat.url).status_code == 404
    call_command("kizuna_tools", "erase", "--user", "carol", "--yes", stdout=StringIO())
    assert (people[0].get(chat.url).status_code, people[1].get(others.url).status_code) == (404, 200)
    assert ToolCall.objects.get().input is None


def test_claims_that_name_someone_else_do_not_reach_the_account_with_that_key(alice):
    record_id = ask(alice, "chores.gated")
    assert answer(with_jwt(alice.pk, username="mallory"), record_id).status_code == 404


@pytest.mark.django_db(transaction=True)
def test_a_call_may_delete_the_account_that_asked(alice, bob):
    done = answer(alice, ask(alice, "chores.leave"))
    assert (done.status_code, done.json()["state"], done.json()["status"]) == (200, "done", 204)
    assert [entry["by"] for entry in done.json()["history"]] == ["alice"] * 3
    assert run(bob.api, "chores.vanish").json()["status"] == 204
    assert list(ToolCall.objects.values_list("state", "user")) == [("done", None)] * 2
    assert not User.objects.exists()


@pytest.mark.django_db(transaction=True)
def test_a_yes_runs_once_inside_middleware_that_opens_a_transaction(alice, settings):
    record_id = ask(alice, "chores.gated")
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.db.transaction.atomic"]
    alice.api = APIClient(headers={"Authorization": f"Token {alice.token}"})
    assert (answer(alice, record_id).json()["state"], effects()) == ("done", ["job"])


@pytest.mark.parametrize("cursor", ["nonsense", "cD1ub3QtYS1kYXRl", "%00", "é", "a:b"])
def test_a_malformed_cursor_is_refused_by_name(alice, cursor):
    response = alice.api.get(f"/tools/calls/?cursor={cursor}")
    assert (response.status_code, "cursor" in response.json()["detail"]) == (400, True)


def test_a_write_carries_its_rows_id_as_idempotency_key(alice):
    plain = run(alice.api, "chores.plain", headers={"Idempotency-Key": "outer"}).json()
    gated = answer(alice, ask(alice, "chores.gated")).json()
    for call in (plain, gated):
        assert call["body"]["Idempotency-Key"] == call["recordId"]
