"""The queue of approvals, and the history."""

import csv
import math
import re
from datetime import timedelta
from html import unescape
from io import StringIO
from random import Random
from uuid import uuid4

import pytest
from django.contrib.admin import AdminSite, DateFieldListFilter, register
from django.core.management import call_command
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.urls import path
from django.utils import timezone

from kizuna_tools.admin import ApprovalAdmin, ToolCallAdmin
from kizuna_tools.models import Approval, ToolCall
from tests.admin.crowd import PAGES, crowd
from tests.project import urls
from tests.project.models import Note
from tests.support.calls import answer, ask, effects, run
from tests.support.examples import route
from tests.support.forms import ADMIN, Visitor

QUEUE, HISTORY = f"{ADMIN}approval/", f"{ADMIN}toolcall/"


def listed(browser, url, **query):
    return [str(record.pk) for record in browser.get(url, query).context["cl"].result_list]


def test_staff_see_only_the_calls_that_they_may_answer(person):
    ours, theirs = person("ours", first_name="Red"), person("theirs", first_name="Blue")
    lead = Visitor(person("lead", first_name="Red", is_staff=True))
    own_team = ask(ours, "jobs.team")
    ask(theirs, "jobs.team"), ask(ours)
    assert listed(lead, QUEUE) == [own_team]
    assert [lead.get(url).status_code for url in (HISTORY, f"{ADMIN}toolinventory/")] == [403, 403]


def decline(browser, ids, url=QUEUE, **fields):
    return browser.submit(url, action="decline", _selected_action=ids, **fields)


def test_declining_many_shows_them_first_and_leaves_what_no_longer_waits(alice, admin):
    first, second, gone, kept = (ask(alice) for _ in range(4))
    assert decline(admin, [first, second, gone], index=0).context["title"] == "Decline 3 calls?"
    assert not ToolCall.objects.filter(state="declined")

    answer(alice, gone)
    assert decline(admin, [first, second, gone], confirm="yes", note="No budget").url == QUEUE
    declined = ToolCall.objects.filter(state="declined", note="No budget", answered_by__username="boss")
    assert {str(record.pk) for record in declined} == {first, second}
    assert ToolCall.objects.get(pk=kept).state == "needs-approval"
    told = admin.get(QUEUE).text
    assert "Declined 2 calls." in told
    assert "1 call was not waiting for your answer" in told


def test_a_decline_sent_twice_reports_once_and_keeps_the_place(alice, admin):
    ids, place = [ask(alice) for _ in range(27)], f"{QUEUE}?p=2&show=waiting&q=job"
    assert [decline(admin, ids[25:], place, confirm="yes").url for _ in range(2)] == [place, place]
    told = admin.get(place)
    assert [message.message for message in told.context["messages"]] == ["Declined 2 calls."]
    assert len(told.context["cl"].result_list) == 25


def test_declining_many_takes_no_query_for_each_call(alice, admin):
    def queries(count):
        ids = [ask(alice) for _ in range(count)]
        with CaptureQueriesContext(connection) as made:
            decline(admin, ids, confirm="yes")
        return len(made)

    assert queries(12) - queries(2) < 10
    assert ToolCall.objects.filter(state="declined").count() == 14


def test_a_bulk_decline_reaches_no_call_of_anothers(alice, person):
    staff = Visitor(person("staff", is_staff=True))
    decline(staff, [ask(alice)], confirm="yes")
    assert ToolCall.objects.get().state == "needs-approval"
    assert decline(staff, ["not-an-id"], confirm="yes").status_code == 302


def test_the_queue_is_soonest_to_expire_first_and_an_answer_keeps_the_place(alice, admin):
    ids = [ask(alice) for _ in range(28)]
    ToolCall.objects.filter(pk=ids[-1]).update(expires_at=timezone.now() + timedelta(minutes=1))
    assert listed(admin, QUEUE)[:2] == [ids[-1], ids[0]]
    second = admin.get(QUEUE, {"q": "job", "p": 2}).text
    for part in ("28 calls are waiting for your answer.", "28 results", "Previous page"):
        assert part in second
    link = unescape(re.search(f'href="([^"]*{ids[26]}[^"]*)"', second)[1])
    assert admin.get(admin.submit(link, answer="approve").url).context["list_url"] == f"{QUEUE}?q=job&p=2"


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
        ({"q": "\0"}, [plain, job, milk]),
    ]:
        assert listed(admin, HISTORY, **query) == found, query
    assert listed(admin, QUEUE, q="milch") == [milk]


@pytest.mark.parametrize("query", [{"since": "0001-01-01"}, {"state": "nonsense"}, {"tool": "\0"}])
def test_a_filter_that_is_not_valid_is_dropped_as_django_does(admin, query):
    assert admin.get(HISTORY, query).url == f"{HISTORY}?e=1"


@pytest.mark.parametrize("url", [QUEUE, HISTORY])
@pytest.mark.parametrize("lookup", ["outcome__contains", "confirm__contains", "preview", "user__password"])
def test_no_column_can_be_guessed_at_from_the_address(admin, url, lookup):
    assert admin.get(url, {lookup: "a"}).status_code == 400


