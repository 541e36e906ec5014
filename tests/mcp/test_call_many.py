from datetime import timedelta

import pytest
from django.core.management import call_command
from django.db.models.signals import post_save
from django.test import Client
from django.utils import timezone
from rest_framework.authtoken.models import Token

from kizuna_tools.models import Switch, ToolCall
from tests.mcp.test_approval import at_once, message
from tests.mcp.test_oauth import refused_for_scope, signed_in
from tests.mcp.wire import LEGACY, Wire, body, saying, status, text
from tests.project.models import Effect, Note
from tests.support.calls import answer, effects


def many(name, inputs):
    return "call_many", {"name": name, "inputs": inputs}


def jobs(*names, tool="jobs_gated"):
    return many(tool, [{"body": {"name": name}} for name in names])


def refunds(*amounts):
    return many("jobs_refund", [{"body": {"name": str(each), "amount": each}} for each in amounts])


def rows():
    return list(ToolCall.objects.order_by("batch_row"))


def texts():
    return list(Note.objects.order_by("pk").values_list("text", flat=True))


@pytest.fixture
def renaming(alice):
    notes = [Note.objects.create(owner=alice, text=text) for text in ("Tea", "Jam")]
    return many(
        "notes_partial_update", [{"params": {"id": n.pk}, "body": {"text": f"{n.text}!"}} for n in notes]
    )


@pytest.fixture
def client(alice):
    return Wire(alice, asks=True)


class TestInTheClient:
    def test_one_question_shows_each_call_and_what_is_left_out(self, client):
        call = many("notes_create", [{"body": {"text": text}} for text in ("Tea", "", "a\n\n4. Save")])
        question = client.call(*call)

        heading, first, third, left_out = message(question).split("\n\n")
        assert heading.splitlines()[0].endswith(": 2 calls")
        assert first == '1. Save “Tea”?\n   Text: Tea\n   Input: {"body":{"text":"Tea"}}'
        assert (third[:3], len(third.splitlines())) == ("3. ", 3)
        assert left_out.startswith("1 row is left out:\n2. ")
        assert texts() == []
        assert body(client.call(*call, **saying("accept", question)))["counts"] == {"done": 2, "refused": 1}

    def test_the_question_has_the_notes_of_a_query(self, client, alice):
        Note.objects.create(owner=alice, text="5 €")
        query = {"tables": {"t": "notes_list"}, "sql": """select text || '!' as "body.text" from t"""}
        question = client.call("call_many", {"name": "notes_create", **query})
        assert message(question).endswith("\n\nThe column “text” is in €.")

    def test_a_yes_runs_each_call_once_however_often_its_state_is_sent(self, client):
        yes = saying("accept", client.call(*(call := jobs("a", "b"))))
        first, second = client.call(*call, **yes), client.call(*call, **yes)
        assert body(first) == body(second) == {"total": 2, "counts": {"done": 2}, "failures": []}
        assert (len(first["content"]), "Nothing ran just now" in second["content"][1]["text"]) == (1, True)

        assert client.call(*call)["resultType"] == "input_required"
        client.call(*call, **yes)
        assert effects() == ["a", "b"]

    def test_a_no_is_final(self, client):
        question = client.call(*(call := jobs("a", "b")))
        for action in ("decline", "accept"):
            assert body(client.call(*call, **saying(action, question)))["counts"] == {"declined": 2}
        assert effects() == []

    def test_a_state_is_for_one_person_and_one_input(self, client, bob):
        yes = saying("accept", client.call(*jobs("a")))
        for wire, (name, input) in [(Wire(bob, asks=True), jobs("a")), (client, jobs("a", "b"))]:
            assert (
                wire.post("tools/call", name=name, arguments=input, **yes).json()["error"]["code"] == -32602
            )
        assert effects() == []

    def test_a_call_that_has_changed_is_asked_again_and_the_others_run(self, client, renaming):
        old_yes = saying("accept", client.call(*renaming))
        Note.objects.filter(text="Jam").update(text="Honey")

        client.call(*renaming, **old_yes)
        again = client.call(*renaming, **old_yes)

        assert texts() == ["Tea!", "Honey"]
        assert all(words in message(again) for words in (": 1 call\n", "have changed", "Honey → Jam!"))
        assert body(client.call(*renaming, **saying("accept", again)))["counts"] == {"done": 2}

    def test_a_yes_does_not_undo_a_no_that_was_given_meanwhile(self, client, alice):
        question = client.call(*(call := jobs("a", "b")))
        answer(alice, rows()[0].pk, False)
        assert body(client.call(*call, **saying("accept", question)))["counts"] == {"declined": 1, "done": 1}
        assert effects() == ["b"]

    def test_a_late_yes_runs_nothing(self, client):
        question = client.call(*(call := jobs("a", "b")))
        ToolCall.objects.update(expires_at=timezone.now())
        assert body(client.call(*call, **saying("accept", question)))["counts"] == {"expired": 2}

    def test_a_query_is_asked_about_through_call_tool(self, alice, renaming):
        sql = 'select id as "params.id", upper(text) as "body.text" from n'
        input = {"name": "notes_partial_update", "tables": {"n": {"name": "notes_list"}}, "sql": sql}
        client, call = Wire(alice, path="/mcp/search", asks=True), {"name": "call_many", "input": input}
        question = client.call("call_tool", call)
        assert "Tea → TEA" in message(question)
        client.call("call_tool", call, **saying("accept", question))
        assert texts() == ["TEA", "JAM"]

    def test_a_yes_is_no_use_at_an_endpoint_that_lacks_the_tool(self, client, alice):
        yes = saying("accept", client.call(*(call := jobs("a"))))
        assert status(Wire(alice, path="/mcp/notes", asks=True).call(*call, **yes)) == 404
        assert effects() == []


