"""Hung views, a full database and an outage, on real servers. `-s` prints the figures."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from threading import Barrier

import pytest

from tests.load.conftest import read_to_end
from tests.support import services
from tests.support.programs import eventually

pytestmark = pytest.mark.slow

REPLIED = "All done.", {"state": "idle"}


def ending(response):
    text, _calls, end = read_to_end(response)
    return text, end


@pytest.mark.parametrize("pool", [pytest.param(False, marks=pytest.mark.release), True])
def test_one_persons_hung_reads_do_not_slow_anothers_chat_or_yes(site, tmp_path, pool):
    calm, burdened = site.serve("uvicorn", pool=pool), site.serve("uvicorn", pool=pool)
    alice, bob, never = site.person(), site.person(), {"query": {"until": str(tmp_path / "never")}}
    hung = []
    for _ in range(5):
        chat = site.chat(burdened, alice)
        hung.append(chat.ask_for("read", never, times=8))
    eventually(lambda: "waits for a share of the pool" in burdened.output())

    def seconds(server):
        reading, writing = site.chat(server, bob), site.chat(server, bob)
        [card] = read_to_end(writing.ask_for("jobs_gated"))[1]
        began = time.monotonic()
        assert ending(reading.ask_for("read")) == REPLIED
        between = time.monotonic()
        assert ending(writing.post("messages", answer={"call": card, "approved": True})) == REPLIED
        return between - began, time.monotonic() - between

    # In turns, so that whatever else the machine does slows both alike.
    pairs = [(seconds(calm), seconds(burdened)) for _ in range(10)][1:]
    for index, name in enumerate(["chat", "yes"]):
        ratio = median(slow[index] / usual[index] for usual, slow in pairs)
        print(
            f"{name}: usually {median(usual[index] for usual, _ in pairs):.3f} s, and now {ratio:.2f} times"
        )
        assert ratio <= 2


@pytest.mark.release
@pytest.mark.parametrize("name", ["daphne", "uvicorn"])
def test_a_hundred_prompts_at_once_all_get_a_reply_from_stock_postgresql(site, name):
    server, together = site.serve(name), Barrier(100)
    chats = [site.chat(server, site.person()) for _ in range(100)]

    def prompt(chat):
        together.wait()
        text, [call], end = read_to_end(chat.ask_for("read"))
        return text, call["state"], end

    began = time.monotonic()
    # Connections that the rest of a site holds, so that the database is sure to fill.
    with services.holding_connections(site.postgres, 80), ThreadPoolExecutor(100) as clients:
        assert list(clients.map(prompt, chats)) == [("All done.", "done", {"state": "idle"})] * 100
    print(f"{name}: {time.monotonic() - began:.1f} s")
    assert "too many clients" in server.output()


@pytest.mark.parametrize(
    ("seconds", "pool"),
    [(2, False), *(pytest.param(*case, marks=pytest.mark.release) for case in [(30, False), (12, True)])],
)
def test_an_outage_loses_no_outcome_and_no_reply(site, tmp_path, seconds, pool):
    options = {"pool": pool and {"max_size": 8}}
    server, other = site.serve("uvicorn", **options), site.serve("daphne", **options)
    alice, gate = site.person(), tmp_path / "gate"
    write = {"body": {"until": str(gate)}}
    replying, writing, later = (site.chat(server, alice) for _ in range(3))

    with ThreadPoolExecutor() as clients:
        call = clients.submit(site.http.post, f"{server.url}/tools/run/write/", json=write, headers=alice)
        streams = [replying.post("messages", prompt="Pause"), writing.ask_for("write", write)]
        eventually(lambda: len(site.stack.sql("SELECT 1 FROM project_effect")) == 2)
        eventually(lambda: len(site.model.requests) == 2)
        # Another process follows both turns, and sees their leases run out.
        for chat in (replying, writing):
            chat.url = chat.url.replace(server.url, other.url)
            streams.append(chat.post("events", after=0))
        with services.stopped(site.postgres):
            gate.touch()
            site.model.pause.release()
            time.sleep(1)
            prompted = clients.submit(later.ask_for, "read")
            time.sleep(seconds - 1)
        back = time.monotonic()

        assert [ending(stream) for stream in [*streams, prompted.result()]] == [REPLIED] * 5
        assert (call.result().status_code, call.result().json()["body"]) == (200, {"written": True})
    print(f"All had ended {time.monotonic() - back:.1f} s after an outage of {seconds} s")
    assert [ending(chat.post("events", after=0)) for chat in (replying, writing)] == [REPLIED] * 2
    assert site.stack.sql("SELECT state FROM kizuna_tools_toolcall") == [("done",)] * 2
    assert site.stack.sql("SELECT count(*) FROM project_effect") == [(2,)]
    assert site.stack.sql("SELECT sum(requests) FROM kizuna_assistant_dailyusage") == [(5,)]


def test_sigterm_ends_a_server_whose_only_work_is_an_idle_chat(site):
    server = site.serve("uvicorn")
    idle = site.chat(server, site.person()).post("events", follow=True)
    assert idle.status_code == 200
    server.process.send_signal(signal.SIGTERM)
    server.process.wait(40)