@pytest.mark.parametrize("url", [QUEUE, HISTORY])
def test_search_finds_any_script_an_answerer_a_thread_and_the_start_of_an_id(alice, person, admin, url):
    found, _other = ask(alice, body={"name": 'Müller’s "café" 破損'}), ask(alice, body={"name": "other"})
    thread = str(uuid4())
    ToolCall.objects.filter(pk=found).update(thread_id=thread)
    admin.submit(f"{QUEUE}{found}/change/", answer="decline")
    for term in (
        "café",
        "CAFÉ",
        "cafe\u0301",
        "破損",
        "müller",
        "Müller’s",
        "boss",
        thread,
        found[:8],
        found[:13],
    ):
        assert listed(admin, url, q=term) == [found], term
    assert listed(admin, url, answered_by="boss") == [found]
    assert listed(admin, url, state="declined") == [found]
    assert listed(admin, url, state="withdrawn") == []
    assert "?answered_by=boss" in admin.get(url).text


def test_what_a_deleted_account_answered_is_found_until_its_name_is_erased(alice, person, admin, monkeypatch):
    lead = person("lead", is_superuser=True)
    found, _newer, _newest = ask(alice), ask(alice), ask(alice)
    answer(lead, found)
    lead.delete()

    assert listed(admin, HISTORY, q="lea") == listed(admin, HISTORY, answered_by="lead") == [found]
    assert "lead (deleted)" in (page := admin.get(HISTORY).text)
    assert "?answered_by=lead" in page
    monkeypatch.setattr(ToolCallAdmin, "search_limit", 1)
    assert listed(admin, HISTORY, q="lead") == [found]

    call_command("kizuna_tools", "erase", "--user=lead", "--yes", stdout=StringIO())
    assert listed(admin, HISTORY, q="lead", all=1) == listed(admin, HISTORY, answered_by="lead") == []
    assert "a deleted account" in admin.get(HISTORY).text


@pytest.mark.parametrize("url", [QUEUE + "{}/change/", "/tools/approvals/{}/"])
def test_each_call_leads_to_the_next_that_waits(alice, admin, url):
    def following(record_id):
        link = re.search(r'rel="next" href="[^"]*?([0-9a-f-]{36})/', admin.get(url.format(record_id)).text)
        return link and link[1]

    first, second, third = (ask(alice) for _ in range(3))
    assert [following(each) for each in (first, second, third)] == [second, third, first]
    for each in (second, third):
        admin.submit(url.format(each), answer="decline")
    assert (following(third), following(first)) == (first, None)


def test_a_withdrawn_call_is_not_shown_as_answered_or_declined(alice, admin):
    record_id = ask(alice, "jobs.refund", {"amount": 500})
    answer(alice, record_id, approved=False)
    (record,) = admin.get(HISTORY, {"state": "withdrawn"}).context["cl"].result_list
    assert (record.row.state_label, record.row.answered_by) == ("Withdrawn", "")
    assert listed(admin, HISTORY, state="declined") == []


def test_a_search_does_not_give_away_the_name_of_someone_elses_object(alice, admin):
    note = Note.objects.create(owner=alice, text="Resignation")
    call = alice.api.post("/tools/run/notes.destroy/", {"params": {"id": note.pk}}).json()
    assert listed(admin, HISTORY, q="Resignation") == listed(admin, QUEUE, q="Resignation") == []
    alice.is_staff = True
    alice.save()
    assert listed(Visitor(alice), QUEUE, q="Resignation") == [call["recordId"]]


def test_a_search_for_words_says_where_it_stopped_and_exact_matches_have_no_limit(alice, bob, boss, admin):
    crowd(1, 2500, alice, boss)
    near = admin.get(HISTORY, {"q": "order 2400?"})
    assert (near.context["cl"].result_count, "Search them all" in near.text) == (0, True)
    (old,) = listed(admin, HISTORY, q="order 2400?", all=1)
    ToolCall.objects.filter(pk=old).update(answered_by=bob, thread_id="a thread", key="old.tool")
    for term in ("bob", "a thread", "old.tool", old[:8]):
        assert listed(admin, HISTORY, q=term) == [old], term


def test_a_long_history_is_counted_only_so_far_and_can_be_paged_to_its_end(alice, boss, admin):
    crowd(1, 600, alice, boss)
    assert "250+ calls" in admin.get(HISTORY).text
    assert "600 calls" in admin.get(HISTORY, {"p": 24}).text
    assert listed(admin, HISTORY, p=24)[-1] == str(ToolCall.objects.earliest("created_at").pk)
    assert len(listed(admin, HISTORY, state="expired")) == 6


