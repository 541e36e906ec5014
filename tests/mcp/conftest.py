import pytest


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF = "tests.mcp.site"
