import json
from io import StringIO

import pytest
from django.contrib.sessions.models import Session
from django.core.management import CommandError, call_command

from kizuna_tools.models import ToolCall
from tests.project.models import Note
from tests.support.calls import answer

NOTE = '{"body": {"text": "milk"}}'


def command(*arguments):
    call_command("kizuna_tools", *arguments, stdout=(printed := StringIO()))
    return printed.getvalue()


def test_list_shows_each_tool_with_its_route_and_rule():
    lines = {line.split()[0]: " ".join(line.split()) for line in command("list").splitlines()}
    assert "POST /api/notes/ always" in lines["notes.create"]
    assert "by rule, from an approver" in lines["jobs.refund"]
    assert "jobs." not in command("list", "notes")
    with pytest.raises(CommandError, match=r"No tool matches “nosuch”.*jobs"):
        command("list", "nosuch")


def test_show_prints_what_a_model_is_told():
    shown = json.loads(command("show", "notes_create"))
    assert shown["key"] == "notes.create"
    assert shown["inputSchema"]["properties"]["body"]["required"] == ["text"]


def test_call_runs_as_the_named_user_and_leaves_no_session(alice, bob):
    Note.objects.create(owner=alice, text="mine")
    assert [note["text"] for note in json.loads(command("call", "notes.list", "--user=alice"))["body"]] == [
        "mine"
    ]
    assert json.loads(command("call", "notes.list", "--user=bob"))["body"] == []
    assert not Session.objects.exists()


def test_a_call_that_needs_approval_waits_unless_told_yes(alice, person):
    waiting = json.loads(command("call", "notes.create", NOTE, "--user=alice"))
    assert (waiting["state"], Note.objects.count()) == ("needs-approval", 0)
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    assert answer(deputy, waiting["recordId"]).json()["state"] == "done"
    assert json.loads(command("call", "notes.create", NOTE, "--user=alice", "--yes"))["status"] == 201
    assert [note.owner for note in Note.objects.all()] == [alice, alice]
    assert {row.door for row in ToolCall.objects.all()} == {"command"}


def test_yes_does_not_stand_in_for_an_approver(alice, capsys):
    printed = command("call", "jobs.refund", '{"body": {"amount": 500}}', "--user=alice", "--yes")
    assert json.loads(printed)["state"] == "needs-approval"
    assert "Someone else has to approve" in capsys.readouterr().err


def test_a_header_can_carry_the_credential(alice):
    printed = command("call", "jobs.plain", "--header", f"authorization: Token {alice.token}")
    assert json.loads(printed)["body"]["as"] == "alice"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["show", "notes.craete"], "notes.create"),
        (["call", "notes.list"], "credentials were not provided"),
        (["call", "notes.list", "--user=nobody"], "no user named “nobody”"),
        (["call", "notes.list", "{oops", "--user=alice"], "not JSON"),
        (["call", "notes.create", '{"body": {"txet": "a"}}', "--user=alice"], "text"),
        (["call", "notes.create", NOTE, "--yes"], "--yes needs --user"),
        (["call", "notes.list", "--header=oops"], "Name: value"),
    ],
)
def test_a_mistake_is_an_error_that_names_its_cause(alice, arguments, message):
    with pytest.raises(CommandError, match=message):
        command(*arguments)
