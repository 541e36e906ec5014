import asyncio
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
from asgiref.sync import async_to_sync
from django.db import connection
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext
from django.urls import get_script_prefix
from django.utils import translation

from kizuna_tools import Toolset
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.project.models import Note
from tests.support.calls import call, effects


def bound(person, *selectors, **extra):
    request = RequestFactory().post("/outer/", HTTP_AUTHORIZATION=f"Token {person.token}", **extra)
    return Toolset(*selectors or "*").bind(request)


def test_a_call_runs_as_the_person_and_the_model_reads_status_and_body(alice, bob):
    note = Note.objects.create(owner=alice, text="mine")
    Note.objects.create(owner=bob, text="theirs")
    result = bound(alice).call(SimpleNamespace(id="toolu_1", name="notes_list", input={}))
    body = [{"id": note.pk, "text": "mine", "pinned": False}]
    assert (result.state, result.status, result.body, result.is_error) == ("done", 200, body, False)
    assert json.loads(result.content) == {"status": 200, "body": body}
    assert (result.call.id, result.call.name) == ("toolu_1", "notes_list")


def test_definitions_are_the_chosen_tools_in_a_stable_order(alice):
    keys = [definition.key for definition in bound(alice, "jobs.nap", "notes").definitions]
    assert keys == sorted(keys)
    assert {key.split(".")[0] for key in keys[1:]} == {"notes"}
    assert keys[0] == "jobs.nap"


@pytest.mark.parametrize("exclude", [["notes"], ["notes.list"], ["notes_list"], "notes.list"])
@pytest.mark.parametrize("chosen", [("*",), ("notes.list", "jobs")])
def test_an_excluded_tool_is_neither_offered_nor_found(alice, chosen, exclude):
    tools = Toolset(*chosen, exclude=exclude).bind(bound(alice).request)
    keys = [definition.key for definition in tools.definitions]
    assert "jobs.nap" in keys
    assert "notes.list" not in keys
    assert "notes.list" not in [found.key for found in tools.search("list notes")]
    assert tools.call({"name": "notes_list"}).status == 404


