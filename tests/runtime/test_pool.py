import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connections
from django.utils import translation

from kizuna_tools import runtime
from tests.project.models import Effect
from tests.runtime import site
from tests.support.calls import call, stream
from tests.support.programs import eventually

pytestmark = [pytest.mark.urls("tests.runtime.site"), pytest.mark.django_db(transaction=True)]


def at_once(count, work):
    def run(number):
        try:
            return work()
        finally:
            connections.close_all()

    with ThreadPoolExecutor(count) as clients:
        return list(clients.map(run, range(count), timeout=60))


@pytest.mark.parametrize("path", ["/sync/", "/async/"])
def test_no_more_views_run_at_once_than_there_are_workers(alice, settings, path):
    settings.KIZUNA_TOOLS, site.gauge.peak = {"MAX_WORKERS": 2}, 0
    ends = at_once(6, lambda: stream(alice, path, steps=[call("site.slow")])[1].name)
    assert ends == ["tool_result"] * 6
    assert site.gauge.peak <= 2


def test_a_tool_that_runs_a_tool_does_not_wait_for_a_worker(alice, settings):
    settings.KIZUNA_TOOLS = {"MAX_WORKERS": 1}
    events = stream(alice, steps=[call("site.nested")])
    assert events[1].data["output"] == {"events": ["tool_call", "tool_result"]}


def test_a_full_pool_still_does_quick_work_and_drops_what_is_cancelled(settings):
    settings.KIZUNA_TOOLS = {"MAX_WORKERS": 1}
    gate, ran = threading.Event(), []
    held = runtime.submit(lambda: gate.wait(30))
    dropped, kept = (runtime.submit(lambda name=name: ran.append(name)) for name in ("dropped", "kept"))
    assert runtime.submit(Effect.objects.count, quick=True).result(20) == 0
    assert dropped.cancel()
    gate.set()
    assert (held.result(20), kept.result(20), ran) == (True, None, ["kept"])


@pytest.fixture
def hang():
    """Submit jobs that hang until the test ends, and check how many of them get a thread."""
    gate, futures = threading.Event(), []

    def submit(shares, *, expected):
        futures.extend(new := [runtime.submit(lambda: gate.wait(60), share=share) for share in shares])
        runtime.submit(lambda: None).result(20)
        eventually(lambda: sum(future.running() for future in new) >= expected)
        time.sleep(0.1)
        assert sum(future.running() for future in new) == expected

    yield submit
    gate.set()
    assert all(future.result(20) for future in futures)


def test_one_person_holds_half_of_the_threads_for_calls_and_can_still_answer(hang):
    hang([runtime.Share("alice", f"tool{number % 5}") for number in range(40)], expected=14)
    for share in (runtime.Share("bob", "tool0"), runtime.Share("alice")):
        assert runtime.submit(lambda: "ran", share=share).result(20) == "ran"


def test_one_tool_that_hangs_for_everybody_leaves_threads_to_the_others(hang):
    hang([runtime.Share(person, "hung") for person in range(40)], expected=21)
    assert runtime.submit(lambda: "ran", share=runtime.Share(0, "other")).result(20) == "ran"


def test_calls_of_any_number_leave_threads_for_answers_and_for_talking_to_the_model(hang):
    hang([runtime.Share(number, f"tool{number}") for number in range(40)], expected=28)
    for share in (runtime.Share(0), None):
        assert runtime.submit(lambda: "ran", share=share).result(20) == "ran"


def test_a_task_and_its_work_keep_the_language_of_whoever_started_it():
    async def languages():
        return translation.get_language(), await runtime.off_loop(translation.get_language)

    with translation.override("de"):
        german = runtime.start(languages())
    assert german.result(20) == ("de", "de")
    assert runtime.start(languages()).result(20) == (translation.get_language(),) * 2


def test_a_task_that_fails_is_logged(caplog):
    async def fail():
        raise RuntimeError("The task broke")

    assert isinstance(runtime.start(fail()).exception(20), RuntimeError)
    assert "The task broke" in caplog.text


async def test_under_asgi_a_task_runs_on_the_servers_loop():
    async def loop():
        return asyncio.get_running_loop()

    started = await runtime.off_loop(lambda: runtime.start(loop()))
    assert await asyncio.wrap_future(started) is asyncio.get_running_loop()


@pytest.mark.django_db
def test_in_a_transaction_a_task_sees_uncommitted_rows():
    async def count():
        return await runtime.off_loop(Effect.objects.count)

    Effect.objects.create(name="uncommitted")
    assert runtime.start(count()).result(0) == 1
