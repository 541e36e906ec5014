"""Runs only with `-m real_model`, against a server of your own, such as llama.cpp's or Ollama.

LOCAL_MODEL_URL is its address, without /v1, and LOCAL_MODEL the model's name. No answer is judged.
"""

import os
import time

import pytest

from kizuna_tools import Toolset
from kizuna_tools.assistant.models import DailyUsage
from tests.assistant.chat import Chat, Events, until

URL, NAME = os.environ.get("LOCAL_MODEL_URL"), os.environ.get("LOCAL_MODEL", "local")
pytestmark = [pytest.mark.real_model, pytest.mark.skipif(not URL, reason="Set LOCAL_MODEL_URL")]


@pytest.mark.parametrize("prefix", ["", "openai-chat:", "ollama:"])
def test_a_turn_streams_and_stop_frees_the_server_for_the_next(prefix, gate, helper, alice, monkeypatch):
    for vendor, path in (("ANTHROPIC", ""), ("OLLAMA", "/v1"), ("OPENAI", "/v1")):
        monkeypatch.setenv(f"{vendor}_API_KEY", "sample")
        monkeypatch.setenv(f"{vendor}_BASE_URL", URL + path)
    helper.model, helper.toolset, helper.max_tokens = prefix + NAME, Toolset("memos.create"), 2000
    chat = Chat(alice.api)
    until(stream := chat.open(prompt="Tell me a very long story about a dragon."), "delta")

    began = time.monotonic()
    chat.stop()
    assert (Events(stream).end, time.monotonic() - began < 3) == ({"state": "stopped"}, True)

    helper.max_tokens = 40
    events = chat.say("Never mind. What is the capital of France?")
    assert events.names.count("delta") > 1
    assert events.end.get("code") in (None, "cut-off")
    assert DailyUsage.objects.values_list("model", "requests").get() == (NAME, 2)
