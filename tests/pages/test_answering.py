"""One call's page, which admin and the approval pages share."""

import csv
import re
from datetime import timedelta
from urllib.parse import urljoin

import pytest
from django.contrib.auth import get_user_model
from django.contrib.sessions.models import Session
from django.utils import timezone
from django.utils.html import strip_tags
from rest_framework.authentication import TokenAuthentication
from rest_framework.authtoken.models import Token

from kizuna_tools.models import ToolCall
from tests.project.models import Note
from tests.project.views import JobViewSet, NoteViewSet
from tests.support.calls import answer, ask, effects
from tests.support.forms import ADMIN, Visitor


@pytest.fixture(params=["page", "admin"])
def entry_point(request):
    return request.param


@pytest.fixture
def page(entry_point):
    return (f"{ADMIN}approval/{{}}/change/" if entry_point == "admin" else "/tools/approvals/{}/").format


@pytest.fixture
def visit(entry_point):
    def sign_in(user):
        get_user_model().objects.filter(pk=user.pk).update(is_staff=entry_point == "admin")
        return Visitor(user)

    return sign_in


@pytest.fixture
def manager(person):
    return person("manager", permissions=["project.change_effect"])


def test_a_yes_runs_the_call_once_and_a_second_is_told_so(alice, visit, page, entry_point):
    url, browser = page(ask(alice)), visit(alice)
    assert "If you approve, it runs once, as you." in browser.get(url).text
    assert effects() == []

    assert browser.submit(url, answer="approve").url == url
    again = browser.submit(url, answer="approve")
    assert again.status_code == 409
    assert "You had already answered this call" in again.text
    assert effects() == ["job"]
    assert ToolCall.objects.values_list("state", "answered_through").get() == ("done", entry_point)


def test_a_no_keeps_its_note(alice, visit, page):
    visit(alice).submit(page(ask(alice)), answer="decline", note="Not\r\nnow")
    assert ToolCall.objects.values_list("state", "note").get() == ("declined", "Not\nnow")
    assert effects() == []


def test_nothing_but_a_post_with_its_token_and_a_choice_answers(alice, visit, page):
    url, browser = page(ask(alice)), visit(alice)
    assert browser.get(url, {"answer": "approve"}).status_code == 200
    assert browser.post(url, {"answer": "approve"}).status_code == 403
    assert browser.submit(url).status_code == 400
    assert browser.submit(url, answer="approve", note="x" * 2001).status_code == 400
    assert (ToolCall.objects.get().state, effects()) == ("needs-approval", [])


def test_an_edit_is_checked_anew_and_both_inputs_are_kept(alice, visit, page):
    url, browser = page(ask(alice, "notes.create", {"text": "Milk"})), visit(alice)
    refused = browser.submit(url, answer="approve", **{"input-0": ""})
    assert (refused.status_code, ToolCall.objects.get().state) == (400, "needs-approval")
    assert "may not be blank" in refused.text

    browser.submit(url, answer="approve", **{"input-0": "Tea"})
    record = ToolCall.objects.get()
    assert (record.input, record.edited_input) == ({"body": {"text": "Milk"}}, {"body": {"text": "Tea"}})
    assert Note.objects.get().text == "Tea"


def test_line_breaks_as_a_browser_sends_them_are_no_edit(alice, visit, page):
    url = page(ask(alice, "notes.create", {"text": "One\ntwo"}))
    visit(alice).submit(url, answer="approve", **{"input-0": "One\r\ntwo"})
    assert (ToolCall.objects.get().edited_input, Note.objects.get().text) == (None, "One\ntwo")


def test_a_secret_is_never_shown_and_survives_an_edit_of_another_field(alice, visit, page):
    url, browser = page(ask(alice, "jobs.secret", {"name": "a", "password": "hunter2"})), visit(alice)
    assert "hunter2" not in browser.get(url).text
    browser.submit(url, answer="approve", **{"input-0": "b", "input-1": ""})
    assert effects() == ["hunter2 None"]
    shown = browser.get(url).text
    assert "hunter2" not in shown
    assert "minted-token" not in shown


