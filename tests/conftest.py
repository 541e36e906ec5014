import gc
import math
import os
from unittest.mock import patch
from weakref import WeakSet

import pytest
from django.contrib.auth import get_user_model
from django.contrib.auth.models import Permission
from django.test import client as test_client
from django.utils import timezone, translation
from hypothesis import HealthCheck, settings
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from rest_framework.authtoken.models import Token
from rest_framework.test import APIClient

from kizuna_tools.calls import switches
from tests.support import services
from tests.support.browser import chromium

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """Give a slow test more time, since its limit also covers the servers that its fixtures start."""
    for item in items:
        markers = {marker.name for marker in item.iter_markers()}
        if markers & {"slow", "release"} and "timeout" not in markers:
            item.add_marker(pytest.mark.timeout(300))


def pytest_collection_finish():
    # The providers' SDKs hold millions of objects, which every full collection would visit again.
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """In CI a skip is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and not item.get_closest_marker("may_skip"):
        report.outcome = "failed"
        report.longrepr = f"Skipped in CI: {report.longrepr}"
    return report


@pytest.fixture(autouse=True)
def _default_language():
    """Middleware leaves a request's language and time zone active on this thread."""
    yield
    translation.deactivate()
    timezone.deactivate()


@pytest.fixture(autouse=True)
def _nothing_switched_off(monkeypatch):
    """Have the switches read only after a test sets one, so that a count of queries never depends on time."""
    monkeypatch.setattr(switches, "_cache", {("default", None): (math.inf, frozenset())})


@pytest.fixture(autouse=True)
def _close_streams():
    """Close the streams that a test has read only in part.

    Otherwise the garbage collector does, on any thread and in the middle of anything. Django's test client
    then sends `request_finished`, whose receivers set context variables, and that can crash Python 3.11.
    """
    streams, wrap = WeakSet(), test_client.closing_iterator_wrapper

    def remember(*args):
        stream = wrap(*args)
        streams.add(stream)
        return stream

    with patch.object(test_client, "closing_iterator_wrapper", remember):
        yield
    for stream in list(streams):
        stream.close()


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop on this thread, so its modules reach Django over HTTP only."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="session")
def postgres():
    with services.postgres() as server:
        yield server


@pytest.fixture(scope="module")
def redis():
    with services.redis() as server:
        yield server


@pytest.fixture
def exporter(monkeypatch):
    """Collects the spans that end during the test."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The global provider can be set only once in a process.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


@pytest.fixture
def person(db):
    """Make a user with a `token`, and an `api` client that sends it."""

    def make(name, *, permissions=(), **fields):
        user = get_user_model().objects.create_user(name, password="sample-password", **fields)
        for permission in permissions:
            app, codename = permission.split(".")
            user.user_permissions.add(Permission.objects.get(content_type__app_label=app, codename=codename))
        user.token = Token.objects.create(user=user).key
        user.api = APIClient(enforce_csrf_checks=True, headers={"Authorization": f"Token {user.token}"})
        return user

    return make


@pytest.fixture
def alice(person):
    return person("alice")


@pytest.fixture
def bob(person):
    return person("bob")
