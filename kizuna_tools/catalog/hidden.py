"""Which fields are secret, and which fields of a tool its model may not learn."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache

from kizuna_tools.catalog.declarations import Options

# "token" and "key" count only as a name's last word: `token_count` and `key_results` are no secrets.
_SECRET_NAME = re.compile(
    r"password|passwd|passphrase|passcode|(^|_)(secrets?|pwd|credentials?|authorization)(_|\d|$)"
    r"|(secret|token|(api|access|private|secret|signing)_?key)\d*$"
)
_PAGE_TOKEN = re.compile(
    r"(^|_)((next|prev|previous)?page|paging|pagination|next|prev|previous|continuation|cursor|sync)_?token$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

Path = tuple[str, ...]


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name in one spelling. A renderer may write `api_key` as `apiKey`, and a card as `API key`."""
    return _WORD_BREAK.sub("", name).casefold()


@lru_cache(maxsize=4096)
def looks_secret(name: str) -> bool:
    words = _WORD_BREAK.sub("_", name).strip("_").lower()
    return bool(_SECRET_NAME.search(_PAGE_TOKEN.sub("", words)))


def last_names(paths: Iterable[str] | None) -> frozenset[str]:
    return frozenset(plain(path.rpartition(".")[2]) for path in paths or ())


class HiddenFields:
    """The fields in `hide`, and the secret ones that are not in `reveal`.

    A name counts at any depth, and a dotted path wherever the path to a field ends with it.
    """

    def __init__(self, hide: Path, redact: Path, reveal: Path) -> None:
        self._hide, self._reveal = _paths(hide), _paths(reveal)
        self._redact = last_names(redact)
        self.removed_names = last_names(hide)
        self.is_declared = bool(hide or self._redact - last_names(reveal))
        """Whether the developer has named any, so that results are known to hold some."""

    def removes(self, path: Path) -> bool:
        """Whether `hide` names the field."""
        return _ends_with_any(path, self._hide)

    def masks(self, path: Path) -> bool:
        """Whether the field is a secret that the model does not read."""
        return self._is_secret(path[-1]) and not _ends_with_any(path, self._reveal)

    def covers(self, path: Path, *, is_flag: bool = False) -> bool:
        """True or false, as in `has_password`, is no secret."""
        return self.removes(path) or (not is_flag and self.masks(path))

    def may_cover(self, name: str) -> bool:
        """Whether a field of this name is hidden at some path."""
        return plain(name) in self.removed_names or self._is_secret(name)

    def _is_secret(self, name: str) -> bool:
        return looks_secret(name) or plain(name) in self._redact


def hidden_fields(options: Options) -> HiddenFields:
    return _shared(options.hide, options.redact or (), options.reveal)


_shared = cache(HiddenFields)


def _paths(names: Iterable[str]) -> list[Path]:
    return [tuple(map(plain, name.split("."))) for name in names]


def _ends_with_any(path: Path, endings: list[Path]) -> bool:
    return any(tuple(map(plain, path[-len(ending) :])) == ending for ending in endings)
