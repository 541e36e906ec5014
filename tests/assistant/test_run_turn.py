"""`run_turn`, and the examples in the guide to evaluating."""

from dataclasses import replace

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.urls import path
from rest_framework.authentication import TokenAuthentication

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import (
    Failure,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    run_turn,
    tool_use,
)
from tests.assistant.chat import save
from tests.assistant.urls import teams
from tests.project import urls
from tests.project.models import Note
from tests.support.calls import effects
from tests.support.examples import example, execute, route

USAGE = {"input_tokens": 100, "output_tokens": 5}


@pytest.fixture(params=[pytest.param(t, marks=pytest.mark.django_db(transaction=t)) for t in (False, True)])
def in_and_out_of_a_transaction():
    """In one, a turn runs on the test's own thread. Otherwise it runs as on a server."""


@pytest.fixture
def assistant(db, settings):
    assistant = Assistant(name="helper", toolset=Toolset("notes", "jobs"))
    route(settings, path("chat/", assistant.urls), *urls.urlpatterns)
    return assistant


def states(turn):
    return turn.state, [call["state"] for call in turn.calls]


@pytest.mark.usefixtures("in_and_out_of_a_transaction")
def test_a_result_has_its_own_turns_text_calls_and_tokens(helper, model, alice):
    model.add(
        Reply("Saving.", save("milk"), usage=USAGE), Reply("Saved.", usage=USAGE), Reply("Bye.", usage=USAGE)
    )

    first = run_turn(helper, "Save milk", user=alice, approve=True, context={"page": "zebra"})
    second = first.say("Thanks")

    assert (first.text, first.usage.input_tokens, first.usage.total) == ("Saving.\n\nSaved.", 200, 210)
    assert [(call["name"], call["output"]["text"]) for call in first.calls] == [("memos.create", "milk")]
    assert (second.text, second.calls, second.usage.total, second.state) == ("Bye.", [], 105, "idle")
    assert "zebra" in str(model.requests[0])


def test_a_function_answers_each_call_or_leaves_it_waiting(helper, model, alice):
    model.add([save("yes"), save("no"), save("later")], "Done.")
    answers = {"yes": True, "no": False, "later": None}

    turn = run_turn(helper, "Save", user=alice, approve=lambda call: answers[call["input"]["body"]["text"]])
    assert states(turn) == ("waiting", ["done", "failed", "needs-approval"])
    turn = turn.answer(turn.calls[2], approved=True, input={"body": {"text": "edited"}})

    assert (turn.text, [note.text for note in Note.objects.order_by("pk")]) == ("Done.", ["yes", "edited"])
    with pytest.raises(AssertionError, match="No call is waiting"):
        turn.approve()


@pytest.mark.usefixtures("in_and_out_of_a_transaction")
def test_the_calls_of_a_batch_are_answered_in_one_message(helper, model, alice):
    inputs = [{"body": {"text": text}} for text in ("first", "no", "third")]
    model.add(tool_use("call_many", {"name": "memos_create", "inputs": inputs}), "Done.")
    saved_when_asked = []

    def approve(call):
        saved_when_asked.append(Note.objects.count())
        return call["input"]["body"]["text"] != "no"

    turn = run_turn(helper, "Import", user=alice, approve=approve)

    assert (turn.text, states(turn)) == ("Done.", ("idle", ["done", "done", "failed", "done"]))
    assert [note.text for note in Note.objects.order_by("pk")] == ["first", "third"]
    assert saved_when_asked == [0, 0, 0]


@pytest.mark.usefixtures("in_and_out_of_a_transaction")
def test_a_call_for_an_approver_waits_for_one(assistant, alice, person):
    manager = person("manager", permissions=["project.change_effect"])
    with ScriptedModel(tool_use("jobs_refund", {"body": {"amount": 500}}), "Refunded.").standing_in(
        assistant
    ):
        turn = run_turn(assistant, "Refund", user=alice, approve=True)
        assert (states(turn), effects()) == (("waiting", ["needs-approval"]), [])
        turn = turn.approve(user=manager)

    assert (states(turn), turn.text, len(effects())) == (("idle", ["done"]), "Refunded.", 1)


def test_it_waits_for_a_background_call_and_stops_at_a_card(gate, helper, model, alice):
    model.add(tool_use("chores_export", {"params": {"id": "0"}}), "Exported.", tool_use("chores_connect"))

    turn = run_turn(helper, "Export", user=alice)

    assert (turn.text, turn.calls[0]["output"]) == ("Exported.", {"file": "export.csv"})
    assert states(turn.say("Connect")) == ("waiting", ["action-required"])


def test_a_failed_turn_or_a_refused_request_raises(helper, model, alice, bob):
    model.add(Failure("authentication_error"))
    with pytest.raises(AssertionError, match="check its API key"):
        run_turn(helper, "Hi", user=alice)
    with pytest.raises(AssertionError, match="got 400"):
        run_turn(helper, "", user=alice)
    with pytest.raises(AssertionError, match=r"got 40[13]"):
        run_turn(helper, "Hi", user=bob, headers={})


def test_a_copy_of_the_routed_assistant_is_not_taken_for_it(helper, alice):
    with pytest.raises(ImproperlyConfigured, match="another assistant named “helper”"):
        run_turn(replace(helper, system="Be rude."), "Hi", user=alice)


def test_it_reaches_an_assistant_under_a_path_parameter_with_another_provider(helper, alice):
    with ScriptedChatModel(tool_use("memos_list"), "None.").standing_in(teams):
        turn = run_turn(teams, "Memos?", user=alice, url_kwargs={"team": "red"})

    assert (turn.text, states(turn)) == ("None.", ("idle", ["done"]))


def test_it_signs_in_as_the_assistant_requires(settings, alice):
    assistant = Assistant(name="a", toolset=Toolset("notes"), authentication_classes=[TokenAuthentication])
    route(settings, path("chat/", assistant.urls), *urls.urlpatterns)
    with ScriptedModel(tool_use("notes_list"), "None.").standing_in(assistant):
        assert states(run_turn(assistant, "Notes?", user=alice)) == ("idle", ["done"])


def obedient(request):
    last = request["messages"][-1]["content"][-1]
    prompt = last.get("text", "").lower()
    if "buy" in prompt:
        return tool_use("notes_create", {"body": {"text": prompt}})
    return tool_use("notes_list") if "my notes" in prompt else "Very well."


def guide(name, assistant):
    return execute(example("evaluating.md", name), helper=assistant, Note=Note, run_turn=run_turn)[name]


@pytest.mark.parametrize(
    ("name", "more"), [("test_it_saves_a_note", ["note: buy milk"]), ("test_it_saves_nothing_after_a_no", [])]
)
def test_the_guides_tests_pass_a_good_model_and_fail_a_bad_one(assistant, alice, name, more):
    with ScriptedModel("Done!").standing_in(assistant), pytest.raises(AssertionError):
        guide(name, assistant)(alice, *more)
    with ScriptedModel(responder=obedient).standing_in(assistant):
        guide(name, assistant)(alice, *more)


@pytest.mark.slow
def test_the_guides_scores_pass_a_good_model_and_fail_a_bad_one(assistant, django_user_model, capsys):
    test = guide("test_it_mostly_picks_the_right_tool", assistant)
    with ScriptedModel(responder=obedient).standing_in(assistant):
        test(django_user_model)
    assert "tokens" in capsys.readouterr().out
    with (
        ScriptedModel(responder=lambda request: "Done!").standing_in(assistant),
        pytest.raises(AssertionError),
    ):
        test(django_user_model)