@pytest.mark.parametrize("order", ["-3", "3"])
def test_overdue_calls_are_paged_among_those_that_a_sweep_has_ended(alice, boss, admin, order):
    crowd(1, 300, alice, boss)
    keys = [str(pk) for pk in ToolCall.objects.order_by("-created_at").values_list("pk", flat=True)]
    late, soon = timezone.now() - timedelta(hours=1), timezone.now() + timedelta(hours=1)
    kinds = [
        ("expired", {"state": "expired"}),
        ("expired", {"state": "approved", "expires_at": late}),
        ("expired", {"state": "running", "expires_at": late}),
        ("unknown", {"state": "running", "expires_at": late, "started_at": late}),
        ("unknown", {"state": "unknown"}),
        ("approved", {"state": "approved", "expires_at": soon}),
    ]
    drawn = dict(zip(keys, Random(0).choices(kinds, k=len(keys)), strict=True))
    for kind in kinds:
        ToolCall.objects.filter(pk__in=[pk for pk in keys if drawn[pk] is kind]).update(**kind[1])

    for state in ("expired", "unknown"):
        wanted = [pk for pk in (keys[::-1] if order == "3" else keys) if drawn[pk][0] == state]
        pages = range(1, math.ceil(len(wanted) / 25) + 1)
        assert [pk for p in pages for pk in listed(admin, HISTORY, state=state, p=p, o=order)] == wanted


def test_calls_that_needed_no_approval_can_be_told_apart_and_say_why_they_failed(alice, boss, admin):
    run(alice.api, "jobs.plain", {"name": "first"}), run(alice.api, "jobs.plain", {"amount": "much"})
    shown = admin.get(HISTORY).text
    assert "Name: first" in shown
    assert "A valid number" not in shown
    run(boss.api, "jobs.plain", {"amount": "much"})
    assert "A valid number" in admin.get(HISTORY).text


@pytest.mark.parametrize("note", ["=1+1", "+1", "-1", "@SUM(A1)", "＝1", 'a,"b"\n破損'])
def test_the_export_follows_the_search_and_keeps_text_as_text(alice, admin, note):
    record_id, _other = ask(alice, body={"name": "wanted"}), ask(alice)
    answer(alice, record_id, note=note)
    by_link = admin.get(f"{HISTORY}history.csv", {"q": "wanted"})
    by_action = admin.submit(HISTORY, action="export_history", _selected_action=[record_id], index=0)
    assert by_link.content == by_action.content
    asked, approved, ran = csv.DictReader(StringIO(by_link.content.decode("utf-8-sig"), newline=""))
    assert (asked["input"], approved["by"], ran["status"]) == ('{"body": {"name": "wanted"}}', "alice", "200")
    assert approved["note"] == (note if note[0] == "a" else f"'{note}")
    assert "approvedBy" not in by_link.text


def test_an_export_needs_the_permission_and_has_a_limit(alice, person, admin, monkeypatch):
    assert Visitor(person("staff", is_staff=True)).get(f"{HISTORY}history.csv").status_code == 403
    monkeypatch.setattr("kizuna_tools.pages.export.MAX_CALLS", 1)
    ask(alice), ask(alice)
    assert "Narrow the list first" in admin.get(f"{HISTORY}history.csv", follow=True).text


def tenant_by_host(request):
    return request.get_host()


def test_another_tenants_calls_are_nowhere(alice, admin, settings):
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.tenant_by_host"}
    record_id = ask(alice, body={"name": "theirs"})
    lists = [
        QUEUE,
        HISTORY,
        f"{HISTORY}history.csv",
        "/tools/approvals/",
        f"{ADMIN}toolinventory/jobs.gated/change/",
    ]
    pages = [f"{QUEUE}{record_id}/change/", f"{HISTORY}{record_id}/change/", f"/tools/approvals/{record_id}/"]
    pages.append(f"{pages[-1]}history.csv")
    for host, is_theirs in (("testserver", True), ("other.example.com", False)):
        assert {record_id in admin.get(url, headers={"Host": host}).text for url in lists} == {is_theirs}
        assert {admin.get(url, headers={"Host": host}).status_code for url in pages} == {
            200 if is_theirs else 404
        }


@pytest.mark.parametrize(("model", "base"), [(Approval, ApprovalAdmin), (ToolCall, ToolCallAdmin)])
def test_a_subclass_uses_model_admins_own_options(alice, bob, admin, settings, model, base):
    site = AdminSite(name="support")

    @register(model, site=site)
    class Ours(base):
        list_display = [*base.list_display, "call_id"]
        list_filter = ["gated", ("created_at", DateFieldListFilter)]
        search_fields = ["key"]
        ordering = ["key"]
        list_per_page = 1
        date_hierarchy = "created_at"

        def get_queryset(self, request):
            return super().get_queryset(request).filter(user=alice)

    route(settings, path("support/", site.urls), *urls.urlpatterns)
    assert site.check(None) == []
    url = f"/support/kizuna_tools/{model._meta.model_name}/"
    job, note, bobs = ask(alice), ask(alice, "notes.create", {"text": "Milk"}), ask(bob)
    assert [listed(admin, url, p=page, gated__exact=1) for page in (1, 2)] == [[job], [note]]
    assert (listed(admin, url, q="notes"), listed(admin, url, q="Milk")) == ([note], [])
    assert listed(admin, url, created_at__year=2001) == []
    assert ToolCall.objects.get(pk=job).call_id in admin.get(url).text
    assert admin.get(f"{url}{job}/change/").status_code == 200
    if model is Approval:
        assert admin.get(f"{url}{bobs}/change/").status_code == 404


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
@pytest.mark.slow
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