class TestOnThePage:
    def test_a_batch_that_no_question_can_show_goes_to_the_page(self, alice):
        client = Wire(alice, asks={"elicitation": {"form": {}, "url": {}}})
        offer = client.call(*(call := jobs(*(letter * 90 for letter in "abcdefghij" * 5))))
        [request] = offer["inputRequests"].values()
        assert (request["params"]["mode"], ": 50 calls" in message(offer)) == ("url", True)

        opened = client.call(*call, **saying("accept", offer))

        assert (body(opened)["approvalUrl"], effects()) == (request["params"]["url"], [])

    def test_a_form_from_before_the_page_was_forced_counts_for_nothing(self, client, settings):
        yes = saying("accept", client.call(*jobs("a")))
        settings.KIZUNA_TOOLS = {"MCP_FORCE_APPROVAL_PAGE": True}
        assert (body(client.call(*jobs("a"), **yes))["state"], effects()) == ("needs-approval", [])

    def test_an_older_client_gets_the_page_and_calls_again(self, alice):
        client, call = Wire(alice, version=LEGACY), jobs("a", "b")
        waiting = body(client.call(*call))
        assert (body(client.call(*call)), len(rows())) == (waiting, 2)
        (browser := Client()).force_login(alice)
        assert waiting["batchId"] in waiting["approvalUrl"]
        assert browser.get(waiting["approvalUrl"]).status_code == 200

        answer(alice, rows()[0].pk)
        assert text(client.call(*call)).startswith("1 of 2 calls have ended, and the others have not run")
        answer(alice, rows()[1].pk, False, note="Not b.")

        assert body(client.call(*call))["notesFromThePerson"][0]["note"] == "Not b."
        assert body(client.call(*call))["batchId"] != waiting["batchId"]
        assert effects() == ["a"]

    def test_calls_that_need_no_yes_run_once_while_the_others_wait_for_an_approver(
        self, client, alice, person
    ):
        for _ in range(2):
            assert "someone other than the person" in text(client.call(*refunds(5, 500)))
        assert effects() == ["5"]

        Token.objects.filter(user=alice).delete()
        answer(person("manager", permissions=["project.change_effect"]), rows()[1].pk)
        alice.token = Token.objects.create(user=alice).key

        assert body(Wire(alice).call(*refunds(5, 500)))["counts"] == {"done": 2}
        assert effects() == ["5", "500"]

    @pytest.mark.django_db(transaction=True)
    def test_the_same_call_many_times_at_once_makes_one_batch(self, alice):
        results = at_once(4, lambda: Wire(alice).call(*jobs("a", "b")))
        assert (len({body(result)["batchId"] for result in results}), len(rows())) == (1, 2)


