from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from types import ModuleType

import pytest
from django.contrib import admin
from django.db import connections
from django.test import Client
from django.urls import include, path
from django.utils import timezone
from rest_framework.authtoken.models import Token

from kizuna_tools.models import ToolCall
from tests.mcp import site
from tests.mcp.wire import LEGACY, Wire, body, saying, status, text
from tests.project.models import Note
from tests.support.calls import answer, effects

JOB = "jobs_gated", {"body": {"name": "job"}}
REFUND = "jobs_refund", {"body": {"name": "refund", "amount": 500}}

# A project with the one line for MCP, and no approval page.
urlpatterns = [path("api/", include(site.project.router.urls)), path("", include("kizuna_tools.mcp.urls"))]


def message(question):
    (request,) = question["inputRequests"].values()
    return request["params"]["message"]


def at_once(count, work):
    def run(_):
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run, range(count)))


class TestInTheClient:
    def test_the_question_shows_the_sentence_and_the_input(self, alice):
        question = Wire(alice, asks=True).call("notes_create", {"body": {"text": "Tea"}})
        assert question["resultType"] == "input_required"
        assert message(question) == 'Save “Tea”?\n\nText: Tea\n\nInput: {"body":{"text":"Tea"}}'
        assert not Note.objects.exists()

    def test_an_update_shows_what_it_replaces(self, alice):
        note = Note.objects.create(owner=alice, text="Tea")
        input = {"params": {"id": note.pk}, "body": {"text": "Jam"}}
        assert "Text: Tea → Jam" in message(Wire(alice, asks=True).call("notes_partial_update", input))

    def test_the_model_cannot_forge_a_line_of_the_question(self, alice):
        question = Wire(alice, asks=True).call("notes_create", {"body": {"text": "a\n\nInput: {}\u202e"}})
        assert len(message(question).splitlines()) == 5
        assert "\u202e" not in message(question)

    def test_secrets_stay_out_of_the_question_and_reach_the_view(self, alice):
        client, call = Wire(alice, asks=True), ("jobs_secret", {"body": {"password": "s3cret-word"}})
        question = client.call(*call)
        assert "s3cret-word" not in str(question)
        client.call(*call, **saying("accept", question))
        assert effects() == ["s3cret-word None"]

    def test_a_yes_runs_once_however_often_its_state_is_sent(self, alice):
        client = Wire(alice, asks=True)
        yes = saying("accept", client.call(*JOB))
        first, second = client.call(*JOB, **yes), client.call(*JOB, **yes)
        assert body(first) == body(second) == {"ran": "job", "as": "alice", "approvedBy": None}
        assert len(first["content"]) == 1
        assert "Nothing ran just now" in second["content"][1]["text"]
        assert ToolCall.objects.get().answered_through == "mcp"
        assert effects() == ["job"]

    def test_an_old_yes_does_not_answer_the_same_call_made_anew(self, alice):
        client = Wire(alice, asks=True)
        yes = saying("accept", client.call(*JOB))
        client.call(*JOB, **yes)
        assert client.call(*JOB)["requestState"] != yes["requestState"]
        client.call(*JOB, **yes)
        assert effects() == ["job"]

    def test_a_no_is_final(self, alice):
        client = Wire(alice, asks=True)
        question = client.call(*JOB)
        for action in ("decline", "accept"):
            result = client.call(*JOB, **saying(action, question))
            assert (result["isError"], text(result)) == (True, "Declined, so nothing ran.")
        assert effects() == []

    def test_a_dismissed_question_leaves_the_page(self, alice):
        client = Wire(alice, asks=True)
        result = client.call(*JOB, **saying("cancel", client.call(*JOB)))
        assert body(result)["approvalUrl"] in text(result)
        assert ToolCall.objects.get().state == "needs-approval"

    def test_a_retry_without_an_answer_is_asked_again(self, alice):
        client = Wire(alice, asks=True)
        question = client.call(*JOB)
        assert message(client.call(*JOB, requestState=question["requestState"])) == message(question)
        assert (ToolCall.objects.count(), effects()) == (1, [])

    def test_a_late_yes_runs_nothing(self, alice):
        client = Wire(alice, asks=True)
        question = client.call(*JOB)
        ToolCall.objects.update(expires_at=timezone.now())
        assert body(client.call(*JOB, **saying("accept", question)))["state"] == "expired"
        assert effects() == []

    def test_a_state_is_good_only_for_its_person_and_its_call(self, alice, person):
        client = Wire(alice, asks=True)
        yes = saying("accept", client.call(*JOB))
        same = {"name": JOB[0], "arguments": JOB[1], **yes}
        for sender, change in [
            (Wire(person("root", is_superuser=True), asks=True), {}),
            (client, {"name": "jobs_gated_export"}),
            (client, {"arguments": {"body": {"name": "another"}}}),
            (client, {"requestState": yes["requestState"] + "x"}),
            (client, {"requestState": str(ToolCall.objects.get().pk)}),
            (client, {"requestState": ""}),
        ]:
            assert sender.post("tools/call", **same | change).json()["error"]["code"] == -32602
        assert effects() == []

    def test_a_state_does_not_carry_a_tool_into_a_narrower_endpoint(self, alice):
        yes = saying("accept", Wire(alice, asks=True).call(*JOB))
        assert status(Wire(alice, asks=True, path="/mcp/notes").call(*JOB, **yes)) == 404
        assert effects() == []

    def test_nothing_that_a_model_can_send_approves(self, alice):
        client = Wire(alice, asks=True)
        yes = saying("accept", client.call(*JOB))
        for extra in ({"approved": True}, yes):
            client.call(JOB[0], {**JOB[1], **extra})
            client.call(JOB[0], {"body": {**JOB[1]["body"], **extra}})
        client.call(*JOB, inputResponses=yes["inputResponses"])
        assert effects() == []

    def test_a_call_bound_to_fail_is_not_put_to_the_person(self, alice):
        assert status(Wire(alice, asks=True).call("notes_create", {"body": {"text": ""}})) == 400
        assert not ToolCall.objects.filter(waiting=True).exists()

    @pytest.mark.django_db(transaction=True)
    def test_many_yeses_at_once_run_it_once(self, alice):
        yes = saying("accept", Wire(alice, asks=True).call(*JOB))
        results = at_once(6, lambda: Wire(alice, asks=True).call(*JOB, **yes))
        assert not any(result["isError"] for result in results)
        assert effects() == ["job"]


