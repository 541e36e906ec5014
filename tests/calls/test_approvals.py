import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import transaction
from django.utils import timezone
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient
from rest_framework.throttling import BaseThrottle

from kizuna_tools import Refusal, signals
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool, decline
from tests.project import views
from tests.project.models import Note
from tests.support.calls import answer, ask, effects, run


@pytest.fixture
def deputy(person):
    return person("deputy", permissions=["kizuna_tools.answer_toolcall"])


def test_a_yes_runs_the_call_once_as_the_person(alice):
    waiting = run(alice.api, "notes_create", {"text": "Friday"}).json()
    assert (waiting["state"], waiting["confirm"]) == ("needs-approval", "Save “Friday”?")
    assert not Note.objects.exists()
    first, second = answer(alice, waiting["recordId"]), answer(alice, waiting["recordId"], False)
    assert (first.status_code, first.json()["state"], first.json()["status"]) == (200, "done", 201)
    assert (second.status_code, second.json()["state"], second.json()["body"]) == (
        409,
        "done",
        first.json()["body"],
    )
    assert Note.objects.get().owner == alice
    assert ToolCall.objects.get().sealed == ""


def test_a_no_runs_nothing_and_the_model_reads_the_note(alice):
    waiting = call_tool("jobs.gated", user=alice)
    assert decline(waiting).content == "Declined, so nothing ran."
    noted = decline(call_tool("jobs.gated", user=alice), note="Not today")
    assert (noted.state, noted.is_error) == ("declined", True)
    assert noted.content == "Declined, so nothing ran. The person’s note: Not today"
    assert answer(alice, waiting.record_id).status_code == 409
    assert effects() == []


def test_a_call_that_is_bound_to_fail_is_not_put_to_the_person(alice, bob, person):
    theirs = Note.objects.create(owner=bob, text="theirs")
    invalid = call_tool("notes.create", {"body": {"text": ""}}, user=alice)
    assert (invalid.status, invalid.body) == (400, {"text": ["This field may not be blank."]})
    assert call_tool("notes.destroy", {"params": {"id": theirs.pk}}, user=alice).status == 404
    assert call_tool("jobs.gated", user=person("banned", last_name="Banned")).status == 403
    assert not ToolCall.objects.exists()


def test_checking_spends_no_throttle(alice, monkeypatch):
    spent = []

    class Counting(BaseThrottle):
        def allow_request(self, request, view):
            return not spent.append(1)

    monkeypatch.setattr(views.JobViewSet, "throttle_classes", [Counting])
    record_id = ask(alice)
    assert spent == []
    answer(alice, record_id)
    assert spent == [1]


def test_an_anonymous_call_that_would_wait_is_refused(db):
    result = call_tool("open.gated")
    assert (result.status, ToolCall.objects.count()) == (403, 0)
    assert "signed-in" in result.body["detail"]


def test_a_view_that_authenticates_nobody_can_wait_for_a_signed_in_person(alice):
    assert answer(alice, ask(alice, "open.gated")).json()["state"] == "done"


@pytest.mark.parametrize(
    ("body", "state"),
    [({"amount": 100}, "done"), ({"amount": "100.01"}, "needs-approval"), ({"name": "x"}, "needs-approval")],
    ids=["under the rule", "over the rule", "the rule raises"],
)
def test_a_rule_decides_on_the_input(alice, body, state):
    assert run(alice.api, "jobs.refund", body).json()["state"] == state


def test_the_person_sees_names_labels_and_old_values(alice):
    note = Note.objects.create(owner=alice, text="Milk")
    params = {"params": {"id": note.pk}}
    update = call_tool(
        "notes.partial_update", {**params, "body": {"text": "Tea", "pinned": True}}, user=alice
    )
    assert update.shown.preview.to_json()["fields"] == [
        {"label": "Text", "value": "Tea", "old": "Milk"},
        {"label": "Pinned", "value": "Yes", "old": "No"},
    ]
    delete = call_tool("notes.destroy", params, user=alice).shown
    assert (delete.preview.subject, delete.preview.fields) == ("Milk", ())
    assert "“Milk”" in delete.confirm


