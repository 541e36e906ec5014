"""The examples in the guides to the core run as they are printed. `make docs` checks the links."""

import json
import re
import shlex
from io import StringIO

from django import VERSION as DJANGO
from django.contrib.auth.models import Group
from django.core.cache import cache
from django.core.management import call_command
from django.urls import path
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import PermissionDenied
from rest_framework.routers import SimpleRouter

from kizuna_tools import State, Toolset, expose, read_tool_calls, signals, tasks
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.conf import Settings
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import approve, call_tool, request_from
from tests.project import urls
from tests.project.models import Effect, Note
from tests.project.views import NoteSerializer
from tests.support.calls import ask, call, effects, names, stream
from tests.support.examples import example, execute, route
from tests.support.programs import ROOT


def test_the_diagram_and_its_table_have_every_state():
    drawn = re.findall(r'class="state[^>]*>([\w-]+)<', (ROOT / "docs/images/states.svg").read_text())
    described = re.findall(r"^\| `([\w-]+)` \|", (ROOT / "docs/states.md").read_text(), re.MULTILINE)
    assert sorted(drawn) == sorted(described) == sorted(State)


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/index.md").read_text())
    assert {"index.md", *listed} == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_troubleshooting_quotes_messages_that_the_package_has():
    source = "".join(file.read_text() for file in (ROOT / "kizuna_tools").rglob("*.py"))
    quoted = re.findall(r"^\| “(.+?)” \|", (ROOT / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    assert quoted
    assert [part for message in quoted for part in message.split("…") if part not in source] == []


def test_every_setting_is_described_and_the_example_passes_the_checks(settings):
    described = re.findall(r"^\| `([A-Z_]+)`", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    assert sorted(described) == sorted(name for name in vars(Settings) if name.isupper())
    settings.KIZUNA_TOOLS = execute(example("settings.md", "KIZUNA_TOOLS"))["KIZUNA_TOOLS"]
    call_command("check", stderr=StringIO(), stdout=StringIO())


def test_declaring_a_viewset_and_exposing_it_under_two_versions(alice, settings):
    made = execute(example("declaring.md", "class NoteViewSet"), Note=Note, NoteSerializer=NoteSerializer)
    router = SimpleRouter()
    router.register("notes", made["NoteViewSet"], basename="notes")
    route(settings, *router.urls)
    note = Note.objects.create(owner=alice, text="Milk")
    assert call_tool("notes.pin", {"params": {"id": note.pk}}, user=alice).status == 204
    assert call_tool("notes.list", user=alice).body == [{"id": note.pk, "text": "Milk", "pinned": True}]

    class Foreign(viewsets.ModelViewSet):
        queryset, serializer_class = Note.objects.all(), NoteSerializer

    execute(example("declaring.md", "notes_v1"), expose=expose, NoteViewSet=Foreign)
    view = Foreign.as_view({"get": "list"})
    route(settings, path("v1/notes/", view), path("v2/notes/", view))
    assert [call_tool(f"notes_v{n}.list", user=alice).status for n in (1, 2)] == [200, 200]


def test_an_admin_site_that_shows_a_tenant_its_own_history(alice, bob, person, client, settings):
    site = execute(example("admin.md", "AdminSite"))["site"]
    route(settings, path("support/", site.urls), *urls.urlpatterns)
    staff = person("staff", is_staff=True, permissions=["kizuna_tools.view_toolcall"])
    Group.objects.create(name="tenant").user_set.add(alice, staff)
    ours, theirs = ask(alice), ask(bob)
    client.force_login(staff)
    history = client.get("/support/kizuna_tools/toolcall/").text
    assert (ours in history, theirs in history) == (True, False)
    assert client.get(f"/support/kizuna_tools/toolcall/{theirs}/change/").status_code == 404


def test_the_assistant_and_its_scripted_test(alice, client, settings):
    made = execute(example("assistant.md", "helper = "), urlpatterns=list(urls.urlpatterns))
    route(settings, *made["urlpatterns"])
    test = execute(example("assistant.md", "ScriptedModel"), helper=made["helper"])
    test["test_the_assistant_reads_the_notes"](client, alice)
    assert Conversation.objects.count() == 1


def test_calling_a_toolset(alice):
    request = request_from(alice, {"Authorization": f"Token {alice.token}"})
    made = execute(example("running.md", ".bind("), request=request)
    assert (made["result"].status, made["result"].body) == (200, [])
    assert "notes_list" in [definition["name"] for definition in made["definitions"]]


def test_the_commands(alice):
    for line in example("running.md", "manage.py").splitlines():
        call_command(*shlex.split(line)[2:], stdout=StringIO())
    assert Note.objects.get(owner=alice).text == "Milk"


def test_the_example_of_a_users_test(alice):
    execute(example("testing.md", "call_tool"))["test_a_note_is_saved_only_after_a_yes"](alice)
    assert Note.objects.count() == 1


class RefundSerializer(serializers.Serializer):
    amount = serializers.DecimalField(8, 2)

    def save(self):
        Effect.objects.create(name=self.validated_data["amount"])


def test_the_refund_that_needs_a_manager(alice, person, settings):
    given = {"RefundSerializer": RefundSerializer, "PermissionDenied": PermissionDenied}
    made = execute(example("approvals.md", "RefundViewSet"), viewsets=viewsets, mixins=mixins, **given)
    route(settings, path("refunds/", made["RefundViewSet"].as_view({"post": "create"})))
    assert alice.api.post("/refunds/", {"amount": 500}).status_code == 403
    assert call_tool("refund_view_set.create", {"body": {"amount": 5}}, user=alice).status == 201
    waiting = call_tool("refund_view_set.create", {"body": {"amount": 500}}, user=alice)
    assert waiting.shown.confirm == "Refund 500?"
    assert approve(waiting, user=person("manager", permissions=["auth.change_user"])).status == 201
    assert effects() == ["5.00", "500.00"]


def test_the_rule_that_keeps_tenants_apart(alice, person):
    rule = execute(example("approvals.md", "manages_the_asker"))["manages_the_asker"]
    ours, theirs = person("ours", is_staff=True), person("theirs", is_staff=True)
    Group.objects.create(name="tenant").user_set.add(alice, ours)
    assert [rule(request_from(each, {}), ToolCall(user=alice)) for each in (ours, theirs)] == [True, False]


def test_the_mail_to_managers(alice, settings, mailoutbox, django_capture_on_commit_callbacks):
    settings.MANAGERS = ["manager@example.com"] if DJANGO >= (6,) else [("", "manager@example.com")]
    receiver = execute(example("approvals.md", "mail_managers"))["tell_the_managers"]
    with django_capture_on_commit_callbacks(execute=True):
        ask(alice)
        ask(alice, "jobs.refund", {"amount": 500})
    signals.call_waiting.disconnect(receiver)
    assert [mail.body.partition(":")[0] for mail in mailoutbox] == ["alice asks"]


def test_the_background_export(alice, settings):
    view = execute(example("background.md", "def export"), reports=["May", "June"])["export"]
    chat = urls.streams.SyncView.as_view(toolset=Toolset("reports"))
    route(settings, path("export/", view), path("sync/", chat))
    [row] = read_tool_calls(stream(alice, steps=[call("reports.export")]))
    events = stream(alice, answer={"call": row, "approved": True})
    assert [event.data["fraction"] for event in events if event.name == "tool_progress"] == [0, 0.5]
    assert read_tool_calls(events)[0]["output"] == {"exported": 2}
    schedule = execute(example("background.md", "BEAT"))["CELERY_BEAT_SCHEDULE"]
    assert schedule["sweep"]["task"] == tasks.sweep.name


def test_the_hand_written_loop(alice, settings):
    def save(*texts):
        functions = [{"name": "notes_create", "arguments": json.dumps({"body": {"text": t}})} for t in texts]
        calls = [{"id": text, "function": function} for text, function in zip(texts, functions, strict=True)]
        return {"role": "assistant", "content": "Saving.", "tool_calls": calls}

    replies = [save("Milk", "Tea"), {"content": "Saved one."}, save("Jam"), {"content": "Very well."}]
    heard = []

    def ask_model(messages, tools):
        assert "notes_create" in [tool["function"]["name"] for tool in tools]
        heard[:] = messages
        return replies.pop(0)

    view = execute(example("streams.md", "class ReplyView"), ask_model=ask_model)["ReplyView"]
    route(settings, path("reply/", view.as_view()), *urls.urlpatterns)
    cache.clear()
    milk, tea = read_tool_calls(stream(alice, "/reply/", prompt="Remember milk and tea"))
    assert names(stream(alice, "/reply/", answer={"call": tea, "approved": False})) == ["tool_error", "done"]
    assert stream(alice, "/reply/", answer={"call": milk, "approved": True})[-2].data == {
        "text": "Saved one."
    }
    assert "delta" not in names(stream(alice, "/reply/", answer={"call": milk, "approved": True}))
    stream(alice, "/reply/", prompt="And jam")
    assert stream(alice, "/reply/", prompt="Never mind")[-2].data == {"text": "Very well."}
    results = {each["tool_call_id"]: each["content"][:13] for each in heard if each.get("role") == "tool"}
    assert results == {"Tea": "Declined, so ", "Milk": '{"status":201', "Jam": "Declined, so "}
    assert [note.text for note in Note.objects.all()] == ["Milk"]
