"""Retention, and erasing a person."""

from datetime import timedelta
from io import StringIO

from django.apps import apps
from django.core.management import call_command
from django.utils import timezone
from rest_framework.test import APIClient

from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.models import Conversation, ToolList
from kizuna_tools.assistant.testing import ScriptedModel, thinking
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, route, save
from tests.assistant.test_routes import ClaimsAuthentication
from tests.support.programs import eventually


def all_we_store():
    ours = (model for model in apps.get_models() if model._meta.app_label.startswith("kizuna"))
    return str([list(model.objects.values()) for model in ours if model._meta.managed])


def erase(person, *flags):
    call_command("kizuna_tools", "erase", "--user", person.username, *flags, stdout=(printed := StringIO()))
    return printed.getvalue()


def test_erasing_leaves_none_of_a_persons_text_or_files(chat, model, alice, bob, media):
    model.add(["Zebra, yes.", save("zebra one")], save("zebra two"), "Hello Bob.")
    file = {"name": "zebra.txt", "data": "emVicmE="}
    chat.answer(
        chat.say("Zebra", context={"zebra": 1}, params={"id": "zebra"}, attachments=[file]).rows[0],
        approved=True,
    )
    (kept := Chat(bob.api)).say("Hi")

    assert "conversations" in erase(alice)
    assert ("zebra" in all_we_store(), len(media())) == (True, 1)
    erase(alice, "--yes")

    assert ("zebra" in all_we_store().lower(), media()) == (False, [])
    assert (kept.replay().text, ToolList.objects.count()) == ("Hello Bob.", 1)


def test_erasing_finds_the_conversations_of_a_person_who_has_no_account(gate, settings):
    route(settings, helper := Assistant(name="a", authentication_classes=[ClaimsAuthentication]))
    with ScriptedModel("Yes.", "Yes.").standing_in(helper):
        for name, prompt in (("ann", "Zebra"), ("ben", "Okapi")):
            Chat(APIClient(headers={"Authorization": name})).say(prompt)

    call_command("kizuna_tools", "erase", "--user", "ann", "--yes", stdout=StringIO())

    assert ("Zebra" in all_we_store(), "Okapi" in all_we_store()) == (False, True)


def test_erasing_an_approver_takes_their_notes_out_of_other_peoples_chats(chat, model, person):
    manager = person("manager", permissions=["kizuna_tools.answer_toolcall"])
    model.add([save("one"), save("two")], [thinking("Hm."), "One of two."], "Still here.")
    for row, approved in zip(chat.say("Save").rows, (True, False), strict=True):
        said = {"approved": approved, "note": 'Zebra "größer"\nsecond line'}
        manager.api.post(f"/tools/calls/{row['recordId']}/answer/", said)
    eventually(lambda: chat.state == "idle")
    assert "Zebra" in str(model.requests[-1])

    erase(manager, "--yes")

    assert "Zebra" not in all_we_store()
    assert chat.say("Hello?").text == "Still here."


def test_sweep_deletes_conversations_past_their_retention_and_no_calls(chat, model, alice, settings):
    model.add(save())
    chat.say("Save")
    Conversation.objects.update(updated_at=timezone.now() - timedelta(days=31))
    recent = Chat(alice.api)

    call_command("kizuna_tools", "sweep", stdout=StringIO())
    assert Conversation.objects.count() == 2
    settings.KIZUNA_TOOLS = {"CONVERSATION_RETENTION": timedelta(days=30)}
    call_command("kizuna_tools", "sweep", stdout=StringIO())

    assert (str(Conversation.objects.get().pk), ToolCall.objects.get().state) == (recent.id, "declined")