def test_an_update_shows_old_and_new_as_text(alice, visit, page):
    note = Note.objects.create(owner=alice, text="<b>old</b>")
    input = {"params": {"id": note.pk}, "body": {"text": "<script>new</script>"}}
    shown = visit(alice).get(
        page(alice.api.post("/tools/run/notes.partial_update/", input).json()["recordId"])
    )
    assert '<del class="kz-text" dir="auto">&lt;b&gt;old&lt;/b&gt;</del>' in shown.text
    assert '<ins class="kz-text" dir="auto">&lt;script&gt;new&lt;/script&gt;</ins>' in shown.text
    assert "<script>new" not in shown.text


def test_an_approver_approves_unedited_and_sees_no_body(alice, manager, visit, page):
    url = page(ask(alice, "jobs.refund", {"name": "refund", "amount": 500}))
    assert visit(alice).submit(url, answer="approve").status_code == 403
    assert effects() == []

    visit(manager).submit(url, answer="approve", **{"input-0": "edited"})
    assert effects() == ["refund"]
    assert "approvedBy" not in visit(manager).get(url).text
    assert "approvedBy" in visit(alice).get(url).text


def test_the_asker_may_withdraw_and_a_late_approver_is_told_who_was_first(alice, manager, visit, page):
    record_id = ask(alice, "jobs.refund", {"amount": 500})
    assert ">Withdraw<" in visit(alice).get(page(record_id)).text
    answer(alice, record_id, approved=False)
    late = visit(manager).submit(page(record_id), answer="approve")
    assert (late.status_code, effects()) == (409, [])
    assert "alice withdrew this call" in late.text


def test_an_overdue_call_cannot_be_approved(alice, visit, page):
    url = page(ask(alice))
    ToolCall.objects.update(expires_at=timezone.now() - timedelta(seconds=1))
    late = visit(alice).submit(url, answer="approve")
    assert (late.status_code, effects()) == (409, [])
    assert "expired before your answer came" in late.text


def test_to_anyone_else_the_call_does_not_exist(alice, bob, visit, page, client):
    url = page(ask(alice))
    assert visit(bob).get(url).status_code == 404
    assert visit(bob).submit(url, answer="approve").status_code == 404
    assert visit(bob).get(page("not-an-id")).status_code == 404
    assert client.get(url).url.startswith("/admin/login/")
    assert effects() == []


def words(response):
    return " ".join(strip_tags(response.text).split())


def version_in(response):
    return re.search(r'name="version" value="(\w+)"', response.text)[1]


@pytest.mark.parametrize("by_another", [False, True])
def test_a_yes_to_what_has_since_changed_asks_again(alice, person, visit, page, by_another, monkeypatch):
    monkeypatch.setattr(NoteViewSet, "get_queryset", lambda self: Note.objects.all())
    note = Note.objects.create(owner=alice, text="Milk")
    url = page(alice.api.post("/tools/run/notes.destroy/", {"params": {"id": note.pk}}).json()["recordId"])
    browser = visit(person("lead", permissions=["kizuna_tools.answer_toolcall"]) if by_another else alice)
    seen = version_in(browser.get(url))
    Note.objects.update(text="Passport number")
    again = browser.submit(url, answer="approve", version=seen, note="Go on")
    assert (again.status_code, Note.objects.count()) == (409, 1)
    for part in ("has changed since it was shown", "Passport number", "Go on"):
        assert part in again.text
    browser.submit(url, answer="approve", version=version_in(again))
    assert not Note.objects.exists()


def test_a_declined_call_says_so_once(alice, visit, page):
    url, browser = page(ask(alice)), visit(alice)
    browser.submit(url, answer="decline")
    assert words(browser.get(url)).count("so nothing ran") == 1
    assert "Declined. Declined" not in words(browser.get(url))


def ask_and_sign_out(person):
    browser = Visitor(person)
    options = {"content_type": "application/json", "headers": {"X-CSRFToken": "c" * 32}}
    call = browser.post("/tools/run/jobs.refund/", {"body": {"amount": 500}}, **options).json()
    browser.logout()
    return call["recordId"]


