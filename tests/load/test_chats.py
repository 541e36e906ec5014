"""What a chat may cost: in time after Stop, in tokens, and in what it stores."""

import json
import threading
from base64 import b64encode
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db import OperationalError, connections, transaction
from django.urls import path
from django.utils import timezone
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import api_view
from rest_framework.response import Response

from kizuna_tools import Toolset, tool, tool_context
from kizuna_tools.assistant import Assistant, leases
from kizuna_tools.assistant.models import Conversation, DailyUsage, Message, ToolList
from kizuna_tools.assistant.testing import Pause, Reply, ScriptedModel, tool_use
from kizuna_tools.calls import recording
from kizuna_tools.calls.retention import sweep
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, Events
from tests.files.samples import pdf
from tests.support.programs import eventually

pytestmark = [pytest.mark.urls(__name__), pytest.mark.django_db(transaction=True)]

began = threading.Semaphore(0)


@tool(key="export", background=True, needs_approval=False)
@transaction.non_atomic_requests
@extend_schema(request=dict, responses=dict)
@api_view(["POST"])
def export(request):
    began.release()
    eventually(lambda: tool_context(request).cancel_requested)
    if request.data["stops"]:
        tool_context(request).raise_if_cancelled()
    return Response({"file": "export.csv"})


@tool(key="numbers")
@extend_schema(responses=dict)
@api_view()
def numbers(request):
    return Response({"count": 1000, "results": list(range(1000))})


helper = Assistant(name="helper", toolset=Toolset("export", "numbers"), max_messages=None)
urlpatterns = [path("export/", export), path("numbers/", numbers), path("assistant/", helper.urls)]


@pytest.fixture
def model():
    with ScriptedModel().standing_in(helper) as model:
        yield model
        eventually(lambda: not leases.held)


@pytest.fixture
def _quick_heartbeat(monkeypatch):
    monkeypatch.setattr(recording, "HEARTBEAT_INTERVAL", timedelta(seconds=0.05))


@pytest.mark.usefixtures("_quick_heartbeat")
def test_stop_cancels_a_background_call_that_runs_with_no_worker(alice, model):
    model.add(tool_use("export", {"body": {"stops": True}}))
    stream = (chat := Chat(alice.api)).open(prompt="Export")
    assert began.acquire(timeout=30)

    chat.stop()

    assert (Events(stream).end, ToolCall.objects.get().state) == ({"state": "stopped"}, "declined")


@pytest.mark.usefixtures("_quick_heartbeat")
def test_a_call_that_ends_although_it_was_cancelled_says_that_it_was_too_late(alice, model):
    model.add(tool_use("export", {"body": {"stops": False}}), "Here it is.")
    stream = (chat := Chat(alice.api)).open(prompt="Export")
    assert began.acquire(timeout=30)

    chat.answer({"recordId": str(ToolCall.objects.get().pk)}, cancel=True)

    [row] = Events(stream).rows
    assert (row["state"], row["output"]) == ("done", {"file": "export.csv"})
    assert row["message"] == "It was too late to cancel this call, so it ran to its end."


def test_a_chat_keeps_only_the_start_of_a_large_result_and_says_so(alice, model, settings):
    settings.KIZUNA_TOOLS = {"MAX_SHOWN_CHARS": 500}
    model.add(tool_use("numbers"), "Counted.")

    [row] = (chat := Chat(alice.api)).say("Count").rows

    assert (row["output"]["count"], row["output"]["results"][:3]) == (1000, [0, 1, 2])
    assert (len(row["output"]["results"]) < 200, "too large" in row["message"]) == (True, True)
    assert chat.replay().rows == [row]
    assert "998,999]" in json.dumps(model.requests[-1])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("message", "cost"),
    [
        ({"prompt": "Hi"}, 3100),
        ({"prompt": "7" * 15_000}, 15_100),
        ({"prompt": "Hi", "attachments": [{"name": "a.pdf", "data": b64encode(pdf()).decode()}]}, 30_100),
    ],
    ids=["short", "digits", "pdf"],
)
def test_twenty_chats_at_once_pass_the_budget_by_one_reply_at_most(alice, monkeypatch, message, cost):
    monkeypatch.setattr(helper, "token_budget", 50_000)
    monkeypatch.setattr(helper, "max_tokens", 100)
    pause, usage = Pause(), {"input_tokens": cost - 100, "output_tokens": 100}
    with ScriptedModel(responder=lambda request: Reply(pause, "Fine.", usage=usage)).standing_in(helper):
        streams = [Chat(alice.api).open(**message) for _ in range(20)]
        pause.release()
        assert {Events(stream).end.get("code") for stream in streams} == {None, "over-budget"}

    assert 50_000 <= cost * DailyUsage.objects.get().requests < 50_000 + cost


@pytest.mark.parametrize("is_committed", [False, True])
def test_a_save_whose_commit_breaks_off_stores_each_message_once(alice, model, monkeypatch, is_committed):
    model.add("Hello.", "Hello.")
    (other := Chat(alice.api)).say("Hi")
    wrapper = type(connections["default"])
    commit, broken = wrapper.commit, []

    def break_off(connection):
        if broken or not Message.objects.filter(content__contains="Hey").exists():
            return commit(connection)
        broken.append(Message.objects.latest("pk").pk)
        if not is_committed:
            # As after a crash, when a sequence gives an id out again.
            connection.connection.rollback()
            message = Message.build(other.id, "user", [], Message.Kind.SAID)
            message.pk = broken[0]
            message.save(force_insert=True)
        commit(connection)
        raise OperationalError("the connection is lost")

    monkeypatch.setattr(wrapper, "commit", break_off)
    chat = Chat(alice.api)
    assert chat.say("Hey").text == "Hello."

    stored = Message.objects.filter(conversation=chat.id).order_by("pk").values_list("role", flat=True)
    assert (len(broken), list(stored), chat.replay().names.count("prompt")) == (1, ["user", "assistant"], 1)


@pytest.mark.slow
@pytest.mark.parametrize("is_alive", [True, False])
def test_a_lease_that_ran_out_in_an_outage_is_left_to_a_holder_that_renews_it(alice, model, is_alive):
    model.add("Hello.")
    Chat(alice.api).say("Hi")
    eventually(lambda: not leases.held)
    row, token = Conversation.objects.all(), uuid4()
    row.update(state="running", lease=token, lease_until=timezone.now())

    def renew():
        row.filter(lease=token).update(lease_until=timezone.now() + leases.LEASE)
        connections.close_all()

    # This process has not noticed the outage, and is the first to reach the database after it.
    (holder := threading.Timer(0.3, renew if is_alive else int)).start()
    sweep()
    holder.join()

    assert (row.get().lease == token) == is_alive
    eventually(lambda: not leases.held)


def test_the_sweep_deletes_tool_lists_that_no_conversation_uses(alice, model):
    model.add("Hello.")
    Chat(alice.api).say("Hi")
    ToolList.objects.create(digest="unused", tools=[])

    sweep()

    assert list(ToolList.objects.all()) == [Conversation.objects.get().tool_list]
