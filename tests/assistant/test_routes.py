"""Who may reach a conversation, and what is refused."""

from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connections
from django.utils import timezone
from rest_framework.authentication import BaseAuthentication, SessionAuthentication
from rest_framework.permissions import IsAdminUser
from rest_framework.test import APIClient

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.assistant import base_url
from kizuna_tools.assistant.models import Conversation, EventBatch, Message, SentMessage
from kizuna_tools.assistant.testing import ScriptedModel
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, Events, parse, route, save
from tests.project.models import Note

ROUTES = [
    ("get", ""),
    ("put", ""),
    ("delete", ""),
    ("post", "messages/"),
    ("get", "events/"),
    ("post", "stop/"),
]


@pytest.fixture
def chat(model, alice):
    """In the test's transaction, which is quicker, and is how a project's own tests run a turn."""
    return Chat(alice.api)


def statuses(api, url):
    return {getattr(api, method)(url + tail, {"prompt": "Hi"}).status_code for method, tail in ROUTES}


def test_a_conversation_exists_only_for_its_owner_under_its_assistant(chat, alice, person):
    root = person("root", is_superuser=True, is_staff=True)

    assert statuses(root.api, chat.url) == {404}
    assert statuses(alice.api, chat.url.replace("/assistant/", "/shop/chat/")) == {404}
    assert statuses(APIClient(), chat.url) == {401}
    assert root.api.get("/assistant/conversations/").json()["results"] == []
    assert root.api.post("/assistant/conversations/", {"continueFrom": chat.id}).status_code == 404


def test_an_assistants_own_classes_guard_every_route(db, settings, alice, person):
    staff = person("staff", is_staff=True)
    route(
        settings,
        Assistant(name="a", permission_classes=[IsAdminUser], authentication_classes=[SessionAuthentication]),
    )
    (browser := APIClient()).force_login(staff)
    chat = Chat(browser)

    assert statuses(staff.api, chat.url) == {403}
    browser.force_login(alice)
    assert statuses(browser, chat.url) == {403}


def test_a_browser_needs_its_csrf_token_and_its_calls_then_pass_the_views_check(model, alice):
    (browser := APIClient(enforce_csrf_checks=True)).force_login(alice)
    assert browser.post("/assistant/conversations/", {}).status_code == 403
    browser.cookies["csrftoken"] = "a" * 32
    browser.credentials(HTTP_X_CSRFTOKEN="a" * 32)
    chat = Chat(browser)
    model.add(save(), "Saved.")

    chat.answer(chat.say("Save").rows[0], approved=True)

    assert Note.objects.get().owner == alice


def test_the_list_has_the_last_used_first_under_titles_made_from_first_prompts(model, alice):
    first, second = Chat(alice.api), Chat(alice.api, title="Mine")
    model.add("A.", "B.", "C.")
    first.say("  Plan\nthe " + "very " * 30)
    second.say("Hi")
    first.say("More")

    titles = [row["title"] for row in alice.api.get("/assistant/conversations/").json()["results"]]

    assert titles == [("Plan the " + "very " * 30)[:59] + "…", "Mine"]


def test_renaming_changes_the_title_and_nothing_else(chat, alice):
    renamed = alice.api.put(chat.url, {"title": "<b>Trip</b>", "state": "running", "seq": 9}).json()

    assert (renamed["title"], renamed["state"], renamed["seq"]) == ("<b>Trip</b>", "idle", 0)
    assert alice.api.put(chat.url, {}).status_code == 400
    assert alice.api.put(chat.url, {"title": "x" * 201}).status_code == 400


def test_deleting_withdraws_its_cards_and_leaves_nothing_that_was_said(chat, model, alice):
    model.add(save())
    chat.say("Save")

    assert alice.api.delete(chat.url).status_code == 204

    assert ToolCall.objects.get().state == "declined"
    assert [rows.objects.count() for rows in (Conversation, Message, EventBatch)] == [0, 0, 0]


def test_a_browser_that_reconnects_by_itself_resumes_from_its_last_event(chat, model, alice):
    model.add("One two three.")
    chat.say("Count")

    response = alice.api.get(f"{chat.url}events/?after=0", headers={"Last-Event-ID": "3"})

    assert Events(parse(response.streaming_content)).text == "two three."
    assert alice.api.get(f"{chat.url}events/?after=x").status_code == 400


def test_a_message_that_makes_no_sense_is_refused_and_changes_nothing(chat, model, alice):
    bodies = [
        {},
        [],
        {"prompt": " \n"},
        {"prompt": ["Hi"]},
        {"prompt": "a\0b"},
        {"prompt": "Hi", "retry": True},
    ]
    bodies += [{"answer": {"approved": True}}, {"prompt": "Hi", "after": -1}]

    assert {alice.api.post(f"{chat.url}messages/", body).status_code for body in bodies} == {400}
    assert chat.post(retry=True).status_code == 409
    assert chat.stop()["state"] == "idle"
    assert (chat.replay().names, SentMessage.objects.count()) == (["done"], 0)