def test_an_edit_is_checked_anew_and_both_versions_are_kept(alice):
    waiting = call_tool("notes.create", {"body": {"text": "Friday"}}, user=alice)
    for bad in ({"body": {"text": ""}}, {"body": {"txet": "x"}}, ["x"]):
        assert answer(alice, waiting.record_id, input=bad).status_code == 400
    result = approve(waiting, input={"body": {"text": "Monday"}})
    record = ToolCall.objects.get()
    assert (record.input, record.edited_input) == ({"body": {"text": "Friday"}}, {"body": {"text": "Monday"}})
    assert (Note.objects.get().text, record.confirm) == ("Monday", "Save “Monday”?")
    assert json.loads(result.content)["editedInput"] == {"body": {"text": "Monday"}}
    assert result.call.input == {"body": {"text": "Friday"}}


def test_to_a_stranger_the_row_does_not_exist(alice, bob):
    record_id = ask(alice)
    for id in (record_id, uuid4(), "nonsense"):
        assert bob.api.get(f"/tools/calls/{id}/").status_code == 404
        assert answer(bob, id).status_code == 404
    assert bob.api.get("/tools/calls/").json()["results"] == []
    assert effects() == []


def test_a_deputy_answers_unedited_and_does_not_see_the_body(alice, deputy):
    record_id = ask(alice)
    assert answer(deputy, record_id, input={"body": {"name": "other"}}).status_code == 403
    done = answer(deputy, record_id).json()
    assert (done["state"], done["body"]) == ("done", None)
    assert deputy.api.get("/tools/calls/").json()["results"][0]["body"] is None
    body = alice.api.get(f"/tools/calls/{record_id}/").json()["body"]
    assert body == {"ran": "job", "as": "alice", "approvedBy": "deputy"}


def test_approved_by_is_not_set_by_ones_own_yes(alice):
    assert answer(alice, ask(alice)).json()["body"]["approvedBy"] is None


def test_with_approvers_only_they_approve_and_nobody_edits(person, manager, deputy):
    asker = person("asker", permissions=["project.change_effect"], is_superuser=True)
    record_id = ask(asker, "jobs.refund", {"amount": 500})
    assert answer(asker, record_id).status_code == 403
    assert answer(deputy, record_id).status_code == 404
    assert answer(manager, record_id, input={"body": {"amount": 900}}).status_code == 403
    assert [row["recordId"] for row in manager.api.get("/tools/calls/").json()["results"]] == [record_id]
    assert effects() == []
    assert answer(manager, record_id).json()["status"] == 200
    assert asker.api.post("/api/jobs/refund/", {"amount": 500}).status_code == 403


def test_the_asker_may_withdraw_what_they_may_not_approve(alice, manager):
    record_id = ask(alice, "jobs.refund", {"amount": 500})
    assert answer(alice, record_id, False).json()["state"] == "declined"
    assert answer(manager, record_id).status_code == 409


def test_an_approvers_rule_keeps_tenants_apart(person):
    record_id = ask(person("member", first_name="red"), "jobs.team")
    outsider = person("blue-boss", first_name="blue", is_staff=True, is_superuser=True)
    insider = person("red-boss", first_name="red", is_staff=True)
    assert answer(outsider, record_id).status_code == 404
    assert [len(who.api.get("/tools/calls/").json()["results"]) for who in (outsider, insider)] == [0, 1]
    assert answer(insider, record_id).json()["state"] == "done"


def test_a_tool_cannot_answer_a_call(alice):
    record_id = ask(alice)
    assert call_tool("jobs.self_approve", {"body": {"name": record_id}}, user=alice).is_error
    assert (ToolCall.objects.get(pk=record_id).state, effects()) == ("needs-approval", [])


def test_an_expired_call_cannot_be_approved_though_nothing_swept_it(alice):
    record_id = ask(alice)
    ToolCall.objects.update(expires_at=timezone.now())
    late = answer(alice, record_id)
    assert (late.status_code, late.json()["state"], effects()) == (409, "expired", [])
    assert ToolCall.objects.get().sealed == ""


def test_expires_in_sets_the_deadline(alice):
    call_tool("notes.destroy", {"params": {"id": Note.objects.create(owner=alice).pk}}, user=alice)
    ask(alice)
    waits = [r.expires_at - r.updated_at for r in ToolCall.objects.order_by("created_at")]
    assert waits == [timedelta(seconds=60), timedelta(days=1)]


