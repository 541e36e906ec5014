from kizuna_tools.testing import call_tool, press
from tests.support.calls import call, names, run, stream

LAPTOP, PHONE = {"Kizuna-Device": "laptop"}, {"Kizuna-Device": "phone"}


def shown(person, headers=None):
    events = stream(person, headers=headers, steps=[call("jobs.card")])
    assert names(events) == ["tool_call", "tool_action", "delta", "done"]
    return events[1].data


def test_a_press_gives_the_stored_input_once(alice):
    row = shown(alice)
    assert row["card"]["buttons"] == [{"id": "red", "label": "Red", "variant": "primary"}]
    pressed = stream(alice, answer={"call": {**row, "input": {"colour": "blue"}}, "button": "red"})
    assert pressed[1].data["output"] == {"colour": "red"}
    assert stream(alice, answer={"call": row, "approved": False})[0] == pressed[1]


def test_what_is_not_on_the_card_is_refused_and_the_card_stays(alice):
    row = shown(alice)
    for said in ({"button": "blue"}, {"approved": True}, {"output": {"colour": "blue"}}):
        assert stream(alice, answer={"call": row, **said})[0].data["status"] == 400
    assert stream(alice, answer={"call": row, "button": "red", "input": {"x": 1}})[0].data["status"] == 403
    assert (
        stream(alice, answer={"call": row, "button": "red", "cardId": "an earlier one"})[0].name
        == "tool_action"
    )


def test_another_device_may_skip_but_not_press(alice):
    row = shown(alice, LAPTOP)
    [refused] = stream(alice, headers=PHONE, answer={"call": row, "button": "red"})
    assert (refused.data["status"], refused.data["message"]) == (403, "Continue on laptop.")
    skipped, model, _done = stream(alice, headers=PHONE, answer={"call": row, "approved": False})
    assert (skipped.data["state"], "skipped" in model.data["text"]) == ("declined", True)


def test_only_the_person_who_asked_sees_a_card(alice, person):
    deputy = person("deputy", is_superuser=True)
    assert stream(deputy, answer={"call": shown(alice), "button": "red"})[0].data["status"] == 404


def test_outside_a_thread_a_card_is_a_conflict(alice):
    result = run(alice.api, "jobs.card").json()
    assert (result["state"], result["status"], result["recordId"]) == ("failed", 409, None)


def test_the_test_helpers_press_a_button(alice):
    assert press(call_tool("jobs.card", user=alice, in_thread=True), "red").body == {"colour": "red"}
