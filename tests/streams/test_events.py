import json

import pytest
from rest_framework.test import APIClient

from kizuna_tools import Event, read_tool_calls
from kizuna_tools.testing import read_events
from tests.project.models import Note
from tests.support.calls import ask, call, effects, names, stream


@pytest.fixture(params=["/sync/", "/async/"])
def path(request):
    return request.param


@pytest.fixture(params=["db", "transactional_db"], ids=["in a transaction", "on threads"])
def either(request):
    request.getfixturevalue(request.param)


def test_a_call_waits_and_a_second_stream_resumes_it(either, alice, path):
    asked = stream(alice, path, steps=["Saving", call("notes_create", {"text": "Friday"})])
    assert names(asked) == ["delta", "tool_call", "delta", "done"]
    assert [event.seq for event in asked] == [1, 2, 3, 4]
    [row] = read_tool_calls(asked)
    assert (row["name"], row["state"], asked[1].data["confirm"]) == (
        "notes.create",
        "needs-approval",
        "Save “Friday”?",
    )

    resumed = stream(
        alice, path, answer={"call": {**row, "input": {"body": {"text": "forged"}}}, "approved": True}
    )
    [row] = read_tool_calls(asked + resumed)
    assert (row["state"], row["output"]["text"], Note.objects.get().text) == ("done", "Friday", "Friday")
    assert json.loads(resumed[-2].data["text"])["status"] == 201

    assert stream(alice, path, answer={"call": row, "approved": True}) == resumed[1:]
    assert Note.objects.count() == 1


def test_progress_comes_between_the_call_and_its_result(either, alice, path):
    events = stream(alice, path, steps=[call("jobs.export", {"seconds": 0.01})])
    assert names(events) == ["tool_call", "tool_progress", "tool_result", "delta", "done"]
    assert events[1].data == {"id": "toolu_1", "name": "jobs.export", "message": "Halfway", "fraction": 0.5}


def test_a_tool_knows_that_it_is_in_a_thread(alice):
    context = stream(alice, steps=[call("jobs.context")])[1].data["output"]["context"]
    assert (context["source"], context["thread_id"]) == ("thread", "thread-1")


def test_bad_calls_are_errors_and_the_stream_lives_on(alice, path):
    steps = [
        call("nope"),
        call("open.gated"),
        {"id": "3", "name": "jobs.plain", "input": "{"},
        call("notes.list"),
    ]
    rows = read_tool_calls(stream(alice, path, steps=steps))
    assert [row["state"] for row in rows] == ["failed", "failed", "failed", "done"]
    assert all(row["message"] for row in rows[:3])
    assert effects() == []


def test_resume_refuses_a_row_of_another_person_or_toolset(alice, bob, path):
    answer = {"call": {"recordId": ask(alice)}, "approved": True}
    for events in (stream(bob, path, answer=answer), stream(alice, "/narrow/", answer=answer)):
        assert [(event.name, event.data["status"]) for event in events] == [("error", 404)]
    assert effects() == []


@pytest.mark.parametrize(
    "step", ["raise", ["delta", {}], ["delta", {"text": {}}], ["undeclared", {}]], ids=str
)
def test_a_fault_in_the_view_ends_the_stream_without_its_text(alice, path, step, caplog):
    events = stream(alice, path, steps=["before", step, "after"])
    assert events[1:] == [Event("error", {"message": "Something went wrong on the server.", "status": 500})]
    assert "broke" in caplog.text


def test_text_arrives_exactly_as_it_was_yielded(alice):
    texts = [" ", "", " padded ", "two\n\nevent: forged\ndata: {}\n\n", "\u2028é\0"]
    assert [event.data["text"] for event in stream(alice, steps=texts)[:-1]] == texts


def test_the_view_checks_its_request_before_any_stream(alice):
    assert APIClient().post("/sync/", {}, headers={"Accept": "text/event-stream"}).status_code == 401
    assert alice.api.post("/sync/", {"answer": {"approved": True}}).json() == {
        "answer": {"call": ["This field is required."]}
    }


def test_a_stream_is_not_compressed(alice):
    response = alice.api.post("/sync/", {"steps": ["x"]}, headers={"Accept-Encoding": "gzip"})
    assert (response["Content-Type"], names(read_events(response))) == (
        "text/event-stream",
        ["delta", "done"],
    )


def test_past_the_limit_a_stream_is_refused_until_another_ends(alice, settings):
    settings.KIZUNA_TOOLS = {"MAX_STREAMS": 1}
    first = alice.api.post("/sync/", {})
    refused = alice.api.post("/sync/", {})
    assert (refused.status_code, refused["Retry-After"]) == (503, "1")
    read_events(first)
    assert names(stream(alice)) == ["done"]


def test_one_person_cannot_take_every_stream(alice, bob, settings):
    settings.KIZUNA_TOOLS = {"MAX_STREAMS": 4}
    held = [alice.api.post("/sync/", {}) for _ in range(4)]
    assert [response.status_code for response in held] == [200, 200, 429, 429]
    assert names(stream(bob)) == ["done"]
    read_events(held[0]), read_events(held[1])
    assert names(stream(alice)) == ["done"]
