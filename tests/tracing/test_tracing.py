"""Spans from the real SDK, in a server and a Celery worker."""

import json
from uuid import uuid4

import httpx2
import pytest

from kizuna_tools.assistant.testing import Reply, ScriptedModel, tool_use
from tests.support.programs import eventually
from tests.support.sse import events_in
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


class Site:
    def __init__(self, stack, model, http):
        self.stack, self.model, self.http = stack, model, http

    def post(self, url, **body):
        """The response, and the id of the trace that its request was sent in."""
        trace_id = uuid4().hex
        headers = {"Authorization": "Token alice", "traceparent": f"00-{trace_id}-{'1' * 16}-01"}
        return self.http.post(url, json=body, headers=headers), f"0x{trace_id}"

    def spans(self, trace_id):
        lines = (self.stack.folder / "spans").read_text().split("\n")[:-1]
        return [span for span in map(json.loads, lines) if span["context"]["trace_id"] == trace_id]

    def paths(self, trace_id):
        """Each span's name, after those of its ancestors. A span whose parent has yet to end is a root."""
        spans = {span["context"]["span_id"]: span for span in self.spans(trace_id)}

        def path(span):
            return (
                (*path(spans[span["parent_id"]]), span["name"])
                if span["parent_id"] in spans
                else (span["name"],)
            )

        return list(map(path, spans.values()))


@pytest.fixture(scope="module")
def site(tmp_path_factory, redis):
    folder, model = tmp_path_factory.mktemp("tracing"), ScriptedModel()
    with model.serve() as url, httpx2.Client(timeout=60, trust_env=False) as http:
        env = {"DJANGO_SETTINGS_MODULE": "tests.tracing.settings", "TEST_SPANS": str(folder / "spans")}
        env |= {"ANTHROPIC_API_KEY": "stand-in", "ANTHROPIC_BASE_URL": url}
        with Stack(folder, redis=redis, env=env) as stack:
            stack.token("alice", key="alice")
            stack.worker()
            http.base_url = stack.uvicorn().url
            yield Site(stack, model, http)


def test_a_turn_is_one_trace_through_a_tools_request_and_a_worker(site):
    export = tool_use("jobs_export", {"body": {"name": "private input"}})
    cached = Reply(tool_use("notes_list"), usage={"input_tokens": 10, "cache_read_input_tokens": 300})
    site.model.add(cached, export, "A private reply.")
    url = f"/assistant/conversations/{site.post('/assistant/conversations/')[0].json()['id']}/messages/"
    response, trace_id = site.post(url, prompt="A private prompt")
    assert events_in(response)[-1] == ("done", {"state": "idle"})

    turn = (f"POST {url}", "invoke_agent traced")
    expected = {
        (*turn, "chat sample-model"),
        (*turn, "execute_tool notes_list", "GET /api/notes/"),
        (*turn, "execute_tool jobs_export", "execute_tool jobs_export", "POST /api/jobs/export/"),
    }
    eventually(lambda: expected <= set(site.paths(trace_id)))
    eventually(
        lambda: [path[:2] for path in site.paths(trace_id) if path[-1].startswith("chat")] == [turn] * 3
    )
    spans = site.spans(trace_id)
    chat = next(span["attributes"] for span in spans if span["name"].startswith("chat"))
    assert (chat["gen_ai.request.model"], chat["gen_ai.usage.output_tokens"] > 0) == ("sample-model", True)
    assert (chat["gen_ai.response.model"], chat["gen_ai.provider.name"]) == ("sample-model", "anthropic")
    assert chat["gen_ai.response.finish_reasons"] == ["tool_call"]
    assert (chat["gen_ai.usage.input_tokens"], chat["gen_ai.usage.cache_read.input_tokens"]) == (310, 300)
    assert "private" not in json.dumps(spans)


@pytest.mark.parametrize("meta", [{}, {"progressToken": 1}])
def test_an_mcp_call_belongs_to_the_trace_that_its_meta_names(site, meta):
    trace_id = uuid4().hex
    params = {"name": "notes_list", "_meta": {**meta, "traceparent": f"00-{trace_id}-{'2' * 16}-01"}}

    site.post("/mcp", jsonrpc="2.0", id=1, method="tools/call", params=params)

    eventually(lambda: ("execute_tool notes_list", "GET /api/notes/") in site.paths(f"0x{trace_id}"))


def test_an_approval_links_to_the_trace_that_asked(site):
    asked, asking = site.post("/tools/run/jobs.gated/", body={})
    _, answering = site.post(f"/tools/calls/{asked.json()['recordId']}/answer/", approved=True)
    question, run = (
        next(span for span in site.spans(trace_id) if span["name"] == "execute_tool jobs_gated")
        for trace_id in (asking, answering)
    )
    assert [link["context"]["span_id"] for link in run["links"]] == [question["context"]["span_id"]]
    assert run["attributes"]["kizuna.call.state"] == "done"


def test_a_failure_is_marked_without_its_message(site):
    spans = site.spans(site.post("/tools/run/jobs.crash/", body={})[1])
    span = next(span for span in spans if span["name"] == "execute_tool jobs_crash")
    assert (span["status"]["status_code"], span["attributes"]["error.type"]) == ("ERROR", "500")
    assert "hunter2" not in json.dumps(span)
