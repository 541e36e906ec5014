"""Notifications between processes, over a real Redis with the channel layer's default settings."""

import time

import pytest
from redis import Redis

from kizuna_tools.runtime import notifications
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

BACKENDS = ("core.RedisChannelLayer", "pubsub.RedisPubSubChannelLayer")


def subscribe():
    with notifications.subscribe("topic") as subscription:
        while subscription.wait(None):
            print("notified", flush=True)


def notify():
    while True:
        notifications.notify("topic")
        time.sleep(0.1)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, redis):
    with Stack(tmp_path_factory.mktemp("notifications"), redis=redis) as stack:
        yield stack


@pytest.fixture(scope="module")
def listeners(stack):
    """One process for each of channels-redis's layers."""
    started = {backend: start(stack, "subscribe", backend) for backend in BACKENDS}
    for listener in started.values():
        eventually(listener.output, timeout=60)  # Joining the layer notifies once.
    return started


def start(stack, function, backend):
    layer = {**stack.settings["CHANNEL_LAYERS"]["default"], "BACKEND": f"channels_redis.{backend}"}
    code = f"from {__name__} import {function}; {function}()"
    return stack.start("django", "shell", "-v0", "-c", code, CHANNEL_LAYERS={"default": layer})


def test_a_process_that_dies_lapses_from_the_group_within_a_minute(redis, listeners):
    with Redis("127.0.0.1", redis.port) as client:
        [group] = eventually(lambda: client.keys("*kizuna_tools.notifications"))
        assert eventually(lambda: max(client.ttl(group), 0)) <= 60


def test_a_quiet_spell_is_no_failure_and_notifications_cross_after_redis_restarts(stack, redis, listeners):
    time.sleep(6)  # redis-py gives up on a read after five seconds.
    assert [listener.output() for listener in listeners.values()] == ["notified\n"] * 2

    redis.restart()
    for backend in BACKENDS:
        start(stack, "notify", backend)
    eventually(lambda: all(each.output().count("notified") > 10 for each in listeners.values()), timeout=60)
