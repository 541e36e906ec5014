"""Feedback on a reply, and who can read the conversation behind it."""

import json
from datetime import timedelta
from importlib import import_module
from io import BytesIO, StringIO

import pytest
from django.contrib.admin.models import LogEntry
from django.core.management import CommandError, call_command
from django.http import FileResponse
from django.test import Client
from django.urls import path
from django.utils.html import strip_tags
from rest_framework.decorators import api_view

from kizuna_tools import ToolResponse, Toolset, tool
from kizuna_tools.assistant.models import EventBatch, Feedback
from kizuna_tools.assistant.testing import Failure, Reply, thinking, tool_use
from tests.assistant.chat import Chat, save, until
from tests.assistant.test_removal import all_we_store, erase
from tests.support.examples import route

LIST = "/admin/kizuna_assistant/feedback/"


@pytest.fixture
def chat(db, model, alice):
    return Chat(alice.api)


@pytest.fixture
def staff(person):
    def sign_in(*permissions):
        named = [f"kizuna_assistant.{name}" for name in permissions]
        (client := Client()).force_login(
            person("-".join(["staff", *permissions]), is_staff=True, permissions=named)
        )
        return client

    return sign_in


@pytest.fixture
def reader(staff):
    return staff("read_transcript")


def rate(chat, events, rating="down", **more):
    response = chat.api.post(f"{chat.url}feedback/", {"seq": events[0].seq, "rating": rating, **more})
    assert response.status_code == 200, response.content
    return f"{LIST}{Feedback.objects.get(conversation=chat.id, seq=response.json()['seq']).pk}/change/"


def given(chat):
    return chat.api.get(f"{chat.url}feedback/").json()["results"]


def words(response):
    return " ".join(strip_tags(response.text).split())


def transcript(id):
    call_command("kizuna_tools", "transcript", id, stdout=(printed := StringIO()))
    return printed.getvalue()


def test_a_reply_has_one_feedback_whichever_of_its_events_is_named(chat, model):
    model.add(["Let me look.", tool_use("memos_list")], "None.", "Bye.")
    first, second = chat.say("Memos?", after=0), chat.say("Thanks")

    rate(chat, first[3:], "up", comment="Fine", share=True)
    rate(chat, first[-1:], "down", comment=None)
    rate(chat, second, "up", comment=" 良い ")

    assert [tuple(each.values()) for each in given(chat)] == [
        (first[0].seq, "down", "", False),
        (first[-1].seq + 1, "up", "良い", False),
    ]
    assert chat.api.delete(f"{chat.url}feedback/{first[2].seq}/").status_code == 204
    assert [each["rating"] for each in given(chat)] == ["up"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seq": 500}, "holds event 500"),
        ({"seq": 10**30}, "seq"),
        ({"rating": "meh"}, "rating"),
        ({"comment": "x" * 2001}, "2000"),
        ({"comment": "\0"}, "comment"),
        ({"share": "perhaps"}, "share"),
    ],
)
def test_bad_feedback_is_refused_with_its_cause(chat, model, change, cause):
    model.add("Hello.")
    body = {"seq": chat.say("Hi")[0].seq, "rating": "up", **change}

    response = chat.api.post(f"{chat.url}feedback/", body)

    assert (response.status_code, cause in response.text, given(chat)) == (400, True, [])


def test_only_the_owner_gives_reads_or_withdraws_feedback(chat, model, bob):
    model.add("Hello.")
    rate(chat, chat.say("Hi"))
    url = f"{chat.url}feedback/"

    tries = [bob.api.get(url), bob.api.post(url, {"seq": 1, "rating": "up"}), bob.api.delete(f"{url}1/")]

    assert ([each.status_code for each in tries], given(chat)[0]["rating"]) == ([404] * 3, "down")


def test_a_shared_transcript_has_calls_errors_and_tokens_and_ends_with_the_reply(chat, model, reader):
    usage = {"input_tokens": 1200, "output_tokens": 34}
    calls = [tool_use("memos_retrieve", {"params": {"id": 7}}), save("<i>milk</i>")]
    model.add(
        Reply("Hello <b>there</b>.", usage=usage), [thinking("Hmm."), *calls], Failure("rate_limit_error")
    )
    chat.say("Hi <script>")
    events = chat.say("Save it", attachments=[{"name": "list.txt", "data": "bWlsaw=="}])
    chat.answer(events.rows[1], approved=False)
    model.add("Private answer.")
    rate(chat, chat.say("Private question"), comment="Later comment")

    page = reader.get(rate(chat, events, comment="It broke", share=True))

    text = words(page)
    for shown in (
        "Hi &lt;script&gt; Assistant Hello &lt;b&gt;there&lt;/b&gt;. Tokens: 1,200 input, 34 output",
        "Save it Attached: list.txt",
        "ThoughtsHmm.",
        "memos.retrieve failed, 404",
        "memos.create declined",
        "&lt;i&gt;milk&lt;/i&gt;",
        "(rate-limited)",
        "Bad reply It broke",
    ):
        assert shown in text
    assert ("Private" in text, "Later" in text) == (False, False)


