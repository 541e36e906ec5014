"""Rings between processes, over a real Redis with the channel layer's default settings."""

import time

import pytest

from kizuna_tools import notifications
from tests.support import services
from tests.support.programs import eventually
from tests.support.stack import Stack

pytestmark = pytest.mark.slow


def subscribe():
    with notifications.subscribe("topic") as subscription:
        while subscription.wait(None):
            print("rung", flush=True)


def notify():
    while True:
        notifications.notify("topic")
        time.sleep(0.1)


@pytest.mark.parametrize("backend", ["core.RedisChannelLayer", "pubsub.RedisPubSubChannelLayer"])
def test_a_quiet_spell_is_no_failure_and_rings_cross_after_redis_restarts(tmp_path, backend):
    with services.redis() as redis, Stack(tmp_path, redis=redis) as stack:
        stack.settings["CHANNEL_LAYERS"]["default"]["BACKEND"] = f"channels_redis.{backend}"

        def start(name):
            return stack.start("django", "shell", "-v0", "-c", f"from {__name__} import {name}; {name}()")

        listener = start("subscribe")
        eventually(listener.output)  # Joining the layer rings once.
        time.sleep(7)  # redis-py gives up on a read after five seconds.
        assert listener.output() == "rung\n"

        redis.restart()
        start("notify")
        eventually(lambda: listener.output().count("rung") > 10, timeout=40)
