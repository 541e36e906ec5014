"""The SDK's real HTTP client, against servers on loopback."""

import socket
import threading

import anthropic
import pytest

from kizuna_tools.assistant.testing import Reply, ScriptedModel
from tests.assistant.chat import Chat, Events

pytestmark = pytest.mark.slow


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def client_of(server, **options):
    url = f"http://127.0.0.1:{server.getsockname()[1]}"
    return anthropic.Anthropic(api_key="sample", base_url=url, max_retries=0, **options)


def test_the_default_client_follows_the_environment(helper, alice, monkeypatch):
    with ScriptedModel("Hello over HTTP.").serve() as url:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", "sample")

        assert Chat(alice.api).say("Hi").text == "Hello over HTTP."


def test_a_missing_key_is_named_as_a_fault_of_the_set_up(chat, model, helper, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_AUTH_TOKEN", raising=False)
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    helper.client = model.client(api_key=None)

    assert chat.say("Hi").end["code"] == "misconfigured"
    assert not model.requests


def test_a_server_that_says_nothing_is_unreachable(helper, alice, listener):
    helper.client = client_of(listener, timeout=0.05)

    assert Chat(alice.api).say("Hi").end["code"] == "unreachable"


@pytest.mark.parametrize("kind", [anthropic.Anthropic, anthropic.AsyncAnthropic])
def test_stop_hangs_up_on_a_server_that_has_sent_no_headers_and_asks_no_more(chat, helper, listener, kind):
    helper.client = kind(api_key="sample", base_url=f"http://127.0.0.1:{listener.getsockname()[1]}")
    listener.settimeout(20)
    stream = chat.open(prompt="Hi")

    with listener.accept()[0] as connection:
        connection.settimeout(20)
        connection.recv(1)
        chat.stop()
        while connection.recv(65536):
            pass

    assert Events(stream).end == {"state": "stopped"}
    listener.settimeout(1)  # The SDK would try again within half a second.
    with pytest.raises(TimeoutError):
        listener.accept()


def test_a_socket_that_is_cut_in_the_middle_of_a_reply_is_unreachable(helper, alice, listener):
    model = ScriptedModel(Reply("Half a reply", stop_reason=None))
    request = {"model": "any", "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
    with model.client().messages.with_streaming_response.create(**request, stream=True) as response:
        half = response.read()

    def cut():
        with listener.accept()[0] as connection:
            head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: 99999\r\n\r\n"
            connection.recv(1)
            connection.sendall(head + half)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(65536):
                pass

    (server := threading.Thread(target=cut)).start()
    helper.client = client_of(listener)

    events = Chat(alice.api).say("Hi")
    server.join()

    assert (events.text, events.end["code"]) == ("Half a reply", "unreachable")
