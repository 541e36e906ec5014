"""The built-in tool `call_many` in the chat."""

import json
from hashlib import sha256

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.urls import path
from rest_framework import mixins, serializers, viewsets
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.routers import SimpleRouter

from kizuna_tools import Toolset, expose, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.assistant.testing import ScriptedModel, tool_use
from kizuna_tools.calls.retention import Person, erase
from kizuna_tools.models import ToolCall
from tests.assistant.chat import Chat, results
from tests.assistant.test_batches import send, texts, yes
from tests.assistant.urls import NoteSerializer, NoteViewSet
from tests.project.models import Note
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route


def many(name="memos_create", **input):
    return [tool_use("call_many", {"name": name, **input})]


def memos(*texts):
    return [{"body": {"text": text}} for text in texts]


def waiting(events):
    return [row for row in events.rows if row["state"] == "needs-approval"]


def told(model):
    """What the model read of its one call."""
    [result] = results(model.requests[-1])
    return json.loads(result["content"])["body"]


def attach(chat, name, content):
    file = SimpleUploadedFile(name, content)
    return chat.api.post(f"{chat.url}attachments/", {"file": file}, format="multipart").json()["id"]


def test_refused_rows_are_named_before_anybody_is_asked_and_the_rest_run_on_one_yes(chat, model):
    model.add(many(inputs=[*memos("first", "", "third", "fourth"), "nonsense"]), "Done.")
    asked = chat.say("Import these")
    whole, *calls = asked.rows
    assert [each["row"] for each in whole["batch"]["refused"]] == [2, 5]
    assert "may not be blank" in whole["batch"]["refused"][0]["message"]
    assert [(row["batchId"], row["batchRow"]) for row in calls] == [
        (whole["batch"]["id"], n) for n in (1, 3, 4)
    ]
    assert (asked.end, texts()) == ({"state": "waiting"}, [])

    assert send(chat, [*yes(calls[:2]), {"call": calls[2], "approved": False, "note": "No."}]).text == "Done."
    summary = told(model)
    assert (texts(), summary["counts"]) == (["first", "third"], {"done": 2, "declined": 1, "refused": 2})
    blank, declined, _nonsense = summary["failures"]
    assert (blank["rows"], declined["rows"]) == ([2], [4])
    assert summary["notesFromThePerson"] == [{"rows": [4], "note": "No."}]
    assert "may not be blank" in json.dumps(blank)
    assert "third" not in json.dumps(summary)
    assert [row["state"] for row in chat.replay().rows] == ["done", "done", "done", "failed"]


def test_rows_come_from_a_query_and_calls_that_need_no_yes_just_run(chat, model, alice, bob):
    Note.objects.bulk_create(
        Note(owner=owner, text=text) for owner, text in [(alice, "a"), (bob, "b"), (alice, "c")]
    )
    sql = 'select id as "params.id", upper(text) as "body.text" from memos'
    model.add(
        many("memos_partial_update", tables={"memos": {"name": "memos_list"}}, sql=sql),
        "Done.",
    )
    events = chat.say("Shout")
    assert (events.text, texts()) == ("Done.", ["A", "b", "C"])
    assert told(model) == {"total": 2, "counts": {"done": 2}, "failures": []}
    assert [row["state"] for row in events.rows] == ["done"] * 3


def test_a_spreadsheet_is_imported_without_the_model_retyping_it(chat, model):
    id = attach(chat, "memos.csv", "Memo,Page\nété,1\n,2\n007,3\n".encode())
    model.add(
        many(tables={"s": f"attachment:{id}"}, sql='select Memo as "body.text" from s'),
        "Done.",
    )
    send(chat, yes(waiting(chat.say("Import this", attachments=[id]))))
    assert (texts(), told(model)["failures"][0]["rows"]) == (["été", "007"], [3])


def test_an_input_may_name_an_attachment(chat, model):
    id = attach(chat, "a.txt", b"words")
    model.add(many("chores_keep", inputs=[{"body": {"file": f"attachment:{id}"}}]), "Done.")
    events = send(chat, yes(waiting(chat.say("Keep this", attachments=[id]))))
    assert events.rows[0]["output"]["sha256"] == sha256(b"words").hexdigest()


