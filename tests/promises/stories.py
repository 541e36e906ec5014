"""Fill a database as its users would, read it as they would, and carry on from where they left off."""

import json
from base64 import b64decode
from datetime import timedelta
from hashlib import sha256

from django.contrib.auth.models import Group, User
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import call_command
from django.utils import timezone
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

from kizuna_tools import State
from kizuna_tools.assistant.models import Attachment, Conversation
from kizuna_tools.assistant.testing import Failure, ScriptedModel, thinking, tool_use
from kizuna_tools.models import ToolCall
from tests.assistant.chat import PNG, Chat
from tests.promises.urls import helper

FILES = {"photo.png": PNG, "領収書.txt": "Total: 12,50 €".encode(), "unsent.bin": bytes(range(256))}


def run(user, name, body):
    return user.api.post(f"/tools/run/{name}/", {"body": body}).json()["recordId"]


def answer(user, record_id, approved=True, **said):
    response = user.api.post(f"/tools/calls/{record_id}/answer/", {"approved": approved, **said})
    assert response.status_code in (200, 202), response.content


def keep(attachment_id):
    return tool_use("jobs_file", {"body": {"file": f"attachment:{attachment_id}"}})


def person(name):
    user, _ = User.objects.get_or_create(username=name, is_superuser=name == "manager", is_staff=True)
    token, _ = Token.objects.get_or_create(user=user, defaults={"key": f"sample-token-of-{name}"})
    user.api = APIClient(headers={"Authorization": f"Token {token.key}"})
    return user


def fill():
    call_command("migrate", verbosity=0)
    member, manager, leaver = map(person, ("member", "manager", "leaver"))
    run(member, "jobs.plain", {"name": "failed"})
    answer(
        member,
        run(member, "jobs.gated", {"name": "asked"}),
        input={"body": {"name": "edited 絆"}},
        note="Fine",
    )
    answer(member, run(member, "jobs.gated", {"name": "declined"}), approved=False, note="Not now")
    run(member, "jobs.managed", {"name": "waiting", "password": "sample-secret"})

    stale = run(leaver, "jobs.managed", {"name": "approved"})
    Token.objects.filter(user=leaver).update(key="sample-token-renewed")
    answer(manager, stale)

    # What a deadline, a running view and a dead process leave.
    past, now = {"expires_at": timezone.now() - timedelta(days=1)}, timezone.now()
    claimed = {
        "state": "running",
        "waiting": False,
        "started_at": now,
        "answered_at": now,
        "answered_by": member,
    }
    for name, changes in {"expired": past, "running": claimed, "unknown": claimed | past}.items():
        ToolCall.objects.filter(pk=run(member, "jobs.gated", {"name": name})).update(**changes)
    call_command("kizuna_tools", "sweep", verbosity=0)

    with ScriptedModel().standing_in(helper) as model:
        for prompt, reply in {
            "idle": "Hello.",
            "failed": Failure("billing_error"),
            "approval": [thinking("Hm."), "Asking.", tool_use("jobs_gated", {"body": {"name": "chatted"}})],
            "card": tool_use("jobs_card", {"body": {"name": "card"}}),
            "stopped": tool_use("jobs_gated", {"body": {"name": "stopped"}}),
        }.items():
            model.add(reply)
            (chat := Chat(member.api)).say(prompt)
        chat.stop()

        chat = Chat(member.api)
        photo, text, _unsent = (
            chat.api.post(
                f"{chat.url}attachments/", {"file": SimpleUploadedFile(*file)}, format="multipart"
            ).json()["id"]
            for file in FILES.items()
        )
        model.add(keep(photo))
        chat.say("files", attachments=[photo, text])
    assert set(ToolCall.objects.values_list("state", flat=True)) == set(State)


def read():
    manager, seen = person("manager"), {}
    manager.api.force_login(manager)
    for record in ToolCall.objects.order_by("created_at"):
        assert manager.api.get(f"/admin/kizuna_tools/toolcall/{record.pk}/change/").status_code == 200
        seen[str(record.pk)] = person(record.user.username).api.get(f"/tools/calls/{record.pk}/").json()
    for title, chat in chats().items():
        seen[title] = {"state": chat.state, "events": [[event.name, event.data] for event in chat.replay()]}
    return seen


def chats():
    return {each.title: Chat(person("member").api, id=each.pk) for each in Conversation.objects.all()}


def carry_on():
    """Answer all that waits, and say what ran."""
    before = set(Group.objects.values_list("name", flat=True))
    waiting, stale = (
        ToolCall.objects.get(key="jobs.managed", state=s) for s in ("needs-approval", "approved")
    )
    answer(person("manager"), waiting.pk)
    answer(person("leaver"), stale.pk)
    chat = chats()
    with ScriptedModel(responder=lambda request: "Carried on.").standing_in(helper):
        replies = [
            chat["approval"].answer(chat["approval"].replay().rows[0], approved=True),
            chat["card"].answer(chat["card"].replay().rows[0], button="go"),
            chat["failed"].retry(),
            chat["stopped"].say("Again"),
            chat["idle"].say("More"),
        ]
    return {
        "ran": sorted(set(Group.objects.values_list("name", flat=True)) - before),
        "body": person("member").api.get(f"/tools/calls/{waiting.pk}/").json()["body"],
        "replies": [reply.text for reply in replies],
    }


def report():
    print(json.dumps([read(), carry_on()]))


def report_on_files():
    """Download each file, finish the chat that waits, and send the file that was only uploaded."""
    chat, ids = chats()["files"], dict(Attachment.objects.values_list("name", "pk"))
    downloads = {name: chat.api.get(f"{chat.url}attachments/{pk}/").getvalue() for name, pk in ids.items()}
    with ScriptedModel("Kept.", keep(ids["unsent.bin"]), "Kept too.").standing_in(helper) as model:
        first = chat.answer(chat.replay().rows[0], approved=True)
        asked = chat.say("And this", attachments=[str(ids["unsent.bin"])])
        second = chat.answer(asked.rows[0], approved=True)
    [picture] = [block for block in model.requests[0]["messages"][0]["content"] if block["type"] == "image"]
    found = {
        "downloaded": {name: sha256(data).hexdigest() for name, data in downloads.items()},
        "model_saw": sha256(b64decode(picture["source"]["data"])).hexdigest(),
        "tool_got": [events.rows[0]["output"]["sha256"] for events in (first, second)],
        "replies": [first.text, second.text],
    }
    print(json.dumps(found))
