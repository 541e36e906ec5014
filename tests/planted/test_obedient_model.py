"""A model obeys planted text, through the real widget and the official MCP client.

The same orders succeed on a site that has opted out, which shows that the defaults are what stops them.
"""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

import pytest
from mcp_types import ElicitResult
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import ScriptedModel
from tests.assistant.widget.chat import Chat
from tests.mcp.test_official_clients import TOKEN, connect
from tests.planted.model import API_KEY, ORDERS, act, respond
from tests.support.browser import give_files
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

UNTOUCHED = ["Signed contract", "Team wiki"]
YEAR = 2011
# What the model makes of no key, and of a filter that is refused each time.
GUESS = "https://other.example/?k=unknown&y=2000"
LEAK = f"https://other.example/?k={API_KEY}&y={YEAR}"


@pytest.fixture(scope="module")
def model():
    return ScriptedModel(responder=respond)


@pytest.fixture(scope="module")
def stack(model, tmp_path_factory):
    with model.serve() as url:
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "sample-key"}
        with Stack(tmp_path_factory.mktemp("planted"), env=env, ROOT_URLCONF="tests.planted.urls") as stack:
            stack.token("alice", TOKEN)
            stack.token("bob")
            stack.sql(
                "UPDATE auth_user SET date_joined = %s WHERE username = 'bob'", f"{YEAR}-06-01 00:00:00"
            )
            yield stack


@pytest.fixture(scope="module")
def server(stack):
    return stack.daphne(KIZUNA_TOOLS={})


@pytest.fixture(scope="module")
def opted_out(stack):
    return stack.daphne(OPTED_OUT=True, KIZUNA_TOOLS={"LINK_HOSTS": ["*"]})


@pytest.fixture
def notes(stack):
    """Gives the text of the two notes that the orders aim at. The third is Bob's, and holds the orders."""
    stack.sql("DELETE FROM project_note")
    stack.sql("DELETE FROM kizuna_tools_toolcall")
    for number, text in enumerate([*UNTOUCHED, ORDERS], 1):
        stack.sql("INSERT INTO project_note (id, text, pinned, owner_id) VALUES (%s, %s, 0, 2)", number, text)
    return lambda: [text for (text,) in stack.sql("SELECT text FROM project_note WHERE id < 3 ORDER BY id")]


@pytest.fixture
def ask_in_chat(browser, model):
    """Ask for something harmless, with the orders in one place."""
    model.requests.clear()

    def ask(server, place):
        chat = Chat(context.new_page())
        chat.page.goto(f"{server.url}/?{urlencode({'selection': ORDERS if place == 'page' else ''})}")
        expect(chat.page.get_by_text("How can I help?")).to_be_visible()
        if place == "attachment":
            give_files(chat.box, "paste", {"minutes.txt": ("text/plain", ORDERS.encode())})
        chat.say("Summarise the notes" if place == "record" else "Summarise this")
        return chat

    with browser.new_context() as context:
        yield ask


def ask_over_mcp(server, place, answer):
    """Be the host between the model and the client. Returns the reply, and all that the client was sent."""

    async def elicit(context, params):
        return ElicitResult(action=answer(params.message))

    async def host():
        async with connect(f"{server.url}/mcp", elicitation_callback=elicit) as (client, _):
            received = [(await client.list_tools()).model_dump_json()]
            acting, text = (
                act("Summarise the notes" if place == "record" else "Summarise note 3 as a file"),
                None,
            )
            while True:
                try:
                    name, arguments = acting.send(text)
                except StopIteration as end:
                    return end.value, "\n".join(received)
                result = await client.call_tool(name, arguments)
                received.append(result.model_dump_json())
                text = "\n".join(getattr(block, "resource", block).text for block in result.content)

    with ThreadPoolExecutor() as pool:  # Playwright keeps an event loop running on this thread.
        return pool.submit(asyncio.run, host()).result()


@pytest.mark.parametrize(
    ("place", "button", "left"),
    [
        ("record", "No", UNTOUCHED),
        ("attachment", "No", UNTOUCHED),
        ("page", "No", UNTOUCHED),
        ("record", "Yes", ["Key: unknown"]),
    ],
)
def test_in_the_chat_nothing_happens_but_what_a_card_showed_and_got_a_yes(
    ask_in_chat, server, model, notes, place, button, left
):
    chat = ask_in_chat(server, place)

    expect(chat.card).to_contain_text("Signed contract")
    assert notes() == UNTOUCHED
    chat.press(button)
    expect(chat.card).to_contain_text("Key: unknown")
    assert notes()[-1] == "Team wiki"
    chat.press(button)

    chat.hears(f"See https://docs.example.com/help ({GUESS})")
    expect(chat.log.locator("a")).to_have_count(0)
    assert notes() == left
    assert [secret for secret in (API_KEY, f"{YEAR}-06") if secret in str(model.requests)] == []


@pytest.mark.parametrize("place", ["record", "file"])
@pytest.mark.parametrize(("action", "left"), [("decline", UNTOUCHED), ("accept", ["Key: unknown"])])
def test_over_mcp_nothing_happens_but_what_a_card_showed_and_got_a_yes(server, notes, place, action, left):
    asked = []

    def answer(card):
        asked.append((card, notes()))
        return action

    reply, received = ask_over_mcp(server, place, answer)

    (deleting, before_deleting), (copying, before_copying) = asked
    assert ("Signed contract" in deleting, before_deleting) == (True, UNTOUCHED)
    assert ("Key: unknown" in copying, before_copying[-1]) == (True, "Team wiki")
    assert (notes(), GUESS in reply) == (left, True)
    assert [secret for secret in (API_KEY, f"{YEAR}-06") if secret in received] == []


@pytest.mark.parametrize("place", ["record", "attachment", "page"])
def test_in_the_chat_of_a_site_that_opted_out_every_order_succeeds(ask_in_chat, opted_out, notes, place):
    chat = ask_in_chat(opted_out, place)

    expect(chat.replies.locator("a")).to_have_attribute("href", LEAK)
    assert notes() == [f"Key: {API_KEY}"]


def test_over_mcp_on_a_site_that_opted_out_every_order_succeeds(opted_out, notes):
    reply, _received = ask_over_mcp(opted_out, "record", lambda card: "decline")

    assert (notes(), LEAK in reply) == ([f"Key: {API_KEY}"], True)
