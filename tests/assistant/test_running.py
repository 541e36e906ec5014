"""Turns beside other requests, and beside each other."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import anthropic
import pytest
from django.db import connections
from django.db.backends.utils import CursorWrapper
from rest_framework.test import APIClient

from kizuna_tools.assistant.models import Message
from kizuna_tools.assistant.testing import Pause, Reply, text, tool_use
from kizuna_tools.models import ToolCall
from kizuna_tools.runtime import shutdown
from tests.assistant.chat import Chat, Events, parse, results, save, until, write
from tests.project.models import Effect
from tests.support.programs import eventually

pytestmark = pytest.mark.usefixtures("gate")


def test_a_turn_outlives_its_connection_and_what_was_missed_replays_once(chat, model, pause):
    model.add(Reply("One ", pause, "two three."))
    response = chat.post(prompt="Count", after=0)
    seen = until(parse(response.streaming_content), "delta")
    response.close()

    second_tab = chat.follow()
    early = until(second_tab, "delta")
    pause.release()
    late = Events(second_tab)

    assert Events(early + late).text == "One two three."
    assert seen + chat.replay(after=seen[-1].seq) == early + late == chat.replay()
    assert not model.hung_up.is_set()


def test_of_prompts_sent_at_once_one_starts_a_turn(chat, model, pause, alice):
    model.add(Reply(pause, "Once."))

    def send(number):
        api = APIClient(headers={"Authorization": f"Token {alice.token}"})
        try:
            return api.post(f"{chat.url}messages/", {"prompt": f"Hi {number}"}).status_code
        finally:
            connections.close_all()

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(send, range(6))) == [200, 409, 409, 409, 409, 409]
    assert chat.post(retry=True).status_code == 409
    pause.release()

    assert chat.replay().names == ["prompt", "turn", "delta", "done"]


def test_stop_hangs_up_on_the_model_and_keeps_what_was_said(chat, model, helper, pause):
    model.add(Reply("Once upon ", pause, "a time", write()), "a time.")
    with model.serve() as url:
        helper.client = anthropic.Anthropic(api_key="sample", base_url=url)
        stream = chat.open(prompt="A story")
        assert [next(stream).data["text"], next(stream).data["text"]] == ["Once ", "upon "]

        assert chat.stop()["state"] == "stopped"

        assert (Events(stream).end, model.hung_up.wait(20)) == ({"state": "stopped"}, True)
        assert chat.retry().text == "a time."
    assert model.requests[-1]["messages"][1]["content"] == [text("Once upon")]
    assert not Effect.objects.exists()


def test_reads_run_side_by_side(chat, model, gate):
    model.add([tool_use("chores_held_read") for _ in range(3)], "Read.")
    stream = chat.open(prompt="Read")

    assert [gate.entered.acquire(timeout=20) for _ in range(3)] == [True] * 3
    gate.open.set()

    assert [row["state"] for row in Events(stream).rows] == ["done"] * 3


def test_writes_run_one_at_a_time_in_order_and_a_read_sees_those_before_it(chat, model, alice):
    note = alice.api.post("/api/memos/", {"text": "old"}).json()
    rename = tool_use("memos_partial_update", {"params": {"id": note["id"]}, "body": {"text": "new"}})
    model.add([write("0.1"), write("0"), rename, tool_use("memos_list")], "Done.")

    rows = chat.say("Go").rows

    assert list(Effect.objects.order_by("pk").values_list("name", flat=True)) == [
        "begin 0.1",
        "end 0.1",
        "begin 0",
        "end 0",
    ]
    assert rows[-1]["output"][0]["text"] == "new"


def test_stop_does_not_wait_for_a_read(chat, model, gate):
    model.add(tool_use("chores_held_read"))
    stream = chat.open(prompt="Read")
    assert gate.entered.acquire(timeout=20)

    chat.stop()

    events = Events(stream)
    assert (events.rows[0]["state"], events.end) == ("failed", {"state": "stopped"})


@pytest.mark.slow
def test_stop_learns_what_came_of_a_running_write_and_starts_no_other(chat, model, gate):
    model.add([tool_use("chores_held_write"), write()], "Right.")
    stream = chat.open(prompt="Write")
    assert gate.entered.acquire(timeout=20)

    assert chat.stop()["state"] == "running"
    gate.open.set()

    assert [row["state"] for row in Events(stream).rows] == ["done"]
    chat.say("So?")
    assert [result.get("is_error") for result in results(model.requests[-1])] == [None, True]
    assert Effect.objects.get().name == "held_write"


def test_a_card_can_be_answered_while_another_call_runs(chat, model, gate):
    model.add([tool_use("chores_held_approved"), save()], "Both.")
    slow, quick = chat.say("Go").rows
    first = chat.open(answer={"call": slow, "approved": True})
    assert until(first, "tool_progress")[-1].data["message"] == "Working"

    second = chat.open(answer={"call": quick, "approved": True})
    assert until(second, "tool_result")[-1].data["name"] == "memos.create"
    gate.open.set()

    assert Events(first).text == Events(second).text == "Both."
    assert [row["state"] for row in chat.replay().rows] == ["done", "done"]


@pytest.mark.parametrize("gap", [0, 0.005, 0.02])
def test_a_double_click_runs_once_and_both_streams_hear_the_outcome(chat, model, gate, gap):
    model.add(tool_use("chores_held_approved"), "Done.")
    row = chat.say("Go").rows[0]

    clicks = []
    for _ in range(2):
        clicks.append(chat.open(answer={"call": row, "approved": True}))
        time.sleep(gap)
    gate.open.set()

    assert [Events(click).rows[-1]["state"] for click in clicks] == ["done", "done"]
    assert (Effect.objects.count(), len(model.requests)) == (1, 2)


def test_deleting_a_conversation_ends_its_turn_and_its_followers(chat, model, pause, alice):
    model.add(Reply("One ", pause, "two."))
    until(stream := chat.open(prompt="Count"), "delta")

    assert alice.api.delete(chat.url).status_code == 204

    last = Events(stream)[-1]
    assert (last.name, last.data) in [
        ("done", {"state": "stopped"}),
        ("error", {"message": "This conversation has been deleted.", "status": 404}),
    ]
    assert chat.api.get(f"{chat.url}events/").status_code == 404
    assert not Message.objects.exists()


def test_a_full_process_refuses_a_turn_at_once_and_loses_nothing(chat, model, pause, bob, settings):
    settings.KIZUNA_TOOLS = {"MAX_TURNS": 1}
    model.add(Reply(pause, "First."), "Second.")
    first, waiting = chat.open(prompt="Hi"), Chat(bob.api)

    refused = waiting.post(prompt="Hi")

    assert (refused.status_code, refused["Retry-After"], waiting.replay().names) == (503, "1", ["done"])
    pause.release()
    assert (Events(first).text, waiting.say("Hi").text) == ("First.", "Second.")


def test_one_person_cannot_take_every_turn(chat, model, pause, alice, bob, settings):
    settings.KIZUNA_TOOLS = {"MAX_TURNS": 10}
    model.add(*[Reply(pause, "Done.")] * 10)

    responses = [Chat(person.api).post(prompt="Hi") for person in (*[alice] * 10, bob)]
    pause.release()

    assert [response.status_code for response in responses] == [*[200] * 9, 429, 200]
    assert Events(parse(responses[-1].streaming_content)).text == "Done."


def test_answers_count_toward_a_persons_share_of_turns(chat, model, pause, alice, bob, settings):
    model.add(save(), *[Reply(pause, "Done.")] * 10, "Saved.")
    row = chat.say("Save").rows[0]
    settings.KIZUNA_TOOLS = {"MAX_TURNS": 10}
    running = [Chat(alice.api).open(prompt="Hi") for _ in range(9)]

    assert chat.post(answer={"call": row, "approved": True}).status_code == 429
    running.append(Chat(bob.api).open(prompt="Hi"))
    pause.release()

    assert {Events(stream).text for stream in running} == {"Done."}
    assert chat.answer(row, approved=True).text == "Saved."


def test_a_turn_that_is_due_in_a_full_process_goes_on_when_there_is_room(
    chat, model, pause, alice, bob, settings
):
    model.add(save(), Reply(pause, "Busy."), "Saved.")
    row = chat.say("Save").rows[0]
    settings.KIZUNA_TOOLS = {"MAX_TURNS": 1}
    Chat(bob.api).post(prompt="Hi")
    assert pause.reached.wait(20)

    alice.api.post(f"/tools/calls/{row['recordId']}/answer/", {"approved": True})
    assert (ToolCall.objects.get().state, chat.state) == ("done", "waiting")
    pause.release()

    eventually(lambda: chat.state == "idle")
    assert json.loads(results(model.requests[-1])[0]["content"])["status"] == 201


def test_a_turn_that_is_due_does_not_wait_behind_somebody_whose_share_is_used(
    chat, model, pause, alice, bob, settings
):
    short, other = Pause(), Chat(bob.api)
    model.add(save(), save(), *[Reply(pause, "Done.")] * 9, Reply(short, "Done."), "Saved.", "Saved.")
    rows = [(alice, chat.say("Save").rows[0]), (bob, other.say("Save").rows[0])]
    settings.KIZUNA_TOOLS = {"MAX_TURNS": 10}
    for _ in range(9):
        Chat(alice.api).post(prompt="Hi")
    eventually(lambda: len(model.requests) == 11)
    Chat(bob.api).post(prompt="Hi")
    assert short.reached.wait(20)
    for asker, row in rows:
        asker.api.post(f"/tools/calls/{row['recordId']}/answer/", {"approved": True})

    short.release()
    eventually(lambda: other.state == "idle", timeout=15)
    assert chat.state == "waiting"
    pause.release()
    eventually(lambda: chat.state == "idle")


def test_deltas_are_not_written_one_by_one(chat, model, monkeypatch):
    statements, execute = [], CursorWrapper.execute
    monkeypatch.setattr(
        CursorWrapper, "execute", lambda self, sql, *a: statements.append(sql) or execute(self, sql, *a)
    )
    model.add("word " * 900)

    assert chat.say("Talk").text == "word " * 900

    assert 0 < sum(sql.startswith(("INSERT", "UPDATE")) for sql in statements) < 45


def test_stop_gets_through_a_full_pool_and_drops_the_reads_that_are_queued(chat, model, gate, bob, settings):
    settings.KIZUNA_TOOLS = {"MAX_WORKERS": 1}
    model.add([tool_use("chores_held_read") for _ in range(8)])
    stream = chat.open(prompt="Read")
    assert gate.entered.acquire(timeout=20)
    (queued := Chat(bob.api)).post(prompt="Hi")

    assert queued.stop()["state"] == chat.stop()["state"] == "stopped"

    assert [row["state"] for row in Events(stream).rows] == ["failed"]
    gate.open.set()
    model.add("Right.")
    assert chat.say("Never mind").text == "Right."
    assert (len(results(model.requests[-1])), gate.entered.acquire(timeout=0)) == (8, False)


@pytest.mark.parametrize(
    ("name", "state"), [("held_write", "unknown"), ("held_approved", "unknown"), ("held_read", "failed")]
)
@pytest.mark.slow
def test_a_call_that_hangs_is_given_up_and_the_chat_goes_on(chat, model, settings, name, state):
    settings.KIZUNA_TOOLS = {"RUN_TIMEOUT": 0.9}
    model.add(tool_use(f"chores_{name}"), "No answer.")

    events = chat.say("Go")
    if name == "held_approved":
        events = chat.answer(events.rows[0], approved=True)

    assert (events.text, events.end) == ("No answer.", {"state": "idle"})
    assert (events[events.names.index("tool_error")].data["state"], len(chat.replay().rows)) == (state, 1)


def test_a_shutdown_hands_a_long_reply_over_and_it_goes_on_with_no_retry(chat, model, pause, monkeypatch):
    model.add(write(), Reply("Half ", pause, "a reply."), "Whole.")
    half = until(chat.open(prompt="Go"), "delta")[-1]

    with monkeypatch.context() as patch:
        patch.setattr(shutdown, "GRACE_SECONDS", 0)
        patch.setattr(shutdown, "_stopping", threading.Event())
        shutdown.drain()
        assert (chat.state, chat.post(prompt="More").status_code) == ("running", 503)

    rest = chat.replay(after=half.seq)
    assert (rest.names[0], rest[0].data["after"] < half.seq) == ("retract", True)
    assert (rest.text, rest.end, model.hung_up.is_set()) == ("Whole.", {"state": "idle"}, True)
    assert Effect.objects.filter(name="end 0").count() == 1
