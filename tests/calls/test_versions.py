"""A yes covers what was shown."""

from contextlib import suppress
from types import SimpleNamespace

import pytest
from rest_framework.test import APIClient

from kizuna_tools import Refusal, testing, tool_context
from tests.project.models import Note
from tests.support.calls import answer, detail, history, stream
from tests.support.forms import ADMIN, Visitor

pytestmark = pytest.mark.usefixtures("lifecycle_site")


@pytest.fixture
def note(alice):
    return Note.objects.create(owner=alice, text="Milk")


def ask_about(person, name, note, **body):
    input = {"params": {"id": note.pk}, **({"body": body} if body else {})}
    return person.api.post(f"/tools/run/{name}/", input).json()


def rename(note, text):
    Note.objects.filter(pk=note.pk).update(text=text)


def test_a_stale_yes_runs_nothing_and_gets_the_question_as_it_is_now(alice, note):
    shown = ask_about(alice, "notes.destroy", note)
    rename(note, "The will")
    stale = answer(alice, shown["recordId"], version=shown["version"])
    again = stale.json()
    assert (stale.status_code, again["state"], Note.objects.count()) == (409, "needs-approval", 1)
    assert "The will" in again["confirm"]
    assert "changed" in again["detail"]
    assert answer(alice, shown["recordId"], version=shown["version"]).status_code == 409
    assert answer(alice, shown["recordId"], version=again["version"]).json()["status"] == 204
    assert [event for event, _ in history(alice, shown["recordId"])] == [
        "asked",
        "changed",
        "approved",
        "ran",
    ]


def test_opening_a_call_shows_what_is_true_now(alice, note):
    first, second = (ask_about(alice, "notes.partial_update", note, text=text) for text in ("Tea", "Jam"))
    answer(alice, first["recordId"], version=first["version"])
    opened = detail(alice, second["recordId"])
    assert [(line["old"], line["value"]) for line in opened["preview"]["fields"]] == [("Tea", "Jam")]
    assert answer(alice, second["recordId"], version=second["version"]).status_code == 409
    assert answer(alice, second["recordId"], version=opened["version"]).status_code == 200


def test_a_change_to_what_the_card_does_not_show_asks_nothing(alice, note):
    shown = ask_about(alice, "notes.partial_update", note, text="Tea")
    Note.objects.update(pinned=True)
    assert answer(alice, shown["recordId"], version=shown["version"]).json()["state"] == "done"


def test_a_no_is_taken_whatever_has_changed(alice, note):
    shown = ask_about(alice, "notes.destroy", note)
    rename(note, "The will")
    assert answer(alice, shown["recordId"], False, version="stale").json()["state"] == "declined"


def yes_to_the_api(person, call):
    return answer(person, call["recordId"])


def yes_on_a_stream(person, call):
    return stream(person, answer={"call": call, "approved": True})


def yes_on_the_page(person, call):
    return Visitor(person).submit(f"/tools/approvals/{call['recordId']}/", answer="approve")


def yes_in_python(person, call):
    with suppress(Refusal):
        testing.approve(SimpleNamespace(record_id=call["recordId"]), user=person)


@pytest.mark.parametrize("say_yes", [yes_to_the_api, yes_on_a_stream, yes_on_the_page, yes_in_python])
def test_a_yes_with_no_version_is_asked_again_after_each_change(alice, note, say_yes):
    call = ask_about(alice, "notes.destroy", note)
    for text in ("The will", "The deeds"):
        rename(note, text)
        say_yes(alice, call)
        assert Note.objects.exists()
    say_yes(alice, call)
    assert not Note.objects.exists()


def test_a_yes_with_no_version_covers_the_card_that_this_person_opened(alice, manager, note):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    rename(note, "The will")
    detail(manager, record_id)
    assert answer(manager, record_id).json()["state"] == "done"
    assert [event for event, _ in history(alice, record_id)] == ["asked", "approved", "ran"]


def test_a_card_that_was_opened_is_not_covered_once_its_object_has_changed_back(alice, manager, note):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    rename(note, "The will")
    detail(manager, record_id)
    rename(note, "Milk")
    assert answer(manager, record_id).status_code == 409


@pytest.mark.parametrize("other_does", [detail, answer])
def test_what_somebody_else_was_shown_does_not_move_what_a_yes_covers(alice, person, note, other_does):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    for answerer, other in ((alice, deputy), (deputy, alice)):
        record_id = ask_about(alice, "notes.destroy", note)["recordId"]
        rename(note, f"The will of {other}")
        other_does(other, record_id)
        assert (answer(answerer, record_id).status_code, Note.objects.count()) == (409, 1)


