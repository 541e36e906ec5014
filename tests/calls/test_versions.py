"""A yes covers what was shown."""

import pytest
from rest_framework.test import APIClient

from tests.project.models import Note
from tests.support.calls import answer, detail, history, stream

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


def test_an_answer_without_a_version_runs_and_a_no_is_always_taken(alice, note):
    yes, no = (ask_about(alice, "notes.destroy", note) for _ in range(2))
    rename(note, "The will")
    assert answer(alice, no["recordId"], False, version="stale").json()["state"] == "declined"
    assert answer(alice, yes["recordId"]).json()["status"] == 204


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
    held = answer(manager, record_id, version=detail(manager, record_id)["version"])
    assert held.json()["state"] == "approved"
    rename(note, text)
    alice.api = APIClient()
    alice.api.force_login(alice)
    assert answer(alice, record_id).json()["state"] == state
    if state == "needs-approval":
        assert answer(alice, record_id).status_code == 403
        assert answer(manager, record_id, version=detail(manager, record_id)["version"]).status_code == 200
    assert not Note.objects.exists()
