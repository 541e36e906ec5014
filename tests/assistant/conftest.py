import pytest

from kizuna_tools.assistant.store import leases
from kizuna_tools.assistant.testing import ScriptedModel
from tests.assistant.chat import Chat
from tests.support.programs import eventually


@pytest.fixture
def helper(settings):
    settings.ROOT_URLCONF = "tests.assistant.urls"
    from tests.assistant.urls import helper

    before = dict(vars(helper))
    yield helper
    vars(helper).update(before)


@pytest.fixture
def model(helper):
    """Every request that the assistant makes has to be one that the real API would take."""
    with ScriptedModel().standing_in(helper) as model:
        yield model


@pytest.fixture
def chat(model, alice):
    return Chat(alice.api)


@pytest.fixture
def gate(transactional_db, helper):
    """For tests in which turns run on threads of their own. It waits for those at the end."""
    from tests.assistant.urls import ChoreViewSet, Gate

    ChoreViewSet.gate = gate = Gate()
    yield gate
    gate.open.set()
    eventually(lambda: not leases.held)