@pytest.mark.parametrize("opened", ["before", "after"])
def test_an_approver_in_admin_who_cannot_read_the_object_is_asked_again(alice, person, note, opened):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"], is_staff=True)
    record_id = ask_about(alice, "notes.destroy", note)["recordId"]
    browser, url = Visitor(deputy), f"{ADMIN}approval/{record_id}/change/"

    def approve(page):
        return browser.submit(url, answer="approve", version=page.context["call"].version)

    page = browser.get(url)
    rename(note, "The will")
    page = browser.get(url) if opened == "after" else page
    assert "Details are withheld" in page.text
    again = approve(page)
    assert (again.status_code, Note.objects.count()) == (409, 1)
    assert [event for event, _ in history(alice, record_id)] == ["asked", "changed"]
    assert (approve(again).status_code, Note.objects.count()) == (302, 0)


def test_a_call_whose_object_was_deleted_says_that_it_is_gone(alice, manager, note):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    note.delete()
    for reader in (manager, alice):
        assert "is gone" in detail(reader, record_id)["preview"]["fields"][0]["value"]
    assert "Milk" in detail(alice, record_id)["confirm"]
    ended = answer(manager, record_id).json()
    assert (ended["state"], ended["status"]) == ("failed", 404)
    assert "is gone" in ended["body"]["detail"]


@pytest.mark.parametrize("sends_version", [False, True])
def test_a_yes_runs_after_the_secret_key_was_rotated(alice, note, settings, sends_version):
    shown = ask_about(alice, "notes.destroy", note)
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "sample-new-key", [settings.SECRET_KEY]
    assert detail(alice, shown["recordId"])["version"] == shown["version"]
    version = shown["version"] if sends_version else None
    assert answer(alice, shown["recordId"], version=version).json()["state"] == "done"


def test_a_stream_shows_the_question_again(alice, note):
    shown = ask_about(alice, "notes.destroy", note)
    rename(note, "The will")
    said = {"call": shown, "approved": True, "version": shown["version"]}
    again = stream(alice, answer=said)[0].data
    assert (again["needsApproval"], again["preview"]["subject"]) == (True, "The will")
    assert stream(alice, answer={**said, "version": again["version"]})[1].name == "tool_result"


@pytest.mark.parametrize("seen_in", ["detail", "list"])
def test_an_approver_is_asked_again_too(alice, manager, note, seen_in):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    listed = manager.api.get("/tools/calls/").json()["results"][0]
    shown = detail(manager, record_id) if seen_in == "detail" else listed
    rename(note, "The will")
    again = answer(manager, record_id, version=shown["version"]).json()
    assert (again["state"], again["preview"]["subject"]) == ("needs-approval", "The will")
    assert answer(manager, record_id, version=again["version"]).json()["state"] == "done"


def test_an_approver_who_opens_the_call_after_a_change_is_asked_only_once(alice, manager, note):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    rename(note, "The will")
    assert answer(manager, record_id, version=detail(manager, record_id)["version"]).json()["state"] == "done"


def test_an_approver_who_may_not_read_the_object_is_never_told_its_name(alice, person, note):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    record_id = ask_about(alice, "notes.partial_update", note, text="Tea")["recordId"]
    opened = deputy.api.get(f"/tools/calls/{record_id}/")
    seen = [deputy.api.get("/tools/calls/"), opened, answer(deputy, record_id, version="stale")]
    seen += [answer(deputy, record_id, version=opened.json()["version"]), answer(deputy, record_id)]
    assert [response.status_code for response in seen] == [200, 200, 409, 200, 409]
    assert not any(b"Milk" in response.content for response in seen)


@pytest.mark.parametrize(("text", "state"), [("Milk", "done"), ("The will", "needs-approval")])
def test_a_yes_that_has_to_wait_for_credentials_covers_no_later_change(alice, manager, note, text, state):
    record_id = ask_about(alice, "board.destroy", note)["recordId"]
    alice.auth_token.delete()
    held = answer(manager, record_id)
    assert held.json()["state"] == "approved"
    rename(note, text)
    alice.api = APIClient()
    alice.api.force_login(alice)
    assert answer(alice, record_id).json()["state"] == state
    if state == "needs-approval":
        assert answer(alice, record_id).status_code == 403
        assert answer(manager, record_id, version=detail(manager, record_id)["version"]).status_code == 200
    assert not Note.objects.exists()


REQUESTS = []


def counting(get_response):
    def count(request):
        REQUESTS.append((request.method, tool_context(request).is_check))
        return get_response(request)

    return count


def test_an_update_takes_two_requests_for_its_card_and_one_to_confirm_it(alice, note, settings):
    input = {"params": {"id": note.pk}, "body": {"text": "Tea"}}
    testing.call_tool("notes.partial_update", input, user=alice)  # learns the schemas
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.counting"]
    REQUESTS.clear()
    assert testing.approve(testing.call_tool("notes.partial_update", input, user=alice)).status == 200
    assert REQUESTS == [("PATCH", True), ("GET", True), ("PATCH", True), ("PATCH", False)]
