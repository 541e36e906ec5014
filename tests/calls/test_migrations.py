"""Rows of release 0.1.0 get the history that their columns support, and those that wait can go on."""

import json
from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from kizuna_tools import Toolset
from kizuna_tools.calls.secrets import digests, seal, unseal
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.mcp.wire import Wire
from tests.project.models import Note
from tests.support.calls import answer

migration = import_module("kizuna_tools.migrations.0003_history_of_earlier_calls")
stored_calls = import_module("kizuna_tools.migrations.0005_upgrade_stored_calls")

NOW = timezone.now()
NO = {"state": "declined", "reason": "Declined, so nothing ran."}


@pytest.mark.parametrize(
    ("columns", "steps"),
    [
        ({"state": "needs-approval", "ended_at": None}, []),
        ({"state": "done", "gated": False}, ["ran alice"]),
        (
            {"state": "done", "by": "alice", "edited_input": {}},
            ["edited alice", "approved alice", "ran alice"],
        ),
        ({"state": "approved", "by": "manager", "ended_at": None}, ["approved manager"]),
        ({**NO, "by": "manager"}, ["declined manager"]),
        ({**NO, "by": "alice"}, ["declined alice"]),
        ({**NO, "by": "alice", "approvers": "*"}, ["withdrawn alice"]),
        ({**NO, "by": "manager", "revision": 2}, ["approved manager", "withdrawn alice"]),
        ({"state": "declined", "reason": "Not answered, so nothing ran."}, ["skipped alice"]),
        ({"state": "declined", "reason": "Withdrawn, so nothing ran."}, ["withdrawn None"]),
        ({"state": "declined", "reason": "Skipped.", "gated": False, "by": "alice"}, ["skipped alice"]),
        (
            {"state": "expired", "reason": "Nobody answered in time, so nothing ran.", "by": "manager"},
            ["approved manager", "expired None"],
        ),
        ({"state": "failed", "reason": "Ein Grund.", "by": "alice"}, ["approved alice", "failed None"]),
    ],
)
def test_a_released_row_gets_its_history(alice, manager, columns, steps):
    columns = {"gated": True, "revision": 1, "ended_at": NOW, **columns}
    if by := {"alice": alice, "manager": manager}.get(columns.pop("by", None)):
        columns.update(answered_by=by, answered_at=NOW)
    record = ToolCall.objects.create(user=alice, call_id="call", created_at=NOW, **columns)
    migration.write_history(apps, SimpleNamespace(connection=connection))
    assert [f"{entry.event} {entry.by}" for entry in record.history.all()] == ["asked alice", *steps]
    assert {entry.at for entry in record.history.all()} == {NOW}
    assert ToolCall.objects.get().is_withdrawn == any(step.startswith("withdrawn") for step in steps)


def upgrade_from_first_release():
    """Take the one stored call back to the format of 0.1.0, and migrate it."""
    record = ToolCall.objects.get()
    plan = unseal(record.sealed, purpose=f"plan:{record.pk}")
    kept = ("format", "asked", "input", "parts", "caller", "depth", "identity", "card")
    plan = {name: plan[name] for name in kept} | {"fingerprint": "0123456789abcdef"}
    del plan["parts"]["headers"], plan["caller"]["prefix"]
    words = json.dumps([str(record.user_id), record.key, plan["input"]], sort_keys=True)
    ToolCall.objects.update(
        sealed=seal(plan, purpose=f"plan:{record.pk}"),
        repeat_key=record.repeat_key and digests(words, purpose="repeats")[0].hex(),
        version="",
        site=None,
    )
    stored_calls.upgrade(apps, SimpleNamespace(connection=connection))
    return record.pk


@pytest.mark.usefixtures("lifecycle_site")
class TestAWaitingCall:
    def test_it_runs_on_a_yes_if_its_card_shows_only_its_input(self, alice):
        call_tool("jobs.gated", {"body": {"name": "絆"}}, user=alice)
        assert answer(alice, upgrade_from_first_release()).json()["state"] == "done"

    def test_it_is_shown_once_more_if_its_card_shows_stored_values(self, alice):
        note = Note.objects.create(owner=alice, text="Milk")
        call_tool("notes.destroy", {"params": {"id": note.pk}}, user=alice)
        record_id = upgrade_from_first_release()
        Note.objects.update(text="The will")
        again = answer(alice, record_id).json()
        assert (again["state"], again["preview"]["subject"]) == ("needs-approval", "The will")
        assert answer(alice, record_id, version=again["version"]).json()["state"] == "done"

    def test_it_does_not_run_if_its_route_changes_after_the_upgrade(self, alice, monkeypatch):
        call_tool("jobs.gated", {"body": {"name": "job"}}, user=alice)
        record_id = upgrade_from_first_release()
        monkeypatch.setitem(vars(Toolset("jobs.gated").tools[0]), "fingerprint", "2:elsewhere")
        assert answer(alice, record_id).json()["state"] == "failed"
        assert ToolCall.objects.get().reason_code == "tool-changed"


@pytest.mark.urls("tests.mcp.site")
def test_an_mcp_client_finds_its_waiting_call_again(alice):
    job = "jobs_gated", {"body": {"name": "job"}}
    Wire(alice).call(*job)
    record_id = upgrade_from_first_release()
    Wire(alice).call(*job)
    assert ToolCall.objects.get().pk == record_id