def test_a_sweep_keeps_a_batch_known_while_any_of_its_calls_waits(client):
    waiting = body(client.call(*refunds(5, 500)))
    ToolCall.objects.filter(state="done").update(ended_at=timezone.now() - timedelta(days=2))
    call_command("kizuna_tools", "sweep")
    assert (body(client.call(*refunds(5, 500))), effects()) == (waiting, ["5"])

    ToolCall.objects.update(state="done", ended_at=timezone.now() - timedelta(days=2))
    call_command("kizuna_tools", "sweep")
    assert [record.repeat_key for record in rows()] == [None, None]


def test_nobody_is_asked_about_a_batch_that_is_switched_off(client):
    client.call(*jobs("a", "b"))
    call_command("kizuna_tools", "disable", "jobs")
    assert text(client.call(*jobs("a", "b"))).startswith("Paused")
    call_command("kizuna_tools", "enable", "jobs")
    assert (client.call(*jobs("a", "b"))["resultType"], len(rows())) == ("input_required", 2)


@pytest.mark.parametrize("dies", [False, True], ids=["enable runs it", "the next sweep runs it"])
def test_a_batch_whose_tool_is_switched_off_midway_says_so_and_goes_on_later(client, dies):
    def switch_off(**kwargs):
        call_command("kizuna_tools", "disable", "jobs")

    yes = saying("accept", client.call(*jobs("a", "b")))
    post_save.connect(switch_off, sender=Effect)
    try:
        assert (text(client.call(*jobs("a", "b"), **yes)).startswith("Paused"), effects()) == (True, ["a"])
    finally:
        post_save.disconnect(switch_off, sender=Effect)
    if dies:  # as an `enable` that is killed once it has stored the switch
        Switch.objects.update(is_off=False)
    call_command("kizuna_tools", *(["sweep"] if dies else ["enable", "jobs"]))
    assert body(client.call(*jobs("a", "b")))["counts"] == {"done": 2}


@pytest.mark.usefixtures("oauth")
@pytest.mark.parametrize(
    "source", [{"inputs": [{}, {}]}, {"tables": {}, "sql": "select null as body"}], ids=["listed", "queried"]
)
def test_a_token_that_lacks_a_scope_is_asked_for_it(alice, source):
    arguments = {"name": "scoped_write", **source}
    reader, writer = (Wire(headers=signed_in(alice, scope=scope)) for scope in ("read", "read write"))
    assert refused_for_scope(reader.post("tools/call", name="call_many", arguments=arguments)) == "read write"
    assert (rows(), status(writer.call("call_many", arguments))) == ([], 200)


def test_calls_that_need_no_yes_just_run_every_time(client):
    for _ in range(2):
        assert body(client.call(*jobs("a", tool="jobs_plain")))["counts"] == {"done": 1}
    assert effects() == ["a", "a"]


@pytest.mark.parametrize("input", [None, {"name": "jobs_gated"}, {"name": "notes_create", "inputs": [{}]}])
def test_bad_input_is_the_calls_error_and_asks_nobody(client, input):
    result = client.call("call_many", input)
    assert (result["isError"], status(result), rows()) == (True, 400, [])
