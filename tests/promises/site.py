"""The project that the saved databases came from, as settings and URLs. Its tools must not change."""

import os
from pathlib import Path

from tests.project.settings import MIDDLEWARE, REST_FRAMEWORK, TEMPLATES  # noqa: F401

CENTURY = 100 * 365 * 24 * 60 * 60

SECRET_KEY = "saved-databases-only-" + "k" * 40
ALLOWED_HOSTS = ["testserver"]
ROOT_URLCONF = "tests.promises.urls"
STATIC_URL = "/static/"
MEDIA_ROOT = Path(os.environ["TEST_DATABASE"]).with_name("media")
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "messages", "sessions")),
    "rest_framework.authtoken",
    "kizuna_tools",
    "kizuna_tools.assistant",
]
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ["TEST_DATABASE"],
        "OPTIONS": {"transaction_mode": "IMMEDIATE"},
    }
}
KIZUNA_TOOLS = {"EXPIRES_IN": CENTURY, "RUN_TIMEOUT": CENTURY}
