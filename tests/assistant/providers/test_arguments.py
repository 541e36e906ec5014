"""Which provider `model=` and `client=` choose, and what is refused at start-up."""

import sys

import openai
import pytest
from django.core.exceptions import ImproperlyConfigured

from kizuna_tools.assistant.providers import check_arguments, get_provider
from kizuna_tools.assistant.testing import ScriptedChatModel, ScriptedModel
from tests.support.programs import ROOT, succeed

OPENAI = openai.OpenAI(api_key="sample", base_url="http://127.0.0.1")


@pytest.mark.parametrize(
    ("model", "chosen"),
    [
        ("claude-sonnet-4-5", ("anthropic", "claude-sonnet-4-5")),
        ("openai-chat:gpt-5", ("openai", "gpt-5")),
        ("ollama:qwen3:8b", ("ollama", "qwen3:8b")),
    ],
)
def test_a_prefix_chooses_the_provider_and_no_key_is_needed_yet(model, chosen):
    provider = get_provider(model, None, {})

    assert (provider.name, provider.model) == chosen


def test_the_context_window_is_known_for_listed_models_only():
    windows = [get_provider(name, None, {}).context_window for name in ("openai:gpt-5", "ollama:mine")]

    assert windows == [400_000, None]


def test_a_name_with_a_colon_stays_with_a_server_of_the_messages_api(monkeypatch):
    assert get_provider("qwen3:8b", ScriptedModel().client(), {}).name == "anthropic"

    monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1")
    assert [get_provider(name, None, {}).name for name in ("qwen3:8b", "openai:x")] == ["anthropic", "openai"]


@pytest.mark.parametrize(
    ("model", "client", "options", "message"),
    [
        (None, OPENAI, {}, 'model="openai-chat:NAME"'),
        (lambda request: "gpt-5", OPENAI, {}, 'model="openai-chat:NAME"'),
        (OPENAI, None, {}, "a name or a pydantic-ai Model"),
        (ScriptedChatModel().model(), OPENAI, {}, "leave client= out"),
        ("opnai:gpt-5", None, {}, "“opnai:”, which is no provider"),
        ("openai:gpt-5", None, {"temprature": 1, "cache_control": None}, "cache_control, temprature"),
        ("openai:gpt-5", None, {"thinking": {"type": "adaptive"}}, "a level such as"),
        ("openai:gpt-5", None, {"max_tokens": 5}, "cannot set max_tokens"),
        (None, None, {"temperature": 1}, "messages.stream does not take"),
        (lambda request: "claude", None, {"tools": []}, "cannot set tools"),
    ],
)
def test_a_mistake_is_refused_with_the_right_way(model, client, options, message):
    with pytest.raises(ImproperlyConfigured, match=message):
        check_arguments(model, client, options)


ONE_TURN = """
import sys
sys.modules.update(dict.fromkeys({missing}))  # as if they were not installed
import django
django.setup()
from django.contrib.auth.models import User
from django.core.management import call_command
from django.test import override_settings
from django.urls import path
from rest_framework.test import APIClient
from kizuna_tools.assistant import Assistant, testing

helper = Assistant(name="helper", model={model!r})
urlpatterns = [path("", helper.urls)]
call_command("migrate", verbosity=0)
with override_settings(ROOT_URLCONF=__name__), testing.{script}("Hello").standing_in(helper):
    (api := APIClient()).force_login(User.objects.create_user("alice"))
    id = api.post("/conversations/").json()["id"]
    print(b"".join(api.post(f"/conversations/{{id}}/messages/", {{"prompt": "Hi"}}).streaming_content))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("missing", "model", "script"),
    [
        (["anthropic"], "openai-chat:local", "ScriptedChatModel"),
        (["openai", "pydantic_ai"], None, "ScriptedModel"),
    ],
)
@pytest.mark.release
def test_either_extra_is_enough_for_a_turn(missing, model, script, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_POSTGRES_PORT", "")
    monkeypatch.setenv("TEST_DATABASE", str(tmp_path / "db.sqlite3"))
    code = ONE_TURN.format(missing=missing, model=model, script=script)

    assert '{"text":"Hello"}' in succeed(sys.executable, "-c", code, cwd=ROOT)
