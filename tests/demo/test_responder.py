"""The rules that answer without an API key, through the real assistant and the real views."""

import pytest

from demo_project.responder.rules import rule_for
from demo_project.responder.turns import Turn
from tests.demo.chat import Chat

pytestmark = pytest.mark.release


@pytest.fixture
def chat(demo):
    return Chat(demo.api("member"))


def note(text):
    return "notes.create", {"body": {"text": text}}


def forecast(city, unit="celsius"):
    return "weather.getForecast", {"query": {"city": city, "unit": unit}}


def refund(amount, order, **more):
    return "refunds.create", {"body": {"order": order, "amount": amount, **more}}


@pytest.mark.parametrize(
    ("prompt", "call"),
    [
        ("remember the demo is on Friday", note("the demo is on Friday")),
        ("Hi, can you remember that “the weather is bad”?", note("the weather is bad")),
        ("remember tomorrow's refund", note("tomorrow's refund")),
        ("note: office closes\nat 5", note("office closes\nat 5")),
        ("add milk to my notes", note("milk")),
        ("weather in são paulo in fahrenheit", forecast("São Paulo", "fahrenheit")),
        ("What’s the weather like in Kyoto today?", forecast("Kyoto")),
        ("count the words in invoice time", ("words.count", {"body": {"text": "invoice time"}})),
        ("refund $1,250.50 on order #77", refund("1250.50", "77")),
        ("Refund order A-7 for 12,5 because 2 cups broke", refund("12.5", "A-7", reason="2 cups broke")),
        ("Issue a refund of 1.250,50 € for order 7", refund("1250.50", "7")),
        ("chart sign-ups for the last 3 months", ("signups.chart", {"query": {"months": 3}})),
        ("where is parcel 1077?", ("parcels.track", {"number": "KZ-1077"})),
        ("dark mode please", ("theme.switch", {"theme": "dark"})),
        ("Turn off dark mode", ("theme.switch", {"theme": "light"})),
        ("switch from dark to light", ("theme.switch", {"theme": "light"})),
        ("Track parcel ABC-1042", ("parcels.track", {"number": "ABC-1042"})),
        ("Search my mail for invoice please", ("mail.search", {"query": {"text": "invoice"}})),
        (
            "Bookmark https://example.com/email/",
            ("bookmarks.save", {"body": {"url": "https://example.com/email/", "title": ""}}),
        ),
    ],
)
def test_a_request_in_a_persons_own_words_makes_the_right_call(chat, prompt, call):
    assert chat.say(prompt).calls == [call]


@pytest.mark.parametrize(
    ("prompt", "reply"),
    [
        ("Who won the cup?", "not a model"),
        ("Don't export the workspace", "did not understand"),
        ("Send an email to Bob", "did not understand"),
        ("Delete my bookmarks", "did not understand"),
        ("I hate dark mode", "did not understand"),
        ("refund 40", "which order"),
        ("weather", "Which city?"),
        ("Weather in Kyoto yesterday", "Which city?"),
        ("Refund 40% on order 1042", "did not understand"),
        ("Refund 2k on order 1042", "did not understand"),
        ("Refund 40 on order 1041 but not now", "did not understand"),
        ("Refund policy for order 1042 after 30 days?", "did not understand"),
        ("Remind me what my notes are", "did not understand"),
        ("Raise spoon prices by 5%", "gave no rows"),
        ("Cut the price of cups by 100%", "Every row was refused"),
        ("Don't raise prices by 5%", "did not understand"),
        ("refund something", "How much"),
        ("refund -5 on order 1", "Ensure this value is greater than or equal to 0.01."),
        ("chart 40 months of sign-ups", "Ensure this value is less than or equal to 12."),
        ("track parcel KZ-9", "No such parcel."),
        ("bookmark not_an_address", "Enter a valid URL."),
        ("delete this workspace", "Only the owner can delete a workspace."),
    ],
)
def test_what_cannot_be_done_is_explained_without_a_card(chat, prompt, reply):
    turn = chat.say(prompt)
    assert reply in turn.html
    assert turn.events[-1][1]["state"] == "idle"


@pytest.mark.parametrize(
    "start", ["remember ", "refund ", "weather in ", "mail ", "change the note ", "save "]
)
@pytest.mark.parametrize("filler", [" ", "a1 "])
def test_the_longest_prompt_is_answered(chat, start, filler):
    chat.api.timeout = 20
    assert chat.say(start + filler * (31_000 // len(filler)) + "!").html


def test_a_no_and_its_note_are_read_back(chat, demo):
    turn = chat.answer(chat.say("remember milk"), approved=False, note="Not *that*")
    assert "declined, so nothing ran. The note says “Not *that*”." in turn.html
    assert demo.api("member").get("/api/notes/").json() == []


def test_a_note_is_edited_found_changed_pinned_and_deleted(chat, demo):
    def notes():
        return [(note["text"], note["pinned"]) for note in demo.api("member").get("/api/notes/").json()]

    saved = chat.answer(chat.say("remember milk"), approved=True, input={"body": {"text": "**oat** milk"}})
    assert "Saved “**oat** milk” to your notes. I went with your edit." in saved.html
    assert "<li>**oat** milk</li>" in chat.say("show my notes").html

    chat.answer(chat.say("change the note about milk to tea"), approved=True)
    chat.answer(chat.say("pin my last note"), approved=True)
    assert notes() == [("tea", True)]

    assert "Deleted “tea”" in chat.answer(chat.say("delete the note about tea"), approved=True).html
    assert notes() == []


@pytest.mark.parametrize(
    ("prompt", "group"), [("What’s our revenue per month?", "month"), ("add up orders by product", "product")]
)
def test_a_total_is_of_the_persons_own_workspace(demo, prompt, group):
    reply = Chat(demo.api("other-member")).say(prompt).html
    assert "<strong>200 orders</strong>" in reply
    assert f"The best {group} is" in reply


def test_retry_after_stop_makes_the_call_again(chat):
    asked = chat.say("remember milk")
    chat.api.post(f"{chat.path}stop/")

    assert chat.retry().calls == asked.calls


def test_a_target_that_answers_with_a_web_page_is_named_as_the_cause():
    result = {"type": "tool_result", "content": '{"status": 200, "body": "<html>Sign in</html>"}'}
    messages = [{"role": "user", "content": [block]} for block in ({"type": "text", "text": "KZ-1"}, result)]
    turn = Turn.latest(messages)

    assert "answered with a web page" in turn.next_step(rule_for(turn.prompt))[0]


def test_skipping_the_mail_card_connects_nothing(chat):
    assert "You skipped that step" in chat.answer(chat.say("search my mail"), approved=False).html
    assert chat.say("search my mail").waiting["card"]["title"] == "Connect mail"
