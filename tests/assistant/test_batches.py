"""The calls of one reply, answered at once in the chat."""

import threading
from contextlib import contextmanager

import pytest
from django.db.backends.signals import connection_created

from kizuna_tools.assistant.testing import tool_use
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, Events, results, save, until
from tests.project.models import Note
from tests.support.calls import effects
from tests.support.programs import eventually


def yes(rows, **said):
    return [{"call": row, "approved": True, "version": row["version"], **said} for row in rows]


def send(chat, answers):
    return Events(chat.open(answers=answers))


def texts():
    return list(Note.objects.order_by("pk").values_list("text", flat=True))


def states(chat):
    return [row["state"] for row in chat.replay().rows]


def test_the_waiting_calls_of_a_reply_share_a_batch_and_run_on_one_answer(chat, model):
    model.add([save("a"), tool_use("memos_list"), save("b"), save("c")], [save("d")])
    a, read, b, c = chat.say("Save these").rows
    assert [(row["batchId"], row["batchRow"]) for row in (a, b, c)] == [(a["batchId"], n) for n in (1, 3, 4)]
    assert "batchId" not in read
    events = send(chat, [*yes([c, a]), {"call": b, "approved": False, "note": "Not b."}])
    assert (texts(), states(chat)) == (["a", "c"], ["done", "done", "failed", "done", "needs-approval"])
    assert "Not b." in results(model.requests[-1])[2]["content"]
    assert events.rows[-1]["batchId"] != a["batchId"]


def test_it_works_inside_a_test_case(db, model, alice):
    model.add([save("a"), save("b")], "Saved.")
    chat = Chat(alice.api)
    assert (send(chat, yes(chat.say("Save these").rows)).text, texts()) == ("Saved.", ["a", "b"])


def test_a_stale_call_is_asked_again_and_the_turn_waits_for_it(chat, model, alice):
    notes = [Note.objects.create(owner=alice, text=text) for text in "ab"]
    model.add([tool_use("memos_destroy", {"params": {"id": note.pk}}) for note in notes], "Deleted.")
    rows = chat.say("Delete these").rows
    Note.objects.filter(text="a").update(text="changed")
    assert (send(chat, yes(rows)).end, texts()) == ({"state": "waiting"}, ["changed"])
    again = send(chat, yes(rows)).rows
    assert [row["state"] for row in again] == ["needs-approval", "done"]
    assert (send(chat, yes(again[:1])).text, texts()) == ("Deleted.", [])


@pytest.mark.parametrize("how", ["answer", "answers"])
def test_always_on_the_first_runs_the_others_of_that_tool(chat, model, how):
    model.add([*map(save, "abc"), tool_use("chores_held_approved")])
    [said] = yes(chat.say("Save these").rows[:1], always=True)
    events = Events(chat.open(**{how: said if how == "answer" else [said]}))
    assert (events.end, texts()) == ({"state": "waiting"}, ["a", "b", "c"])
    assert states(chat) == ["done", "done", "done", "needs-approval"]


def test_stop_waits_for_the_running_call_and_ends_those_that_have_not_begun(chat, model, gate):
    model.add([save("a"), tool_use("chores_held_approved"), save("b"), save("c")])
    stream = chat.open(answers=yes(chat.say("Do these").rows))
    assert gate.entered.acquire(timeout=20)
    assert until(stream, "tool_result")[-1].data["output"]["text"] == "a"
    assert chat.state == "running"
    stopping = threading.Thread(target=chat.stop)
    stopping.start()
    eventually(lambda: ToolCall.objects.filter(reason_code="stopped").count() == 2)
    gate.open.set()
    stopping.join()
    assert (Events(stream).end, texts(), effects()) == ({"state": "stopped"}, ["a"], ["held_approved"])
    assert states(chat) == ["done", "done", "failed", "failed"]


def test_the_chat_follows_an_answer_through_the_tools_api(chat, model, alice):
    model.add(list(map(save, "abc")), "Saved.")
    answers = [{"recordId": row["recordId"], "approved": True} for row in chat.say("Save these").rows]
    assert alice.api.post("/tools/calls/answer/", {"answers": answers}).status_code == 200
    assert (chat.replay().text, states(chat)) == ("Saved.", ["done"] * 3)


def test_answers_reach_only_the_calls_of_their_own_conversation(chat, model, alice):
    model.add([save("a")], [save("b")])
    rows = chat.say("Save a").rows + Chat(alice.api).say("Save b").rows
    assert (chat.post(answers=yes(rows)).status_code, chat.post(answers=[]).status_code) == (404, 400)
    assert texts() == []


@contextmanager
def written():
    """The size of each statement that writes, on any thread that connects meanwhile."""
    sizes = []

    def note(execute, sql, params, *more):
        if sql.startswith(("INSERT", "UPDATE")):
            sizes.append(len(str(params)))
        return execute(sql, params, *more)

    def watch(connection, **kwargs):
        connection.execute_wrappers[:] = [note]
        watched.append(connection)

    watched = []
    connection_created.connect(watch)
    try:
        yield sizes
    finally:
        connection_created.disconnect(watch)
        for connection in watched:
            connection.execute_wrappers.clear()


def test_bytes_written_grow_in_step_with_the_calls_of_a_reply(chat, model, alice):
    def cost(count):
        model.add([save(str(number)) for number in range(count)], "Saved.")
        chat = Chat(alice.api)
        with written() as sizes:
            assert send(chat, yes(chat.say("Save these").rows)).text == "Saved."
        return sum(sizes)

    few, many = cost(16), cost(64)
    assert few > 16 * 1000
    assert many < 4.4 * few
