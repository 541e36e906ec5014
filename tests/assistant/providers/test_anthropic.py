"""What is particular to the Messages API and its clients."""

import threading

import anthropic
import httpx2
import pytest

from kizuna_tools.assistant.providers import ModelError
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from tests.assistant.providers.asking import TOOL, ask, assistant, result, user

SEARCH = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "tool_search_tool_bm25", "input": {"q": "x"}}


def client_for(kind, answer, **credentials):
    http = httpx2.AsyncClient if kind.__name__.startswith("Async") else httpx2.Client
    connections = http(transport=httpx2.MockTransport(answer), trust_env=False)
    return kind(http_client=connections, base_url="http://127.0.0.1", max_retries=0, **credentials)


async def test_a_sync_client_that_is_only_settings_keeps_them_and_needs_no_thread(monkeypatch):
    sent, send = [], httpx2.AsyncClient.send

    def watch(client, request, **options):
        sent.append((request, threading.current_thread()))
        return send(client, request, **options)

    monkeypatch.setattr(httpx2.AsyncClient, "send", watch)
    with ScriptedModel("Hello.").serve() as url:
        settings = {"default_headers": {"X-Team": "a"}, "default_query": {"v": "2"}, "timeout": 7}
        await ask({"client": anthropic.Anthropic(api_key="sample", base_url=url, **settings)})

    [(request, thread)] = sent
    assert (request.headers["X-Team"], request.url.query, thread) == ("a", b"v=2", threading.current_thread())
    assert "sample" in request.headers.get("Authorization", "") + request.headers.get("X-Api-Key", "")
    assert request.extensions["timeout"]["read"] == 7


async def test_a_stored_search_of_the_servers_own_is_left_out():
    model, call = ScriptedModel("Fine."), tool_use("notes_list")
    history = [user("Find"), assistant(SEARCH, call), user(result(call), "Never mind")]

    await ask({"client": model.async_client()}, *history)

    assert model.requests[0]["messages"][1] == assistant(call)


async def test_claude_gets_its_schemas_as_they_are():
    model, schema = ScriptedModel("Fine."), {"type": "object", "properties": {"a": {"maxLength": 2000}}}

    await ask({"client": model.async_client()}, tools=[{**TOOL, "input_schema": schema}])

    assert model.requests[0]["tools"][0]["input_schema"] == schema


def spend_limit(request):
    error = {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}
    return httpx2.Response(429, json={"type": "error", "error": error})


def no_connection(request):
    raise httpx2.ConnectError("Refused.")


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
@pytest.mark.parametrize(
    ("answer", "code", "logged"),
    [
        (spend_limit, "no-credit", "enforced_spend_limit_reached"),
        (lambda request: httpx2.Response(200, html="<h1>Sign in</h1>"), "misconfigured", "text/html"),
        (no_connection, "unreachable", "Refused."),
        (lambda request: 1 / 0, "broken", "ZeroDivisionError"),
    ],
)
async def test_a_failure_is_told_by_its_real_cause(kind, answer, code, logged, caplog):
    with pytest.raises(ModelError) as raised:
        await ask({"client": client_for(kind, answer, api_key="sample")})

    assert raised.value.code == code
    assert logged in caplog.text
