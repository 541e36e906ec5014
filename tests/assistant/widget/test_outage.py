"""PostgreSQL crashes under the very request that carries a prompt or a Yes."""

from contextlib import closing, contextmanager

import psycopg
import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import tool_use
from tests.assistant.widget.conftest import widget_site
from tests.support import services
from tests.support.programs import eventually

pytestmark = pytest.mark.release


@pytest.fixture(scope="module")
def database():
    with services.postgres() as server:
        yield server


@pytest.fixture(scope="module")
def stack(scripts, other_origin, tmp_path_factory, database):
    with widget_site(scripts, other_origin, tmp_path_factory, database) as stack:
        yield stack


@pytest.fixture(scope="module")
def server(stack):
    return stack.daphne()


@contextmanager
def crashing(database, stack):
    """Hold up the block's first write to a conversation, and crash while that waits."""
    address = {"host": "127.0.0.1", "port": database.port, "dbname": stack.env["TEST_DATABASE"]}
    eventually(lambda: not stack.sql("SELECT 1 FROM kizuna_assistant_conversation WHERE lease IS NOT NULL"))
    with closing(psycopg.connect(user="kizuna", **address)) as connection:
        connection.execute("LOCK kizuna_assistant_conversation IN EXCLUSIVE MODE")
        yield
        eventually(lambda: stack.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        with services.stopped(database):
            pass


@pytest.mark.parametrize(("query", "told"), [("", "The server failed"), ("transport=sse", "Try again")])
def test_the_person_is_told_and_sends_the_prompt_or_the_yes_again(
    device, model, database, stack, query, told
):
    chat = device(query)
    model.add("Hello.", tool_use("notes_create", {"body": {"text": "milk"}}), "Saved.")
    chat.say("Hi")
    chat.hears("Hello.")

    with crashing(database, stack):
        chat.say("Remember milk")
    expect(chat.alert.filter(has_text=told)).to_be_visible()
    expect(chat.box).to_have_value("Remember milk")
    chat.press("Send")
    expect(chat.card).to_contain_text("milk")

    with crashing(database, stack):
        chat.press("Yes")
    expect(chat.card).to_contain_text(told)
    chat.press("Yes")

    chat.hears("Saved.")
    expect(chat.prompts).to_have_text(["Hi", "Remember milk"])
    assert chat.notes() == ["milk"]
