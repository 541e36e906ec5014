"""A query over 10,000 rows, against a client that fetches the same pages over HTTP."""

import json

from benchmarks.mcp import HEADERS
from benchmarks.rig import Site, medians, ratio, sender

ROWS = 10_000


def measure():
    with Site() as site:
        tasks = (
            f"(Task(owner_id=1, title=f'Task {{n}}', notes='Some words. ' * 5) for n in range(50, {ROWS}))"
        )
        site.manage(
            "shell", "-c", f"from benchmarks.site.models import Task; Task.objects.bulk_create({tasks})"
        )
        for size in (100, 1000):
            yield _compare(site, size)


def _compare(site, size):
    server = site.gunicorn(ROOT_URLCONF="benchmarks.site.query_urls", PAGE_SIZE=size)
    paths = (f"/tasks/?page={number + 1}" for number in range(ROWS // size))
    pages = [sender(server, path, site.headers, expect="Task") for path in paths]
    input = {"tables": {"t": {"name": "tasks_list"}}, "sql": "select priority, count(*) from t group by 1"}
    call = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "query_data", "arguments": input},
    }
    actions = {
        "query": sender(server, "/mcp/", site.headers | HEADERS, call, expect=f"[[1,{ROWS}]]"),
        "pages": lambda: [json.loads(page()) for page in pages],
    }
    times = medians(actions, 11)
    return ratio(
        f"A query over 10,000 rows ÷ its pages of {size:,} over HTTP", times["query"], times["pages"]
    )
