"""Decide which fields are secret, and which fields of a tool its model may not learn.

These rules are applied to a tool's filters in `schemas.filters`, to a call in `calls.input.hidden`,
to what the model reads in `calls.output.hiding`, and to what people see in `calls.secrets`.
"""

import re
from collections.abc import Iterable, Mapping
from functools import cache, lru_cache
from typing import Any

from kizuna_tools.catalog.declarations import Options

Path = tuple[str, ...]

ANY_TEXT = "text"
"""Stands for a field's value where only its name is known."""

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")
# "token" and "key" count only at the end of a name: `token_count` and `key_results` are no secrets.
_SECRET = re.compile(
    r"password|passwd|passphrase|passcode|(^|_)(secrets?|pwd|credentials?|authorization)(_|\d|$)"
    r"|(secret|token|(^|(api|access|auth|refresh|session)_?)tokens|(recovery|backup)_?codes?"
    r"|(api|access|auth|private|secret|session|signing|encryption|master|license)_?keys?)(_?values?)?\d*$"
)
_PAGE_TOKEN = re.compile(
    r"(^|_)((next|prev|previous)?page|paging|pagination|next|prev|previous|continuation|cursor|sync)_?token$"
)
_ABOUT_A_SECRET = re.compile(r"_(at|date|time|expires|expiry|status|type|count|length|strength|policy)$")
_COUNTED = re.compile(r"(tokens|keys|resets?|changes|attempts|requests|failures|problems|issues)$")
_DRF_TOKEN = re.compile(r"[0-9a-f]{40}")
_SENTENCE = re.compile(r"(?!Basic |Bearer )[^\W\d_a-z]\S{0,19}( \S{1,20})+")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """Return a name in one spelling. A renderer may write `api_key` as `apiKey`, and a card as `API key`."""
    return _WORD_BREAK.sub("", name).casefold()


def last_names(paths: Iterable[str] | None) -> frozenset[str]:
    return frozenset(plain(path.rpartition(".")[2]) for path in paths or ())


def looks_secret(name: str, value: Any = ANY_TEXT) -> bool:
    """Say whether a field is a secret by default. A date, a status or a count of secrets is not one."""
    if name == "key":
        return isinstance(value, str) and bool(_DRF_TOKEN.fullmatch(value))
    words = _secret_words(name)
    return bool(words) and not is_blank_or_flag(value) and not (_COUNTED.search(words) and _is_count(value))


def is_blank_or_flag(value: Any) -> bool:
    """Say whether a value is no secret whatever its field is called, as in `"has_password": true`."""
    return value is None or value == "" or isinstance(value, bool)


def is_sentence(value: Any) -> bool:
    """Say whether a value in an error is a message about a secret, and not the secret."""
    return isinstance(value, str) and bool(_SENTENCE.fullmatch(value))


class HiddenFields:
    """The fields in `hide`, and the secret ones that are not in `reveal`.

    A name counts at any depth, and a dotted path wherever the path to a field ends with it.
    """

    def __init__(self, hide: Path, redact: Path, reveal: Path) -> None:
        self.hide, self.redact, self.reveal = hide, redact, reveal
        self._removed, self._revealed = _paths(hide), _paths(reveal)
        self._redacted_names = last_names(redact)
        self.removed_names = last_names(hide)
        self.is_declared = bool(hide or self._redacted_names - last_names(reveal))
        """Whether any are named for this tool, so that its results are known to hold some."""

    def removes(self, path: Path) -> bool:
        """Say whether `hide` names the field, so that it is left out of what the model reads."""
        return _ends_with_any(path, self._removed)

    def masks(self, path: Path, value: Any = ANY_TEXT) -> bool:
        """Say whether the field is a secret, for which the model reads `[hidden]`."""
        is_redacted = plain(path[-1]) in self._redacted_names and not is_blank_or_flag(value)
        return (is_redacted or looks_secret(path[-1], value)) and not self.reveals(path)

    def reveals(self, path: Path) -> bool:
        return _ends_with_any(path, self._revealed)

    def covers(self, path: Path, value: Any = ANY_TEXT) -> bool:
        return self.removes(path) or self.masks(path, value)

    def names(self, name: str) -> bool:
        """Say whether `hide` or `redact` has this name, at the end of any path."""
        return plain(name) in self.removed_names or plain(name) in self._redacted_names

    def may_cover(self, name: str) -> bool:
        """Say whether a field of this name is hidden at some path, with some value."""
        return name == "key" or self.names(name) or bool(_secret_words(name))


def hidden_fields(options: Options) -> HiddenFields:
    """Return the fields that a tool's options hide. Tools with the same options share one object."""
    return _shared(options.hide, options.redact or (), options.reveal)


_shared = cache(HiddenFields)


@lru_cache(maxsize=4096)
def _secret_words(name: str) -> str:
    """Return a name in snake case if it is that of a secret, and otherwise nothing."""
    words = _PAGE_TOKEN.sub("", _WORD_BREAK.sub("_", name).strip("_").lower())
    return words if _SECRET.search(words) and not _ABOUT_A_SECRET.search(words) else ""


def _is_count(value: Any) -> bool:
    numbers = value.values() if isinstance(value, Mapping) else [value]
    return all(isinstance(each, int | float) for each in numbers)


def _paths(names: Iterable[str]) -> list[Path]:
    return [tuple(map(plain, name.split("."))) for name in names]


def _ends_with_any(path: Path, endings: list[Path]) -> bool:
    return any(tuple(map(plain, path[-len(ending) :])) == ending for ending in endings)
