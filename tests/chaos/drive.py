"""Drive approvals and chats through two web processes and two workers, while restarting and killing them."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count, cycle, islice
from uuid import UUID

import httpx2

from kizuna_tools.assistant.testing import ScriptedModel
from tests.chaos.clients import ENDING, Client, folded, respond
from tests.support.programs import eventually
from tests.support.stack import Stack

AT_ONCE = 16
MAX_WORKERS = 12
RUNS_ALLOWED = {"done": {1}, "unknown": {0, 1}, "failed": {0}, "expired": {0}}


@contextmanager
def site(folder, postgres, redis):
    model = ScriptedModel(responder=respond)
    settings = {"KIZUNA_TOOLS": {"RUN_TIMEOUT": 20, "MAX_WORKERS": MAX_WORKERS}}
    with model.serve() as url:
        env = {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "stand-in"}
        with (
            Stack(
                folder, postgres=postgres, redis=redis, env=env, ROOT_URLCONF="tests.chaos.urls", **settings
            ) as stack,
            httpx2.Client(timeout=60, trust_env=False) as http,
        ):
            yield Site(stack, redis, http)
    assert model.refused == []


class Site:
    """Both methods raise `AssertionError` if a promise was broken, and otherwise return a tally."""

    def __init__(self, stack, redis, http):
        self.stack, self.redis, self.http, self.numbers = stack, redis, http, count()
        self.servers, self.workers = [stack.daphne(), stack.uvicorn()], [stack.worker(), stack.worker()]
        eventually(lambda: all(" ready." in worker.output() for worker in self.workers), timeout=120)
        self.tokens = cycle([stack.token(f"person{number}") for number in range(4)])

    def through_restarts(self, *, stories, faults):
        def restart(program):
            program.process.terminate()
            program.process.wait(60)
            program.start()

        tally = self._drive(stories, faults, restart, [*self.servers, *self.workers])
        assert (tally["done"], tally["turns retried"]) == (stories, 0), tally
        return tally

    def through_kills(self, *, stories, faults):
        victims = [self.servers[0], self.workers[0], self.redis, self.servers[1], self.workers[1], self.redis]
        return self._drive(stories, faults, lambda program: program.restart(), victims)

    def _drive(self, stories, faults, strike, victims):
        clients = [
            Client(n, self.servers, next(self.tokens), self.http) for n in islice(self.numbers, stories)
        ]
        with ThreadPoolExecutor(AT_ONCE) as threads:
            running = [threads.submit(client.run) for client in clients]
            for turn, victim in enumerate(islice(cycle(victims), faults), 1):
                while sum(story.done() for story in running) < (stories - AT_ONCE) * turn / (faults + 1):
                    time.sleep(0.05)
                strike(victim)
            for story in running:
                story.result()
        return _audit(self.stack, clients)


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
