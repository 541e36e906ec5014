"""Rows of release 0.1.0 get the history that their columns support, and no more."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection
from django.utils import timezone

from kizuna_tools.models import ToolCall

migration = import_module("kizuna_tools.migrations.0003_history_of_earlier_calls")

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
