"""A batch meets the project's throttles."""

import time
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from uuid import uuid4

import pytest
from django.urls import path
from rest_framework.exceptions import Throttled
from rest_framework.throttling import BaseThrottle, UserRateThrottle

from kizuna_tools.calls import queues
from kizuna_tools.models import Queue, ToolCall
from tests.assistant import urls
from tests.assistant.chat import Chat
from tests.assistant.test_batches import send, texts, yes
from tests.assistant.test_call_many import many, memos, told, waiting
from tests.project.models import Note
from tests.support.examples import route
from tests.support.programs import eventually


@pytest.fixture
def throttle(monkeypatch):
    """Allow so many requests in so many seconds. Returns the list of those that were refused."""

    def limit(count, seconds):
        refused = []

        class Limit(UserRateThrottle):
            rate, scope = "set below", uuid4().hex

            def parse_rate(self, rate):
                return count, seconds

            def throttle_failure(self):
                refused.append(self.wait())
                return False

        monkeypatch.setattr(urls.NoteViewSet, "throttle_classes", [Limit])
        return refused

    return limit


def test_checks_and_cards_use_none_of_it_and_a_long_wait_is_a_failure(chat, model, throttle, alice):
    ids = [Note.objects.create(owner=alice, text=text).pk for text in "abc"]
    throttle(2, 3600)
    model.add(many("memos_destroy", inputs=[{"params": {"id": id}} for id in ids]), "Done.")
    send(chat, yes(waiting(chat.say("Delete"))))
    [failure] = told(model)["failures"]
    assert (texts(), failure["rows"], failure["error"]["status"]) == (["c"], [3], 429)


def test_refused_calls_wait_and_run_once_in_order(chat, model, monkeypatch):
    answers = [True, False, True, True]

    class Once(BaseThrottle):
        def allow_request(self, request, view):
            return answers.pop(0)

        def wait(self):
            return 1

    monkeypatch.setattr(urls.NoteViewSet, "throttle_classes", [Once])
    model.add(many(inputs=memos(*"abc")), "Done.")
    asked, began = waiting(chat.say("Save")), time.monotonic()
    assert send(chat, yes(asked)).text == "Done."
    assert (texts(), told(model)["counts"], time.monotonic() - began > 1) == (list("abc"), {"done": 3}, True)


def test_the_waits_are_bounded_for_the_whole_batch(chat, model, monkeypatch):
    tries = []

    class Never(BaseThrottle):
        def allow_request(self, request, view):
            tries.append(request.data["text"])

        def wait(self):
            return 0

    monkeypatch.setattr(urls.NoteViewSet, "throttle_classes", [Never])
    monkeypatch.setattr(queues, "MAX_THROTTLED_SECONDS", 1)
    model.add(many(inputs=memos(*"abc")), "Done.")
    send(chat, yes(waiting(chat.say("Save"))))
    assert (tries, told(model)["counts"]) == (list("aabc"), {"failed": 3})


def test_stop_ends_the_wait(chat, model, throttle):
    refused = throttle(1, 100)
    model.add(many(inputs=memos(*"abc")))
    asked = waiting(chat.say("Save"))
    with ThreadPoolExecutor(1) as pool:
        answered = pool.submit(send, chat, yes(asked))
        eventually(lambda: refused)
        chat.stop()
        answered.result(20)
    eventually(lambda: not Queue.objects.exists())
    states = list(ToolCall.objects.order_by("batch_row").values_list("state", flat=True))
    assert (texts(), states, len(refused)) == (["a"], ["done", "declined", "declined"], 1)


def test_a_handler_that_answers_429_does_not_run_again(chat, model, throttle, monkeypatch):
    ran = []

    def perform_create(view, serializer):
        ran.append(serializer.validated_data["text"])
        raise Throttled(1)

    throttle(2, 60)
    monkeypatch.setattr(urls.NoteViewSet, "perform_create", perform_create)
    model.add(many(inputs=memos(*"ab")), "Done.")
    send(chat, yes(waiting(chat.say("Save"))))
    assert (ran, told(model)["counts"]) == (["a", "b"], {"failed": 2})


def test_a_decorator_in_the_urlconf_sees_every_call(gate, model, throttle, settings, alice):
    view, seen = urls.NoteViewSet.as_view({"post": "create"}, basename="memos", detail=False), []

    @wraps(view)
    def decorated(request):
        seen.append(request.method)
        return view(request)

    throttle(2, 60)
    route(settings, path("memos/", decorated), path("assistant/", urls.teams.urls))
    model.add(many(inputs=memos(*"ab")), "Done.")
    with model.standing_in(urls.teams):
        chat = Chat(alice.api)
        send(chat, yes(waiting(chat.say("Save"))))
    assert (texts(), seen) == (["a", "b"], ["POST"] * 2)
