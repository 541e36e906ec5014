import pytest
from django.utils.module_loading import import_string
from rest_framework.views import APIView

from tests.support.examples import example, execute


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF = "tests.mcp.site"


@pytest.fixture
def oauth(settings, monkeypatch):
    """The manual's OAuth settings."""
    chosen = execute(example("mcp.md", "OAUTH2_PROVIDER = "), INSTALLED_APPS=[])
    settings.OAUTH2_PROVIDER = {**chosen["OAUTH2_PROVIDER"], "ALWAYS_RELOAD_OAUTHLIB_CORE": True}
    # DRF copies this setting into its base view at import.
    paths = chosen["REST_FRAMEWORK"]["DEFAULT_AUTHENTICATION_CLASSES"]
    monkeypatch.setattr(APIView, "authentication_classes", [import_string(path) for path in paths])
