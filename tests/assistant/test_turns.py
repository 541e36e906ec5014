"""The loop: replies, calls, cards and replay."""

import json
from base64 import b64decode
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from kizuna_tools.assistant.models import Conversation, EventBatch, Message
from kizuna_tools.assistant.testing import Reply, text, thinking, tool_use
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.models import ToolCall
from tests.assistant.chat import PNG, Chat, results, save
from tests.project.models import Effect, Note


def test_a_reply_streams_and_the_next_request_remembers_it(chat, model):
    model.add("Hello there, Alice.", "Again.")

    events = chat.say("Hi")
    chat.say("And?")

    assert events.names == ["delta", "delta", "delta", "done"]
    assert (events.text, events.end) == ("Hello there, Alice.", {"state": "idle"})
    assert model.requests[-1]["messages"] == [
        {"role": "user", "content": [text("Hi")]},
        {"role": "assistant", "content": [text("Hello there, Alice.")]},
        {"role": "user", "content": [text("And?")]},
    ]


def test_yes_saves_as_the_person_and_the_assistant_carries_on(chat, model, alice):
    model.add(["Saving.", save()], "Saved.")

    asked = chat.say("Remember the demo is on Friday")
    assert (asked.rows[0]["state"], asked.end, Note.objects.count()) == (
        "needs-approval",
        {"state": "waiting"},
        0,
    )
    answered = chat.answer(asked.rows[0], approved=True)

    assert (Note.objects.get().owner, answered.text, answered.end) == (alice, "Saved.", {"state": "idle"})
    assert answered.rows[0]["state"] == "done"
    assert json.loads(results(model.requests[-1])[0]["content"])["status"] == 201


def test_a_read_a_gated_delete_and_a_read_then_no_give_three_results_in_one_message(chat, model, alice):
    note = Note.objects.create(owner=alice, text="keep")
    calls = [
        tool_use("memos_list"),
        tool_use("memos_destroy", {"params": {"id": note.pk}}),
        tool_use("memos_list"),
    ]
    model.add(calls, "Kept.")

    rows = chat.say("Tidy up").rows
    assert [row["state"] for row in rows] == ["done", "needs-approval", "done"]
    events = chat.answer(rows[1], approved=False, note="I need it")

    given = results(model.requests[-1])
    assert [result["tool_use_id"] for result in given] == [call["id"] for call in calls]
    assert [result.get("is_error", False) for result in given] == [False, True, False]
    assert given[1]["content"].startswith("Declined, so nothing ran.")
    assert "I need it" in given[1]["content"]
    assert events.names == ["tool_error", "delta", "done"]
    assert Note.objects.count() == 1


def test_cards_are_answered_in_any_order_and_the_model_is_asked_when_all_have_settled(chat, model):
    model.add([save("one"), save("two")], "Both.")
    first, second = chat.say("Save two").rows

    halfway = chat.answer(second, approved=True)
    assert (halfway.end, len(model.requests)) == ({"state": "waiting"}, 1)

    assert chat.answer(first, approved=True).text == "Both."
    assert [json.loads(r["content"])["body"]["text"] for r in results(model.requests[-1])] == ["one", "two"]


def test_a_second_yes_runs_nothing_and_repeats_the_outcome(chat, model):
    model.add(save(), "Saved.")
    row = chat.say("Save").rows[0]
    chat.answer(row, approved=True)
    before = chat.replay()

    again = chat.answer(row, approved=True)

    assert again.names == ["tool_result", "done"]
    assert (Note.objects.count(), len(model.requests), chat.replay()) == (1, 2, before)


def test_a_refused_edit_leaves_the_card_open(chat, model):
    model.add(save(), "Saved.")
    row = chat.say("Save").rows[0]

    refused = chat.answer(row, approved=True, input={"body": {"text": "x" * 300}})

    assert (refused.names, refused.end["status"], "state" in refused.end) == (["error"], 400, False)
    assert chat.answer(row, approved=True, input={"body": {"text": "edited"}}).text == "Saved."
    assert Note.objects.get().text == "edited"


