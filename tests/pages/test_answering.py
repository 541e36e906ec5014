"""One call's page, which admin and the approval pages share."""

from datetime import timedelta

import pytest
from django.contrib.auth import get_user_model
from django.utils import timezone

from kizuna_tools.models import ToolCall
from tests.project.models import Note
from tests.support.calls import answer, ask, effects
from tests.support.forms import ADMIN, Visitor


@pytest.fixture(params=["page", "admin"])
def door(request):
    return request.param


@pytest.fixture
def page(door):
    return (f"{ADMIN}approval/{{}}/change/" if door == "admin" else "/tools/approvals/{}/").format


@pytest.fixture
def visit(door):
    def sign_in(user):
        get_user_model().objects.filter(pk=user.pk).update(is_staff=door == "admin")
        return Visitor(user)

    return sign_in


@pytest.fixture
def manager(person):
    return person("manager", permissions=["project.change_effect"])


def test_a_yes_runs_the_call_once_and_a_second_is_told_so(alice, visit, page, door):
    url, browser = page(ask(alice)), visit(alice)
    assert "If you approve, it runs once, as you." in browser.get(url).text
    assert effects() == []

    assert browser.submit(url, answer="approve").url == url
    again = browser.submit(url, answer="approve")
    assert again.status_code == 409
    assert "You had already answered this call" in again.text
    assert effects() == ["job"]
    assert ToolCall.objects.values_list("state", "answered_through").get() == ("done", door)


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
    assert "Withdraw" in visit(alice).get(page(record_id)).text
    answer(alice, record_id, approved=False)
    late = visit(manager).submit(page(record_id), answer="approve")
    assert (late.status_code, effects()) == (409, [])
    assert "alice answered this call first" in late.text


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
