import pytest
from django.utils.module_loading import import_string
from rest_framework.views import APIView

from tests.support.examples import example, execute


@pytest.fixture(autouse=True)
def site(settings):
    settings.ROOT_URLCONF = "tests.mcp.site"


@pytest.fixture
def oauth(settings, monkeypatch):
    """The manual's settings for django-oauth-toolkit, with dynamic registration."""
    recipe = example("oauth.md", "OAUTH2_PROVIDER = ") + example("oauth.md", "OAUTH2_PROVIDER |= ")
    chosen = execute(recipe, INSTALLED_APPS=[], REST_FRAMEWORK={})
    settings.OAUTH2_PROVIDER = {**chosen["OAUTH2_PROVIDER"], "ALWAYS_RELOAD_OAUTHLIB_CORE": True}
    # DRF copies this setting into its base view at import.
    paths = chosen["REST_FRAMEWORK"]["DEFAULT_AUTHENTICATION_CLASSES"]
    monkeypatch.setattr(APIView, "authentication_classes", [import_string(path) for path in paths])
