"""What an approved batch costs: against the same requests over HTTP, and as it grows."""

import json
import time
from collections import Counter
from contextlib import ExitStack
from functools import partial
from itertools import count

import httpx2

from benchmarks.rig import Site, medians, ratio, sender
from kizuna_tools.assistant.testing import ScriptedModel, tool_use

MOST = 1000

_rounds = count()


def changes(size):
    title = f"Round {next(_rounds)}"
    return [{"params": {"id": id}, "body": {"title": title}} for id in range(1, size + 1)]


def respond(request):
    """Make as many changes as the prompt says, with `call_many` or as the calls of one reply."""
    last = request["messages"][-1]["content"][-1]
    if last["type"] != "text":
        return "Done."
    how, size = last["text"].split()
    if how == "many":
        return [tool_use("call_many", {"name": "tasks_partial_update", "inputs": changes(int(size))})]
    return [tool_use("tasks_partial_update", input) for input in changes(int(size))]


class Person:
    def __init__(self, server, headers, http):
        self.server, self.headers, self.http = server, headers, http

    def post(self, path, body):
        response = self.http.post(self.server.url + path, json=body, headers=self.headers)
        assert response.is_success, response.text
        return response

    def directly(self, size):
        send = partial(sender, self.server, headers=self.headers, expect="Round", method="PATCH")
        for change in changes(size):
            send(f"/api/tasks/{change['params']['id']}/", body=change["body"])()

    def ask(self, how, size):
        """The address of a new conversation, and the calls that wait in it."""
        path = f"/assistant/conversations/{self.post('/assistant/conversations/', {}).json()['id']}/messages/"
        lines = self.post(path, {"prompt": f"{how} {size}"}).text.splitlines()
        asked = [json.loads(line[6:]) for line in lines if '"needsApproval"' in line]
        assert len(asked) == size, lines[-3:]
        return path, asked

    def approve_in_chat(self, how, size):
        path, asked = self.ask(how, size)
        answers = [{"call": {"recordId": each["recordId"]}, **yes(each)} for each in asked]
        start = time.perf_counter()
        text = self.post(path, {"answers": answers}).text
        seconds = time.perf_counter() - start
        assert text.count("event: tool_result") == size + (how == "many")
        assert "Done." in text
        return seconds

    def approve_by_api(self, size):
        asked = [self.post("/tools/run/tasks_partial_update/", input).json() for input in changes(size)]
        answers = [{"recordId": each["recordId"], **yes(each)} for each in asked]
        start = time.perf_counter()
        results = self.post("/tools/calls/answer/", {"answers": answers}).json()["results"]
        seconds = time.perf_counter() - start
        assert Counter(call["state"] for call in results) == {"done": size}
        return seconds

    def whole_job(self, how, size):
        """What it costs to ask, approve and run."""
        before, start = self.totals(), time.perf_counter()
        self.approve_in_chat(how, size)
        return Counter(seconds=time.perf_counter() - start) + (self.totals() - before)

    def totals(self):
        return Counter(self.http.get(f"{self.server.url}/stats/").json()["totals"])


def yes(call):
    return {"approved": True, "version": call["version"]}


def measure():
    with ExitStack() as stack:
        model = ScriptedModel(responder=respond)
        site = stack.enter_context(Site(ANTHROPIC_BASE_URL=stack.enter_context(model.serve())))
        tasks = f"Task.objects.bulk_create(Task(owner_id=1, title='Task') for _ in range({MOST}))"
        site.manage("shell", "-c", f"from benchmarks.site.models import Task; {tasks}")
        http = stack.enter_context(httpx2.Client(timeout=300, trust_env=False))

        for name, start in {"daphne": site.daphne, "gunicorn": site.gunicorn}.items():
            person = Person(start(), site.headers, http)
            ways = {
                "in the chat": partial(person.approve_in_chat, "many", 100),
                "through the Tools API": partial(person.approve_by_api, 100),
            }
            times = medians({"direct": partial(person.directly, 100), **ways}, 5)
            for way in ways:
                measured = f"An approved batch of 100 {way} ÷ 100 requests over HTTP ({name})"
                yield ratio(measured, times[way], times["direct"])

        for how, label in {"many": "one `call_many`", "reply": "one reply"}.items():
            # Five small jobs run before the large one and five after, so that both meet the same load.
            jobs = [person.whole_job(how, size) for size in (*[100] * 5, MOST, *[100] * 5)]
            large, small = jobs.pop(5), sum(jobs, Counter())
            growth = ", ".join(
                f"{10 * large[part] / small[part]:.1f}" for part in ("seconds", "queries", "bytes")
            )
            yield f"1,000 calls of {label} ÷ 100: time, queries and bytes written", growth
