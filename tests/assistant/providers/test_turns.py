"""Whole turns go alike with every provider, each through its real SDK and over a socket."""

from functools import partial

import anthropic
import pytest

from kizuna_tools.assistant.costs import Report
from kizuna_tools.assistant.models import Conversation, DailyUsage
from kizuna_tools.assistant.testing import (
    Failure,
    Pause,
    Reply,
    ScriptedChatModel,
    ScriptedModel,
    thinking,
    tool_use,
)
from tests.assistant.chat import Chat, Events, save, until
from tests.assistant.providers import apis
from tests.project.models import Note

pytestmark = pytest.mark.slow

BEDROCK = {"aws_access_key": "sample", "aws_secret_key": "sample", "aws_region": "eu-west-1"}
VERTEX = {"access_token": "sample", "project_id": "sample", "region": "europe-west1"}
ON_BEDROCK, ON_VERTEX = "eu.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5@20251001"
PROVIDERS = {
    "anthropic": (ScriptedModel, "claude-haiku-4-5", None),
    "bedrock": (apis.Bedrock, ON_BEDROCK, partial(anthropic.AsyncAnthropicBedrock, **BEDROCK)),
    "bedrock-sync": (apis.Bedrock, ON_BEDROCK, partial(anthropic.AnthropicBedrock, **BEDROCK)),
    "vertex": (apis.Vertex, ON_VERTEX, partial(anthropic.AsyncAnthropicVertex, **VERTEX)),
    "vertex-sync": (apis.Vertex, ON_VERTEX, partial(anthropic.AnthropicVertex, **VERTEX)),
    "openai": (apis.Responses, "openai:gpt-5.2", None),
    "openai-chat": (ScriptedChatModel, "openai-chat:gpt-5.2", None),
    "gemini": (apis.Gemini, "google:gemini-3-pro-preview", None),
    "ollama": (ScriptedChatModel, "ollama:qwen3:8b", None),
}


@pytest.fixture(params=PROVIDERS)
def model(request, helper, monkeypatch):
    api, helper.model, client = PROVIDERS[request.param]
    with (model := api()).serve() as url:
        for vendor in ("ANTHROPIC", "GOOGLE", "OLLAMA", "OPENAI"):
            monkeypatch.setenv(f"{vendor}_API_KEY", "sample")
        for vendor in ("ANTHROPIC", "GOOGLE_GEMINI", "OLLAMA", "OPENAI"):
            monkeypatch.setenv(f"{vendor}_BASE_URL", url)
        helper.client = client and client(base_url=url)
        yield model
    assert not model.refused


def costing(*parts):
    return Reply(*parts, usage={"input_tokens": 1000, "output_tokens": 10})


def test_a_read_an_approval_and_their_cost(chat, model, helper):
    model.add(costing(thinking("Two things."), "On it.", tool_use("memos_list"), save()), costing("Saved."))

    asked = chat.say("List, and save")
    assert ([row["state"] for row in asked.rows], Note.objects.count()) == (["done", "needs-approval"], 0)
    assert (asked.text, asked.names[0]) == ("On it.", "thinking")

    assert (chat.answer(asked.rows[1], approved=True).text, Note.objects.count()) == ("Saved.", 1)
    total = Report.of(DailyUsage.objects.all()).total
    assert (total.requests, total.tokens) == (2, 2020)
    assert (total.cost is None) == helper.model.startswith("ollama")


def test_stop_hangs_up_and_retry_carries_on_through_a_failure(chat, model):
    model.add(Reply("One", Pause()), Failure("authentication_error"), "Two")
    until(stream := chat.open(prompt="Count"), "delta")

    chat.stop()

    assert Events(stream).end == {"state": "stopped"}
    assert model.hung_up.wait(10)
    assert chat.retry().end["code"] == "misconfigured"
    assert chat.retry().text == "Two"
    assert DailyUsage.objects.get().requests == 2


def test_a_conversation_goes_on_without_its_earlier_thinking(chat, model, helper, alice):
    model.add([thinking("Look."), "Looking.", tool_use("memos_list")], "None.", "Still none.")
    chat.say("List")
    conversation = Conversation.objects.get()
    conversation.thinking_dropped_to = conversation.messages.latest("pk").pk  # as when it is shortened
    conversation.save()

    assert Chat(alice.api, id=chat.id).say("And now?").text == "Still none."


def test_spans_name_the_provider_as_the_conventions_do(chat, model, exporter, request):
    names = {"bedrock": "aws.bedrock", "vertex": "gcp.vertex_ai", "gemini": "gcp.gemini"}
    provider = request.node.callspec.params["model"].partition("-")[0]
    model.add("Hello.")

    chat.say("Hi")

    ours = [span for span in exporter.get_finished_spans() if "kizuna" in span.instrumentation_scope.name]
    assert [span.attributes["gen_ai.provider.name"] for span in ours] == [names.get(provider, provider)] * 2
