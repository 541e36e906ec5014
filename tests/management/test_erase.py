from io import StringIO

import pytest
from django.core.management import CommandError, call_command
from django.db import connection

from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.project.models import Note
from tests.support.calls import answer, ask, detail, history, run


def erase(*arguments):
    call_command("kizuna_tools", "erase", *arguments, stdout=(printed := StringIO()))
    return printed.getvalue()


def stored():
    with connection.cursor() as cursor:
        tables = [table for table in connection.introspection.table_names() if table.startswith("kizuna_")]
        return repr([(cursor.execute(f"SELECT * FROM {table}"), cursor.fetchall())[1] for table in tables])


@pytest.fixture
def manager(person):
    return person("manager", permissions=["project.change_effect"])


@pytest.fixture
def refund(alice, bob, manager):
    """All of alice's words begin with "private". Returns the id of the refund that she was granted."""
    note = Note.objects.create(owner=alice, text="private name")
    run(alice.api, "jobs.plain", {"name": "private write"})
    call_tool("notes.destroy", {"params": {"id": note.pk}}, user=alice)
    call_tool("jobs.card", user=alice, in_thread=True)
    answer(alice, ask(alice, body={"name": "private asked"}), input={"body": {"name": "private edited"}})
    answer(alice, ask(alice), False, note="private no")
    refund = ask(alice, "jobs.refund", {"name": "private refund", "amount": 500})
    answer(manager, refund, note="As for the private refund, yes")
    answer(bob, ask(bob, body={"name": "asked by bob"}), note="noted by bob")
    return refund


def test_without_yes_it_only_says_what_it_would_do(refund):
    before, printed = stored(), erase("--user", "alice")
    assert "calls that needed no approval: 2" in printed
    assert "approvals, of which the bare fact stays: 4" in printed
    assert ("--yes" in printed, stored()) == (True, before)


def test_it_leaves_none_of_the_persons_text_and_all_of_the_others(alice, refund):
    erase("--user", "alice", "--yes")
    assert ("private" in stored(), "asked by bob" in stored(), "noted by bob" in stored()) == (
        False,
        True,
        True,
    )
    assert not ToolCall.objects.filter(user=alice).exclude(sealed="", sealed_outcome="", waiting=False)
    assert "bare fact stays: 0" in erase("--user", "alice", "--yes")


def test_the_bare_fact_of_an_approval_stays_readable(alice, manager, refund):
    erase("--user", "alice", "--yes")
    assert history(manager, refund) == [
        ("asked", "alice"),
        ("approved", "manager"),
        ("ran", "alice"),
        ("erased", None),
    ]
    calls = alice.api.get("/tools/calls/").json()["results"]
    assert sorted(call["state"] for call in calls) == ["declined", "declined", "done", "done"]
    assert (detail(alice, refund)["name"], detail(alice, refund)["input"]) == ("jobs.refund", None)


def test_an_approvers_notes_go_and_the_askers_call_stays(alice, manager):
    approved, declined = (ask(alice, "jobs.refund", {"name": "kept", "amount": 500}) for _ in range(2))
    answer(manager, approved, note="private yes")
    answer(manager, declined, False, note="private no")
    assert "notes on other people’s calls: 2" in erase("--user", "manager", "--yes")
    assert "private" not in stored()
    assert detail(alice, approved)["body"]["ran"] == "kept"
    assert detail(alice, declined)["message"] == "Declined, so nothing ran."


def test_a_deleted_account_is_found_by_the_name_that_its_rows_kept(alice, refund):
    alice.delete()
    erase("--user", "alice", "--yes")
    assert ("private" in stored(), "alice" in stored()) == (False, False)


def test_the_card_that_an_approver_saw_goes_with_either_person(alice, manager):
    def kept():
        return ToolCall.objects.filter(answered_preview__isnull=False).count()

    for name in ("manager", "alice"):
        answer(manager, ask(alice, "jobs.refund", {"name": "private", "amount": 500}))
        assert kept() == 1
        erase("--user", name, "--yes")
        assert kept() == 0


@pytest.mark.parametrize("name", ["nobody", ""])
def test_an_unknown_name_is_an_error(refund, name):
    with pytest.raises(CommandError, match="no user named"):
        erase("--user", name, "--yes")
