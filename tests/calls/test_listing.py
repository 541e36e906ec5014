"""`calls/` shows each call once, at a cost that does not grow with the number waiting."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import Group
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from kizuna_tools.models import ToolCall
from tests.admin.crowd import crowd
from tests.support.calls import ask

pytestmark = pytest.mark.usefixtures("lifecycle_site")


def waiting(count, user, key, name="job"):
    """Three at a time have the same timestamp."""
    now = timezone.now()
    rows = [
        ToolCall(
            user=user,
            key=key,
            call_id="call",
            input={"body": {"name": name}},
            state="needs-approval",
            waiting=True,
            gated=True,
            approvers="*",
            created_at=now + timedelta(microseconds=number // 3),
            expires_at=now + timedelta(days=1),
        )
        for number in range(count)
    ]
    return {str(row.pk) for row in ToolCall.objects.bulk_create(rows)}


def walk(person, link="/tools/calls/", direction="next"):
    pages = []
    while link:
        with CaptureQueriesContext(connection) as queries:
            page = person.api.get(link).json()
        pages.append({**page, "ids": [row["recordId"] for row in page["results"]], "queries": len(queries)})
        link = page[direction]
    return pages


def test_pages_lead_forth_and_back(alice):
    ids = waiting(120, alice, "chores.by_group")
    forth = walk(alice)
    assert [len(page["ids"]) for page in forth] == [50, 50, 20]
    assert {each for page in forth for each in page["ids"]} == ids
    back = walk(alice, forth[-1]["previous"], "previous")
    assert [page["ids"] for page in back] == [forth[1]["ids"], forth[0]["ids"]]
    assert [page["ids"] for page in walk(alice, back[0]["next"])] == [forth[2]["ids"]]


def test_a_rule_that_reads_only_the_asker_is_asked_once_for_each(alice, bob, manager):
    Group.objects.create(name="team").user_set.add(alice, manager)
    mine = waiting(3, alice, "chores.by_group")
    waiting(1500, bob, "chores.by_group")
    [page] = walk(manager)
    assert set(page["ids"]) == mine
    assert page["queries"] <= 10


def test_any_other_rule_has_a_budget_and_the_pages_still_reach_every_call(alice, manager):
    mine = waiting(2, alice, "chores.by_input", "manager")
    waiting(230, alice, "chores.by_input", "somebody")
    mine |= waiting(2, alice, "chores.by_input", "manager")
    pages = walk(manager)
    assert sorted(each for page in pages for each in page["ids"]) == sorted(mine)
    assert max(page["queries"] for page in pages) < 110


def test_overdue_calls_take_no_room_among_those_that_wait(alice, bob):
    waiting = ask(alice, "jobs.refund", {"amount": 250})
    ToolCall.objects.update(created_at=timezone.now() - timedelta(days=1))
    crowd(1, 6000, alice, bob)  # 60 newer calls that were never swept

    page = alice.api.get("/tools/calls/?state=needs-approval").json()

    assert ([call["recordId"] for call in page["results"]], page["next"]) == ([str(waiting)], None)