def test_one_persons_slow_function_holds_up_nobody_else():
    both_inside = threading.Barrier(2, timeout=5)
    toolset = Toolset(params=lambda request: {"place": both_inside.wait()})
    bindings = [toolset.bind(RequestFactory().get("/")) for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        assert sorted(pool.map(lambda tools: tools.params["place"], bindings)) == ["0", "1"]


def test_a_tool_outside_the_toolset_reads_like_one_that_does_not_exist(alice):
    outside = bound(alice, "notes").call(call("jobs_plain", {}))
    assert (outside.state, outside.status, outside.is_error) == ("failed", 404, True)
    assert outside.body["detail"].startswith("There is no tool named “jobs_plain”.")
    assert "jobs_plain" not in bound(alice, "notes").call(call("jobs_plaim")).body["detail"]
    assert "notes_list" in bound(alice, "notes").call(call("notes_lsit")).body["detail"]
    assert effects() == []


@pytest.mark.parametrize(
    "malformed",
    [
        None,
        "text",
        {},
        {"name": 7},
        {"name": "jobs.plain", "input": [1]},
        {"name": "jobs.plain", "input": "{"},
    ],
)
def test_a_malformed_call_is_a_result_and_writes_nothing(alice, malformed):
    result = bound(alice).call(malformed)
    assert result.is_error
    assert json.loads(result.content)["body"]["detail"]
    assert (effects(), ToolCall.objects.count()) == ([], 0)


def test_a_read_makes_no_query_that_the_plain_request_does_not(alice):
    with CaptureQueriesContext(connection) as direct:
        alice.api.get("/api/notes/")
    expected = len(direct)
    with CaptureQueriesContext(connection) as called:
        bound(alice).call(call("notes.list"))
    assert len(called) == expected


def test_writes_are_recorded_and_reads_only_when_asked(alice, settings):
    bound(alice).call(call("notes.list"))
    written = bound(alice).call(call("jobs.plain", {"name": "x"}))
    record = ToolCall.objects.get()
    assert (str(record.pk), record.user, record.state, record.status) == (
        written.record_id,
        alice,
        "done",
        200,
    )
    settings.KIZUNA_TOOLS = {"RECORD_READS": True}
    assert bound(alice).call(call("notes.list")).record_id


def test_the_inner_request_keeps_the_caller_and_drops_what_describes_the_outer_one(alice):
    headers = {
        "Host": "shop.example.com",
        "Accept-Language": "de",
        "X-Tenant": "7",
        "Kizuna-Device": "laptop",
    }
    dropped = {"If-None-Match": "x", "Accept-Encoding": "gzip", "Idempotency-Key": "1", "Range": "bytes=0-1"}
    tools = bound(alice, headers=headers | dropped, secure=True, SCRIPT_NAME="/app", REMOTE_ADDR="127.0.0.9")
    with translation.override("fr"):
        seen = tools.call(call("jobs.context")).body
        assert (translation.get_language(), get_script_prefix()) == ("fr", "/")
    assert seen["url"] == "https://shop.example.com/app/api/jobs/context/"
    assert (seen["language"], seen["address"], seen["headers"]["X-Tenant"]) == ("de", "127.0.0.9", "7")
    assert seen["context"] == {"source": "api", "thread_id": None, "call_id": "toolu_1", "device": "laptop"}
    assert not dropped.keys() & seen["headers"].keys()


def test_no_header_makes_an_ordinary_request_a_tool_call(alice):
    headers = {"Kizuna-Tool-Context": '{"source": "thread"}', "Kizuna-Device": "x"}
    assert alice.api.get("/api/jobs/context/", headers=headers).json()["context"] is None


def test_a_cookie_write_needs_the_outer_request_to_have_proved_its_site(alice, client):
    client.force_login(alice)
    request = RequestFactory().get("/outer/", HTTP_COOKIE=f"sessionid={client.session.session_key}")
    request.csrf_processing_done = True  # what the middleware leaves on any GET
    tools = Toolset("*").bind(request)
    assert tools.call(call("notes.list")).status == 200
    refused = tools.call(call("jobs.plain", {}))
    assert (refused.status, effects()) == (403, [])
    assert "CSRF" in refused.body["detail"]


def test_a_crash_is_logged_and_reaches_nobody_else(alice, settings, caplog):
    settings.DEBUG = True
    result = call_tool("jobs.crash", user=alice)
    assert (result.state, result.status) == ("failed", 500)
    assert "hunter2" not in result.content + str(vars(ToolCall.objects.get()))
    assert "hunter2" in caplog.text


def test_tools_calling_tools_stop_at_the_limit(alice, settings):
    settings.KIZUNA_TOOLS = {"MAX_CALL_DEPTH": 3}
    assert "only 3 deep" in bound(alice).call(call("jobs.recurse")).body["detail"]


def test_output_that_misses_its_schema_is_logged_and_still_succeeds(alice, settings, caplog, monkeypatch):
    settings.KIZUNA_TOOLS = {"VALIDATE_OUTPUT": True}
    note = Note.objects.create(owner=alice, text="private words")
    monkeypatch.setattr("tests.project.views.NoteSerializer.to_representation", lambda s, n: {"id": n.text})
    with caplog.at_level(logging.WARNING, "kizuna_tools"):
        result = call_tool("notes.pin", {"params": {"id": note.pk}}, user=alice)
    assert result.state == "done"
    assert "notes.pin misses its schema" in caplog.text
    assert "private words" not in caplog.text


def test_a_rich_result_gives_the_model_only_its_content(alice):
    result = call_tool("jobs.rich", user=alice)
    assert (result.content, result.markdown) == ("Saved.", "**Saved**")
    assert result.embed_url == "https://example.com/saved"


def test_present_maps_a_body_and_cannot_fail_the_call(alice):
    result = call_tool("jobs.presented", user=alice)
    assert (result.content, result.markdown, result.embed_url) == ("3 things", "*many*", None)
    assert result.body == {"count": 3, "content": "just data"}
    broken = call_tool("jobs.badly_presented", user=alice)
    assert json.loads(broken.content) == {"status": 200, "body": {"count": 3}}


def test_acall_sees_the_rows_of_the_transaction_that_it_is_called_in(alice):
    Note.objects.create(owner=alice, text="uncommitted")
    assert async_to_sync(bound(alice).acall)(call("notes.list")).body[0]["text"] == "uncommitted"


def test_acalls_run_side_by_side(alice, transactional_db, monkeypatch):
    tools, together = bound(alice), threading.Barrier(10, timeout=30)
    monkeypatch.setattr("tests.project.views.time", SimpleNamespace(sleep=lambda seconds: together.wait()))

    async def ten():
        return await asyncio.gather(*(tools.acall(call("jobs.nap")) for _ in range(10)))

    assert {result.status for result in async_to_sync(ten)()} == {200}
