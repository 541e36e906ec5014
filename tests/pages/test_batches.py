"""A batch's page, which the approval pages and admin share, and its entry in their lists."""

import json
import re
from html import unescape
from uuid import uuid4

import pytest
from django.utils.html import strip_tags

from kizuna_tools.calls import queues
from kizuna_tools.models import ToolCall
from tests.project.models import Note
from tests.support.calls import ask, effects
from tests.support.forms import ADMIN, Visitor

PAGES, QUEUE = "/tools/approvals/", f"{ADMIN}approval/"


@pytest.fixture(params=[PAGES, QUEUE])
def place(request):
    return request.param


@pytest.fixture
def manager(person):
    return Visitor(person("manager", is_staff=True, is_superuser=True))


@pytest.fixture(autouse=True)
def short_pages(monkeypatch):
    monkeypatch.setattr("kizuna_tools.pages.batches.PAGE_SIZE", 2)


def together(*record_ids):
    """Make a batch of these calls, and return the end of its page's address."""
    batch_id = uuid4()
    for row, record_id in enumerate(record_ids, 1):
        ToolCall.objects.filter(pk=record_id).update(batch_id=batch_id, batch_row=row)
    return f"batch-{batch_id}/"


def jobs(asker, names, tool="jobs.refund"):
    return [ask(asker, tool, {"name": name, "amount": 500}) for name in names]


def rename(asker, note, text):
    input = {"params": {"id": note.pk}, "body": {"text": text}}
    return asker.api.post("/tools/run/notes.partial_update/", input).json()["recordId"]


def press(browser, shown, untick=(), **pressed):
    """Send a page's form as a browser would."""
    fields = {"choices": unescape(re.search(r'name="choices" value="([^"]*)"', shown.text)[1])}
    fields["shown"] = re.findall(r'name="shown" value="([^"]*)"', shown.text)
    ticked = re.findall(r'name="tick" value="([^"]*)"[^>]* checked', shown.text)
    fields["tick"] = [id for id in ticked if id not in untick]
    return browser.submit(shown.wsgi_request.path, **fields, **pressed)


def words(response):
    return " ".join(strip_tags(response.text).split())


def states(record_ids):
    return [ToolCall.objects.get(pk=each).state for each in record_ids]


def test_ticks_outlast_pages_and_searches_and_one_answer_covers_them(alice, manager, place, settings):
    settings.DATA_UPLOAD_MAX_NUMBER_FIELDS = 8  # Enough for one page's boxes, and not for every call's.
    ids = jobs(alice, ["ash", "birch", "cedar", "Élm", "fir"])
    url = place + together(*ids)

    second = press(manager, manager.get(url), untick=[ids[0]], page=2)
    assert "hidden by a search: 2 ticked, 1 not ticked" in words(second)
    found = press(manager, second, q="éLM", tick_all="no")
    assert "hidden by a search: 3 ticked, 1 not ticked" in words(found)
    assert effects() == []
    assert press(manager, found, answer="approve", note="Fine").url == url

    assert effects() == ["birch", "cedar", "fir"]
    assert states(ids) == ["declined", "done", "done", "declined", "done"]
    assert set(ToolCall.objects.values_list("answered_by__username", "note")) == {("manager", "Fine")}
    assert "Done: 3 Declined: 2" in words(manager.get(url))
    again = press(manager, found, answer="approve")
    assert (again.status_code, len(effects())) == (409, 3)


def test_the_summary_begins_with_what_is_asked_again_and_what_failed(alice):
    notes = [Note.objects.create(owner=alice, text=text) for text in ("fine", "gone", "moved")]
    ids = [rename(alice, note, "new") for note in notes]
    browser, url = Visitor(alice), PAGES + together(*ids)
    shown = browser.get(url)
    notes[1].delete()
    Note.objects.filter(text="moved").update(text="moved again")

    press(browser, shown, answer="approve")

    summary = browser.get(url)
    assert states(ids) == ["done", "failed", "needs-approval"]
    assert [(line.call.id, line.is_asked_again) for line in summary.context["lines"]] == [
        (ids[2], True),
        (ids[1], False),
    ]
    assert "Old moved again → New new" in words(summary)
    press(browser, summary, answer="approve")
    assert list(Note.objects.values_list("text", flat=True)) == ["new", "new"]


def test_an_approver_neither_reads_nor_finds_what_only_the_asker_may(alice, bob, manager, place):
    ids = [rename(alice, Note.objects.create(owner=alice, text="Resignation"), text) for text in "xy"]
    kept = [{"row": 7, "message": "Salary is too high."}, {"note": "Salary is in €."}]
    ToolCall.objects.filter(pk=ids[0]).update(batch_refused=kept)
    page = together(*ids)

    assert not re.search("Resignation|Salary", manager.get(place + page).text)
    assert manager.get(place + page, {"q": "resignation"}).context["lines"] == []
    own = Visitor(alice).get(PAGES + page, {"q": "resignation"})
    assert (len(own.context["lines"]), "Row 7: Salary is too high." in words(own)) == (2, True)
    assert "Salary is in €." in words(own)
    bob.is_staff = True
    bob.save()
    assert Visitor(bob).get(place + page).status_code == 404