def test_what_is_added_to_a_reply_after_it_was_shared_is_not_shared(chat, model, reader):
    model.add(["Saving.", save()], "Zebra.")
    url = rate(chat, events := chat.say("Save"), share=True)

    assert chat.answer(events.rows[0], approved=True).text == "Zebra."

    assert ("needs-approval" in reader.get(url).text, "Zebra" in reader.get(url).text) == (True, False)


def test_a_reply_can_be_rated_while_it_is_written(gate, model, alice, pause, reader):
    model.add(["So far", pause, " zebra"])
    stream = (chat := Chat(alice.api)).open(prompt="Hi")

    url = rate(chat, until(stream, "delta"), share=True)
    pause.release()
    list(stream)

    assert ("Hi" in words(reader.get(url)), "zebra" in reader.get(url).text) == (True, False)


def test_a_transcript_takes_both_the_share_and_the_permission_and_each_read_is_logged(
    chat, model, staff, reader
):
    model.add("Zebra.")
    url, viewer = rate(chat, events := chat.say("Zebra?"), comment="Wrong"), staff("view_feedback")
    assert "has not shared" in reader.get(url).text

    rate(chat, events, comment="Wrong", share=True)
    assert ["Zebra" in each.get(url).text for each in (reader, viewer, reader)] == [True, False, True]
    assert staff("view_conversation").get(url).status_code == 403
    assert ("Wrong" in viewer.get(LIST).text, "Zebra" in reader.get(LIST).text) == (True, False)

    rate(chat, events, comment="Wrong", share=False)
    assert "Zebra" not in reader.get(url).text
    logged = LogEntry.objects.values_list("user__username", "object_repr")
    assert list(logged) == [("staff-read_transcript", f"{chat.id} #1")] * 2
    assert reader.get(url.replace("change", "history")).text.count("Read the transcript.") == 2


def test_the_list_cannot_be_searched_or_filtered_by_what_was_said(chat, model, reader):
    model.add("Zebra.")
    url = rate(chat, chat.say("Zebra?"), comment="Okapi")

    found = [url in reader.get(LIST, {"q": word}).text for word in ("alice", "okapi", "zebra")]

    assert found == [True, True, False]
    assert reader.get(LIST, {"conversation__title__startswith": "Z"}).status_code == 400


@pytest.mark.parametrize("header", ["Host", "X-Tenant"])
def test_feedback_stays_in_its_site_or_tenant(db, model, alice, admin_client, settings, header):
    settings.ALLOWED_HOSTS = ["*"]
    if header == "X-Tenant":
        settings.KIZUNA_TOOLS = {"TENANT": "tests.assistant.usage.test_ledger.tenant_in_header"}
    model.add("Zebra.")
    alice.api.defaults[f"HTTP_{header.upper().replace('-', '_')}"] = "north"
    url = rate(chat := Chat(alice.api), chat.say("Hi"), share=True)

    for place, is_seen in (("north", True), ("south", False)):
        assert (url in admin_client.get(LIST, headers={header: place}).text) == is_seen
        assert ("Zebra" in admin_client.get(url, headers={header: place}).text) == is_seen


def test_a_secret_is_hidden_wherever_the_conversation_repeats_it(chat, model, reader):
    secret = 'horse "battery" staple'
    call = tool_use("memos_create", {"body": {"text": f"It is {secret}", "password": secret}})
    model.add(f"I will use {secret}.", call)
    shared = chat.say(f"My password is {secret}")
    whole = chat.say("Go on")

    pages = [reader.get(rate(chat, each, share=True)).text for each in (shared, whole)]

    for text in (*pages, transcript(chat.id)):
        assert ("battery" in text, "My password is [hidden]" in text) == (False, True)


