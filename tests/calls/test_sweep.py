from datetime import timedelta
from io import StringIO

from django.core.management import call_command
from django.utils import timezone

from kizuna_tools import tasks
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool
from tests.support.calls import ask


def ago(**length):
    return timezone.now() - timedelta(**length)


def change(record_id, **columns):
    ToolCall.objects.filter(pk=record_id).update(**columns)


def test_it_ends_overdue_calls_and_wipes_their_credentials(alice):
    waiting, overdue, abandoned, unclaimed = (ask(alice) for _ in range(4))
    change(overdue, expires_at=ago(seconds=1))
    change(abandoned, state="running", started_at=ago(hours=1), expires_at=ago(seconds=1))
    change(unclaimed, state="running", expires_at=ago(seconds=1))
    call_command("kizuna_tools", "sweep", stdout=(printed := StringIO()))
    assert printed.getvalue() == "2 expired, 1 unknown, 0 wiped, 0 pruned\n"
    assert {str(row.pk): (row.state, bool(row.sealed)) for row in ToolCall.objects.all()} == {
        waiting: ("needs-approval", True),
        overdue: ("expired", False),
        abandoned: ("unknown", False),
        unclaimed: ("expired", False),
    }


def test_an_unredacted_outcome_is_kept_only_for_a_time(alice):
    done = approve(call_tool("jobs.secret", {"body": {"password": "sample-password"}}, user=alice))
    assert tasks.sweep()["wiped"] == 0
    change(done.record_id, ended_at=ago(days=2))
    assert tasks.sweep()["wiped"] == 1
    assert ToolCall.objects.get().sealed_outcome == ""


def test_it_prunes_only_ended_calls_and_only_when_retention_is_set(alice, settings):
    old, recent = (call_tool("jobs.plain", user=alice).record_id for _ in range(2))
    still_waiting = ask(alice)
    change(old, created_at=ago(days=40), ended_at=ago(days=40))
    change(recent, created_at=ago(days=40))
    change(still_waiting, created_at=ago(days=40))
    assert tasks.sweep()["pruned"] == 0
    settings.KIZUNA_TOOLS = {"RETENTION": timedelta(days=30)}
    assert tasks.sweep()["pruned"] == 1
    assert {str(row.pk) for row in ToolCall.objects.all()} == {recent, still_waiting}