def test_the_asker_can_withdraw_but_not_approve_what_needs_someone_else(alice):
    ids = jobs(alice, "ab")
    browser, url = Visitor(alice), PAGES + together(*ids)
    assert 'value="approve"' not in browser.get(url).text

    forged = json.dumps(dict.fromkeys(ids, (True, "")))
    assert browser.submit(url, answer="approve", choices=forged).status_code == 403
    assert browser.submit(url, answer="withdraw").status_code == 302
    assert (states(ids), effects()) == (["declined"] * 2, [])


@pytest.mark.parametrize(
    "choices",
    ["", "{", "[1]", '[true, "x"]', '{"a": 1}', '{"a": [false, ""]}', "[" * 100_000, "1" * 5000],
    ids=lambda choices: choices[:20],
)
def test_a_yes_with_damaged_or_no_ticks_changes_nothing(alice, manager, choices):
    ids = jobs(alice, "ab")
    assert manager.submit(PAGES + together(*ids), answer="approve", choices=choices).status_code == 400
    assert states(ids) == ["needs-approval"] * 2


def test_the_page_follows_calls_that_wait_their_turn_and_stops_them(alice, manager, place, monkeypatch):
    monkeypatch.setattr("kizuna_tools.calls.queues.start", lambda *arguments: None)
    ids = jobs(alice, "ab")
    url = place + together(*ids)
    asked = manager.get(url)
    press(manager, asked, answer="approve")

    waiting = manager.get(url)
    assert (waiting["Refresh"], "0 of 2 finished" in words(waiting)) == ("2", True)
    assert "Nothing is waiting for your answer" in Visitor(alice).get(PAGES).text
    assert press(manager, asked, untick=ids[:1], answer="approve").status_code == 409
    assert states(ids) == ["approved"] * 2
    manager.submit(url, answer="stop")
    assert (states(ids), "Refresh" in manager.get(url), effects()) == (["declined"] * 2, False, [])


def test_a_queue_has_one_entry_for_a_batch_and_leads_from_it_to_the_next(alice, manager, place):
    ids, (alone,) = jobs(alice, "abc"), jobs(alice, "d")
    page, _lone_batch = together(*ids), together(alone)

    listed = manager.get(place).text
    assert ("(and 2 more calls)" in listed, page in listed, f"{alone}/" in listed) == (True, True, True)
    assert not any(f"{each}/" in listed for each in ids)
    assert f"{alone}/" in manager.get(place + page).context["next_url"]
    assert manager.get(f"{place}{alone}/", follow=True).context["next_url"].endswith(page)
    assert manager.get(f"{place}{ids[1]}/", follow=True).context["batch_url"].endswith(page)


def test_a_long_batch_does_not_push_earlier_calls_off_the_list(alice, monkeypatch):
    monkeypatch.setattr("kizuna_tools.calls.lists.rows_to_reach", lambda *arguments: 2)
    earlier, *ids = jobs(alice, "abcd", "jobs.gated")
    together(*ids)
    ToolCall.objects.update(state="done", waiting=False, expires_at=None)
    assert [row.id for row in Visitor(alice).get(PAGES).context["rows"]] == [ids[0], earlier]


def test_in_admin_an_entry_selects_its_whole_batch_and_a_search_finds_single_calls(alice, manager):
    ids = jobs(alice, ["ash", "birch", "cedar"])
    together(*ids)
    assert f"{ids[1]}/change/" in manager.get(QUEUE, {"q": "birch"}).text

    (entry,) = re.findall(r'name="_selected_action" value="([^"]*)"', manager.get(QUEUE).text)
    asked = manager.submit(QUEUE, action="decline", _selected_action=entry, index=0)
    selected = re.findall(r'name="_selected_action" value="([^"]*)"', asked.text)
    manager.submit(QUEUE, action="decline", _selected_action=selected, confirm="yes")

    assert (asked.context["title"], states(ids)) == ("Decline 3 calls?", ["declined"] * 3)


def test_approving_reads_no_card_that_was_not_shown_and_the_queue_keeps_the_approvers_own(
    alice, manager, monkeypatch
):
    ids = [rename(alice, Note.objects.create(owner=alice, text=text), "new") for text in "abcde"]
    shown, started = manager.get(PAGES + together(*ids)), []
    monkeypatch.setattr(queues, "start", lambda *arguments: started.append(arguments))
    kept = ToolCall.objects.filter(answered_preview__isnull=False)

    press(manager, shown, answer="approve")
    assert (states(ids), kept.count()) == (["approved"] * 5, 2)
    queues.run(*started[0])
    assert (states(ids), kept.count()) == (["done"] * 5, 5)
    assert not any(record.answered_preview["subject"] for record in kept.all())  # Only Alice may read them.