def test_a_rich_result_is_shown_and_a_file_is_only_named(chat, model, reader, settings, helper):
    @tool(key="totals")
    @api_view(["GET"])
    def totals(request):
        return ToolResponse({"sum": 3}, markdown="Three in all", embed_url="http://testserver/?key=okapi")

    @tool(key="export")
    @api_view(["GET"])
    def export(request):
        return FileResponse(BytesIO(b"\0\1\2private"), filename="all.bin")

    route(settings, *import_module(settings.ROOT_URLCONF).urlpatterns, path("t", totals), path("e", export))
    helper.toolset = Toolset("totals", "export")
    model.add([tool_use("totals"), tool_use("export")], "Done.")
    events = chat.say("Report")

    for text in (reader.get(rate(chat, events, share=True)).text, transcript(chat.id)):
        assert ("Three in all" in text, "all.bin" in text) == (True, True)
        assert (events.rows[1]["output"]["base64"] in text, "okapi" in text) == (False, False)


def test_events_that_were_stored_twice_in_an_outage_are_told_once(chat, model):
    model.add("Hello.")
    chat.say("Hi")
    whole = transcript(chat.id)
    last = EventBatch.objects.latest("last")
    events = [event for batch in EventBatch.objects.order_by("last") for event in batch.events]

    EventBatch.objects.create(conversation_id=chat.id, last=last.last + 1, events=events)

    assert transcript(chat.id) == whole


def test_sharing_can_be_stopped_while_the_assistant_is_switched_off(chat, model, reader):
    model.add("Zebra.")
    url = rate(chat, events := chat.say("Hi"), share=True)
    call_command("kizuna_tools", "disable", "--all", stdout=StringIO())

    rate(chat, events, share=False)

    assert "Zebra" not in reader.get(url).text


def test_text_that_has_no_encoding_does_not_break_the_page(chat, model, reader):
    model.add(["Half \ud83d.", tool_use("no_tool", {"text": "\ud83d"})], "Done.")

    assert "Done." in reader.get(rate(chat, chat.say("Hi"), share=True)).text


def test_the_command_prints_a_conversation_that_nobody_shared(chat, model):
    usage = {"input_tokens": 100, "output_tokens": 5}
    model.add(Reply(tool_use("memos_list"), usage=usage), Reply("None.\x1b[2J\nPrompt", usage=usage))
    rate(chat, chat.say("Memos?"), comment="Too short")
    model.add(["Half", Failure("rate_limit_error")], "Whole.")
    chat.say("Again")
    chat.retry()

    _heading, *sections = transcript(f" {chat.id.upper()} ").split("\n\n")

    assert sections[:6] == [
        "Prompt\n    Memos?",
        "Call\n    memos.list (done)\n    Output: []",
        "Reply\n    None.\ufffd[2J\n    Prompt",
        "Tokens\n    200 input, 10 output, 0 cache read, 0 cache write",
        "Feedback: down, not shared\n    Too short",
        "Prompt\n    Again",
    ]
    assert (sections[6].endswith("(rate-limited)"), sections[7]) == (True, "Reply\n    Whole.")


@pytest.mark.parametrize("id", ["nonsense", "00000000-0000-0000-0000-000000000000"])
def test_the_command_names_an_id_that_it_does_not_find(db, id):
    with pytest.raises(CommandError, match=id):
        transcript(id)


@pytest.mark.parametrize("way", ["delete", "admin", "account", "erase", "retention"])
def test_feedback_goes_with_its_conversation(chat, model, alice, admin_client, settings, way):
    model.add("Hello.")
    admin_client.get(rate(chat, chat.say("Zebra"), comment="Okapi", share=True))

    if way == "delete":
        chat.api.delete(chat.url)
    elif way == "admin":
        admin_client.post(f"/admin/kizuna_assistant/conversation/{chat.id}/delete/", {"post": "yes"})
    elif way == "account":
        admin_client.post(f"/admin/auth/user/{alice.pk}/delete/", {"post": "yes"})
    elif way == "erase":
        assert "ratings: 1" in erase(alice, "--yes")
    else:
        settings.KIZUNA_TOOLS = {"CONVERSATION_RETENTION": timedelta(microseconds=1)}
        call_command("kizuna_tools", "sweep", stdout=StringIO())

    stored = all_we_store() + str(list(LogEntry.objects.values()))
    assert ("Okapi" in stored, "Zebra" in stored, "Read the transcript" in stored) == (False, False, True)


def test_the_routes_are_in_the_openapi_document(helper):
    call_command("spectacular", "--format=openapi-json", "--validate", stdout=(printed := StringIO()))
    document = json.loads(printed.getvalue())

    operations = document["paths"]["/assistant/conversations/{id}/feedback/"]
    body = operations["post"]["requestBody"]["content"]["application/json"]["schema"]["$ref"]
    assert set(document["components"]["schemas"][body.rpartition("/")[2]]["required"]) == {"seq", "rating"}
    assert "200" in operations["get"]["responses"]
    assert "delete" in document["paths"]["/assistant/conversations/{id}/feedback/{seq}/"]
