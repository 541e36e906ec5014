from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from kizuna_tools import Toolset
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.costs import Report
from kizuna_tools.assistant.models import Conversation, DailyUsage
from kizuna_tools.assistant.testing import Failure, Pause, Reply, ScriptedChatModel, ScriptedModel, tool_use
from tests.assistant.chat import Chat, Events, route, save
from tests.project.models import Note
from tests.support.examples import example, execute
from tests.support.programs import eventually


def costing(tokens, *parts):
    return Reply(*parts or ["Fine."], usage={"input_tokens": tokens - 10, "output_tokens": 10})


def tenant_in_header(request):
    return request.headers.get("X-Tenant")


def test_the_ledger_adds_up_by_person_and_model_and_outlives_chats_and_accounts(
    chat, model, helper, alice, bob
):
    helper.model = "claude-a"
    model.add(costing(100, tool_use("memos_list")), costing(200), costing(50))
    chat.say("List")
    Chat(bob.api).say("Hi")
    helper.model = "openai-chat:other"
    with ScriptedChatModel(costing(70)).standing_in(helper):
        chat.say("Again")

    alice.api.delete(chat.url)
    bob.delete()

    columns = "owner__username", "provider", "model", "requests", "input_tokens", "output_tokens"
    assert set(DailyUsage.objects.values_list(*columns)) == {
        ("alice", "anthropic", "claude-a", 2, 280, 20),
        ("alice", "openai", "other", 1, 60, 10),
        (None, "anthropic", "claude-a", 1, 40, 10),
    }


def test_a_reply_that_breaks_off_is_counted_and_a_refused_request_is_not(chat, model):
    model.add(Failure("overloaded_error"), costing(100, "word " * 40, Failure()))
    chat.say("Hi")
    chat.retry()

    assert DailyUsage.objects.values_list("requests", "input_tokens", "output_tokens").get() == (1, 90, 50)


def test_past_the_budget_a_new_chat_gets_429_until_midnight(
    chat, model, helper, alice, bob, monkeypatch, settings
):
    helper.token_budget, settings.TIME_ZONE = 100, "Asia/Tokyo"
    monkeypatch.setattr(timezone, "now", lambda: now)
    now = datetime(2030, 1, 1, 14, tzinfo=UTC)
    model.add(costing(100), "For Bob.", "Good morning.")
    chat.say("Hi")
    alice.api.delete(chat.url)

    refused = (chat := Chat(alice.api)).post(prompt="More")

    assert (refused.status_code, refused["Retry-After"], chat.state) == (429, "3600", "idle")
    assert Chat(bob.api).say("Hi").text == "For Bob."
    now += timedelta(hours=1)
    assert chat.say("More").text == "Good morning."


def test_a_turn_stops_at_the_budget_but_an_answer_is_still_taken(chat, model, helper):
    helper.token_budget = lambda request: 100 if request.user.username == "alice" else None
    model.add(costing(100, save()))
    [row] = chat.say("Save").rows

    end = chat.answer(row, approved=True).end

    assert (Note.objects.count(), end["code"], end["status"]) == (1, "over-budget", 429)
    assert chat.post(retry=True).status_code == 429


@pytest.mark.parametrize(
    ("options", "requests", "code"), [({}, 13, "over-budget"), ({"token_budget": None}, 25, "too-many-steps")]
)
def test_a_model_that_keeps_reading_is_stopped_at_five_million_tokens_unless_the_budget_is_none(
    gate, alice, settings, options, requests, code
):
    route(settings, helper := Assistant(name="reader", context_window=1_000_000, **options))

    with ScriptedModel(responder=lambda request: costing(400_000, tool_use("read"))).standing_in(
        helper
    ) as model:
        end = Chat(alice.api).say("Read everything").end

    assert (len(model.requests), end["code"]) == (requests, code)


def test_each_tenant_has_a_budget_of_its_own(model, helper, alice, settings):
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.tenant_in_header"}
    helper.token_budget = 100
    model.add(costing(100), costing(100))
    statuses = []

    for tenant in ("acme", "acme", "other"):
        alice.api.credentials(HTTP_X_TENANT=tenant)
        statuses.append(Chat(alice.api).post(prompt="Hi").status_code)

    assert statuses == [200, 429, 200]
    assert sorted(DailyUsage.objects.values_list("tenant", flat=True)) == ["acme", "other"]


@pytest.mark.parametrize(("budget", "replies"), [(100, 1), (1_000_000, 4)])
def test_chats_ask_side_by_side_only_while_the_budget_has_room_for_all(
    gate, model, helper, alice, budget, replies
):
    helper.token_budget, pause = budget, Pause()
    model.add(*[costing(100, pause, "Fine.")] * 4)
    streams = [Chat(alice.api).open(prompt="Hi") for _ in range(4)]
    eventually(lambda: len(model.requests) == replies)

    pause.release()

    ends = [Events(stream).end.get("code") for stream in streams]
    assert (ends.count(None), ends.count("over-budget")) == (replies, 4 - replies)


def test_a_reservation_holds_other_chats_up_only_while_its_turn_lives(chat, model, helper, alice):
    helper.token_budget, helper.timeout = 1000, 0.3
    model.add("Fine.")
    elsewhere = Conversation.objects.filter(pk=Chat(alice.api).id)
    elsewhere.update(reserved_tokens=1000, lease_until=timezone.now() + timedelta(minutes=5))
    assert (chat.say("Hi").end["code"], len(model.requests)) == ("timeout", 0)

    helper.timeout = 60
    elsewhere.update(lease_until=timezone.now())

    assert chat.retry().text == "Fine."
    assert Conversation.objects.get(pk=chat.id).reserved_tokens == 0


def test_the_manuals_budget_and_prices(alice, settings):
    made = execute(example("usage.md", "token_budget="), Assistant=Assistant, Toolset=Toolset)
    settings.KIZUNA_TOOLS = execute(example("usage.md", "MODEL_PRICES"))["KIZUNA_TOOLS"]
    route(settings, made["helper"])
    made["helper"].model = "ollama:qwen3:8b"

    with ScriptedChatModel(costing(500_000)).standing_in(made["helper"]):
        (chat := Chat(alice.api)).say("Hi")

    assert chat.post(prompt="More").status_code == 429
    assert round(float(Report.of(DailyUsage.objects.all()).total.cost), 3) == 0.025
