"""Calls that several people have to approve."""

import re

import pytest
from django.core.management import call_command
from django.urls import include, path
from rest_framework.permissions import BasePermission, IsAuthenticated
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from kizuna_tools.calls import approvals, store
from kizuna_tools.calls.running import Requester
from kizuna_tools.mcp import MCPView
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import request_from
from kizuna_tools.types import Answer, EntryPoint
from tests.assistant.chat import Chat
from tests.assistant.protocols import test_ag_ui as ag_ui
from tests.assistant.protocols import test_ai_sdk as ai_sdk
from tests.mcp import wire
from tests.project.models import Note
from tests.project.views import NoteSerializer
from tests.support.calls import answer, detail, history
from tests.support.forms import Visitor

MANAGERS = "project.change_effect"


class MayRead(BasePermission):
    def has_permission(self, request, view):
        return request.method != "GET" or request.user.last_name != "Blind"


@expose(
    "retrieve",
    destroy=tool(approvers=MANAGERS, min_approvals=2),
    partial_update=tool(approvers=lambda request, record: request.user.is_staff, min_approvals=3),
)
class VaultViewSet(ModelViewSet):
    permission_classes = [IsAuthenticated, MayRead]
    serializer_class = NoteSerializer
    queryset = Note.objects.all()


router = SimpleRouter()
router.register("vault", VaultViewSet, basename="vault")
keeper = Assistant(name="keeper", toolset=Toolset("vault"))
urlpatterns = [
    path("api/", include(router.urls)),
    path("assistant/", keeper.urls),
    path("mcp", MCPView.as_view()),
    path("", include("tests.project.urls")),
]
pytestmark = pytest.mark.urls(__name__)


@pytest.fixture
def managers(person):
    return [person(name, permissions=[MANAGERS], is_staff=True) for name in ("ann", "ben", "cat")]


def note_input(owner, text="Milk"):
    return {"params": {"id": Note.objects.create(owner=owner, text=text).pk}}


def ask_to_delete(asker):
    return asker.api.post("/tools/run/vault.destroy/", note_input(asker)).json()["recordId"]


def approve(person, record_id):
    """Read the card, say yes to it, and return the state and who has approved so far."""
    call = answer(person, record_id, version=detail(person, record_id)["version"]).json()
    return call["state"], call.get("approvedBy", [])


def test_it_runs_when_two_different_people_have_said_yes(alice, managers):
    (ann, ben, cat), id = managers, ask_to_delete(alice)
    assert (detail(alice, id)["minApprovals"], detail(alice, id)["message"]) == (2, "Approvals: 0 of 2.")
    assert [approve(ann, id), approve(ann, id)] == [("needs-approval", ["ann"])] * 2
    assert (detail(ben, id)["message"], Note.objects.count()) == ("Approvals: 1 of 2, by ann.", 1)
    assert (approve(ben, id), Note.objects.count(), answer(cat, id).status_code) == (("done", []), 0, 409)
    assert [(each["by"], each["message"]) for each in detail(alice, id)["history"][1:3]] == [
        ("ann", "Approval 1 of 2."),
        ("ben", "Approval 2 of 2."),
    ]
    assert ToolCall.objects.get().approvals is None


def test_the_asker_always_and_an_edit_get_nobody_round_it(managers):
    ann, ben, _cat = managers
    id, other = ask_to_delete(ann), note_input(ann)
    tries = [answer(ann, id), answer(ben, id, always=True), answer(ben, id, input=other)]
    assert [each.status_code for each in tries] == [403, 400, 403]
    assert (detail(ann, id)["approvedBy"], detail(ann, id)["allowAlways"]) == ([], False)


@pytest.mark.parametrize("decliner", [0, 1], ids=["who said yes", "another"])
def test_one_no_ends_it(alice, managers, decliner):
    approve(managers[0], id := ask_to_delete(alice))
    assert answer(managers[decliner], id, False).json()["state"] == "declined"
    assert (answer(managers[2], id).status_code, Note.objects.count()) == (409, 1)


@pytest.mark.parametrize(
    "asker", ["Sighted", "Blind"], ids=["that the asker reads", "that only approvers read"]
)
def test_a_change_of_the_object_starts_the_count_again(person, managers, asker):
    (ann, ben, _cat), alice = managers, person("alice", last_name=asker)
    approve(ann, id := ask_to_delete(alice))
    Note.objects.update(text="The will")
    assert (approve(ben, id), Note.objects.count()) == (("needs-approval", ["ben"]), 1)
    assert approve(ann, id) == ("done", [])
    assert [event for event, _ in history(alice, id)][1:5] == ["approved", "changed", "approved", "approved"]


