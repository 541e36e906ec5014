"""Conversations in the forms of release 0.1.0 go on after migrating."""

from importlib import import_module
from types import SimpleNamespace

import pytest
from django.apps import apps
from django.db import connection

from kizuna_tools.assistant.models import Conversation, Message, ToolList
from kizuna_tools.assistant.testing import text, thinking, tool_use
from tests.assistant.chat import save

migration = import_module("kizuna_tools.assistant.migrations.0006_update_oldest_conversations")

SEARCH = {
    "type": "server_tool_use",
    "id": "srvtoolu_1",
    "name": "tool_search_tool_bm25",
    "input": {"query": "memos"},
}

FOUND = {
    "type": "tool_search_tool_result",
    "tool_use_id": "srvtoolu_1",
    "content": {
        "type": "tool_search_tool_search_result",
        "tool_references": [{"type": "tool_reference", "tool_name": "memos_list"}],
    },
}


def migrate():
    for operation in migration.Migration.operations:
        operation.code(apps, SimpleNamespace(connection=connection))


def wait_beside_a_result(chat, model, **fields):
    """Leave a call waiting, with another's result kept beside it and not in the history."""
    model.add([tool_use("memos_list", id="read"), save("Milk")], "Done.")
    waiting = chat.say("Go").rows[-1]
    Message.objects.filter(role="user", content__contains="tool_result").delete()
    ended = {"id": "read", "state": "done", "content": "Kept.", "cancelled": False, "reported": False}
    Conversation.objects.update(calls=[{**ended, **fields}, *Conversation.objects.get().calls])
    migrate()
    return waiting


@pytest.mark.parametrize(("state", "is_error"), [("done", None), ("failed", True)])
def test_a_result_that_was_kept_beside_a_waiting_call_reaches_the_model(chat, model, state, is_error):
    waiting = wait_beside_a_result(chat, model, state=state)

    assert chat.answer(waiting, approved=True).text == "Done."
    first, _second = model.requests[-1]["messages"][-1]["content"]
    assert (first["tool_use_id"], first["content"], first.get("is_error")) == ("read", "Kept.", is_error)


def test_a_cancelled_card_still_stops_its_turn(chat, model):
    wait_beside_a_result(chat, model, state="declined", cancelled=True)

    assert Conversation.objects.get().stop_requested


def test_a_conversation_that_used_anthropics_tool_search_goes_on_with_todays_tools(chat, model):
    model.add("Found.", "Bye.")
    chat.say("Find")
    stored = [{**thinking("Search."), "signature": "old"}, SEARCH, FOUND, text("Found.")]
    Message.objects.filter(role="assistant").update(content=stored)
    tools = [
        {"type": "tool_search_tool_bm25", "name": "search"},
        {"name": "memos_list", "defer_loading": True},
    ]
    Conversation.objects.update(
        tool_list=ToolList.objects.create(digest="old", tools=tools), tools_searched=True
    )

    migrate()

    assert chat.say("Thanks").text == "Bye."
    assert model.requests[1]["tools"] == model.requests[0]["tools"]
    assert model.requests[1]["messages"][1]["content"] == [text("Found.")]
    assert Message.objects.filter(role="assistant").earliest("pk").content == stored
