"""Settings for the tests, and for the servers and workers that they start (see `tests.support.stack`)."""

import gc
import json
import os
import tempfile

# Collecting as often as Python does by default adds a sixth to the start of each process.
gc.set_threshold(50_000)

SECRET_KEY = "tests-only-" + "k" * 50
ALLOWED_HOSTS = ["testserver", "localhost", "127.0.0.1", ".example.com"]
ROOT_URLCONF = "tests.project.urls"
ASGI_APPLICATION = "tests.project.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
LOGIN_URL = "/admin/login/"
STATIC_URL = "/static/"
USE_TZ = True
TIME_ZONE = "UTC"

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_filters",
    "drf_spectacular",
    "oauth2_provider",
    "rest_framework",
    "rest_framework.authtoken",
    "kizuna_tools",
    "kizuna_tools.assistant",
    "tests.project",
    "tests.shop",
]

MIDDLEWARE = [
    "django.middleware.gzip.GZipMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

REST_FRAMEWORK = {
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "rest_framework.authentication.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "TEST_REQUEST_DEFAULT_FORMAT": "json",
}

if port := os.environ.get("TEST_POSTGRES_PORT"):
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": port,
        "USER": "kizuna",
        "NAME": os.environ.get("TEST_DATABASE", "postgres"),
    }
else:
    # A file, since threads share an in-memory database without waiting for each other's locks.
    scratch = os.path.join(tempfile.gettempdir(), f"kizuna-tests-{os.getpid()}.sqlite3")
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("TEST_DATABASE", ":memory:"),
        "TEST": {"NAME": scratch},
        "OPTIONS": {"transaction_mode": "IMMEDIATE", "timeout": 30, "init_command": "PRAGMA synchronous=OFF"},
    }
    if "TEST_DATABASE" not in os.environ:
        # Its migrations take as long as all the others, and the test runner makes its tables without them.
        MIGRATION_MODULES = {"oauth2_provider": None}
DATABASES = {"default": {**database, "ATOMIC_REQUESTS": True}}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