def test_typing_instead_of_answering_closes_each_card_and_says_that_it_did_not_run(chat, model):
    model.add([save("one"), save("two")], "Fine.")
    rows = chat.say("Save two").rows

    events = chat.say("Never mind")

    *given, prompt = model.requests[-1]["messages"][-1]["content"]
    assert ["did not run" in result["content"] for result in given] == [True, True]
    assert prompt == text("Never mind")
    assert events.names == ["tool_error", "tool_error", "delta", "done"]
    assert chat.answer(rows[0], approved=True)[0].data["state"] == "declined"
    assert not Note.objects.exists()


def test_thinking_goes_back_unchanged_though_the_system_text_and_tools_have_changed(chat, model, helper):
    call = save()
    model.add([thinking("They want a note."), "One moment.", call], "Saved.")
    row = chat.say("Save").rows[0]
    helper.system, helper.search_above = "A new text.", 1

    assert chat.answer(row, approved=True).text == "Saved."

    first, second = model.requests
    assert (second["system"], second["tools"]) == (first["system"], first["tools"])
    assert [block["type"] for block in second["messages"][1]["content"]] == ["thinking", "text", "tool_use"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (tool_use("memos_lst"), "memos_list"),
        (tool_use("memos_create", {"body": {"txet": "a"}}), "text"),
        (tool_use("memos_create", {"body": {"text": ""}}), "blank"),
        (tool_use("memos_create", {"body": {"text": "nul \0"}}), "Null"),
    ],
)
def test_a_bad_call_goes_back_to_the_model_and_gets_no_card(chat, model, call, words):
    model.add(call, "Sorry.")

    events = chat.say("Go")

    assert (events.rows[0]["state"], events.text) == ("failed", "Sorry.")
    assert words in results(model.requests[-1])[0]["content"]


def test_a_call_id_that_the_model_uses_again_is_a_new_call(chat, model):
    model.add(save("one", id="same"), save("two", id="same"), "Done.")

    second = chat.answer(chat.say("Save").rows[0], approved=True).rows[-1]
    chat.answer(second, approved=True)

    assert [row["output"]["text"] for row in chat.replay().rows] == ["one", "two"]


def test_a_tool_learns_which_conversation_called_it(chat, model):
    model.add(tool_use("chores_write", {"params": {"id": "0"}}), "Done.")

    assert chat.say("Go").rows[0]["output"] == {"thread": chat.id}


@pytest.mark.parametrize(("said", "read"), [({"button": "go"}, "connected"), ({"approved": False}, "kipped")])
def test_a_button_or_skip_on_a_card_carries_on(chat, model, said, read):
    model.add(tool_use("chores_connect"), "Right.")

    assert chat.answer(chat.say("Mail?").rows[0], **said).text == "Right."
    assert read in results(model.requests[-1])[0]["content"]


def test_cancel_on_a_card_ends_the_turn_and_closes_the_other_cards(chat, model):
    model.add([tool_use("chores_connect"), save()], "Hello.")

    events = chat.answer(chat.say("Mail?").rows[0], cancel=True)

    assert (events.names, events.end) == (["tool_error", "tool_error", "done"], {"state": "stopped"})
    assert len(model.requests) == 1
    assert chat.say("Something else").text == "Hello."


def test_a_browsers_output_is_the_result_of_a_client_target(chat, model):
    model.add(tool_use("chores_theme", {"theme": "dark"}), "Dark now.")

    assert chat.answer(chat.say("Dark").rows[0], output={"now": "dark"}).text == "Dark now."
    assert '"now"' in results(model.requests[-1])[0]["content"]


@pytest.mark.parametrize("call", [save(), tool_use("chores_theme", {"theme": "dark"})])
def test_a_call_that_expires_carries_the_conversation_on(chat, model, call):
    model.add(call, "Too late.")
    asked = chat.say("Go")
    ToolCall.objects.update(expires_at=timezone.now() - timedelta(seconds=1))

    events = chat.replay(after=asked[-1].seq)

    assert (events[0].data["state"], events.text) == ("expired", "Too late.")


