"""Drive approvals and chats through two web processes and two workers, while killing things."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice
from uuid import UUID

import httpx2

from kizuna_tools.assistant.testing import ScriptedModel
from tests.chaos.clients import ENDING, Client, folded, respond
from tests.support.programs import eventually
from tests.support.stack import Stack

AT_ONCE = 16
RUNS_ALLOWED = {"done": {1}, "unknown": {0, 1}, "failed": {0}, "expired": {0}}


def drive(folder, postgres, redis, *, stories, faults):
    """Raises `AssertionError` if a promise was broken, and otherwise returns a tally."""
    model, settings = ScriptedModel(responder=respond), {"KIZUNA_TOOLS": {"RUN_TIMEOUT": 20}}
    with model.serve() as url:
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}
        with (
            Stack(
                folder, postgres=postgres, redis=redis, env=env, ROOT_URLCONF="tests.chaos.urls", **settings
            ) as stack,
            httpx2.Client(timeout=60, trust_env=False) as http,
            ThreadPoolExecutor(AT_ONCE) as threads,
        ):
            servers, workers = [stack.daphne(), stack.daphne()], [stack.worker(), stack.worker()]
            eventually(lambda: all(" ready." in worker.output() for worker in workers), timeout=120)
            tokens = cycle([stack.token(f"person{number}") for number in range(2)])
            clients = [Client(number, servers, next(tokens), http) for number in range(stories)]
            running = [threads.submit(client.run) for client in clients]

            victims = cycle([servers[0], workers[0], redis, servers[1], workers[1], redis])
            for turn, victim in enumerate(islice(victims, faults), 1):
                while sum(story.done() for story in running) < (stories - AT_ONCE) * turn / (faults + 1):
                    time.sleep(0.05)
                victim.restart()
            for story in running:
                story.result()
            assert model.refused == []
            return _audit(stack, clients)


def _audit(stack, clients):
    runs = Counter(name for (name,) in stack.sql("SELECT name FROM project_effect"))
    states = dict(stack.sql("SELECT id, state FROM kizuna_tools_toolcall"))
    for client in clients:
        assert client.state == states[UUID(client.record_id)], client.name
        assert runs[client.name] in RUNS_ALLOWED[client.state], (client.name, client.state, runs[client.name])
        if client.in_chat:
            seen = folded(client.events)
            assert seen == folded(client.replay()), (client.name, client.events)
            assert seen[0].endswith(ENDING), (client.name, seen)
    return sum((client.troubles for client in clients), Counter(client.state for client in clients))
