"""A list costs no more in a longer table. SQLite's own count of its steps shows that, whatever the load."""

from datetime import timedelta
from functools import partial

import pytest
from django.db import connection
from django.test import Client
from django.utils import timezone

from kizuna_tools.models import ToolCall
from tests.admin.crowd import PAGES, crowd
from tests.support.calls import answer, ask

pytestmark = pytest.mark.slow


def steps(request):
    """In hundreds."""
    counted = []
    connection.connection.set_progress_handler(partial(counted.append, None), 100)
    try:
        assert request().status_code == 200
    finally:
        connection.connection.set_progress_handler(None, 0)
    return len(counted)


def test_no_page_reads_more_as_settled_calls_pile_up(alice, bob, person):
    boss, browser = person("boss", is_staff=True, is_superuser=True), Client()
    browser.force_login(boss)
    by_answerer = [f"{PAGES['history']}?answered_by={name}" for name in ("boss", "bob")]
    requests = {url: partial(browser.get, url) for url in (*PAGES.values(), *by_answerer)}
    for user in (alice, bob, boss):
        for query in ("", "?state=done", "?state=needs-approval"):
            requests[f"calls/{query} for {user}"] = partial(user.api.get, f"/tools/calls/{query}")
    requests["an answer"] = lambda: answer(boss, ask(alice, "jobs.refund", {"amount": 500}))
    ask(alice, "jobs.refund", {"amount": 500})

    crowd(1, 2500, alice, boss)  # more than any page looks through
    before = {name: steps(request) for name, request in requests.items()}
    crowd(2501, 12_500, alice, boss)
    # Calls that lapse unanswered do cost something, until a sweep settles them.
    ToolCall.objects.filter(waiting=True, created_at__lt=timezone.now() - timedelta(seconds=2500)).delete()
    after = {name: steps(request) for name, request in requests.items()}
    assert {
        name: (before[name], after[name]) for name in requests if after[name] > before[name] * 1.2 + 5
    } == {}


def expire(done):
    """Half of them are overdue, and a sweep has ended the rest."""
    done.filter(gated=True).update(state="needs-approval", expires_at=timezone.now())
    done.update(state="expired")


@pytest.mark.parametrize(
    ("url", "change"),
    [
        (PAGES["history, expired"], expire),
        (f"{PAGES['history, long ago']}&state=failed", lambda done: done.update(state="failed")),
    ],
    ids=["expired, swept or not", "failed, before a date"],
)
def test_the_list_of_a_state_costs_no_more_as_its_calls_pile_up(alice, person, url, change):
    boss, browser = person("boss", is_staff=True, is_superuser=True), Client()
    browser.force_login(boss)
    counts = []
    for first, last in ((1, 1000), (1001, 10_000)):
        crowd(first, last, alice, boss)
        change(ToolCall.objects.filter(state="done"))
        counts.append(steps(partial(browser.get, url)))
    assert counts[1] <= counts[0] * 1.2 + 5


def test_a_small_sites_history_costs_no_more_as_another_sites_calls_pile_up(alice, bob, person):
    boss, browser = person("boss", is_staff=True, is_superuser=True), Client()
    browser.force_login(boss)
    counts = []
    for first, last in ((1, 1000), (1001, 10_000)):
        crowd(first, last, alice, bob)
        ToolCall.objects.filter(site="").update(site="other.test")
        ask(alice, "jobs.refund", {"amount": 500 + first})
        counts.append([steps(partial(browser.get, PAGES[name])) for name in ("history", "inventory")])
    assert [after <= before * 1.5 + 5 for before, after in zip(*counts, strict=True)] == [True, True], counts