@pytest.mark.parametrize("loss", ["deactivated", "deleted", "no permission"])
def test_the_yes_of_somebody_who_may_no_longer_approve_does_not_count(alice, managers, loss):
    (ann, ben, cat), id = managers, ask_to_delete(alice)
    approve(ann, id)
    account = type(ann).objects.filter(pk=ann.pk)
    {
        "deactivated": lambda: account.update(is_active=False),
        "deleted": account.delete,
        "no permission": ann.user_permissions.clear,
    }[loss]()
    assert (approve(ben, id), Note.objects.count()) == (("needs-approval", ["ben"]), 1)
    assert approve(cat, id) == ("done", [])


def test_a_yes_that_was_read_before_another_was_stored_is_counted_after_it(alice, managers):
    input = {**note_input(alice), "body": {"text": "Tea"}}
    id = alice.api.post("/tools/run/vault.partial_update/", input).json()["recordId"]
    people = [managers[0], *managers]
    states = [
        approvals.answer(
            record,
            Answer(approved=True),
            Requester(request_from(each, {"Host": "testserver"}), EntryPoint.API),
        ).state
        for each, record in [(each, store.find_record(id)) for each in people]
    ]
    assert (states, Note.objects.get().text) == (["needs-approval"] * 3 + ["done"], "Tea")


def test_it_holds_while_the_askers_sign_in_has_lapsed(alice, managers):
    id = ask_to_delete(alice)
    alice.auth_token.delete()
    assert [approve(each, id)[0] for each in managers[:2]] == ["needs-approval", "approved"]


def test_it_holds_for_each_call_of_a_batch(alice, managers):
    (ann, ben, _cat), ids = managers, [ask_to_delete(alice) for _ in range(3)]

    def approve_all(person):
        answers = [{"recordId": id, "approved": True, "version": detail(person, id)["version"]} for id in ids]
        results = person.api.post("/tools/calls/answer/", {"answers": answers * 2}).json()["results"]
        return [(each["state"], each["approvedBy"], "detail" in each) for each in results[:3]]

    assert approve_all(ann) == approve_all(ann) == [("needs-approval", ["ann"], False)] * 3
    Note.objects.filter(pk=Note.objects.latest("pk").pk).update(text="The will")
    assert approve_all(ben) == [*[("done", [], False)] * 2, ("needs-approval", ["ben"], False)]
    assert Note.objects.get().text == "The will"


@pytest.mark.parametrize("admin", [False, True], ids=["pages", "admin"])
def test_the_pages_show_the_count_and_take_each_persons_yes(alice, managers, admin):
    ann, ben = map(Visitor, managers[:2])
    id, listing = ask_to_delete(alice), "/admin/kizuna_tools/approval/" if admin else "/tools/approvals/"
    url = f"{listing}{id}/change/" if admin else f"{listing}{id}/"
    assert 'value="approve"' in ann.get(url).text
    assert ann.submit(url, answer="approve").status_code == 302
    page = ann.get(url).text
    assert ("Approval 1 of 2." in page, 'value="approve"' in page) == (True, False)
    assert all("Approvals: 1 of 2, by ann." in text for text in (page, ben.get(listing).text))
    queues = [each.get("/admin/kizuna_tools/approval/").context["waiting_count"] for each in (ann, ben)]
    assert queues == [0, 1]
    ben.get(url)
    assert (ben.submit(url, answer="approve").status_code, Note.objects.count()) == (302, 0)


def test_each_approver_keeps_the_call_in_their_lists(alice, managers):
    (ann, ben, _cat), id = managers, ask_to_delete(alice)
    assert [approve(each, id)[0] for each in (ann, ben)] == ["needs-approval", "done"]
    ann.user_permissions.clear()
    for person, is_theirs in zip(managers, (True, True, False), strict=True):
        assert person.api.get("/tools/calls/").text.count(f'"recordId":"{id}"') == is_theirs
        assert (id in Visitor(person).get("/tools/approvals/").text) == is_theirs
    assert detail(ann, id)["state"] == "done"


