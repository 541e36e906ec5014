"""`tool(hide=[…])`: take fields out of what the model reads, and out of the schema that describes it."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from kizuna_tools.calls.redaction import HIDDEN

MAX_DEPTH = 100
"""What lies deeper is left out, since it is not searched for hidden fields."""

_WITHHELD = "[withheld: this text may hold fields that are hidden from the model]"
# A value of this form is no ordinary word, so wherever else it turns up, as in a link, it is the same secret.
_MIN_TOKEN = 16
_TOKEN = re.compile(rf"[A-Za-z0-9_-]{{{_MIN_TOKEN},}}")

Path = tuple[str, ...]


@lru_cache(maxsize=4096)
def _plain(name: str) -> str:
    """A renderer may spell `api_key` as `apiKey` or `api-key`, and a card as `API key`."""
    return name.replace("_", "").replace("-", "").replace(" ", "").casefold()


class HiddenFields:
    """A name is hidden at any depth, and a dotted path wherever the path to a field ends with it."""

    def __init__(self, names: Iterable[str]) -> None:
        self._paths = {tuple(map(_plain, name.strip().split("."))) for name in names}
        self._lengths = {len(path) for path in self._paths}
        self._tokens: dict[str, set[str]] = {}
        """Those that were taken out, by how they begin."""

    def covers(self, path: Path) -> bool:
        return any(tuple(map(_plain, path[-length:])) in self._paths for length in self._lengths)

    def remove(self, value: Any, *, keep_messages: bool = False) -> Any:
        """`keep_messages` spares a list of strings, which in a 400 says what was wrong with that field."""
        if isinstance(value, str):
            # CSV or XML cannot be taken apart here, and a model could ask for it to get round the option.
            words = set(map(_plain, set(re.findall(r"[\w-]+", value))))
            return _WITHHELD if any(path[-1] in words for path in self._paths) else value
        return self.scrub(self._without(value, (), 0, keep_messages))

    def scrub(self, value: Any) -> Any:
        """Replace the tokens that `remove` took out, wherever else they are."""
        if not self._tokens:
            return value
        if isinstance(value, dict):
            return {self.scrub(name): self.scrub(item) for name, item in value.items()}
        if isinstance(value, list):
            return list(map(self.scrub, value))
        if isinstance(value, str):
            return _TOKEN.sub(self._scrubbed, value)
        return value

    def _scrubbed(self, found: re.Match[str]) -> str:
        """A token may be part of a longer word, as in `ticket-TOKEN.pdf`."""
        word = found[0]
        starts = (word[at : at + _MIN_TOKEN] for at in range(len(word)))
        tokens = {token for start in starts for token in self._tokens.get(start, ())}
        for token in sorted(tokens, key=len, reverse=True):
            word = word.replace(token, HIDDEN)
        return word

    def _without(self, value: Any, path: Path, depth: int, keep_messages: bool) -> Any:
        if not isinstance(value, dict | list):
            return value
        if depth > MAX_DEPTH:
            return "…"
        if isinstance(value, list):
            return [self._without(item, path, depth + 1, keep_messages) for item in value]
        kept = {}
        for name, item in value.items():
            if not self.covers((*path, name)) or (keep_messages and _is_messages(item)):
                kept[name] = self._without(item, (*path, name), depth + 1, keep_messages)
            elif isinstance(item, str) and _TOKEN.fullmatch(item):
                self._tokens.setdefault(item[:_MIN_TOKEN], set()).add(item)
        return kept


def _is_messages(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
