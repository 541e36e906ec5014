import pytest

from kizuna_tools.catalog.declarations import declarations as everything
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route


@pytest.fixture
def serve(settings, declarations, db):  # noqa: F811
    """Make these patterns the project's URLconf, and the test's declarations its only ones."""
    everything.entries = ()
    return lambda *patterns: route(settings, *patterns)
