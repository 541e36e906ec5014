import pytest

from tests.support.forms import Visitor


@pytest.fixture
def boss(person):
    return person("boss", is_staff=True, is_superuser=True)


@pytest.fixture
def admin(boss):
    return Visitor(boss)
