"""Keep secrets out of what is stored and shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from django.utils.functional import cached_property

from kizuna_tools.calls.arguments.files import is_upload

HIDDEN = "[hidden]"
MAX_SHOWN_BASE64_CHARS = 4000

# "token" and "key" count only as a name's last word: `token_count` and `key_results` are no secrets.
_SECRET_NAME = re.compile(
    r"password|passwd|passphrase|passcode|(^|_)(secrets?|pwd|credentials?|authorization)(_|\d|$)"
    r"|(secret|token|(api|access|private|secret|signing)_?key)\d*$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\W_]+")

# A shorter value turns up in ordinary text by chance.
_MIN_SCRUBBED_CHARS = 4


@lru_cache(maxsize=4096)
def _words(name: str) -> str:
    return _WORD_BREAK.sub("_", name).strip("_").lower()


class Secrets:
    """Which fields of one call are secret, and the values that its inputs gave them."""

    def __init__(self, names: Iterable[str] | None, *inputs: Any) -> None:
        # A dotted name such as `body.card.pin` hides that field wherever it is.
        self._names = {_words(name.rpartition(".")[2]) for name in names or ()}
        self._inputs = inputs

    def covers(self, name: str, value: Any) -> bool:
        if value is None or value == "" or isinstance(value, bool):
            return False
        words = _words(str(name))
        return words in self._names or bool(_SECRET_NAME.search(words))

    def hide_input(self, value: Any) -> Any:
        """By name only. Hiding by value would let a model hide from the person what they are approving."""
        if isinstance(value, Mapping):
            return {k: _masked(v) if self.covers(k, v) else self.hide_input(v) for k, v in value.items()}
        return [self.hide_input(item) for item in value] if isinstance(value, list | tuple) else value

    def hide_unparsed(self, value: Any) -> Any:
        """For input that was refused, where an object may still be JSON text."""
        if isinstance(value, Mapping):
            return {k: HIDDEN if self.covers(k, v) else self.hide_unparsed(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_unparsed(item) for item in value]
        names = re.findall(r"""([\w-]{1,80})\\?["']\s*:""", value) if isinstance(value, str) else []
        return HIDDEN if any(self.covers(name, value) for name in names) else value

    def hide_output(self, value: Any, *, secret: bool = False) -> Any:
        """By name and by value. Only strings change, so the output still fits its schema's types."""
        if isinstance(value, Mapping):
            return {k: self.hide_output(v, secret=secret or self.covers(k, v)) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_output(item, secret=secret) for item in value]
        if secret and value not in (None, "") and not isinstance(value, bool):
            return HIDDEN if isinstance(value, str) else None
        return self.scrub(value)

    def hide_errors(self, value: Any) -> Any:
        """A list under a secret's name holds what was wrong with it, which the person needs to read."""
        if not isinstance(value, Mapping):
            return [self.hide_errors(v) for v in value] if isinstance(value, list) else self.scrub(value)
        return {
            k: HIDDEN if self.covers(k, v) and not isinstance(v, list | Mapping) else self.hide_errors(v)
            for k, v in value.items()
        }

    def name_of(self, instance: Any) -> str:
        """An object's name, which may well be its secret: DRF's token is named by its `key`."""
        name, kind = str(instance), type(instance).__name__
        for field, value in getattr(instance, "__dict__", {}).items():
            is_secret = self.covers(field, value) or (field == "key" and self.covers(kind, value))
            if is_secret and isinstance(value, str) and len(value) >= _MIN_SCRUBBED_CHARS:
                name = name.replace(value, HIDDEN)
        return name

    def scrub(self, value: Any) -> Any:
        """Text with the input's secrets taken out."""
        return self._pattern.sub(HIDDEN, value) if isinstance(value, str) and self._pattern else value

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        values = {text for text in self._values(self._inputs) if len(text) >= _MIN_SCRUBBED_CHARS}
        return re.compile("|".join(map(re.escape, sorted(values, key=len)[::-1]))) if values else None

    def _values(self, value: Any, secret: bool = False) -> Iterator[str]:
        if isinstance(value, Mapping):
            for name, item in value.items():
                yield from self._values(item, secret or self.covers(name, item))
        elif isinstance(value, list | tuple):
            for item in value:
                yield from self._values(item, secret)
        elif secret and value is not None and not isinstance(value, bool):
            yield str(value)


def _masked(value: Any) -> Any:
    """Keeps the shape, so that a person can see what a secret object holds, and edit around it."""
    if isinstance(value, Mapping):
        return {name: _masked(item) for name, item in value.items()}
    return [_masked(item) for item in value] if isinstance(value, list | tuple) else HIDDEN


def without_large_files(value: Any) -> Any:
    """Input for a row or an event. Nobody can read base64, and it may run to megabytes."""
    if is_upload(value) and isinstance(data := value.get("base64"), str):
        return {**value, "base64": HIDDEN} if len(data) > MAX_SHOWN_BASE64_CHARS else value
    if isinstance(value, Mapping):
        return {name: without_large_files(item) for name, item in value.items()}
    return [without_large_files(item) for item in value] if isinstance(value, list) else value


def restore(edited: Any, original: Any) -> Any:
    """An edit of a redacted input, with the real values back wherever the person left them hidden."""
    if edited == HIDDEN and original is not None:
        return original
    if isinstance(edited, Mapping) and isinstance(original, Mapping):
        return {name: restore(item, original.get(name)) for name, item in edited.items()}
    if isinstance(edited, list) and isinstance(original, list) and len(edited) == len(original):
        return list(map(restore, edited, original))
    return edited


def holds_hidden(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(holds_hidden, value.values() if isinstance(value, Mapping) else value))
    return bool(value == HIDDEN)
