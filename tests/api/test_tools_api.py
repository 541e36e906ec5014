import pytest
from drf_spectacular.generators import SchemaGenerator
from rest_framework.test import APIClient
from rest_framework.throttling import BaseThrottle
from rest_framework.views import APIView

from kizuna_tools import Toolset
from tests.support.calls import answer, ask, effects, run

NARROW = Toolset("notes.list")


@pytest.mark.parametrize("path", ["", "run/notes_list/", "calls/", "calls/x/", "calls/x/answer/"])
def test_every_route_needs_a_signed_in_person(db, path):
    assert APIClient().get(f"/tools/{path}").status_code == 401


def test_the_root_lists_tools_with_their_schemas(alice):
    tools = {tool["name"]: tool for tool in alice.api.get("/tools/").json()["tools"]}
    create = tools["notes_create"]
    assert list(create) == ["name", "key", "title", "description", "inputSchema", "outputSchema"]
    assert create["inputSchema"]["properties"]["body"]["required"] == ["text"]


def test_a_settled_call_is_200_whatever_the_view_said(alice):
    response = alice.api.post("/tools/run/notes_retrieve/", {"params": {"id": 404}})
    result = response.json()
    assert list(result) == ["id", "name", "state", "status", "body", "recordId"]
    assert (response.status_code, result["name"], result["status"]) == (200, "notes.retrieve", 404)


def test_an_empty_body_is_empty_input(alice):
    assert alice.api.generic("POST", "/tools/run/notes_list/").json()["state"] == "done"


def test_an_unknown_tool_is_a_404_problem(alice):
    response = run(alice.api, "nope")
    assert (response.status_code, response["Content-Type"]) == (404, "application/problem+json")


@pytest.mark.parametrize("chosen", [["notes.list"], NARROW, f"{__name__}.NARROW"])
def test_api_toolset_narrows_what_is_offered(alice, settings, chosen):
    settings.KIZUNA_TOOLS = {"API_TOOLSET": chosen}
    assert [tool["key"] for tool in alice.api.get("/tools/").json()["tools"]] == ["notes.list"]
    assert run(alice.api, "jobs.plain").status_code == 404


@pytest.mark.parametrize(
    ("text", "status"), [("{", 400), ("[" * 100_000, 400), (" " * 200_001, 413)], ids=["cut", "deep", "large"]
)
def test_a_body_that_cannot_be_read_is_refused(alice, settings, text, status):
    settings.KIZUNA_TOOLS = {"MAX_INPUT_BYTES": 200_000}
    response = alice.api.post("/tools/run/jobs.plain/", text, content_type="application/json")
    assert (response.status_code, effects()) == (status, [])
    assert response.json()["detail"]


@pytest.mark.parametrize("said", [{}, {"approved": None}, {"approved": "perhaps"}, {"button": "x"}, []])
def test_an_answer_that_says_neither_yes_nor_no_changes_nothing(alice, said):
    record_id = ask(alice)
    assert alice.api.post(f"/tools/calls/{record_id}/answer/", said).status_code == 400
    assert alice.api.get(f"/tools/calls/{record_id}/").json()["state"] == "needs-approval"


def test_the_text_false_is_a_no(alice):
    assert answer(alice, ask(alice), "false").json()["state"] == "declined"


def test_a_session_needs_its_csrf_token_and_with_it_can_write(alice):
    browser = APIClient(enforce_csrf_checks=True)
    browser.force_login(alice)
    assert run(browser, "jobs.plain").status_code == 403
    browser.cookies["csrftoken"] = "c" * 32
    assert run(browser, "jobs.plain", headers={"X-CSRFToken": "c" * 32}).json()["state"] == "done"


def test_a_route_spends_no_default_throttle(alice, monkeypatch):
    spent = []

    class Counting(BaseThrottle):
        def allow_request(self, request, view):
            return not spent.append(type(view).__name__)

    monkeypatch.setattr(APIView, "throttle_classes", [Counting])
    run(alice.api, "notes.list")
    assert spent == ["NoteViewSet"]


def test_the_routes_can_have_their_own_authentication_classes(alice, settings):
    settings.KIZUNA_TOOLS = {
        "AUTHENTICATION_CLASSES": ["rest_framework.authentication.SessionAuthentication"]
    }
    assert alice.api.get("/tools/").status_code == 403


def test_calls_are_listed_newest_first_in_a_fixed_number_of_queries(alice, django_assert_max_num_queries):
    ids = [ask(alice) for _ in range(6)]
    answer(alice, ids[0])
    with django_assert_max_num_queries(5):
        assert [row["recordId"] for row in alice.api.get("/tools/calls/").json()["results"]] == ids[::-1]
    assert [row["recordId"] for row in alice.api.get("/tools/calls/?state=done").json()["results"]] == ids[:1]
    assert alice.api.get("/tools/calls/?state=finished").status_code == 400


def test_the_samples_in_the_openapi_document_work(alice):
    paths = SchemaGenerator().get_schema(public=True)["paths"]

    def samples(path):
        examples = paths[path]["post"]["requestBody"]["content"]["application/json"]["examples"]
        return {example.get("summary", key): example["value"] for key, example in examples.items()}

    input = samples("/tools/run/{name}/")["notes_list"]
    assert alice.api.post("/tools/run/notes_list/", input).json()["state"] == "done"
    answers = samples("/tools/calls/{record_id}/answer/").values()
    states = [alice.api.post(f"/tools/calls/{ask(alice)}/answer/", said).json()["state"] for said in answers]
    assert states == ["done", "declined", "declined"]


def test_a_401_names_a_realm(client):
    assert client.get("/tools/")["WWW-Authenticate"] == 'Token realm="api"'
