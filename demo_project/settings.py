"""Settings for the demo. It is for one machine: it answers on loopback only, and its keys are public."""

import os
from pathlib import Path
from typing import Any

from psycopg.conninfo import conninfo_to_dict

BASE_DIR = Path(__file__).resolve().parent.parent

SECRET_KEY = "django-insecure-this-is-the-demo-and-its-key-is-public"
DEBUG = True
ALLOWED_HOSTS = ["127.0.0.1", "localhost", "[::1]"]

ROOT_URLCONF = "demo_project.urls"
ASGI_APPLICATION = "demo_project.asgi.application"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
# Where `makemessages` puts the messages of templates/, which belongs to no app.
LOCALE_PATHS = [BASE_DIR / "demo_project/workspace/locale"]
LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("de", "Deutsch"), ("ja", "日本語")]

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "home"
LOGOUT_REDIRECT_URL = "login"

STATIC_URL = "static/"
STATICFILES_DIRS = [BASE_DIR / "static"]
# Receipts and the chat's attachments. No URL serves this folder: views check who may download each file.
MEDIA_ROOT = Path(os.environ.get("DEMO_MEDIA") or BASE_DIR / "media")

EMAIL_BACKEND = "django.core.mail.backends.console.EmailBackend"
DEFAULT_FROM_EMAIL = "demo@example.com"

INSTALLED_APPS = [
    "demo_project.workspace",  # before daphne, whose runserver it extends
    "daphne",
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "oauth2_provider",
    "rest_framework",
    "rest_framework.authtoken",
    "kizuna_tools",
    "kizuna_tools.assistant",
]

MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [BASE_DIR / "templates"],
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
        "oauth2_provider.contrib.rest_framework.OAuth2Authentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": [
        "demo_project.workspace.permissions.InWorkspace",
        "demo_project.workspace.permissions.WithinScope",
    ],
}

# MCP clients register themselves, and the person then signs in and agrees.
OAUTH2_PROVIDER = {
    "SCOPES": {"read": "See your notes and your workspace", "write": "Make changes as you"},
    "DCR_ENABLED": True,
    "DCR_REGISTRATION_PERMISSION_CLASSES": ["oauth2_provider.dcr.AllowAllDCRPermission"],
    "OAUTH2_VALIDATOR_CLASS": "kizuna_tools.mcp.oauth.Validator",
    "RESOURCE_SERVER_TOKEN_RESOURCE_VALIDATOR": "kizuna_tools.mcp.oauth.validate_resource",
    "OAUTH2_TOKEN_ENDPOINT_AUTH_METHODS_SUPPORTED": ["none", "client_secret_basic", "client_secret_post"],
    "ALLOWED_REDIRECT_URI_SCHEMES": ["http", "https", "cursor"],
    "ALLOW_LOCALHOST_LOOPBACK": True,
    "COMPLIANT_BCP_RFC9700_PKCE_METHOD": True,
    "COMPLIANT_BCP_RFC9700_AUTHZ_RESPONSE_ISS": True,
}

SPECTACULAR_SETTINGS = {
    "TITLE": "Kizuna demo",
    "DESCRIPTION": (
        "An ordinary REST API. The assistant, the Tools API and MCP all call these same views. "
        "To try an operation, [sign in](/accounts/login/?next=/api/docs/) first."
    ),
    "VERSION": "1.0.0",
    "COMPONENT_SPLIT_REQUEST": True,
    "SCHEMA_PATH_PREFIX": "/api",
    "POSTPROCESSING_HOOKS": [
        "drf_spectacular.hooks.postprocess_schema_enums",
        "kizuna_tools.api.openapi.mark_tools",
        "demo_project.workspace.api.docs.describe_as_tools",
    ],
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": f"/{STATIC_URL}demo/mark.svg",
}

# The key that the sample parcel carrier expects from its customers.
CARRIER_KEY = "sample-carrier-key"

KIZUNA_TOOLS = {
    "ENV": {"CARRIER_KEY": CARRIER_KEY},
    "MCP_NAME": "Kizuna demo",
    "TENANT": "demo_project.workspace.permissions.workspace_of",
}

# SQLite and one process are enough. These two variables scale the same code out.

database: dict[str, Any]
if database_url := os.environ.get("DATABASE_URL"):
    options = conninfo_to_dict(database_url)
    database = {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": options.pop("dbname", ""),
        "OPTIONS": options,
    }
else:
    database = {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": os.environ.get("DEMO_SQLITE") or BASE_DIR / "db.sqlite3",
        # Several threads write, so a writer waits for its turn and readers never wait.
        "OPTIONS": {
            "transaction_mode": "IMMEDIATE",
            "timeout": 20,
            "init_command": "PRAGMA journal_mode=WAL",
        },
    }
DATABASES = {"default": database}

if redis_url := os.environ.get("REDIS_URL"):
    CELERY_BROKER_URL = redis_url
    CELERY_BEAT_SCHEDULE = {"sweep": {"task": "kizuna_tools.sweep", "schedule": 60}}
    CHANNEL_LAYERS = {
        "default": {"BACKEND": "channels_redis.core.RedisChannelLayer", "CONFIG": {"hosts": [redis_url]}}
    }
