"""Import `declarations` into a test module, and use it in tests that call `declare`, `expose` or `tool`."""

from functools import partial

import pytest

from kizuna_tools import expose
from kizuna_tools.catalog.declarations import declarations as everything
from kizuna_tools.catalog.registry import get_catalog


@pytest.fixture
def declarations():
    """Forget what the test declares when it ends."""
    # What the URLconf and each `tools.py` declare on import must outlive the test, since they run once.
    get_catalog()
    before = everything.entries
    yield
    everything.entries = before


expose_ungated = partial(expose, approve_writes=False)
"""`expose`, for tests of what a write does and not of its approval."""