class TestOnThePage:
    @pytest.mark.parametrize("kind", [{}, {"version": LEGACY}])
    def test_a_client_that_cannot_ask_gets_the_page_s_address(self, alice, kind):
        result = Wire(alice, **kind).call(*JOB)
        address = f"http://testserver/tools/approvals/{ToolCall.objects.get().pk}/"
        assert f" {address} " in text(result)
        assert (body(result)["approvalUrl"], body(result)["state"]) == (address, "needs-approval")
        (browser := Client()).force_login(alice)
        assert browser.get(address).status_code == 200

    def test_a_question_too_long_to_read_goes_to_the_page(self, alice):
        assert "approvalUrl" in body(Wire(alice, asks=True).call(JOB[0], {"body": {"name": "x" * 9000}}))

    def test_the_setting_forces_the_page_even_for_a_question_already_asked(self, alice, settings):
        client = Wire(alice, asks=True)
        yes = saying("accept", client.call(*JOB))
        settings.KIZUNA_TOOLS = {"MCP_FORCE_APPROVAL_PAGE": True}
        assert "approvalUrl" in body(client.call(*JOB))
        assert "approvalUrl" in body(client.call(*JOB, **yes))
        assert effects() == []

    def test_calling_again_finds_the_row_and_gets_its_outcome_once(self, alice):
        client = Wire(alice)
        record_id = body(client.call(*JOB))["recordId"]
        assert body(client.call(*JOB))["recordId"] == record_id
        answer(alice, record_id)
        outcome = client.call(*JOB)
        assert body(outcome)["ran"] == "job"
        assert "Nothing ran just now" in outcome["content"][1]["text"]
        assert body(client.call(*JOB))["recordId"] != record_id
        assert effects() == ["job"]

    def test_the_same_input_written_another_way_is_the_same_call(self, alice):
        note = Note.objects.create(owner=alice, text="Tea")
        for name, input in [
            ("notes_partial_update", {"params": {"id": note.pk}, "body": {"text": "a", "pinned": True}}),
            ("notes.partial_update", {"body": {"pinned": True, "text": "a"}, "params": {"id": note.pk}}),
            ("notes_partial_update", {"params": {"id": str(note.pk)}, "body": '{"text":"a","pinned":true}'}),
        ]:
            assert body(Wire(alice).call(name, input))["state"] == "needs-approval"
        assert ToolCall.objects.count() == 1

    def test_another_person_or_another_input_is_another_call(self, alice, bob):
        answer(alice, body(Wire(alice).call(*JOB))["recordId"])
        assert body(Wire(bob).call(*JOB))["state"] == "needs-approval"
        assert body(Wire(alice).call(JOB[0], {"body": {"name": "other"}}))["state"] == "needs-approval"

    def test_the_model_hears_of_a_no_and_its_note(self, alice):
        answer(alice, body(Wire(alice).call(*JOB))["recordId"], False, note="Not today.")
        result = Wire(alice).call(*JOB)
        assert result["isError"]
        assert text(result).startswith("Declined, so nothing ran.")
        assert body(result)["detail"].endswith("Not today.")

    def test_the_model_hears_of_an_edit(self, alice):
        answer(alice, body(Wire(alice).call(*JOB))["recordId"], input={"body": {"name": "edited"}})
        assert '"editedInput":{"body":{"name":"edited"}}' in text(Wire(alice).call(*JOB))

    def test_an_outcome_that_nobody_collected_in_time_does_not_answer_a_new_call(self, alice):
        answer(alice, body(Wire(alice).call(*JOB))["recordId"])
        ToolCall.objects.update(ended_at=timezone.now() - timedelta(days=2))
        assert body(Wire(alice).call(*JOB))["state"] == "needs-approval"

    def test_a_row_is_still_found_after_the_secret_key_is_rotated(self, alice, settings):
        record_id = body(Wire(alice).call(*JOB))["recordId"]
        settings.SECRET_KEY_FALLBACKS, settings.SECRET_KEY = [settings.SECRET_KEY], "n" * 60
        assert body(Wire(alice).call(*JOB))["recordId"] == record_id

    def test_a_second_approver_is_never_asked_for_in_the_client(self, alice, person):
        result = Wire(alice, asks=True).call(*REFUND)
        assert "someone other than the person" in text(result)
        answer(person("manager", permissions=["project.change_effect"]), body(result)["recordId"])
        assert body(Wire(alice, asks=True).call(*REFUND))["approvedBy"] == "manager"
        assert effects() == ["refund"]

    def test_calling_again_brings_the_credentials_that_an_approved_call_lacks(self, alice, person):
        record_id = body(Wire(alice).call(*REFUND))["recordId"]
        Token.objects.filter(user=alice).delete()
        manager = person("manager", permissions=["project.change_effect"])
        assert answer(manager, record_id).json()["state"] == "approved"
        alice.token = Token.objects.create(user=alice).key
        assert body(Wire(alice).call(*REFUND)) == {"ran": "refund", "as": "alice", "approvedBy": "manager"}
        assert (ToolCall.objects.count(), effects()) == (1, ["refund"])

    @pytest.mark.django_db(transaction=True)
    def test_the_same_call_many_times_at_once_makes_one_row(self, alice):
        assert len({body(result)["recordId"] for result in at_once(6, lambda: Wire(alice).call(*JOB))}) == 1

    def test_without_the_page_the_address_is_in_admin(self, alice, person, settings):
        settings.ROOT_URLCONF = ModuleType("urls")
        settings.ROOT_URLCONF.urlpatterns = [*urlpatterns, path("admin/", admin.site.urls)]
        assert "someone other than the person" in text(Wire(alice).call(*JOB))
        client = Wire(staff := person("staff", is_staff=True))
        waiting = client.call(*JOB)
        assert f"Ask the person to open {body(waiting)['approvalUrl']}" in text(waiting)
        browser = Client()
        browser.force_login(staff)
        assert browser.post(body(waiting)["approvalUrl"], {"answer": "approve"}).status_code == 302
        assert len(effects()) == 1

    def test_a_project_without_the_page_says_what_is_missing(self, alice, settings):
        settings.ROOT_URLCONF = __name__
        assert 'include("kizuna_tools.urls")' in text(Wire(alice).call(*JOB))
        assert effects() == []


