"""Runs only with `-m real_model`, against a server of your own, such as llama.cpp's or Ollama.

LOCAL_MODEL_URL is its address, without /v1, and LOCAL_MODEL the model's name. No answer is judged.
"""

import os
import time
from base64 import b64decode

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from kizuna_tools import Toolset
from kizuna_tools.assistant.models import DailyUsage
from tests.assistant.chat import Chat, Events, until
from tests.assistant.providers.asking import picture

URL, NAME = os.environ.get("LOCAL_MODEL_URL"), os.environ.get("LOCAL_MODEL", "local")
pytestmark = [pytest.mark.real_model, pytest.mark.skipif(not URL, reason="Set LOCAL_MODEL_URL")]


@pytest.fixture(params=["", "openai-chat:", "ollama:"])
def chat(request, gate, helper, alice, monkeypatch):
    for vendor, path in (("ANTHROPIC", ""), ("OLLAMA", "/v1"), ("OPENAI", "/v1")):
        monkeypatch.setenv(f"{vendor}_API_KEY", "sample")
        monkeypatch.setenv(f"{vendor}_BASE_URL", URL + path)
    helper.model, helper.toolset, helper.max_tokens = request.param + NAME, Toolset("memos.create"), 2000
    return Chat(alice.api)


def test_a_turn_streams_and_stop_frees_the_server_for_the_next(chat, helper):
    until(stream := chat.open(prompt="Tell me a very long story about a dragon."), "delta")

    began = time.monotonic()
    chat.stop()
    assert (Events(stream).end, time.monotonic() - began < 3) == ({"state": "stopped"}, True)

    helper.max_tokens = 40
    events = chat.say("Never mind. What is the capital of France?")
    assert events.names.count("delta") > 1
    assert events.end.get("code") in (None, "cut-off")
    assert DailyUsage.objects.values_list("model", "requests").get() == (NAME, 2)


def say_with_file(chat, prompt, name, content):
    sent = {"file": SimpleUploadedFile(name, content)}
    file = chat.api.post(f"{chat.url}attachments/", sent, format="multipart").json()
    return chat.say(prompt, attachments=[file["id"]])


def test_the_server_reads_a_table_as_excel_saves_it(chat, helper):
    helper.max_tokens, helper.toolset = 20, Toolset()
    table = "Name;Preis\r\n" + "".join(f"Käse für Müller {n};12,50 €\r\n" for n in range(20))

    events = say_with_file(chat, "What is in this file?", "preise.csv", table.encode("cp1252"))

    assert (bool(events.text), events.end.get("code")) in ((True, None), (True, "cut-off"))
    assert "left-out" not in [event.data.get("code") for event in events]
    usage = DailyUsage.objects.get()
    assert usage.input_tokens + usage.cache_read_tokens > 300  # The server's own count holds the rows.


def test_a_picture_gets_an_answer_whether_or_not_the_model_can_see(chat, helper):
    helper.max_tokens, helper.toolset = 20, Toolset()

    first = say_with_file(chat, "What is this?", "photo.png", b64decode(picture(64, 64)))

    for events in (first, chat.say("What is the capital of France?")):
        assert (bool(events.text), events.end.get("code")) in ((True, None), (True, "cut-off"))
