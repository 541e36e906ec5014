import json
import os

from tests.project.settings import DATABASES as _DATABASES
from tests.project.settings import REST_FRAMEWORK as _REST_FRAMEWORK

SECRET_KEY = "benchmarks-only-" + "k" * 50
ALLOWED_HOSTS = ["127.0.0.1"]
ROOT_URLCONF = "benchmarks.site.urls"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
INSTALLED_APPS = [
    *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
    "rest_framework.authtoken",
    "benchmarks.site",
    "kizuna_tools",
    "kizuna_tools.assistant",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
REST_FRAMEWORK = {"DEFAULT_AUTHENTICATION_CLASSES": _REST_FRAMEWORK["DEFAULT_AUTHENTICATION_CLASSES"]}
# Under WSGI a kept connection makes the direct request as cheap as it can be.
DATABASES = {
    "default": {
        **_DATABASES["default"],
        "ATOMIC_REQUESTS": False,
        "CONN_MAX_AGE": 0 if os.environ["TEST_POSTGRES_PORT"] else None,
    }
}
MORE_TOOLS = 0

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