def test_a_pinned_parameter_cannot_be_set(chat, model, helper, alice):
    pinned, other = (Note.objects.create(owner=alice, text=text) for text in ("pinned", "other"))
    helper.toolset = Toolset("memos", params={"id": pinned.pk})
    inputs = [{"params": {"id": other.pk}, "body": {"text": "set"}}, {"body": {"text": "changed"}}]
    model.add(many("memos_partial_update", inputs=inputs), "Done.")
    chat.say("Change it")
    assert texts() == ["changed", "other"]


def test_it_works_through_the_search_tools(chat, model, helper):
    helper.search_above = 1
    call = {"name": "call_many", "input": {"name": "memos_create", "inputs": json.dumps(memos("a", "b"))}}
    model.add([tool_use("call_tool", call)], "Done.")
    assert (send(chat, yes(waiting(chat.say("Save")))).text, texts()) == ("Done.", ["a", "b"])


def test_always_covers_the_rest_and_later_batches(chat, model):
    model.add(many(inputs=memos("a", "b")), many(inputs=memos("c", "d")), "Done.")
    first = waiting(chat.say("Save"))[0]
    assert (chat.answer(first, approved=True, always=True).text, texts()) == ("Done.", list("abcd"))


def test_a_new_message_ends_the_batch_and_the_model_learns_what_ran(chat, model):
    model.add(many(inputs=memos(*"abcdefgh")), "Very well.")
    assert chat.answer(waiting(chat.say("Save"))[0], approved=True).end == {"state": "waiting"}
    assert chat.say("Leave the rest").text == "Very well."
    assert (told(model)["counts"], told(model)["failures"][0]["rows"]) == (
        {"done": 1, "declined": 7},
        ["2-8"],
    )
    assert not ToolCall.objects.filter(waiting=True).exists()


@pytest.mark.parametrize(
    ("input", "cause"),
    [
        ({"name": "notes_create", "inputs": [{}]}, "no tool named"),
        ({"name": "call_many", "inputs": [{}]}, "no tool named"),
        ({}, "needs either"),
        ({"inputs": memos("a"), "sql": "select 1"}, "needs either"),
        ({"inputs": {"body": {}}}, "must be a list"),
        ({"inputs": memos("a") * 1001}, "up to 1000"),
        ({"inputs": memos("", "")}, "may not be blank"),
        ({"tables": {"m": {"name": "memos_list"}}, "sql": 'select 1 as body, 2 as "body.text"'}, "same part"),
    ],
)
def test_input_that_leads_to_no_call_is_an_error_that_names_its_cause(chat, model, input, cause):
    model.add(many(**input), "Sorry.")
    assert [row["state"] for row in chat.say("Save").rows] == ["failed"]
    [result] = results(model.requests[-1])
    assert (result["is_error"], cause in result["content"], ToolCall.objects.count()) == (True, True, 0)


def test_the_model_reads_little_however_much_fails(chat, model):
    inputs = [{"body": {"text": "a"}, f"stray{number}": 1} for number in range(200)]
    model.add(many(inputs=inputs), "Sorry.")
    chat.say("Save")
    assert told(model)["counts"] == {"refused": 200}
    assert len(results(model.requests[-1])[0]["content"]) < 4000


def test_a_note_reaches_the_model_once_whatever_came_of_the_calls(chat, model, monkeypatch):
    def refuse_b(view, serializer):
        if serializer.validated_data["text"] == "b":
            raise ValidationError("Not b.")
        serializer.save(owner=view.request.user)

    monkeypatch.setattr(NoteViewSet, "perform_create", refuse_b)
    model.add(many(inputs=memos(*"abc")), "Done.")
    send(chat, [{**each, "note": "Then tell Ann."} for each in yes(waiting(chat.say("Save")))])
    assert told(model)["notesFromThePerson"] == [{"rows": [1, 2, 3], "note": "Then tell Ann."}]
    assert (told(model)["counts"], json.dumps(told(model)).count("Ann")) == ({"done": 2, "failed": 1}, 1)


