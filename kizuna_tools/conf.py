"""The `KIZUNA_TOOLS` setting: each key's default, and how its value is read and checked.

`conf.KEY` reads the setting on every use, so `override_settings` works. `docs/settings.md` has the keys.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from django.conf import settings
from django.utils.functional import empty
from django.utils.module_loading import import_string

T = TypeVar("T")

_lazy_settings = vars(settings)


@dataclass(frozen=True)
class Kind(Generic[T]):
    """A kind of value: how it is parsed, which values the system check accepts, and what it asks for."""

    parse: Callable[[Any], T]
    accepts: Callable[[Any], bool]
    wanted: str

    def or_none(self) -> "Kind[T | None]":
        return Kind(
            lambda value: None if value is None else self.parse(value),
            lambda value: value is None or self.accepts(value),
            self.wanted,
        )


class Setting(Generic[T]):
    """One key of `KIZUNA_TOOLS`."""

    def __init__(self, kind: Kind[T], default: Any) -> None:
        self.kind, self.default = kind, default

    def __set_name__(self, owner: type, key: str) -> None:
        self.key = key

    def __get__(self, instance: Any, owner: type) -> T:
        # A call reads a dozen keys, and the lazy wrapper is slow to find that a setting is absent.
        loaded = _lazy_settings["_wrapped"]
        given = getattr(settings if loaded is empty else loaded, "KIZUNA_TOOLS", {})
        return self.kind.parse(given.get(self.key, self.default))


def duration(value: timedelta | float) -> timedelta:
    """Read a length of time that is given as a timedelta or in seconds."""
    return value if isinstance(value, timedelta) else timedelta(seconds=value)


def _imported(value: Any) -> Any:
    return import_string(value) if isinstance(value, str) else value


def _is_list_of(value: Any, test: Callable[[Any], bool]) -> bool:
    return isinstance(value, list | tuple) and all(map(test, value))


def _is_strings(value: Any) -> bool:
    return _is_list_of(value, lambda each: isinstance(each, str))


FLAG = Kind(bool, lambda value: value in (True, False), "True or False")
FLAG_OR_DEBUG = Kind(
    lambda value: bool(settings.DEBUG if value is None else value), FLAG.accepts, FLAG.wanted
)
# Digits in a string will do, as from an environment variable.
NUMBER = Kind(int, lambda value: str(value).isdecimal() and int(value) > 0, "a positive whole number")
TEXT = Kind(str, lambda value: not isinstance(value, list | tuple | dict | None), "a string")
TEXTS: Kind[tuple[str, ...]] = Kind(
    lambda value: (value,) if isinstance(value, str) else tuple(value), _is_strings, "a list of strings"
)
DICT: Kind[Mapping[str, Any]] = Kind(dict, lambda value: isinstance(value, Mapping), "a dict")
DURATION = Kind(
    duration,
    lambda value: type(value) in (int, float, timedelta) and duration(value) > timedelta(),
    "a positive timedelta or number of seconds",
)
FUNCTION: Kind[Callable[..., Any]] = Kind(
    _imported, lambda value: callable(_imported(value)), "the dotted path of a function"
)
CLASSES: Kind[list[type]] = Kind(
    lambda paths: [_imported(path) for path in paths],
    lambda value: _is_list_of(value, FUNCTION.accepts),
    "a list of the dotted paths of classes",
)
TOOLSET: Kind[Any] = Kind(
    _imported,
    lambda value: _is_strings(value) or hasattr(_imported(value), "selectors"),
    "a Toolset, the dotted path of one, or a list of groups and keys",
)


class Settings:
    # Routes
    API_TOOLSET = Setting(TOOLSET, ["*"])
    AUTHENTICATION_CLASSES = Setting(CLASSES.or_none(), None)
    PERMISSION_CLASSES = Setting(CLASSES.or_none(), None)
    WRITE_SCOPE = Setting(TEXT.or_none(), None)
    TENANT = Setting(FUNCTION.or_none(), None)
    CREDENTIAL_HEADERS = Setting(TEXTS, ["X-Api-Key"])
    HEARTBEAT = Setting(DURATION, timedelta(seconds=15))

    # Calls
    RECORD_READS = Setting(FLAG, False)
    VALIDATE_OUTPUT = Setting(FLAG_OR_DEBUG, None)
    EXPIRES_IN = Setting(DURATION, timedelta(days=1))
    RUN_TIMEOUT = Setting(DURATION, timedelta(minutes=15))
    CLIENT_TIMEOUT = Setting(DURATION, timedelta(seconds=60))
    RETENTION = Setting(DURATION.or_none(), None)
    RENEW_CREDENTIALS = Setting(FUNCTION.or_none(), None)

    # Limits
    MAX_WORKERS = Setting(NUMBER, 32)
    MAX_INPUT_BYTES = Setting(NUMBER, 10_000_000)
    MAX_INPUT_VALUES = Setting(NUMBER, 100_000)
    MAX_INPUT_DEPTH = Setting(NUMBER, 64)
    MAX_CALL_DEPTH = Setting(NUMBER, 8)
    MAX_CONTENT_CHARS = Setting(NUMBER, 40_000)
    MAX_SHOWN_CHARS = Setting(NUMBER, 1_000_000)
    MAX_OUTPUT_BYTES = Setting(NUMBER, 50_000_000)
    MAX_FILTERS = Setting(NUMBER, 40)
    MAX_STREAMS = Setting(NUMBER, 500)

    # Targets
    COMPONENTS = Setting(DICT, {})
    ENV = Setting(DICT, {})
    INSTALLATION = Setting(TEXT, "default")
    TARGET_TIMEOUT = Setting(DURATION, timedelta(seconds=30))
    MAX_TARGET_BYTES = Setting(NUMBER, 5_000_000)

    # MCP
    MCP_NAME = Setting(TEXT, "kizuna_tools")
    MCP_INSTRUCTIONS = Setting(TEXT, "")
    MCP_SCOPES = Setting(TEXTS.or_none(), None)
    MCP_FORCE_APPROVAL_PAGE = Setting(FLAG, False)

    # The assistant
    MODEL = Setting(TEXT, "claude-sonnet-5-6")
    MODEL_PRICES = Setting(DICT, {})
    LINK_HOSTS = Setting(TEXTS, [])
    MAX_TURNS = Setting(NUMBER, 250)
    CONVERSATION_RETENTION = Setting(DURATION.or_none(), None)


conf = Settings()
