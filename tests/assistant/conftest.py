import pytest

from kizuna_tools.assistant import asking, leases
from kizuna_tools.assistant.models import Attachment, AttachmentContent
from kizuna_tools.assistant.testing import Pause, ScriptedModel
from tests.assistant.chat import Chat
from tests.support.programs import eventually


@pytest.fixture(autouse=True)
def no_retries(monkeypatch):
    """One scripted failure fails the turn. The tests of trying again set their own waits."""
    monkeypatch.setattr(asking, "RETRY_SECONDS", ())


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


@pytest.fixture(params=["database", "storage"])
def media(request, settings, tmp_path, monkeypatch):
    """Lists the stored files, which are in the database or in a storage that the project has named."""
    if request.param == "database":
        return lambda: list(AttachmentContent.objects.all())
    named = {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": {"location": tmp_path}}
    settings.STORAGES = {**settings.STORAGES, "kizuna_tools": named}
    # A field finds its storage when its model is imported.
    monkeypatch.setattr(field := Attachment.file.field, "storage", field.deconstruct()[3]["storage"]())
    return lambda: [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.fixture
def gate(transactional_db, helper):
    """Holds the views that pass through it. At the end it lets them go, and waits for every turn."""
    from tests.assistant.urls import ChoreViewSet, Gate

    ChoreViewSet.gate = gate = Gate()
    yield gate
    gate.open.set()
    eventually(lambda: not leases.held)
