"""What a call costs inside one process."""

import json

from benchmarks.rig import Site, medians, ratio, sender


def measure():
    with Site() as site:
        code = f"from benchmarks.calls import in_process; in_process({site.headers!r})"
        yield from json.loads(site.manage("shell", "-v0", "-c", code))

        servers = {count: site.gunicorn(MORE_TOOLS=count - 6) for count in (54, 5004)}
        input = {"params": {"id": 1}}
        calls = {
            count: sender(server, "/tools/run/tasks_retrieve/", site.headers, input, expect="Task 1")
            for count, server in servers.items()
        }
        times = medians(calls, 1000)
        yield ratio("One call with 5,000 tools ÷ with 50", times[5004], times[54])


def in_process(headers):
    from django.core.wsgi import get_wsgi_application
    from django.db import connection
    from django.test import RequestFactory

    from kizuna_tools import Toolset

    handler, factory = get_wsgi_application(), RequestFactory(headers=headers, HTTP_HOST="127.0.0.1")
    outer, environ = factory.post("/"), factory.get("/api/tasks/1/").environ
    toolset = Toolset("tasks")

    def direct():
        response = handler(dict(environ), lambda status, headers: None)
        response.close()
        return json.loads(response.content)

    def call():
        return toolset.bind(outer).call({"name": "tasks_retrieve", "input": {"params": {"id": 1}}}).body

    def queries(action):
        seen = []
        with connection.execute_wrapper(lambda execute, *query: seen.append(query) or execute(*query)):
            action()
        return len(seen)

    assert call() == direct()
    times = medians({"direct": direct, "call": call}, 3000)
    rows = [
        ratio("`tools.call` of a read ÷ Django's handler", times["call"], times["direct"]),
        ("Its queries, and the handler's", f"{queries(call)}, {queries(direct)}"),
    ]
    print(json.dumps(rows))
