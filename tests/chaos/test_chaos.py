import json
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest

from tests.chaos import drive
from tests.chaos.clients import ENDING

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]


@pytest.fixture(scope="module")
def site(tmp_path_factory, postgres, redis):
    with drive.site(tmp_path_factory.mktemp("chaos"), postgres, redis) as site:
        yield site


def test_many_chats_with_many_slow_reads_take_no_more_connections_than_there_are_workers(site):
    def chat(token):
        url, headers = f"{site.servers[1].url}/assistant/conversations/", {"Authorization": f"Token {token}"}
        url += site.http.post(url, json={}, headers=headers).json()["id"]
        prompt = json.dumps(["slow_read", {}, 8])
        return site.http.post(f"{url}/messages/", json={"prompt": prompt}, headers=headers).text

    query = (
        "SELECT count(*) FILTER (WHERE wait_event = 'PgSleep'), count(*) - 1"
        " FROM pg_stat_activity WHERE datname = current_database()"
    )
    with ThreadPoolExecutor(15) as threads:
        chats, counts = [threads.submit(chat, next(site.tokens)) for _ in range(15)], []
        while not all(each.done() for each in chats):
            counts += site.stack.sql(query)
            time.sleep(0.05)

    assert {each.result().count("event: tool_result") for each in chats} == {8}
    assert all(ENDING.split()[-1] in each.result() for each in chats)
    assert 1 < max(reading for reading, _total in counts) <= drive.MAX_WORKERS
    # The median, since each request that begins a chat has a connection of its own for a moment.
    assert median(total for reading, total in counts if reading) <= drive.MAX_WORKERS + 5


@pytest.mark.release
def test_restarting_servers_and_a_worker_loses_no_outcome_and_breaks_no_turn(site):
    assert site.through_restarts(stories=72, faults=3)["connections lost or refused"] > 0


def test_nothing_runs_twice_or_is_missed_when_a_server_a_worker_and_redis_are_killed(site):
    tally = site.through_kills(stories=80, faults=3)
    assert tally["done"] >= 50
    assert tally["connections lost or refused"] > 0