def test_a_permission_removed_while_waiting_stops_the_call(alice, deputy):
    record_id = ask(alice)
    alice.last_name = "Banned"
    alice.save()
    failed = answer(deputy, record_id).json()
    assert (failed["state"], failed["status"], effects()) == ("failed", 403, [])


def test_stale_credentials_hold_the_call_until_the_asker_brings_fresh_ones(alice, manager):
    record_id = ask(alice, "jobs.refund", {"amount": 500})
    Token.objects.filter(user=alice).delete()
    held = answer(manager, record_id)
    assert (held.status_code, held.json()["state"], effects()) == (202, "approved", [])
    assert answer(manager, record_id).status_code == 409
    alice.api = APIClient()
    alice.api.force_login(alice)
    assert answer(alice, record_id, input={"body": {"amount": 900}}).status_code == 403
    assert answer(alice, record_id).json()["body"]["approvedBy"] == "manager"


def test_credentials_that_now_belong_to_someone_else_run_nothing(alice, bob, deputy):
    record_id = ask(alice)
    Token.objects.filter(user=bob).delete()
    Token.objects.filter(user=alice).update(user=bob)
    assert (answer(deputy, record_id).json()["state"], effects()) == ("approved", [])


@pytest.mark.parametrize("name", ["jobs.gated", "open.gated"])
@pytest.mark.parametrize(("gone", "state"), [("deactivated", "approved"), ("deleted", "declined")])
def test_nothing_runs_for_a_person_who_is_gone(alice, deputy, name, gone, state):
    record_id = ask(alice, name)
    alice.is_active = False
    alice.save() if gone == "deactivated" else alice.delete()
    assert (answer(deputy, record_id).json()["state"], effects()) == (state, [])


def test_a_claim_inside_a_transaction_is_an_error(alice):
    waiting = call_tool("jobs.gated", user=alice)
    with pytest.raises(RuntimeError, match="durable"), transaction.atomic():
        approve(waiting)
    assert (ToolCall.objects.get().state, effects()) == ("needs-approval", [])


def test_rotating_the_secret_key_with_a_fallback_loses_nothing(alice, settings):
    kept, lost = ask(alice), ask(alice)
    settings.SECRET_KEY, settings.SECRET_KEY_FALLBACKS = "new-" + "n" * 50, [settings.SECRET_KEY]
    assert answer(alice, kept).json()["state"] == "done"
    settings.SECRET_KEY_FALLBACKS = []
    assert "secret key changed" in answer(alice, lost).json()["body"]["detail"]
    assert effects() == ["job"]


def test_sealed_credentials_cannot_be_moved_to_another_row(alice, bob):
    ask(alice)
    record_id = ask(bob)
    ToolCall.objects.filter(user=bob).update(sealed=ToolCall.objects.get(user=alice).sealed)
    assert (answer(bob, record_id).json()["state"], effects()) == ("failed", [])


def test_text_that_a_database_would_refuse_is_stored(alice):
    body = {"name": "nul \0", "password": "sample"}
    record_id = ask(alice, "jobs.secret", body)
    assert alice.api.get(f"/tools/calls/{record_id}/").json()["input"]["body"]["name"] == "nul \0"
    odd = call_tool("jobs.plain", {"body": {"name": "lone \ud800"}}, user=alice)
    assert (odd.status, "surrogate" in odd.content) == (400, True)


def test_signals_tell_each_step_once_and_cannot_break_it(alice, django_capture_on_commit_callbacks):
    heard = []

    def hear(signal, record, **kwargs):
        heard.append((signal, str(record.pk)))
        raise RuntimeError("the mail server is down")

    every = [signals.call_waiting, signals.call_answered, signals.call_ended]
    for signal in every:
        signal.connect(hear)
    try:
        with django_capture_on_commit_callbacks(execute=True):
            record_id = ask(alice)
            assert answer(alice, record_id).json()["state"] == "done"
            answer(alice, record_id)
    finally:
        for signal in every:
            signal.disconnect(hear)
    assert heard == [(signal, record_id) for signal in every]


def test_the_test_helpers_refuse_what_a_route_would(alice, bob):
    with pytest.raises(Refusal, match="No such call"):
        approve(call_tool("jobs.gated", user=alice), user=bob)
    with pytest.raises(AssertionError, match="not waiting"):
        approve(call_tool("notes.list", user=alice))