def test_stop_at_a_card_closes_it_and_retry_carries_on(chat, model):
    model.add(save(), "Then not.")
    chat.say("Save")

    assert chat.stop()["state"] == "stopped"

    assert ToolCall.objects.get().state == "declined"
    assert chat.retry().text == "Then not."
    assert "stopped" in results(model.requests[-1])[0]["content"]


def test_replay_holds_every_turn_once_with_the_numbers_that_it_was_sent_under(chat, model):
    model.add("One two.", save())
    first = chat.say("A", promptId="p1")
    second = chat.say("B", after=first[-1].seq)

    whole = chat.replay()

    assert whole.names[:5] == ["prompt", "turn", "delta", "delta", "turn"]
    assert whole[0].data == {"text": "A", "id": "p1"}
    assert whole.numbers == list(range(1, len(whole) + 1))
    assert (whole[5:], whole.numbers[5:]) == (second, second.numbers)
    assert [row["state"] for row in whole.rows] == ["needs-approval"]
    assert chat.replay(after=3) == whole[3:]
    assert chat.replay(after=whole[-1].seq).names == ["done"]
    assert chat.api.get(chat.url).json()["seq"] == whole[-1].seq


def test_a_long_replay_is_joined_and_still_resumes_from_any_delta(chat, model):
    words = [f"{n} " for n in range(1500)]
    model.add(Reply("".join(words)))
    chat.say("Count")

    assert len(chat.replay()) < 10
    assert chat.replay(after=2 + 100).text == "".join(words[100:])


def test_a_prompt_sent_again_under_its_id_starts_nothing(chat, model):
    model.add("Once.")
    chat.say("Hi", promptId="p1")

    assert chat.say("Hi", promptId="p1", after=0).text == "Once."
    assert len(model.requests) == 1


def test_credentials_are_sealed_while_the_turn_waits_and_wiped_when_it_ends(chat, model, alice):
    model.add(save(), "Saved.")
    row = chat.say("Save").rows[0]
    waiting = Conversation.objects.values().get()

    chat.answer(row, approved=True)

    assert waiting["credentials"]
    assert alice.token not in str(waiting)
    assert Conversation.objects.get().credentials == ""


def test_an_answer_for_another_conversations_call_is_refused(chat, model, alice):
    model.add(save())
    row = chat.say("Save").rows[0]

    for record_id in (row["recordId"], "never-issued"):
        response = Chat(alice.api).post(answer={"call": {"recordId": record_id}, "approved": True})
        assert response.status_code == 404
    assert not Note.objects.exists()


def test_finished_calls_do_not_run_again_on_retry(chat, model, helper):
    helper.max_steps = 1
    model.add(tool_use("chores_write", {"params": {"id": "0"}}), "Done.")

    assert chat.say("Go").end["code"] == "too-many-steps"

    assert chat.retry().text == "Done."
    assert Effect.objects.filter(name="end 0").count() == 1


def test_a_whole_turn_runs_inside_a_tests_own_transaction(model, alice):
    chat = Chat(alice.api)
    model.add([tool_use("memos_list"), save()], "Saved.")

    assert chat.answer(chat.say("Save").rows[1], approved=True).text == "Saved."
    assert (connection.in_atomic_block, Note.objects.count()) == (True, 1)


def test_thinking_and_text_between_calls_stream_and_replay(chat, model):
    model.add([thinking("Look first."), "Looking.", tool_use("memos_list")], [thinking("Empty."), "None."])

    events = chat.say("List", after=0)

    kinds = list(dict.fromkeys(events.names[2:]))
    assert kinds == ["thinking", "delta", "tool_call", "tool_result", "done"]
    assert "".join(event.data["text"] for event in events if event.name == "thinking") == "Look first.Empty."
    assert chat.replay() == events


def test_each_answer_costs_the_same_however_many_cards_wait(model, alice):
    def queries_of_an_answer(cards):
        model.add([save(str(n)) for n in range(cards)])
        rows = (chat := Chat(alice.api)).say("Save").rows
        with CaptureQueriesContext(connection) as queries:
            assert chat.answer(rows[1], approved=True).end == {"state": "waiting"}
        return len(queries)

    assert queries_of_an_answer(20) == queries_of_an_answer(3)


