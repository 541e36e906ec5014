import json
import os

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
REST_FRAMEWORK = {
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "DEFAULT_AUTHENTICATION_CLASSES": ["rest_framework.authentication.TokenAuthentication"],
}
if port := os.environ["TEST_POSTGRES_PORT"]:
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "HOST": "127.0.0.1",
        "PORT": port,
        "USER": "kizuna",
    }
else:
    # A kept connection makes the direct request as cheap as it can be.
    database = {"ENGINE": "django.db.backends.sqlite3", "CONN_MAX_AGE": None}
MORE_TOOLS = 0
DATABASE_OPTIONS = {}

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
DATABASES = {"default": {**database, "NAME": os.environ["TEST_DATABASE"], "OPTIONS": DATABASE_OPTIONS}}
