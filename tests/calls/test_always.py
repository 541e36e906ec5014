"""An "always" holds for one person, one tool and one conversation."""

import pytest

from kizuna_tools.models import ToolCall
from tests.support.calls import answer, ask, call, detail, effects, history, stream

pytestmark = pytest.mark.usefixtures("lifecycle_site")


def make(person, name="chores_routine", thread="one", body=None):
    """The last event of a call in a thread."""
    events = stream(person, f"/threads/{thread}/", steps=[call(name, body or {"name": "job"})])
    return [event for event in events if event.name.startswith("tool_")][-1]


@pytest.fixture
def granted(alice):
    waiting = make(alice).data
    assert waiting["allowAlways"]
    said = {"call": waiting, "approved": True, "always": True, "version": waiting["version"]}
    assert stream(alice, "/threads/one/", answer=said)[1].data["always"]
    return waiting["recordId"]


def test_later_calls_run_unasked_and_are_recorded_as_approved(alice, granted):
    assert (make(alice).name, effects()) == ("tool_result", ["job", "job"])
    entries = detail(alice, ToolCall.objects.exclude(pk=granted).get().pk)["history"]
    assert [(entry["event"], entry["by"], entry["reason"]) for entry in entries] == [
        ("asked", "alice", None),
        ("approved", "alice", "always-allowed"),
        ("ran", "alice", None),
    ]
    first = detail(alice, granted)
    assert (first["always"], first["history"][1]["reason"]) == (True, "always")


def test_it_reaches_no_other_person_tool_or_conversation(alice, bob, granted):
    others = [make(bob), make(alice, "chores_gated"), make(alice, thread="two")]
    assert [event.data.get("needsApproval") for event in others] == [True] * 3


def test_once_it_is_revoked_the_person_is_asked_again(alice, person, granted):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    assert answer(deputy, granted, None, always=False).status_code == 403
    for _ in range(2):
        assert answer(alice, granted, None, always=False).json()["always"] is False
    assert history(alice, granted)[3:] == [("revoked", "alice")]
    assert make(alice).data["needsApproval"]


def test_it_is_refused_where_it_is_not_on_offer(alice, person):
    deputy = person("deputy", permissions=["kizuna_tools.answer_toolcall"])
    not_permitted, offered = make(alice, "chores_gated").data, make(alice).data
    outside_a_thread = ask(alice, "chores.routine")
    assert "allowAlways" not in not_permitted
    for who, record_id in [
        (alice, not_permitted["recordId"]),
        (alice, outside_a_thread),
        (deputy, offered["recordId"]),
    ]:
        assert answer(who, record_id, always=True).status_code == 400
    assert effects() == []


def test_a_plain_yes_grants_nothing(alice):
    answer(alice, make(alice).data["recordId"], always=False)
    assert make(alice).data["needsApproval"]
