"""The queue of approvals, and the history."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from kizuna_tools.models import ToolCall
from tests.admin.crowd import PAGES, crowd
from tests.support.calls import answer, ask, effects, run
from tests.support.forms import ADMIN, Visitor

QUEUE, HISTORY = f"{ADMIN}approval/", f"{ADMIN}toolcall/"


def listed(browser, url, **query):
    return [str(row.id) for row in browser.get(url, query).context["rows"]]


def test_staff_see_only_the_calls_that_they_may_answer(person):
    ours, theirs = person("ours", first_name="Red"), person("theirs", first_name="Blue")
    lead = Visitor(person("lead", first_name="Red", is_staff=True))
    own_team = ask(ours, "jobs.team")
    ask(theirs, "jobs.team"), ask(ours)
    assert listed(lead, QUEUE) == [own_team]
    assert [lead.get(url).status_code for url in (HISTORY, f"{ADMIN}toolinventory/")] == [403, 403]


def test_declining_many_shows_them_first_and_leaves_what_no_longer_waits(alice, admin):
    first, second, gone, kept = (ask(alice) for _ in range(4))
    ticked = [first, second, gone, "not-an-id"]
    assert admin.submit(f"{QUEUE}decline/", calls=ticked).context["title"] == "Decline 3 calls?"
    assert not ToolCall.objects.filter(state="declined")

    answer(alice, gone)
    assert admin.submit(f"{QUEUE}decline/", calls=ticked, confirm="", note="No budget").url == QUEUE
    declined = ToolCall.objects.filter(state="declined", note="No budget", answered_by__username="boss")
    assert {str(record.pk) for record in declined} == {first, second}
    assert ToolCall.objects.get(pk=kept).state == "needs-approval"
    told = admin.get(QUEUE).text
    assert "Declined 2 calls." in told
    assert "2 calls were not waiting for your answer" in told


def test_a_bulk_decline_reaches_no_call_of_anothers(alice, person):
    Visitor(person("staff", is_staff=True)).submit(f"{QUEUE}decline/", calls=[ask(alice)], confirm="")
    assert ToolCall.objects.get().state == "needs-approval"


def test_filters_and_search(alice, bob, admin):
    milk, job = ask(alice, "notes.create", {"text": "Grüne Milch 100%"}), ask(bob)
    plain = run(bob.api, "jobs.plain", {}).json()["recordId"]
    for query, found in [
        ({}, [plain, job, milk]),
        ({"q": "grüne milch"}, [milk]),
        ({"q": "%"}, [milk]),
        ({"q": "bob"}, [plain, job]),
        ({"q": "notes_create"}, [milk]),
        ({"q": job}, [job]),
        ({"q": "approvedBy"}, []),  # only in a result
        ({"state": "done"}, [plain]),
        ({"tool": "jobs.gated", "door": "api", "state": "needs-approval"}, [job]),
        ({"door": "mcp"}, []),
        ({"until": "2001-01-01"}, []),
        ({"since": "0001-01-01", "state": "nonsense", "q": "\0"}, [plain, job, milk]),
    ]:
        assert listed(admin, HISTORY, **query) == found, query
    assert listed(admin, QUEUE, q="milch") == [milk]


def test_a_search_for_words_says_where_it_stopped_and_can_go_on(alice, boss, admin):
    crowd(1, 2500, alice, boss)
    near = admin.get(HISTORY, {"q": "order 2400?"})
    assert (near.context["rows"], near.context["page"].is_partial) == ([], True)
    assert len(listed(admin, HISTORY, q="order 2400?", all=1)) == 1


def test_the_history_tells_the_whole_story_and_cannot_be_changed(alice, admin):
    record_id = ask(alice, body={"name": "asked"})
    answer(alice, record_id, input={"body": {"name": "edited"}}, note="Fine")
    url = f"{HISTORY}{record_id}/change/"
    shown = admin.get(url).text
    for part in ("alice", "Tools API", "&quot;asked&quot;", "&quot;edited&quot;", "Fine", "status 200"):
        assert part in shown
    assert f"{ADMIN}toolinventory/jobs.gated/change/" in shown
    assert "approvedBy" not in shown
    assert admin.submit(url, state="needs-approval").status_code == 405
    assert admin.submit(f"{HISTORY}{record_id}/delete/").status_code == 404
    assert effects() == ["edited"]


@pytest.mark.parametrize("url", PAGES.values(), ids=PAGES)
def test_a_page_takes_no_more_queries_for_more_calls(url, alice, boss, admin):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            assert admin.get(url).status_code == 200
        return len(captured)

    ask(alice, "jobs.refund", {"amount": 500}), ask(alice, "jobs.team")
    crowd(1, 4, alice, boss)
    queries()
    few = queries()
    for _ in range(5):
        ask(alice, "jobs.refund", {"amount": 500}), ask(alice, "jobs.team")
    crowd(5, 3000, alice, boss)
    assert queries() <= few
