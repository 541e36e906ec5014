"""One answer to many calls, through the Tools API."""

import time
from datetime import timedelta
from uuid import uuid4

import pytest
from django.utils import timezone

from kizuna_tools import signals
from kizuna_tools.calls import queues
from kizuna_tools.calls.retention import sweep
from kizuna_tools.models import Queue, ToolCall
from tests.project.models import Note
from tests.support.calls import answer, ask, detail, effects, history, listed

pytestmark = pytest.mark.usefixtures("lifecycle_site")


def send(person, *answers):
    answers = [{"recordId": each, "approved": True} if isinstance(each, str) else each for each in answers]
    return person.api.post("/tools/calls/answer/", {"answers": answers}, format="json")


def states(response):
    assert response.status_code == 200, response.content
    return [call["state"] for call in response.json()["results"]]


def jobs(person, names):
    return [ask(person, "chores.gated", {"name": name}) for name in names]


def change(person, note, tool="board.partial_update"):
    input = {"params": {"id": note.pk}, "body": {"text": "New"}}
    return person.api.post(f"/tools/run/{tool}/", input, format="json").json()["recordId"]


@pytest.fixture
def notes(alice):
    return [Note.objects.create(owner=alice, text=text) for text in "abc"]


@pytest.fixture
def left_behind(alice, monkeypatch):
    """Three calls whose yes was stored by a process that then died."""
    asked = jobs(alice, "abc")
    with monkeypatch.context() as patch:
        patch.setattr(queues, "run", lambda *arguments: None)
        assert states(send(alice, *asked)) == ["approved"] * 3
    return asked


def lapse():
    Queue.objects.update(lease_until=timezone.now() - timedelta(seconds=1))


def test_the_ticked_calls_run_once_each_in_the_order_asked(alice):
    a, b, c, d = jobs(alice, "abcd")
    answers = c, {"recordId": b, "approved": False, "note": "Not b."}, a, a
    assert (states(send(alice, *answers)), effects()) == (["done", "declined", "done", "done"], ["a", "c"])
    again = send(alice, *answers).json()["results"]
    assert ({call["detail"] for call in again}, effects()) == (
        {"This call has already been answered."},
        ["a", "c"],
    )
    assert history(alice, a) == [("asked", "alice"), ("approved", "alice"), ("ran", "alice")]
    assert (detail(alice, d)["state"], Queue.objects.count()) == ("needs-approval", 0)


def test_a_stale_call_is_asked_again_and_a_failed_one_is_reported_while_the_others_go_on(alice, notes):
    asked = [change(alice, note) for note in notes]
    shown = detail(alice, asked[0])["version"]
    Note.objects.filter(pk=notes[0].pk).update(text="Changed")
    notes[1].delete()
    response = send(alice, {"recordId": asked[0], "approved": True, "version": shown}, *asked[1:])
    assert states(response) == ["needs-approval", "failed", "done"]
    stale = response.json()["results"][0]
    assert (stale["preview"]["fields"][0]["old"], "changed" in stale["detail"]) == ("Changed", True)
    assert states(send(alice, {"recordId": asked[0], "approved": True, "version": shown})) == [
        "needs-approval"
    ]
    assert states(send(alice, {"recordId": asked[0], "approved": True, "version": stale["version"]})) == [
        "done"
    ]


def test_a_call_is_stale_once_an_earlier_one_has_changed_what_its_card_shows(alice, notes):
    assert states(send(alice, change(alice, notes[0]), change(alice, notes[0]))) == ["done", "needs-approval"]


def test_an_edited_input_is_what_runs(alice):
    a, b = jobs(alice, "ab")
    send(alice, {"recordId": a, "approved": True, "input": {"body": {"name": "edited"}}}, b)
    assert effects() == ["edited", "b"]


def test_an_approver_answers_many_and_reads_no_outcome(alice, manager, notes):
    asked = [change(alice, note, "board.update") for note in notes]
    assert send(alice, *asked).status_code == 403
    response = send(manager, *asked)
    assert (states(response), {call["body"] for call in response.json()["results"]}) == (["done"] * 3, {None})
    assert history(alice, asked[0]) == [("asked", "alice"), ("approved", "manager"), ("ran", "alice")]


def test_one_answer_that_cannot_be_given_stops_them_all_and_is_named(alice, bob):
    [mine], [theirs] = jobs(alice, "a"), jobs(bob, "b")
    for other, status in [
        ({"recordId": theirs, "approved": True}, 404),
        ({"recordId": "nonsense", "approved": True}, 404),
        ({"recordId": mine, "approved": False}, 400),
    ]:
        response = send(alice, mine, other)
        assert (response.status_code, response.json()["recordId"]) == (status, other["recordId"])
    for malformed in ([], [{"recordId": mine}], [mine] * 1001, [7]):
        assert send(alice, *malformed).status_code == 400
    assert (effects(), detail(alice, mine)["state"]) == ([], "needs-approval")


def test_a_batch_is_listed_for_those_who_may_see_it(alice, bob):
    *together, _other = jobs(alice, "abc")
    ToolCall.objects.filter(pk__in=together).update(batch_id=(batch := uuid4()))
    assert listed(alice, f"/tools/calls/?batch={batch}") == together[::-1]
    assert listed(bob, f"/tools/calls/?batch={batch}") == listed(alice, "/tools/calls/?batch=x") == []
    assert detail(alice, together[0])["batchId"] == str(batch)


def test_a_call_that_waits_its_turn_takes_a_no_but_no_second_yes(alice, left_behind):
    a, b, _c = left_behind
    assert (detail(alice, a)["queued"], answer(alice, a).status_code) == (True, 409)
    assert (states(send(alice, {"recordId": b, "approved": False})), effects()) == (["declined"], [])
    lapse()
    sweep()
    assert effects() == ["a", "c"]


@pytest.mark.parametrize("path", ["/tools/calls/", "/tools/calls/{}/"])
def test_a_reader_carries_on_a_queue_that_nobody_runs(alice, left_behind, path):
    lapse()
    alice.api.get(path.format(left_behind[0]))
    assert effects() == ["a", "b", "c"]


@pytest.mark.parametrize("is_alive", [True, False])
@pytest.mark.parametrize("look", [lambda person: sweep(), listed], ids=["sweep", "reader"])
def test_a_lease_that_ran_out_in_an_outage_is_left_to_a_holder_that_renews_it(
    alice, left_behind, monkeypatch, look, is_alive
):
    running = ToolCall.objects.filter(pk=left_behind[0])
    running.update(state="running")
    Queue.objects.update(lease=uuid4())
    lapse()

    def meanwhile(seconds):
        if is_alive and seconds > 1:
            Queue.objects.update(lease_until=timezone.now() + timedelta(seconds=10))

    monkeypatch.setattr("time.sleep", meanwhile)
    look(alice)
    assert (running.get().state, effects()) == (("running", []) if is_alive else ("unknown", ["b", "c"]))


def test_a_process_that_has_noticed_an_outage_takes_no_queue_over(left_behind, monkeypatch):
    monkeypatch.setattr("kizuna_tools.runtime.database._away_at", time.monotonic())
    lapse()
    sweep()
    assert effects() == []


def test_nobody_is_told_that_an_approved_call_waits_for_them(alice, django_capture_on_commit_callbacks):
    asked, told = jobs(alice, "ab"), []

    def tell(record, **kwargs):
        told.append(record)

    signals.call_waiting.connect(tell)
    with django_capture_on_commit_callbacks(execute=True):
        send(alice, *asked)
    signals.call_waiting.disconnect(tell)
    assert (told, effects()) == ([], ["a", "b"])