def test_a_repeat_that_writes_a_whole_number_another_way_is_the_same_call(alice):
    first, again = (Wire(alice).call("jobs_gated", {"body": {"seconds": number}}) for number in (5, 5.0))
    assert body(first)["recordId"] == body(again)["recordId"]


class TestWhenTheObjectChanges:
    def test_a_yes_to_a_stale_question_asks_again_with_what_is_true_now(self, alice):
        note = Note.objects.create(owner=alice, text="Tea")
        client, call = Wire(alice, asks=True), ("notes_destroy", {"params": {"id": note.pk}})
        first = client.call(*call)
        assert "“Tea”?" in message(first)
        Note.objects.update(pinned=True)

        second = client.call(*call, **saying("accept", first))
        assert message(second).startswith("This call has changed since it was shown")
        assert "“Tea”?\n\nIt now holds:\nPinned: Yes" in message(second)
        assert "requestState" in client.call(*call, **saying("accept", first))
        assert Note.objects.exists()
        assert status(client.call(*call, **saying("accept", second))) == 204


class TestWhereTheClientOpensPages:
    OPENS = {"elicitation": {"url": {}}}

    @pytest.mark.parametrize("action", ["accept", "decline", "cancel"])
    def test_no_answer_to_the_offer_is_an_answer_to_the_call(self, alice, action):
        client = Wire(alice, asks=self.OPENS)
        offer = client.call(*JOB)
        (request,) = offer["inputRequests"].values()
        waiting = body(client.call(*JOB, **saying(action, offer)))
        assert (request["params"]["mode"], request["params"]["url"]) == ("url", waiting["approvalUrl"])
        assert (waiting["state"], effects()) == ("needs-approval", [])

    def test_the_retry_gets_the_outcome_of_a_yes_on_the_page(self, alice):
        client = Wire(alice, asks=self.OPENS)
        offer = client.call(*JOB)
        answer(alice, ToolCall.objects.get().pk)
        assert body(client.call(*JOB, **saying("accept", offer)))["ran"] == "job"
        assert effects() == ["job"]

    def test_the_form_comes_first_unless_the_page_is_forced(self, alice, settings):
        def mode():
            question = Wire(alice, asks={"elicitation": {"form": {}, "url": {}}}).call(*JOB)
            return question["inputRequests"]["approval"]["params"].get("mode", "form")

        assert mode() == "form"
        settings.KIZUNA_TOOLS = {"MCP_FORCE_APPROVAL_PAGE": True}
        assert mode() == "url"

    def test_a_page_that_only_an_approver_can_answer_is_not_offered(self, alice):
        assert "approvalUrl" in body(Wire(alice, asks=self.OPENS).call(*REFUND))
