import json
from base64 import b64decode

import pytest

from tests.mcp.site import PICTURE
from tests.mcp.wire import LEGACY, MODERN, VERSIONS, Wire, body, saying, status, text
from tests.project.models import Note
from tests.support.calls import effects
from tests.support.parity import differences


@pytest.mark.parametrize("version", VERSIONS)
def test_a_call_runs_as_the_person(alice, bob, version):
    note = Note.objects.create(owner=alice, text="Tea")
    result = Wire(alice, version=version).call("notes_retrieve", {"params": {"id": note.pk}})
    expected = {"status": 200, "body": {"id": note.pk, "text": "Tea", "pinned": False}}
    assert result["structuredContent"] == json.loads(text(result)) == expected
    assert result["isError"] is False
    assert ("resultType" in result) == (version == MODERN)
    assert status(Wire(bob, version=version).call("notes_retrieve", {"params": {"id": note.pk}})) == 404


@pytest.mark.parametrize(
    ("name", "arguments", "code", "says"),
    [
        ("odd_staff", None, 403, "permission"),
        ("jobs_plain", {"body": {"seconds": "soon"}}, 400, "valid number"),
        ("jobs_plain", {"body": {"nmae": "x"}}, 400, "name"),
        ("notes_lst", None, 404, "Did you mean notes_list"),
        ("jobs_card", None, 409, "Pick one"),
        ("jobs_crash", {"body": {}}, 500, "The server failed"),
    ],
)
def test_a_failure_is_an_execution_error_that_the_model_can_read(alice, name, arguments, code, says):
    result = Wire(alice).call(name, arguments)
    assert (result["isError"], status(result)) == (True, code)
    assert says in text(result)
    assert json.loads(text(result)) == result["structuredContent"]
    assert "hunter2" not in json.dumps(result)


def test_a_rich_result_gives_its_content(alice):
    assert text(Wire(alice).call("jobs_rich")) == "Saved."
    assert text(Wire(alice).call("jobs_presented")) == "3 things"


def test_files_come_as_content_that_a_client_can_show(alice):
    _, image = Wire(alice).call("odd_picture")["content"]
    assert (image["type"], image["mimeType"], b64decode(image["data"])) == ("image", "image/png", PICTURE)
    _, report = Wire(alice).call("odd_report")["content"]
    assert report["resource"]["uri"] == "attachment:///a%20b.pdf"
    assert b64decode(report["resource"]["blob"]) == b"%PDF"


def test_codex_gets_a_picture_in_the_one_form_that_it_shows_its_model(alice):
    client = Wire(alice, headers={"User-Agent": "codex-mcp-client/0.177.3"})
    result = client.call("odd_picture")
    assert ("structuredContent" in result, result["content"][1]["type"]) == (False, "image")
    assert status(client.call("odd_report")) == 200


def test_the_view_knows_the_entry_point_and_gets_none_of_its_headers(alice):
    first, second = (body(Wire(alice).call("jobs_context")) for _ in range(2))
    assert first["context"]["source"] == "mcp"
    assert first["context"]["call_id"] != second["context"]["call_id"]
    assert not [name for name in first["headers"] if name.startswith("Mcp")]


def test_the_same_plain_write_twice_runs_twice(alice):
    for _ in range(2):
        Wire(alice).call("jobs_plain", {"body": {"name": "again"}})
    assert effects() == ["again", "again"]


def test_progress_always_rises_and_the_reply_follows_it(alice):
    response = Wire(alice).post("tools/call", name="odd_erratic", _meta={"progressToken": 0})
    assert response["Content-Type"] == "text/event-stream"
    lines = b"".join(response.streaming_content).decode().splitlines()
    *notices, reply = [json.loads(line[6:]) for line in lines if line.startswith("data: ")]
    assert [notice["params"]["progress"] for notice in notices] == [0, 50, 50.001, 50.002, 100, 101]
    assert {notice["params"]["progressToken"] for notice in notices} == {0}
    assert status(reply["result"]) == 200


@pytest.mark.parametrize(
    ("name", "headers"), [("notes_list", {}), ("odd_erratic", {"Accept": "application/json"})]
)
def test_the_reply_is_plain_json_without_progress_or_a_way_to_send_it(alice, name, headers):
    assert status(Wire(alice, headers=headers).call(name, _meta={"progressToken": "t"})) == 200


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_calls_match_http(person, version):
    def through_mcp(name, input, headers):
        result = Wire(version=version, headers=headers).call(name, input)
        assert result["isError"] == (status(result) >= 400)
        return status(result), body(result)

    assert differences(through_mcp, person) == {}


@pytest.mark.django_db(transaction=True)
@pytest.mark.slow
def test_calls_that_are_approved_in_the_client_match_http(person):
    def through_mcp(name, input, headers):
        client = Wire(headers=headers, asks=True)
        result = client.call(name, input)
        if "requestState" in result:
            result = client.call(name, input, **saying("accept", result))
        else:
            assert result["isError"]
        return status(result), body(result)

    assert differences(through_mcp, person, group="gated") == {}


@pytest.mark.django_db(transaction=True)
def test_a_silent_call_is_kept_alive(person, monkeypatch, tmp_path):
    monkeypatch.setattr("kizuna_tools.mcp.views.KEEP_ALIVE_SECONDS", 0.02)
    gate = tmp_path / "gate"
    call = {"name": "odd_silent", "arguments": {"body": {"name": str(gate)}}, "_meta": {"progressToken": 1}}
    chunks = iter(Wire(person("alice")).post("tools/call", **call).streaming_content)
    events = (json.loads(chunk.partition(b"data: ")[2]) for chunk in chunks)
    assert [next(events)["params"]["progress"] for _ in range(3)] == [0, 1, 2]
    gate.touch()
    assert body(list(events)[-1]["result"]) == {"released": True}
