"""A conversation carries on when its call is settled somewhere else, with nobody following it."""

import threading
from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db import connections
from django.test import Client
from django.urls import reverse
from django.utils import timezone
from rest_framework.authtoken.models import Token

from kizuna_tools.assistant.testing import tool_use
from kizuna_tools.models import ToolCall
from tests.assistant.chat import results, save, write
from tests.project.models import Effect, Note
from tests.support.programs import eventually

pytestmark = pytest.mark.usefixtures("gate")


@pytest.fixture
def manager(person):
    return person("manager", is_staff=True, permissions=["kizuna_tools.answer_toolcall"])


def answer(person, row, **said):
    response = person.api.post(f"/tools/calls/{row['recordId']}/answer/", {"approved": True, **said})
    assert response.status_code in (200, 202), response.content


@pytest.mark.parametrize("page", ["admin:kizuna_tools_approval_change", "kizuna_tools:approval"])
def test_a_managers_yes_in_admin_or_on_the_page_carries_it_on_as_the_asker(chat, model, alice, manager, page):
    model.add(save(), tool_use("memos_list"), "Saved.")
    row = chat.say("Save").rows[0]
    (browser := Client()).force_login(manager)

    assert browser.post(reverse(page, args=[row["recordId"]]), {"answer": "approve"}).status_code == 302

    eventually(lambda: chat.state == "idle")
    events = chat.replay()
    assert (Note.objects.get().owner, events.text) == (alice, "Saved.")
    assert events.rows[1]["output"] == [events.rows[0]["output"]]


def test_a_managers_no_over_the_api_reaches_the_model_with_its_note(chat, model, manager):
    model.add(save(), "Not saved.")

    answer(manager, chat.say("Save").rows[0], approved=False, note="Not this week")

    eventually(lambda: chat.state == "idle")
    assert "Not this week" in results(model.requests[-1])[0]["content"]


def test_sweep_carries_on_a_conversation_whose_card_expired(chat, model):
    model.add(save(), "Too late.")
    chat.say("Save")
    ToolCall.objects.update(expires_at=timezone.now() - timedelta(seconds=1))

    call_command("kizuna_tools", "sweep")

    eventually(lambda: chat.state == "idle")
    assert results(model.requests[-1])[0]["content"].startswith("Expired.")


def test_nothing_carries_on_for_a_person_who_has_signed_out_until_they_retry(chat, model, alice, manager):
    model.add(save(), write(), "Done.")
    row = chat.say("Save").rows[0]
    Token.objects.filter(user=alice).delete()
    chat.api = type(alice.api)(headers={"Authorization": f"Token {Token.objects.create(user=alice)}"})

    answer(manager, row, approved=False)

    eventually(lambda: chat.state == "failed")
    assert (chat.replay().end["code"], len(model.requests), Effect.objects.count()) == ("signed-out", 1, 0)
    assert chat.retry().text == "Done."


def test_a_yes_that_lacks_credentials_waits_for_the_asker_to_answer_again(chat, model, alice, manager):
    model.add(save(), "Saved.")
    row = chat.say("Save").rows[0]
    Token.objects.filter(user=alice).delete()
    chat.api = type(alice.api)(headers={"Authorization": f"Token {Token.objects.create(user=alice)}"})

    answer(manager, row)

    assert (chat.replay()[-2].data.get("approved"), chat.state, Note.objects.count()) == (True, "waiting", 0)
    assert chat.answer(row, approved=True).text == "Saved."


def test_a_call_that_runs_on_after_stop_is_not_repeated_and_its_end_is_shown(chat, model, manager, gate):
    model.add(tool_use("chores_held_approved"), "Right.")
    row = chat.say("Go").rows[0]
    (approving := threading.Thread(target=lambda: (answer(manager, row), connections.close_all()))).start()
    assert gate.entered.acquire(timeout=20)

    chat.stop()
    assert chat.replay().end == {"state": "stopped"}
    chat.say("Something else")
    gate.open.set()
    approving.join()

    assert "do not repeat" in results(model.requests[-1])[0]["content"]
    assert [row["state"] for row in chat.replay().rows] == ["done"]
    assert len(model.requests) == 2
