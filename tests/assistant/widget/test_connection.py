import re

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import Pause, Reply, tool_use
from tests.support.programs import eventually

pytestmark = pytest.mark.release


def test_a_reply_streams_in_over_the_websocket(chat, model):
    requests, pause = [], Pause()
    chat.page.on("request", lambda request: requests.append(request.url))
    model.add(["Once upon ", pause, "a time."])

    chat.say("Tell me a story")

    expect(chat.replies).to_have_text(["Once upon"])
    pause.release()
    chat.hears("Once upon a time.")
    expect(chat.prompts).to_have_text(["Tell me a story"])
    assert not [url for url in requests if re.search("messages|events", url)]


def test_a_prompt_that_cannot_be_sent_is_kept(chat, model):
    model.add("Back again.")
    chat.page.context.set_offline(True)
    chat.say("Hello")
    expect(chat.page.get_by_role("alert")).to_contain_text("could not be reached")

    chat.page.context.set_offline(False)
    chat.press("Send")

    chat.hears("Back again.")
    expect(chat.prompts).to_have_text(["Hello"])


def test_a_signed_out_person_is_told_so(chat):
    chat.page.context.clear_cookies()
    chat.page.reload()

    expect(chat.page.get_by_role("alert")).to_contain_text("signed out")


def test_without_a_websocket_the_story_runs_over_server_sent_events(stack, device, model):
    chat = device(at=stack.gunicorn())
    saving = tool_use("notes_create", {"body": {"text": "café 🎉"}})
    model.add(Reply("Saving ", pause := Pause(), "it.", saving), "Saved.")

    chat.say("Remember")
    expect(chat.replies).to_have_text(["Saving"])
    pause.release()
    expect(chat.card).to_contain_text("café 🎉")
    chat.page.reload()
    chat.press("Yes")

    chat.hears("Saved.")
    expect(chat.replies).to_have_text(["Saving it.", "Saved."])
    assert chat.notes() == ["café 🎉"]


def test_the_page_can_choose_server_sent_events(device, model):
    chat, sockets = device("transport=sse"), []
    chat.page.on("websocket", lambda socket: sockets.append(socket.url))
    model.add("One.", "Two.")

    chat.say("1")
    chat.hears("One.")
    chat.say("2")

    chat.hears("Two.")
    assert sockets == []


def test_a_turn_whose_server_died_can_be_continued(chat, server, model):
    model.add(["Half a ", Pause(), "never said."], "A whole reply.")
    chat.say("Hello")
    expect(chat.replies).to_have_text(["Half a"])

    server.restart()
    expect(chat.button("Retry")).to_be_visible(timeout=60_000)
    chat.press("Retry")

    chat.hears("A whole reply.")
    expect(chat.replies).to_have_count(1)


class Wire:
    """Stands between the page and its sockets. After `cut`, the open ones lose what the server sends."""

    def __init__(self, page):
        self.sockets, self.lost = [], []
        self._dead = 0
        page.route_web_socket("**", self._join)

    def cut(self):
        self._dead = len(self.sockets)

    def _join(self, socket):
        number = len(self.sockets)
        self.sockets.append(socket)
        socket.connect_to_server().on_message(
            lambda frame: socket.send(frame) if number >= self._dead else self.lost.append(frame)
        )


@pytest.fixture
def wire(chat):
    chat.page.clock.install()
    wire = Wire(chat.page)
    chat.page.reload()
    return wire


def test_a_prompt_whose_socket_went_silent_is_sent_again_and_runs_once(chat, wire, model):
    model.add("One.", "Two.")
    chat.say("1")
    chat.hears("One.")
    wire.cut()
    chat.say("2")
    eventually(lambda: chat.page.evaluate("true") and any("Two" in frame for frame in wire.lost))

    chat.page.clock.fast_forward(16_000)

    chat.hears("Two.")
    expect(chat.prompts).to_have_text(["1", "2"])
    assert len(model.model.requests) == 2


def test_a_reply_whose_socket_went_silent_is_picked_up(chat, wire, model):
    model.add(["One two ", pause := Pause(), "three."])
    chat.say("Count")
    expect(chat.replies).to_have_text(["One two"])
    wire.cut()
    pause.release()

    chat.page.clock.fast_forward(60_000)

    chat.hears("One two three.")
    assert len(wire.sockets) == 2


def test_a_page_that_signs_in_with_a_token_can_give_it(chat, model):
    token = chat.post("/token/", {})
    chat.page.context.clear_cookies()
    chat.page.reload()
    expect(chat.page.get_by_role("alert")).to_contain_text("signed out")
    model.add(tool_use("notes_create", {"body": {"text": "milk"}}), "Saved.")

    chat.page.evaluate("(key) => { chat.headers = async () => ({Authorization: `Token ${key}`}); }", token)

    expect(chat.page.get_by_role("alert")).to_be_hidden()
    chat.say("remember milk")
    chat.press("Yes")
    chat.hears("Saved.")
    expect(chat.calls).to_contain_text(["Done"])
