"""Each step of a call, with who took it."""

import pytest
from django.db import DatabaseError, connection
from django.utils import timezone
from django.utils.translation import trans_real
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool, press
from tests.support.calls import answer, ask, detail, effects, history, run

pytestmark = pytest.mark.usefixtures("lifecycle_site")


def sign_in_again(person):
    person.api = APIClient(headers={"Authorization": f"Token {Token.objects.create(user=person).key}"})


@pytest.fixture
def held(alice, manager):
    """A call that got its yes after its asker had signed out."""
    record_id = ask(alice, "chores.managed")
    Token.objects.filter(user=alice).delete()
    assert answer(manager, record_id, note="Go ahead").json()["state"] == "approved"
    sign_in_again(alice)
    return record_id


def test_an_approver_learns_who_asked_and_both_read_the_same_history(alice, manager):
    record_id = ask(alice, "chores.managed")
    assert detail(manager, record_id)["requestedBy"] == "alice"
    answer(manager, record_id, note="Fine")
    entries = detail(alice, record_id)["history"]
    assert [(e["event"], e["by"], e["through"], e["note"], e["status"]) for e in entries] == [
        ("asked", "alice", "api", "", None),
        ("approved", "manager", "api", "Fine", None),
        ("ran", "alice", None, "", 200),
    ]
    assert [entry["at"] for entry in entries] == sorted(entry["at"] for entry in entries)
    assert detail(manager, record_id)["history"] == entries


def test_an_edit_a_plain_write_and_a_card_have_theirs(alice):
    edited = ask(alice)
    answer(alice, edited, input={"body": {"name": "other"}})
    plain = run(alice.api, "jobs.plain").json()["recordId"]
    pressed = press(call_tool("jobs.card", user=alice, in_thread=True), "red").record_id
    assert [[event for event, _ in history(alice, each)] for each in (edited, plain, pressed)] == [
        ["asked", "edited", "approved", "ran"],
        ["asked", "ran"],
        ["asked", "prompted", "answered", "ran"],
    ]


def test_a_no_declines_and_the_askers_no_to_an_approvers_question_withdraws(alice, manager):
    declined, withdrawn = (ask(alice, "chores.managed") for _ in range(2))
    calls = [answer(manager, declined, False).json(), answer(alice, withdrawn, False).json()]
    assert [(call["state"], call["withdrawn"], call["message"]) for call in calls] == [
        ("declined", False, "Declined, so nothing ran."),
        ("declined", True, "Withdrawn, so nothing ran."),
    ]
    assert [history(alice, each)[-1] for each in (declined, withdrawn)] == [
        ("declined", "manager"),
        ("withdrawn", "alice"),
    ]


def test_a_withdrawal_after_a_yes_is_the_askers(alice, manager, held):
    answer(alice, held, False, note="No longer needed")
    assert history(manager, held) == [("asked", "alice"), ("approved", "manager"), ("withdrawn", "alice")]
    assert [entry["note"] for entry in detail(alice, held)["history"]] == ["", "Go ahead", "No longer needed"]


def test_a_call_that_expires_after_a_yes_does_not_say_that_nobody_answered(alice, held):
    ToolCall.objects.update(expires_at=timezone.now())
    assert history(alice, held)[1:] == [("approved", "manager"), ("expired", None)]
    assert detail(alice, held)["message"].startswith("It was approved")


def test_a_call_that_its_asker_resumes_says_why_it_had_to_be(alice, held):
    entries = answer(alice, held).json()["history"]
    assert [(entry["event"], entry["reason"]) for entry in entries[1:]] == [
        ("approved", "credentials-lapsed"),
        ("resumed", None),
        ("ran", None),
    ]


def test_an_answer_that_loses_leaves_no_entry(alice):
    record_id = ask(alice)
    answer(alice, record_id)
    answer(alice, record_id, False)
    assert len(history(alice, record_id)) == 3


@pytest.mark.django_db(transaction=True)
def test_a_state_does_not_change_without_its_entry(alice):
    def refuse_history(execute, sql, *args):
        if sql.startswith('INSERT INTO "kizuna_tools_historyentry"'):
            raise DatabaseError("The disk is full.")
        return execute(sql, *args)

    record_id = ask(alice)
    for approved in (True, False):
        with connection.execute_wrapper(refuse_history), pytest.raises(DatabaseError):
            answer(alice, record_id, approved)
    assert (ToolCall.objects.get().state, effects()) == ("needs-approval", [])


def test_deleting_an_account_ends_its_calls_and_keeps_its_name(alice, manager):
    record_id = ask(alice, "chores.managed")
    alice.delete()
    assert ToolCall.objects.values_list("state", "sealed").get() == ("declined", "")
    late = answer(manager, record_id)
    assert (late.status_code, late.json()["requestedBy"]) == (409, "alice")
    assert "account that asked was deleted" in late.json()["message"]


def test_each_reader_gets_a_reason_in_their_own_language(alice, monkeypatch):
    catalog = trans_real.translation("fr")
    monkeypatch.setitem(catalog._catalog._catalogs[0], "Declined, so nothing ran.", "Refusé.")
    record_id = ask(alice)
    alice.api.post(
        f"/tools/calls/{record_id}/answer/", {"approved": False}, headers={"Accept-Language": "fr"}
    )
    read = [detail(alice, record_id, headers={"Accept-Language": code}) for code in ("fr", "en")]
    assert [call["message"] for call in read] == ["Refusé.", "Declined, so nothing ran."]
    assert read[0]["history"][-1]["message"] == "Refusé."
