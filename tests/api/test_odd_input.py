"""Whatever a client sends to the library's routes, it gets a result or a 4xx that says why."""

import json

import pytest

from tests.support.calls import answer, ask, call, detail, effects, listed, run, stream

ODD_TEXT = "a\0b \ud83d 破損"


def post(person, path, body, **options):
    return person.api.post(path, json.dumps(body), content_type="application/json", **options)


@pytest.mark.parametrize(
    ("said", "cause"),
    [
        ({"note": "x" * 2001}, "note"),
        ({"note": ODD_TEXT}, "note"),
        ({"note": {"a": 1}}, "note"),
        ({"version": ["1"]}, "version"),
        ({"always": "forever"}, "always"),
        ({"input": json.loads("[" * 100 + "]" * 100)}, "deeper"),
        ({"input": "words"}, "input"),
        ({"input": {"body": {"name": float("nan")}}}, "JSON"),
        ({"output": 1}, "approved"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_yes_names_its_fault_and_the_call_goes_on_waiting(alice, said, cause):
    record_id = ask(alice)
    response = post(alice, f"/tools/calls/{record_id}/answer/", {"approved": True, **said})
    assert (response.status_code, cause in response.text) == (400, True)
    assert (detail(alice, record_id)["state"], effects()) == ("needs-approval", [])


@pytest.mark.parametrize(
    "name", ["%00", "%ED%A0%BD", "破損", "x" * 5000], ids=["nul", "bytes", "kanji", "long"]
)
def test_an_odd_name_or_id_is_not_found(alice, name):
    assert alice.api.post(f"/tools/run/{name}/", {}).status_code == 404
    assert alice.api.get(f"/tools/calls/{name}/").status_code == 404
    assert answer(alice, name).status_code == 404


@pytest.mark.parametrize(
    "query", ["state=", "state=%00", "state=done,failed", "cursor=%00", "cursor=破損:破損"]
)
def test_an_odd_query_is_refused_by_name(alice, query):
    response = alice.api.get(f"/tools/calls/?{query}")
    assert (response.status_code, query.partition("=")[0] in response.json()["detail"]) == (400, True)


@pytest.mark.parametrize("input", [[1], "words", 5, True, 0, False])
def test_input_that_is_no_object_runs_nothing(alice, input):
    result = post(alice, "/tools/run/jobs.plain/", input).json()
    assert (result["status"], "object" in result["body"]["detail"], effects()) == (400, True, [])


def test_a_body_that_is_not_json_is_refused_by_its_type(alice):
    response = alice.api.post("/tools/run/jobs.plain/", {"name": "form"}, format="multipart")
    assert (response.status_code, "multipart/form-data" in response.json()["detail"]) == (415, True)


def test_a_body_past_djangos_own_limit_is_refused_by_name(alice, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    response = run(alice.api, "jobs.plain", {"name": "x" * 1000})
    assert (response.status_code, "DATA_UPLOAD_MAX_MEMORY_SIZE" in response.json()["detail"]) == (413, True)


@pytest.mark.parametrize("thread", ["x" * 256, "a%00b"], ids=["long", "nul"])
def test_a_thread_id_that_cannot_be_stored_is_refused_by_name(alice, settings, thread):
    settings.ROOT_URLCONF = "tests.calls.lifecycle_site"
    refused = stream(alice, f"/threads/{thread}/", steps=[call("jobs.plain", {"name": "job"})])[1]
    assert (refused.data["status"], "thread" in refused.data["message"], effects()) == (400, True, [])


@pytest.mark.parametrize("tenant", ["x" * 300, "a\0b", "é"], ids=["long", "nul", "accent"])
def test_a_tenant_of_any_name_has_its_own_calls(alice, settings, tenant):
    settings.KIZUNA_TOOLS = {"TENANT": "tests.calls.lifecycle_site.tenant_by_header"}
    here, there = ({"headers": {"X-Tenant": name}} for name in (tenant, f"{tenant}2"))
    record_id = run(alice.api, "jobs.gated", {"name": "job"}, **here).json()["recordId"]
    assert (listed(alice, **here), listed(alice, **there)) == ([record_id], [])