def test_a_client_that_sends_every_field_is_understood(chat, model):
    model.add("こんにちは 🌸")

    events = chat.say("やあ", answer=None, retry=None, after=None, promptId=None)

    assert events.text == chat.replay().text == "こんにちは 🌸"


def test_a_prompt_past_the_limit_is_refused_with_both_lengths(chat, model, helper):
    helper.max_prompt_chars = 10
    model.add("Fine.")

    assert chat.post(prompt="x" * 11).json() == {
        "prompt": ["This message has 11 characters, and the limit is 10."]
    }
    assert chat.say("x" * 10).text == "Fine."


def test_a_persons_messages_are_limited_across_conversations_even_deleted_ones(
    chat, model, helper, alice, bob
):
    helper.max_messages, helper.max_messages_per = 2, 3600
    model.add("One.", save(), "Bob.", "Saved.", "Later.")
    (deleted := Chat(alice.api)).say("1")
    alice.api.delete(deleted.url)
    card = chat.say("2").rows[0]

    refused = chat.post(prompt="3")

    assert (refused.status_code, 3500 < int(refused["Retry-After"]) <= 3600) == (429, True)
    assert Chat(bob.api).say("1").text == "Bob."
    assert chat.answer(card, approved=True).text == "Saved."
    SentMessage.objects.update(sent_at=timezone.now() - timedelta(hours=1))
    assert chat.say("3").text == "Later."


def test_a_model_that_never_stops_calling_is_stopped_after_max_steps(chat, model, helper):
    helper.max_steps = 3
    model.add(*({"type": "tool_use", "id": f"t{n}", "name": "memos_list", "input": {}} for n in range(9)))

    assert (chat.say("Go").end["code"], len(model.requests)) == ("too-many-steps", 3)
    assert (chat.retry().end["code"], len(model.requests)) == ("too-many-steps", 6)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"name": "my helper"}, "name="),
        ({"toolset": ["notes"]}, "Toolset"),
        ({"system": [{"type": "text", "text": "Hi"}]}, "system="),
        ({"options": {"model": "other"}}, "model"),
        ({"options": {"temperature": 0}}, "temperature"),
    ],
)
def test_a_mistake_in_an_assistant_is_named_when_it_is_made(options, named):
    with pytest.raises(ImproperlyConfigured, match=named):
        Assistant(**{"name": "helper", "toolset": Toolset(), **options})


def test_search_finds_words_in_titles_and_in_what_was_said_in_any_case(chat, model, alice, bob):
    model.add("Die STRASSE ist 破損.", "Hello.", "Müller.")
    chat.say("Where does MÜLLER live?")
    Chat(alice.api, title="100% done").say("Hi")
    Chat(bob.api).say("Müller")

    def found(words):
        page = alice.api.get("/assistant/conversations/", {"search": words}).json()
        return [row["title"][:5] for row in page["results"]]

    assert [found(words) for words in ("müller", " straße  破損 ", "%", "müller hello", "")] == [
        ["Where"],
        ["Where"],
        ["100% "],
        [],
        ["100% ", "Where"],
    ]
    assert alice.api.get("/assistant/conversations/", {"search": "a\0"}).status_code == 400


def test_under_a_tenants_path_a_conversation_exists_in_that_tenant_alone(gate, alice, settings):
    earlier = Chat(alice.api, "/acme/assistant/")
    settings.KIZUNA_TOOLS = {"TENANT": lambda request: request.path.split("/")[1]}
    chat = Chat(alice.api, "/acme/assistant/")

    assert statuses(alice.api, chat.url.replace("acme", "globex")) == {404}
    listed = alice.api.get("/globex/assistant/conversations/").json()["results"]
    assert [row["id"] for row in listed] == [earlier.id]
    assert base_url("teams", {"team": "acme", "event": "spring"}) == "/acme/assistant/"


def test_one_thread_id_names_another_conversation_in_each_database_schema(chat, model, alice, monkeypatch):
    model.add("One.", "Two.")
    message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}

    for schema in ("acme", "globex"):
        monkeypatch.setattr(connections["default"], "schema_name", schema, raising=False)
        list(alice.api.post("/assistant/ai-sdk/", {"id": "main", "messages": [message]}))

    assert Conversation.objects.filter(title="Hi").count() == 2


class ClaimsUser:
    is_authenticated = is_active = True

    def __init__(self, pk):
        self.pk = pk


class ClaimsAuthentication(BaseAuthentication):
    def authenticate(self, request):
        return ClaimsUser(request.headers["Authorization"]), None


def test_people_who_have_no_account_have_conversations_and_limits_of_their_own(gate, settings):
    helper = Assistant(name="a", authentication_classes=[ClaimsAuthentication], max_messages=1)
    route(settings, helper)
    ann, ben = (APIClient(headers={"Authorization": name}) for name in ("ann", "ben"))

    with ScriptedModel("For Ann.", "For Ben.").standing_in(helper):
        assert ((chat := Chat(ann)).say("Hi").text, Chat(ben).say("Hi").text) == ("For Ann.", "For Ben.")

    assert (statuses(ben, chat.url), chat.post(prompt="More").status_code) == ({404}, 429)
