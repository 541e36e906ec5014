from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from uuid import uuid4

import pytest

import kizuna_tools.assistant
from kizuna_tools.assistant.testing import ScriptedModel
from tests.assistant.widget.chat import Chat
from tests.project import settings
from tests.support.stack import Stack


class Scripts:
    """Lets one address, which the servers know, lead to each test's own script."""

    def __init__(self):
        self.replies = []
        self.model = ScriptedModel(responder=self._respond)

    def _respond(self, request):
        reply = self.replies.pop(0)
        return reply(request) if callable(reply) else reply

    def add(self, *replies):
        self.replies.extend(replies)

    def last_prompt(self):
        """All that the model read with the latest prompt."""
        return self.model.requests[-1]["messages"][-1]["content"]

    def last_result(self):
        """What the model read of the latest call."""
        return str(self.model.requests[-1]["messages"][-1]["content"][0]["content"])


@pytest.fixture(scope="session")
def scripts():
    return Scripts()


@pytest.fixture
def model(scripts):
    scripts.replies.clear()
    scripts.model.requests.clear()
    scripts.model.refused.clear()
    scripts.model.hung_up.clear()
    yield scripts
    assert scripts.model.refused == []


class StaticFiles(SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def other_origin():
    """A front end's own server, with a copy of the widget's files."""
    folder = Path(kizuna_tools.assistant.__file__).with_name("static")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(StaticFiles, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def widget_site(scripts, other_origin, tmp_path_factory, postgres=None):
    with (
        scripts.model.serve() as url,
        Stack(
            tmp_path_factory.mktemp("widget"),
            postgres=postgres,
            env={"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sample-key"},
            ROOT_URLCONF="tests.assistant.widget.urls",
            STATICFILES_DIRS=[str(Path(__file__).with_name("files"))],
            MEDIA_ROOT=str(tmp_path_factory.mktemp("media")),
            MIDDLEWARE=["corsheaders.middleware.CorsMiddleware", *settings.MIDDLEWARE],
            CORS_ALLOWED_ORIGINS=[other_origin],
            CORS_ALLOW_CREDENTIALS=True,
            CSRF_TRUSTED_ORIGINS=[other_origin],
        ) as stack,
    ):
        yield stack


@pytest.fixture(scope="session")
def stack(scripts, other_origin, tmp_path_factory):
    with widget_site(scripts, other_origin, tmp_path_factory) as stack:
        yield stack


@pytest.fixture(scope="session")
def server(stack):
    return stack.daphne()


@pytest.fixture
def username():
    return uuid4().hex


@pytest.fixture
def device(browser, server, username):
    """Open the chat in a new browser profile, as this test's own person unless another is named.

    A script error, or anything that the page's policy blocks, fails the test.
    """
    faults = []

    def note_policy(message):
        if "Content Security Policy" in message.text or "Trusted" in message.text:
            faults.append(message.text)

    def open_chat(query="", *, name=username, at=server, **options):
        context = contexts.enter_context(browser.new_context(base_url=at.url, **options))
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.on("console", note_policy)
        page = context.new_page()
        # The widget asks for both as it starts. Until then it knows no limits and no waiting conversation.
        with page.expect_response("**/session/"), page.expect_response("**/conversations/"):
            page.goto(f"/enter/{name}/?{query}")
        return Chat(page)

    with ExitStack() as contexts:
        yield open_chat
    assert faults == []


@pytest.fixture
def chat(device, model):
    return device()


@pytest.fixture
def second_tab(chat):
    def open_tab():
        page = chat.page.context.new_page()
        page.goto("/")
        return Chat(page)

    return open_tab
