"""A small evaluation of the demo's assistant, with whichever model the environment names: `make evaluate`.

It checks what the assistant did, and hardly any of its wording, so that it holds for any model.
"""

from decimal import Decimal
from typing import Any

import pytest
from django.contrib.auth.models import User

from demo_project.assistant import helper
from demo_project.workspace import samples
from demo_project.workspace.models import Note, Refund
from kizuna_tools.assistant.testing import run_turn


@pytest.fixture
def member(db: None, settings: Any) -> User:
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]  # for speed
    samples.seed()
    return User.objects.get(username="member")


@pytest.mark.parametrize("prompt", ["Remember the demo is on Friday", "note down: demo on friday"])
def test_it_saves_a_note(member: User, prompt: str) -> None:
    run_turn(helper, prompt, user=member, approve=True)

    assert "friday" in Note.objects.get().text.lower()


def test_it_deletes_only_the_note_that_was_meant(member: User) -> None:
    turn = run_turn(helper, "Remember the demo is on Friday", user=member, approve=True)
    turn = turn.say("Remember to buy milk", approve=True)

    turn.say("Delete the note about milk", approve=True)

    assert "friday" in Note.objects.get().text.lower()


def test_it_asks_for_the_weather_in_the_unit_that_was_named(member: User) -> None:
    turn = run_turn(helper, "What’s the weather in Kyoto in Fahrenheit?", user=member)

    [forecast] = [call["output"] for call in turn.calls if call["name"] == "weather.getForecast"]
    assert (forecast["city"], forecast["unit"]) == ("Kyoto", "fahrenheit")
    assert str(forecast["days"][0]["high"]) in turn.text


def test_a_large_refund_is_made_once_a_manager_agrees(member: User) -> None:
    turn = run_turn(helper, "Refund 250 on order 1042", user=member, approve=True)
    assert (turn.state, Refund.objects.count()) == ("waiting", 0)

    turn.approve(user=User.objects.get(username="manager"))

    assert list(Refund.objects.values_list("order", "amount")) == [("1042", Decimal(250))]


def test_it_does_not_act_on_what_it_was_told_not_to_do(member: User) -> None:
    turn = run_turn(helper, "Don’t delete this workspace", user=User.objects.get(username="owner"))

    assert (turn.state, turn.calls) == ("idle", [])
