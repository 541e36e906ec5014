"""Admin, the list of calls and an answer with 1,000,000 calls in the table, against 1,000."""

import json
import tempfile
import time
from contextlib import ExitStack

from benchmarks.rig import medians, ratio, sender
from tests.support import services
from tests.support.stack import Stack

SIZES = (1000, 1_000_000)
WAITING = 20
LABELS = {"queue": "the queue", "answer": "an answer", "calls/": "the Tools API’s list"}
CSRF = "c" * 32


def measure():
    with services.postgres() as postgres:
        for database, server in (("SQLite", None), ("PostgreSQL", postgres)):
            with ExitStack() as stacks:
                small, large = (actions(stacks, server, size) for size in SIZES)
                times = {name: medians({1: small[name], 2: large[name]}, 21) for name in small}
            worst = max(times.keys() - LABELS, key=lambda name: times[name][2] / times[name][1])
            for name, label in (*LABELS.items(), (worst, f"the worst other page ({worst})")):
                yield ratio(f"{database}, 1,000,000 calls ÷ 1,000: {label}", times[name][2], times[name][1])


def actions(stacks, postgres, size):
    stack = stacks.enter_context(
        Stack(stacks.enter_context(tempfile.TemporaryDirectory()), postgres=postgres)
    )
    alice = {"Authorization": f"Token {stack.token('alice')}"}
    session, pages = json.loads(
        stack.manage("shell", "-v0", "-c", f"from benchmarks.rows import fill; fill({size})")
    )
    manager, server = (
        {"Cookie": f"sessionid={session}; csrftoken={CSRF}", "X-CSRFToken": CSRF},
        stack.gunicorn(),
    )

    def refund():
        ask = sender(
            server, "/tools/run/jobs.refund/", alice, {"body": {"amount": 250}}, expect="", status=202
        )
        return json.loads(ask())["recordId"]

    def answer():
        form = {**manager, "Content-Type": "application/x-www-form-urlencoded"}
        approve = sender(
            server, f"{pages['queue']}{refund()}/change/", form, b"answer=approve", expect="", status=302
        )
        start = time.perf_counter()
        approve()
        return time.perf_counter() - start

    def page(url):
        return lambda: sender(server, url, manager, expect="</html>")()

    for _ in range(WAITING):
        refund()
    lists = {
        "calls/": ("/tools/calls/", alice),
        "calls/, for an approver": ("/tools/calls/", manager),
        "calls/, waiting": ("/tools/calls/?state=needs-approval", manager),
        "calls/, for a newcomer": ("/tools/calls/", {"Authorization": f"Token {stack.token('bob')}"}),
    }
    return {
        **{name: page(url) for name, url in pages.items()},
        **{name: lambda sent=sent: sender(server, *sent, expect="results")() for name, sent in lists.items()},
        "answer": answer,
    }


def fill(size):
    from django.contrib.auth.models import User
    from django.db import connection
    from django.test import Client

    from tests.admin.crowd import PAGES, crowd

    if connection.vendor == "sqlite":
        connection.cursor().execute("PRAGMA cache_size = -500000")  # for this connection, to fill sooner
    manager, browser = User.objects.create_superuser("manager"), Client()
    crowd(1, size, User.objects.get(username="alice"), manager)
    browser.force_login(manager)
    print(json.dumps([browser.cookies["sessionid"].value, PAGES]))
