import pytest

from tests.demo.conftest import _seeded, demo
from tests.demo.server import serve_scripted

__all__ = ["_seeded", "demo"]


@pytest.fixture
def scripted_demo(tmp_path):
    with serve_scripted(tmp_path) as demo:
        yield demo