def test_an_earlier_approver_can_say_no_until_the_call_begins(alice, managers, monkeypatch):
    (ann, ben, cat), id = managers, ask_to_delete(alice)
    approve(ann, id)
    monkeypatch.setattr("kizuna_tools.calls.queues.run", lambda *arguments: None)  # Its turn does not come.
    ben.api.post("/tools/calls/answer/", {"answers": [{"recordId": id, "approved": True}]})
    assert answer(cat, id, False).status_code == 409
    assert (answer(ann, id, False).json()["state"], Note.objects.count()) == ("declined", 1)


def test_the_chat_shows_the_count_and_goes_on_after_the_last_yes(alice, managers):
    with ScriptedModel(tool_use("vault_destroy", note_input(alice)), "Deleted.").standing_in(keeper):
        [row] = (chat := Chat(alice.api)).say("Delete it").rows
        approve(managers[0], row["recordId"])
        [shown] = (events := chat.replay()).rows
        assert (row["message"], shown["message"]) == ("Approvals: 0 of 2.", "Approvals: 1 of 2, by ann.")
        assert [each.data["approvedBy"] for each in events if each.name == "tool_call"] == [[], ["ann"]]
        approve(managers[1], row["recordId"])
        assert chat.replay().text == "Deleted."


def test_the_ai_sdk_and_ag_ui_are_told_the_count(alice, managers):
    uses = [tool_use("vault_destroy", note_input(alice)) for _ in range(2)]
    with ScriptedModel(*uses).standing_in(keeper):
        for cards in (
            lambda: [each["approvalDescriptor"] for each in ai_sdk_requests(alice)],
            lambda: [ag_ui.interrupt_in(ag_ui.run(alice, ag_ui.prompt("Delete")))["metadata"]],
        ):
            approve(managers[0], (card := cards()[-1])["recordId"])
            assert (card["minApprovals"], card["approvedBy"], cards()[-1]["approvedBy"]) == (2, [], ["ann"])


def ai_sdk_requests(person):
    return ai_sdk.send(person, ai_sdk.prompt("Delete")).all("tool-approval-request")


def test_mcp_tells_the_count(alice, managers):
    client, input = wire.Wire(alice, asks=True), note_input(alice)
    approve(managers[0], wire.body(client.call("vault_destroy", input))["recordId"])
    assert "Approvals: 1 of 2, by ann." in wire.text(client.call("vault_destroy", input))
    many = {"name": "vault_destroy", "inputs": [note_input(alice), note_input(alice)]}
    client.call("call_many", many)
    for record in ToolCall.objects.filter(batch_id__isnull=False):
        approve(managers[0], record.pk)
    assert "Approvals: 1 of 2, by ann." in wire.text(client.call("call_many", many))


@pytest.mark.parametrize(
    "options",
    [
        {"min_approvals": 2},
        *({"approvers": MANAGERS, "min_approvals": count} for count in (0, True, "2", 1.5, 101)),
        {"approvers": MANAGERS, "min_approvals": 2, "needs_approval": False},
        {"approvers": MANAGERS, "min_approvals": 2, "allow_always": True},
    ],
)
def test_a_senseless_declaration_is_refused(options):
    with pytest.raises(TypeError, match="min_approvals"):
        tool(**options)


def test_erasing_an_approver_takes_back_their_yes_and_their_name(alice, managers):
    ann, ben, _cat = managers
    record_id = ask_to_delete(alice)
    approve(ann, record_id)
    call_command("kizuna_tools", "erase", "--user", "ann", "--yes")
    assert "ann" not in str(ToolCall.objects.get().approvals)
    assert approve(ben, record_id) == ("needs-approval", ["ben"])


def test_erasing_an_approver_takes_their_name_out_of_the_askers_chat(alice, managers):
    with ScriptedModel(tool_use("vault_destroy", note_input(alice))).standing_in(keeper):
        [row] = (chat := Chat(alice.api)).say("Delete it").rows
        approve(managers[0], row["recordId"])
        assert chat.replay().rows[0]["approvedBy"] == ["ann"]
        call_command("kizuna_tools", "erase", "--user", "ann", "--yes")
        [shown] = (events := chat.replay()).rows
    assert (shown["approvedBy"], shown["message"]) == ([], "Approvals: 0 of 2.")
    assert not re.search(r"\bann\b", str([each.data for each in events]))