def test_a_refused_row_names_its_fields_by_label_for_people_and_by_key_for_the_model(
    chat, model, monkeypatch
):
    monkeypatch.setattr(NoteSerializer.Meta, "extra_kwargs", {"text": {"label": "Wording"}}, raising=False)
    model.add(many(inputs=memos("a", "")), "Done.")
    asked = chat.say("Save")
    send(chat, yes(waiting(asked)))
    assert asked.rows[0]["batch"]["refused"][0]["message"] == "Wording: This field may not be blank."
    assert list(told(model)["failures"][0]["error"]["body"]) == ["text"]


@pytest.mark.parametrize("reveal", [[], ["api_token"]])
def test_failures_and_refused_rows_keep_hidden_fields_and_secrets_back(
    settings,
    declarations,  # noqa: F811
    transactional_db,
    alice,
    reveal,
):
    class Conflict(APIException):
        status_code = 409

    def clash(data):
        return Conflict({"salary": "SALARY", "api_token": "TOKEN", "why": f"{data['password']} is taken"})

    class StaffSerializer(serializers.Serializer):
        name, password = serializers.CharField(), serializers.CharField()
        salary, api_token = serializers.CharField(read_only=True), serializers.CharField(read_only=True)

        def validate(self, data):
            if data["name"] == "early":
                raise clash(data)
            return data

        def create(self, data):
            raise clash(data)

    @expose(create=tool(hide=["salary"], reveal=reveal))
    class Staff(mixins.CreateModelMixin, viewsets.GenericViewSet):
        serializer_class = StaffSerializer

    helper, router = Assistant(name="staff", toolset=Toolset("staff")), SimpleRouter()
    router.register("staff", Staff, "staff")
    route(settings, path("assistant/", helper.urls), *router.urls)
    inputs = [{"body": {"name": name, "password": "PASSWORD"}} for name in ("early", "late")]
    model = ScriptedModel(many("staff_create", inputs=inputs), "Done.")
    with model.standing_in(helper):
        chat = Chat(alice.api)
        send(chat, yes(waiting(chat.say("Add"))))
    early, late = map(json.dumps, told(model)["failures"])
    assert all("is taken" in each and "SALARY" not in each for each in (early, late))
    assert ("TOKEN" in early, "TOKEN" in late) == (False, bool(reveal))
    in_the_clear = repr([chat.replay(), *ToolCall.objects.values()])
    assert ("PASSWORD" in in_the_clear, "TOKEN" in in_the_clear) == (False, False)


def test_erasing_a_note_on_a_whole_batch_takes_nothing_else_out_of_the_summary(chat, model, person):
    boss = person("boss", permissions=["kizuna_tools.answer_toolcall"])
    model.add(many(inputs=memos("a", "b", "c")), "Done.", "Again.")
    noes = [
        {"recordId": row["recordId"], "approved": False, "note": "no"} for row in waiting(chat.say("Save"))
    ]
    boss.api.post("/tools/calls/answer/", {"answers": noes})
    assert chat.replay().text == "Done."
    before = told(model)
    erase(Person(boss, "boss"), dry_run=False)
    chat.say("And?")
    [result] = [block for block in model.requests[-1]["messages"][2]["content"] if "tool_use_id" in block]
    after = json.loads(result["content"])["body"]
    assert after == {**before, "notesFromThePerson": [{**before["notesFromThePerson"][0], "note": ""}]}


def test_erasing_an_approver_takes_their_note_out_of_the_summary(chat, model, person):
    boss = person("boss", permissions=["kizuna_tools.answer_toolcall"])
    model.add(many(inputs=memos("a")), "Done.", "Again.")
    [row] = waiting(chat.say("Save"))
    no = {"recordId": row["recordId"], "approved": False, "note": "Private words"}
    boss.api.post("/tools/calls/answer/", {"answers": [no]})
    assert (chat.replay().text, told(model)["notesFromThePerson"][0]["note"]) == ("Done.", "Private words")
    erase(Person(boss, "boss"), dry_run=False)
    chat.say("And?")
    assert "Private words" not in json.dumps(model.requests[-1]) + repr(chat.replay())
