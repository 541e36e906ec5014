"""Notifications between processes, over a real Redis with the channel layer's default settings."""

import time

import pytest
from redis import Redis

from kizuna_tools import notifications
from tests.support import services
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def subscribe():
    with notifications.subscribe("topic") as subscription:
        while subscription.wait(None):
            print("notified", flush=True)


def notify():
    while True:
        notifications.notify("topic")
        time.sleep(0.1)


@pytest.mark.parametrize("backend", ["core.RedisChannelLayer", "pubsub.RedisPubSubChannelLayer"])
def test_a_quiet_spell_is_no_failure_and_notifications_cross_after_redis_restarts(tmp_path, backend):
    with services.redis() as redis, Stack(tmp_path, redis=redis) as stack:
        stack.settings["CHANNEL_LAYERS"]["default"]["BACKEND"] = f"channels_redis.{backend}"

        def start(name):
            return stack.start("django", "shell", "-v0", "-c", f"from {__name__} import {name}; {name}()")

        listener = start("subscribe")
        eventually(listener.output)  # Joining the layer notifies once.
        time.sleep(7)  # redis-py gives up on a read after five seconds.
        assert listener.output() == "notified\n"

        redis.restart()
        start("notify")
        eventually(lambda: listener.output().count("notified") > 10, timeout=40)


def test_a_process_that_dies_lapses_from_the_group_within_a_minute(tmp_path, redis):
    with Stack(tmp_path, redis=redis) as stack, Redis("127.0.0.1", redis.port) as client:
        stack.start("django", "shell", "-v0", "-c", f"from {__name__} import subscribe; subscribe()")
        [group] = eventually(lambda: client.keys("*kizuna_tools.notifications"))
        assert eventually(lambda: max(client.ttl(group), 0)) <= 60