def test_a_waiting_calls_secret_is_in_the_history_alone(chat, model):
    model.add(tool_use("chores_held_approved", {"body": {"password": "hunter2"}}))

    assert chat.say("Go").end == {"state": "waiting"}

    found = [
        "hunter2" in str(list(rows.objects.values()))
        for rows in (Message, Conversation, EventBatch, ToolCall)
    ]
    assert found == [True, False, False, False]


def test_two_calls_under_one_id_each_run_with_their_own_input(chat, model):
    model.add([save("one", id="same"), save("two", id="same")])

    assert [row["input"]["body"]["text"] for row in chat.say("Save").rows] == ["one", "two"]


def test_the_model_sees_a_picture_that_a_tool_returns(chat, model):
    model.add(tool_use("chores_chart"), "A dot.")

    assert chat.say("Chart?").text == "A dot."
    assert b64decode(results(model.requests[-1])[0]["content"][1]["source"]["data"]) == PNG


def test_half_a_surrogate_pair_and_a_very_deep_result_do_not_end_the_chat(chat, model):
    model.add(["Odd \ud83d.", tool_use("chores_deep")], "Deep.", "Still here.")

    events = chat.say("Go")

    assert (len(events.rows), events.end) == (1, {"state": "idle"})
    assert (chat.say("And?").text, chat.replay().names[-1]) == ("Still here.", "done")


def test_an_answer_that_raises_is_logged_and_shown_and_its_card_stays(chat, model, monkeypatch, caplog):
    model.add(save(), "Saved.")
    row = chat.say("Save").rows[0]

    with monkeypatch.context() as patch:
        patch.setattr(BoundToolset, "answer", lambda *arguments: 1 / 0)
        failed = chat.answer(row, approved=True)

    assert (failed.names, failed.end["status"], "state" in failed.end) == (["error"], 500, False)
    assert "ZeroDivisionError" in caplog.text
    assert chat.answer(row, approved=True).text == "Saved."


def test_a_yes_with_no_version_is_asked_again_if_the_card_has_changed(chat, model, alice):
    note = Note.objects.create(owner=alice, text="old draft")
    model.add(tool_use("memos_destroy", {"params": {"id": note.pk}}), "Gone.")
    card = chat.say("Delete").rows[0]
    Note.objects.update(text="signed contract")

    [again] = chat.answer(card, approved=True).rows

    assert (again["preview"]["subject"], Note.objects.count()) == ("signed contract", 1)
    assert chat.answer(again, approved=True).text == "Gone."


def test_a_yes_to_a_card_that_is_out_of_date_stores_the_new_question(chat, model, alice):
    note = Note.objects.create(owner=alice, text="old")
    model.add(tool_use("memos_destroy", {"params": {"id": note.pk}}), "Gone.")
    card = chat.say("Delete").rows[0]
    Note.objects.update(text="new")

    url = f"/tools/calls/{card['recordId']}/answer/"
    assert alice.api.post(url, {"approved": True, "version": card["version"]}).status_code == 409

    [fresh] = chat.replay().rows
    assert fresh["version"] != card["version"]
    assert chat.answer(fresh, approved=True, version=fresh["version"]).text == "Gone."


def test_always_shows_in_the_chat_until_it_is_revoked(chat, model):
    model.add(save(), save("unasked"), "Saved.", save("asked"))
    card = chat.say("Save").rows[0]
    assert chat.answer(card, approved=True, always=True).text == "Saved."

    assert chat.answer(card, always=False).names == ["tool_result", "done"]

    shown = [e.data for e in chat.replay() if e.name == "tool_result" and e.data["id"] == card["id"]]
    assert [(data["recordId"], data.get("always")) for data in shown] == [
        (card["recordId"], True),
        (card["recordId"], None),
    ]
    assert chat.say("Again").end == {"state": "waiting"}
