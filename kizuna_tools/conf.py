"""The `KIZUNA_TOOLS` setting: one typed property for each key, read on every use."""

from collections.abc import Callable, Mapping, Sequence
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.utils.functional import empty
from django.utils.module_loading import import_string

_lazy_settings = vars(settings)


def duration(value: timedelta | float) -> timedelta:
    """A length of time, given as a timedelta or in seconds."""
    return value if isinstance(value, timedelta) else timedelta(seconds=value)


def _get(key: str, default: Any) -> Any:
    # A call reads a dozen keys, and the lazy wrapper is slow to find that a setting is absent.
    loaded = _lazy_settings["_wrapped"]
    return getattr(settings if loaded is empty else loaded, "KIZUNA_TOOLS", {}).get(key, default)


def _function(key: str) -> Callable[..., Any] | None:
    value: str | Callable[..., Any] | None = _get(key, None)
    return import_string(value) if isinstance(value, str) else value


class Settings:
    # Routes

    @property
    def API_TOOLSET(self) -> Any:
        """What the Tools API offers: a `Toolset`, its dotted path, or a list of groups and keys."""
        return _get("API_TOOLSET", ["*"])

    @property
    def AUTHENTICATION_CLASSES(self) -> Sequence[str] | None:
        """Dotted paths of the authentication classes of the library's routes. None means DRF's defaults."""
        paths: Sequence[str] | None = _get("AUTHENTICATION_CLASSES", None)
        return paths

    @property
    def PERMISSION_CLASSES(self) -> Sequence[str] | None:
        """Dotted paths of the permission classes of the library's routes. None means the library's own."""
        paths: Sequence[str] | None = _get("PERMISSION_CLASSES", None)
        return paths

    @property
    def TENANT(self) -> Callable[[Any], str | None] | None:
        """Names the tenant of a request."""
        return _function("TENANT")

    @property
    def CREDENTIAL_HEADERS(self) -> Sequence[str]:
        """Headers, besides Authorization and cookies, that say who the caller is."""
        return tuple(_get("CREDENTIAL_HEADERS", ["X-Api-Key"]))

    @property
    def HEARTBEAT(self) -> timedelta:
        """How long a stream of server-sent events may stay silent."""
        return duration(_get("HEARTBEAT", 15))

    # Records

    @property
    def RECORD_READS(self) -> bool:
        return bool(_get("RECORD_READS", False))

    @property
    def VALIDATE_OUTPUT(self) -> bool:
        return bool(_get("VALIDATE_OUTPUT", settings.DEBUG))

    @property
    def EXPIRES_IN(self) -> timedelta:
        """How long a call waits for a person."""
        return duration(_get("EXPIRES_IN", timedelta(days=1)))

    @property
    def RUN_TIMEOUT(self) -> timedelta:
        """How long a call may be queued, or run without reporting progress, before it is given up."""
        return duration(_get("RUN_TIMEOUT", timedelta(minutes=15)))

    @property
    def CLIENT_TIMEOUT(self) -> timedelta:
        """How long a client target waits for a browser."""
        return duration(_get("CLIENT_TIMEOUT", 60))

    @property
    def RETENTION(self) -> timedelta | None:
        """How long `sweep` keeps a call after it ends. None keeps it for good."""
        value = _get("RETENTION", None)
        return None if value is None else duration(value)

    @property
    def RENEW_CREDENTIALS(self) -> Callable[..., Mapping[str, str] | None] | None:
        """Gives fresh headers for an approved call whose own have lapsed."""
        return _function("RENEW_CREDENTIALS")

    # Limits

    @property
    def MAX_WORKERS(self) -> int:
        """How many threads of one process run views and queries for chats, streams and MCP."""
        return int(_get("MAX_WORKERS", 32))

    @property
    def MAX_INPUT_BYTES(self) -> int:
        return int(_get("MAX_INPUT_BYTES", 10_000_000))

    @property
    def MAX_INPUT_DEPTH(self) -> int:
        return int(_get("MAX_INPUT_DEPTH", 64))

    @property
    def MAX_CALL_DEPTH(self) -> int:
        """How deep tools may call tools."""
        return int(_get("MAX_CALL_DEPTH", 8))

    @property
    def MAX_CONTENT_CHARS(self) -> int:
        """How much of a result the model reads."""
        return int(_get("MAX_CONTENT_CHARS", 40_000))

    @property
    def MAX_OUTPUT_BYTES(self) -> int:
        """How much of a view's streaming response is read."""
        return int(_get("MAX_OUTPUT_BYTES", 50_000_000))

    @property
    def MAX_FILTERS(self) -> int:
        """How many query parameters a tool describes when `query=` does not choose."""
        return int(_get("MAX_FILTERS", 40))

    @property
    def MAX_STREAMS(self) -> int:
        """How many streams one process serves at once."""
        return int(_get("MAX_STREAMS", 500))

    # Targets

    @property
    def COMPONENTS(self) -> Mapping[str, Any]:
        """The project's own services, by name, for `AppTarget`."""
        return dict(_get("COMPONENTS", {}))

    @property
    def ENV(self) -> Mapping[str, Any]:
        """The only values that `${env.NAME}` can read."""
        return dict(_get("ENV", {}))

    @property
    def INSTALLATION(self) -> str:
        """This deployment's name in the identity tokens that services receive."""
        return str(_get("INSTALLATION", "default"))

    @property
    def TARGET_TIMEOUT(self) -> timedelta:
        return duration(_get("TARGET_TIMEOUT", 30))

    @property
    def MAX_TARGET_BYTES(self) -> int:
        return int(_get("MAX_TARGET_BYTES", 5_000_000))

    # MCP

    @property
    def MCP_NAME(self) -> str:
        return str(_get("MCP_NAME", "kizuna_tools"))

    @property
    def MCP_INSTRUCTIONS(self) -> str:
        return str(_get("MCP_INSTRUCTIONS", ""))

    @property
    def MCP_FORCE_APPROVAL_PAGE(self) -> bool:
        """Send every approval to the approval page, even for a client that can ask the person."""
        return bool(_get("MCP_FORCE_APPROVAL_PAGE", False))

    # Assistant

    @property
    def MODEL(self) -> str:
        return str(_get("MODEL", "claude-sonnet-5-6"))

    @property
    def MODEL_PRICES(self) -> Mapping[str, Mapping[str, float]]:
        """US dollars for a million tokens, by model, in place of the price library's."""
        return dict(_get("MODEL_PRICES", {}))

    @property
    def LINK_HOSTS(self) -> Sequence[str]:
        """Hosts that any link in a chat may lead to, written as in `ALLOWED_HOSTS`."""
        hosts = _get("LINK_HOSTS", [])
        return (hosts,) if isinstance(hosts, str) else tuple(hosts)

    @property
    def MAX_TURNS(self) -> int:
        """How many assistant turns one process runs at once."""
        return int(_get("MAX_TURNS", 250))

    @property
    def CONVERSATION_RETENTION(self) -> timedelta | None:
        """How long `sweep` keeps a conversation after its last use. None keeps it for good."""
        value = _get("CONVERSATION_RETENTION", None)
        return None if value is None else duration(value)


conf = Settings()
