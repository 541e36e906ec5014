import pytest

from kizuna_tools.assistant.store import leases
from kizuna_tools.assistant.testing import Pause, ScriptedModel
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
def chat(gate, model, alice):
    """Outside any transaction, so that its turns run as they do on a server."""
    return Chat(alice.api)


@pytest.fixture
def pause():
    yield (pause := Pause())
    pause.release()


@pytest.fixture
def media(settings, tmp_path):
    """Lists the files in the storage."""
    settings.MEDIA_ROOT = tmp_path
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.fixture
def gate(transactional_db, helper):
    """Holds the views that pass through it. At the end it lets them go, and waits for every turn."""
    from tests.assistant.urls import ChoreViewSet, Gate

    ChoreViewSet.gate = gate = Gate()
    yield gate
    gate.open.set()
    eventually(lambda: not leases.held)
