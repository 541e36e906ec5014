import pytest

from tests.calls.lifecycle_site import SETTINGS


@pytest.fixture
def lifecycle_site(settings):
    """Serve `tests.calls.lifecycle_site`. Call it to add to `KIZUNA_TOOLS`."""

    def configure(**more):
        settings.KIZUNA_TOOLS = {**SETTINGS, **more}

    settings.ROOT_URLCONF = "tests.calls.lifecycle_site"
    configure()
    return configure


@pytest.fixture
def manager(person):
    return person("manager", permissions=["project.change_effect"])
