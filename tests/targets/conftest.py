import socket

import pytest
from django.contrib.auth import get_user_model
from django.test import RequestFactory

from kizuna_tools import Refusal, ToolContext
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.targets.base import Invocation
from kizuna_tools.types import Source
from tests.targets.far_end import FarEnd

SECRET = 'sample s3cret/k+y&"é"=<1>'
SERVICE_KEY = "sample-service-key-" + "s" * 20


@pytest.fixture
def far():
    with FarEnd() as server:
        yield server


@pytest.fixture
def down():
    """The address of a port that is ours, and where nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def configure(settings):
    def change(**values):
        settings.KIZUNA_TOOLS = {**getattr(settings, "KIZUNA_TOOLS", {}), **values}

    change(ENV={"KEY": SECRET})
    return change


@pytest.fixture
def service(far, configure):
    configure(COMPONENTS={"mail": {"URL": f"{far.url}/mail/", "KEY": SERVICE_KEY}}, INSTALLATION="sample")
    return far


def run(target, input=None, *, user=None, headers=None, meta=None, **context):
    """Run a target as a call that has passed its checks. A refusal comes back as a reply."""
    user = user or get_user_model()(pk=7, username="alice")
    token = {"Authorization": f"Token {user.token}"} if hasattr(user, "token") else {}
    request = RequestFactory().post("/", headers={**token, **(headers or {})}, **(meta or {}))
    context = ToolContext(**{"source": Source.THREAD, "call_id": "call_1", **context})
    try:
        return target.run(Invocation(input, Caller.of(request), user, context))
    except Refusal as refusal:
        return RawResponse(refusal.status, refusal.problem)
