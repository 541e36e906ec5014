"""A project that signs people in with django-allauth, and has followed the manual's recipe."""

import re
from pathlib import Path

from tests.project.settings import *  # noqa: F403
from tests.project.settings import INSTALLED_APPS, MIDDLEWARE

INSTALLED_APPS = [*(app for app in INSTALLED_APPS if app != "oauth2_provider"), "allauth", "allauth.account"]
MIDDLEWARE = [*MIDDLEWARE, "allauth.account.middleware.AccountMiddleware"]
LOGIN_URL = "/accounts/login/"
ROOT_URLCONF = "tests.mcp.allauth_site"

manual = (Path(__file__).parents[2] / "docs" / "oauth.md").read_text()
for block in re.findall(r"```python\n(.*?)```", manual, re.DOTALL):
    if "IDP_OIDC_" in block:
        exec(block)

# The tests serve their own documents, and sign in more often than a person would.
IDP_OIDC_CIMD_ALLOWED_HOSTS = ["localhost"]
IDP_OIDC_RATE_LIMITS = ACCOUNT_RATE_LIMITS = False
