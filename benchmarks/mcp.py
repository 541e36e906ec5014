"""MCP, ours and the peers', each divided by a direct request to its own Django server."""

import json
import time
from importlib.metadata import version
from statistics import median

from benchmarks.rig import Site, environment, medians, ratio, sender
from tests.support.programs import free_port

TOOLS = 504
HEADERS = {"Accept": "application/json, text/event-stream", "MCP-Protocol-Version": "2025-06-18"}


def measure():
    same = [
        f"{name}=={version(name)}"
        for name in ("django", "djangorestframework", "drf-spectacular", "gunicorn")
    ]
    drf_mcp = environment("drf-mcp", "django-rest-framework-mcp==0.1.0a4", *same)
    fast_mcp = environment("fastmcp", "fastmcp==4.2.*")
    with Site() as site:
        more = {"MORE_TOOLS": TOOLS - 6}
        ours = ("tasks_retrieve", {"params": {"id": 1}}), ("tasks_list", {})
        gunicorn, daphne = site.gunicorn(**more), site.daphne(**more)
        yield from compare("kizuna_tools, gunicorn", site, gunicorn, gunicorn, *ours)
        yield from compare("kizuna_tools, daphne", site, daphne, daphne, *ours)
        daphne = site.daphne("asgi_streams", **more)
        yield from compare("kizuna_tools, daphne and `with_tool_streams`", site, daphne, daphne, *ours)

        apps = ["django.contrib.auth", "django.contrib.contenttypes", "django.contrib.sessions"]
        apps += ["rest_framework.authtoken", "benchmarks.site", "djangorestframework_mcp"]
        peer = site.gunicorn(drf_mcp, INSTALLED_APPS=apps, ROOT_URLCONF="benchmarks.peers.drf_mcp", **more)
        calls = ("retrieve_tasks", {"kwargs": {"pk": "1"}}), ("list_tasks", {})
        yield from compare("django-rest-framework-mcp, gunicorn", site, peer, peer, *calls)

        api, port = site.gunicorn(**more), free_port()
        peer = site.start("benchmarks.peers.fast_mcp", api.url, port, port=port, python=fast_mcp)
        calls = ("tasks_retrieve", {"id": 1}), ("tasks_list", {})
        yield from compare("FastMCP, before gunicorn", site, api, peer, *calls)


def compare(who, site, api, endpoint, one, fifty):
    def rpc(method, expect, **params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        return sender(endpoint, "/mcp/", site.headers | HEADERS, body, expect=expect)

    actions = {
        "direct one": sender(api, "/api/tasks/1/", site.headers, expect="Task 1"),
        "direct fifty": sender(api, "/api/tasks/", site.headers, expect="Task 50"),
        "one": rpc("tools/call", "Task 1", name=one[0], arguments=one[1]),
        "fifty": rpc("tools/call", "Task 50", name=fifty[0], arguments=fifty[1]),
    }
    times = medians(actions, 500)
    yield ratio(f"{who}: `tools/call` ÷ direct, one row", times["one"], times["direct one"])
    yield ratio(f"{who}: `tools/call` ÷ direct, 50 rows", times["fifty"], times["direct fifty"])

    listing = rpc("tools/list", "inputSchema")
    assert len(json.loads(listing())["result"]["tools"]) >= TOOLS
    times = medians({"list": listing, "direct": actions["direct one"]}, 50)
    yield ratio(f"{who}: `tools/list` of 500 ÷ direct, one row", times["list"], times["direct"])
    if who == "kizuna_tools, gunicorn":
        checked = median(after_a_pause(listing) for _ in range(5))
        yield ratio(f"{who}: the same, with permissions checked again", checked, times["direct"])


def after_a_pause(action):
    """How long it takes once the server has forgotten which tools the person may use."""
    time.sleep(5.1)
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