def test_an_approval_that_is_withdrawn_shows_each_step_with_who_took_it(alice, manager, visit, page):
    url = page(ask_and_sign_out(alice))
    visit(manager).submit(url, answer="approve", note="Fine")
    visit(alice).submit(url, answer="decline", note="=Changed my mind")
    shown = words(visit(manager).get(url))
    assert re.search("Asked by alice.*Approved by manager.*Fine.*Withdrawn by alice", shown)
    assert "Declined" not in shown

    link = re.search(r'href="([^"]*csv)"', visit(manager).get(url).text)[1]
    lines = csv.DictReader(visit(manager).get(urljoin(url, link)).content.decode("utf-8-sig").splitlines())
    assert [(line["event"], line["by"], line["note"]) for line in lines] == [
        ("asked", "alice", ""),
        ("approved", "manager", "Fine"),
        ("withdrawn", "alice", "'=Changed my mind"),
    ]


def test_the_asker_runs_an_approved_call_after_signing_in_again(alice, manager, visit, page):
    url = page(ask_and_sign_out(alice))
    visit(manager).submit(url, answer="approve")
    assert "Run it now" not in visit(manager).get(url).text
    browser = visit(alice)
    assert "Run it now" in browser.get(url).text
    browser.submit(url, answer="approve", version=version_in(browser.get(url)))
    assert effects() == ["job"]


def test_an_approved_call_that_a_session_cannot_run_says_so(alice, manager, visit, page, monkeypatch):
    monkeypatch.setattr(JobViewSet, "authentication_classes", [TokenAuthentication])
    url = page(ask(alice, "jobs.refund", {"amount": 500}))
    Token.objects.filter(user=alice).delete()
    visit(manager).submit(url, answer="approve")
    assert "does not accept a browser’s session" in visit(alice).submit(url, answer="approve").text
    assert (ToolCall.objects.get().state, effects()) == ("approved", [])


def test_an_answer_after_the_session_ended_says_so_and_keeps_its_note(alice, visit, page):
    url, browser = page(ask(alice)), visit(alice)
    Session.objects.all().delete()
    told = browser.submit(url, answer="approve", note="<b>Only once</b>")
    assert (told.status_code, effects()) == (403, [])
    assert "Your answer was not taken" in told.text
    assert "&lt;b&gt;Only once" in told.text
    assert f"/admin/login/?next={url}" in told.text

    browser.login(username="alice", password="sample-password")
    back = browser.get(url).text
    assert "your answer was not taken" in back
    assert "&lt;b&gt;Only once&lt;/b&gt;</textarea>" in back
    assert "not taken" not in browser.get(url).text


def test_only_the_asker_reads_why_a_call_failed(alice, manager, visit, page):
    url = page(ask(alice, "jobs.refund", {"amount": 500}))
    get_user_model().objects.filter(pk=alice.pk).update(last_name="Banned")
    visit(manager).submit(url, answer="approve")
    assert "Status 403: You do not have permission" in words(visit(alice).get(url))
    assert "You do not have permission" not in visit(manager).get(url).text


def test_always_allow_is_given_listed_and_revoked(alice, visit, page, entry_point):
    record_id = ask(alice)
    url, browser = page(record_id), visit(alice)
    assert "Always allow" not in browser.get(url).text
    ToolCall.objects.update(offers_always=True, thread_id="chat")
    browser.submit(url, answer="always")
    assert effects() == ["job"]
    assert [row.id for row in browser.get("/tools/approvals/").context["always"]] == [record_id]
    assert ">Revoke<" in browser.get(url).text
    assert [browser.submit(url, answer="revoke").status_code for _ in range(2)] == [302, 302]
    assert "No longer always allowed by alice" in words(browser.get(url))
    assert browser.get("/tools/approvals/").context["always"] == []


def test_a_queued_call_is_cancelled_from_its_page(alice, visit, page):
    url, browser = page(ask(alice, "jobs.gated_export")), visit(alice)
    ToolCall.objects.update(state="running", waiting=False)
    assert "Cancel this call" in browser.get(url).text
    browser.submit(url, answer="cancel")
    assert (ToolCall.objects.get().reason_code, effects()) == ("cancelled", [])


def test_digits_that_a_float_would_lose_survive_an_edit(alice, visit, page):
    url = page(ask(alice, body={"name": 0}))
    visit(alice).submit(url, answer="approve", **{"input-0": "1.000000000000000000001"})
    assert effects() == ["1.000000000000000000001"]
