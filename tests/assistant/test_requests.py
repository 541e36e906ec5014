"""What the model is sent: system text, cache marks, tool search and options."""

import json
from itertools import pairwise

import pytest

from kizuna_tools import Toolset
from kizuna_tools.assistant.models import Conversation, ToolList
from kizuna_tools.assistant.testing import Reply, ScriptedModel, text, thinking, tool_use
from kizuna_tools.calls import builtin
from tests.assistant.chat import Chat, results

MARK = {"type": "ephemeral"}


@pytest.fixture
def chat(model, alice):
    """In the test's transaction, which is quicker, and is how a project's own tests run a turn."""
    return Chat(alice.api)


def test_the_tools_the_system_text_and_the_history_each_end_in_a_cache_mark(chat, model):
    model.add("Hello.")
    chat.say("Hi")

    [request] = model.requests
    names = [tool["name"] for tool in request["tools"]]
    assert names == sorted(names)
    assert [tool["name"] for tool in request["tools"] if "cache_control" in tool] == names[-1:]
    assert request["system"] == [text("Be brief."), {**text("Memos are short."), "cache_control": MARK}]
    assert request["cache_control"] == MARK


def test_each_request_begins_with_the_very_bytes_of_the_one_before(chat, model):
    model.add([thinking("Look."), tool_use("memos_list", {"query": {}, "params": {}})], "None.", "Bye.")
    chat.say("List")
    chat.say("Thanks")

    sent = [json.dumps([r["tools"], r["system"], r["messages"]])[:-2] for r in model.requests]

    assert sent[1].startswith(sent[0])
    assert sent[2].startswith(sent[1])


def test_the_cache_option_sets_every_mark_or_removes_them(chat, model, helper):
    model.add("One.", "Two.")
    for caching in ({**MARK, "ttl": "1h"}, None):
        helper.options = {"cache_control": caching}
        chat.say("Hi")

    hour, none = map(json.dumps, model.requests)
    assert (hour.count("cache_control"), hour.count('"1h"'), none.count("cache_control")) == (3, 3, 0)


def test_the_system_text_and_the_model_can_depend_on_the_person(model, helper, alice, bob):
    helper.system = lambda request: f"You help {request.user}."
    helper.model = lambda request: f"model-for-{request.user}"
    helper.options = {"thinking": {"type": "adaptive"}}
    model.add("A.", "B.")

    Chat(alice.api).say("Hi")
    Chat(bob.api).say("Hi")

    asked = [(r["system"][0]["text"], r["model"], r["thinking"]["type"]) for r in model.requests]
    assert asked == [(f"You help {name}.", f"model-for-{name}", "adaptive") for name in ("alice", "bob")]
    assert ToolList.objects.count() == 1


def test_a_changed_system_text_is_told_once_at_the_historys_end(chat, model, helper):
    days = iter(["Monday", "Monday", "Friday", "Friday"])
    helper.system = lambda request: f"Today is {next(days)}."
    model.add(*[[thinking("Hm."), "Yes."]] * 4)

    for _ in range(4):
        chat.say("What day is it?")

    sent = [json.dumps([r["tools"], r["system"], r["messages"]])[:-2] for r in model.requests]
    assert [request.count("Today is Friday.") for request in sent] == [0, 0, 1, 1]
    assert all(later.startswith(earlier) for earlier, later in pairwise(sent))


def test_the_toolset_and_the_client_can_depend_on_the_request(chat, model, helper, alice, bob):
    for_bob = ScriptedModel("For Bob.")
    helper.client = lambda request: (for_bob if request.user == bob else model).client()
    helper.toolset = lambda request: Toolset("chores" if request.user.is_staff else "memos")
    model.add([thinking("Hm."), tool_use("chores_deep")], "Not yours.", "Now it is.")

    assert (Chat(bob.api).say("Hi").text, chat.say("Go").rows[0]["state"]) == ("For Bob.", "failed")
    alice.is_staff = True
    alice.save()
    assert chat.say("And now?").text == "Now it is."

    assert [request["tools"][1]["name"].split("_")[0] for request in model.requests] == [
        "memos",
        "memos",
        "chores",
    ]


def test_an_assistant_with_no_tools_and_no_text_sends_neither(chat, model, helper, settings):
    helper.toolset, helper.system = Toolset(), ""
    settings.KIZUNA_TOOLS = {"MODEL": "from-settings"}
    model.add("Hello.")

    chat.say("Hi")

    assert model.requests[0]["model"] == "from-settings"
    assert not model.requests[0].keys() & {"tools", "system"}


def test_a_tool_that_left_the_toolset_is_still_described_but_no_longer_runs(chat, model, helper):
    model.add("Hello.", tool_use("memos_list"), "Gone.")
    chat.say("Hi")
    helper.toolset = Toolset("chores")

    assert chat.say("List").rows[0]["state"] == "failed"
    assert model.requests[-1]["tools"] == model.requests[0]["tools"]


def test_a_large_toolset_is_searched_and_a_card_names_the_real_tool(chat, model, helper):
    helper.search_above = 3
    model.add(
        tool_use("search_tools", {"query": "create a memo"}),
        tool_use("describe_tool", {"name": "memos_create"}),
        [
            tool_use("call_tool", {"name": "memos_create", "input": {"body": {"text": "Hi"}}}),
            tool_use("call_tool", {"name": "jobs_plain"}),
        ],
        "Saved.",
    )

    found, described, card, outside = chat.say("Save it").rows

    listed = {tool["name"] for tool in model.requests[0]["tools"]}
    assert listed == {"call_tool", "describe_tool", "search_tools", *builtin.TOOLS}
    assert "chores, memos" in model.requests[0]["system"][-1]["text"]
    assert found["output"]["tools"][0]["name"] == "memos_create"
    assert "body*:{" in described["output"]["input"]
    assert (card["name"], card["state"], outside["state"]) == ("memos.create", "needs-approval", "failed")
    assert chat.answer(card, approved=True).text == "Saved."
    assert [result.get("is_error") for result in results(model.requests[-1])] == [None, True]


def test_the_overview_of_a_searched_toolset_follows_the_request(chat, model, helper):
    helper.toolset, helper.search_above = lambda request: Toolset(request.page_context), 1
    model.add("One.", "Two.")

    for group in ("memos", "chores"):
        chat.say("Hi", context=group)
        assert f"for: {group}." in model.requests[-1]["system"][-1]["text"]


def test_tokens_add_up_over_steps_and_count_a_reply_that_failed(chat, model):
    usage = {
        "input_tokens": 10,
        "output_tokens": 20,
        "cache_read_input_tokens": 300,
        "cache_creation_input_tokens": 4000,
    }
    model.add(Reply(tool_use("memos_list"), usage=usage), Reply("No.", stop_reason="refusal", usage=usage))

    chat.say("List")

    counted = Conversation.objects.values_list(
        "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"
    )
    assert counted.get() == (20, 40, 600, 8000)
