"""Keep secrets out of what is stored and shown: hide them, restore them after an edit, and encrypt them."""

import json
import re
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils.crypto import salted_hmac
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.catalog.hidden import is_blank_or_flag, is_sentence, last_names, looks_secret, plain
from kizuna_tools.extras import lazy_module
from kizuna_tools.types import Refusal

if TYPE_CHECKING:
    from cryptography import fernet
else:
    fernet = lazy_module("cryptography.fernet")

HIDDEN = "[hidden]"
MAX_DEPTH = 100
"""What lies deeper in a result is not searched for secrets, so `TOO_DEEP` takes its place."""
TOO_DEEP = "…"

# A shorter value turns up in ordinary text by chance.
_MIN_SCRUBBED_CHARS = 4


class Secrets:
    """Hides the secret fields of one call from people, and the values that its inputs gave them."""

    def __init__(self, names: Iterable[str] | None, *inputs: Any, reveal: Iterable[str] = ()) -> None:
        # A dotted name such as `body.card.pin` hides that field wherever it is.
        self._names, self._revealed = last_names(names), last_names(reveal)
        self._inputs = inputs

    def covers(self, name: str, value: Any) -> bool:
        name = str(name)
        is_secret = looks_secret(name, value) or plain(name) in self._names
        return is_secret and plain(name) not in self._revealed and not is_blank_or_flag(value)

    @property
    def has_values(self) -> bool:
        """Whether `scrub` has anything to take out."""
        return self._pattern is not None

    def hide_input(self, value: Any) -> Any:
        """Hide secrets by name only. Hiding by value would let a model hide what a person approves."""
        if isinstance(value, Mapping):
            return {k: _masked(v) if self.covers(k, v) else self.hide_input(v) for k, v in value.items()}
        return [self.hide_input(item) for item in value] if isinstance(value, list | tuple) else value

    def hide_unparsed(self, value: Any) -> Any:
        """Hide secrets in input that was refused, where an object may still be JSON text."""
        if isinstance(value, Mapping):
            return {k: HIDDEN if self.covers(k, v) else self.hide_unparsed(v) for k, v in value.items()}
        if isinstance(value, list | tuple):
            return [self.hide_unparsed(item) for item in value]
        names = re.findall(r"""([\w-]{1,80})\\?["']\s*:""", value) if isinstance(value, str) else []
        return HIDDEN if any(self.covers(name, value) for name in names) else value

    def hide_output(self, value: Any, *, is_error: bool = False) -> Any:
        """Hide secrets by name and by value. A secret number becomes None, to fit the schema.

        In an error, a list or a sentence under a secret's name says what was wrong with it, and is kept.
        """

        def hide(value: Any, secret: bool, depth: int) -> Any:
            if not isinstance(value, Mapping | list | tuple):
                if secret and not (is_blank_or_flag(value) or (is_error and is_sentence(value))):
                    return HIDDEN if is_error or isinstance(value, str) else None
                return self.scrub(value)
            if depth > MAX_DEPTH:
                return TOO_DEEP
            secret = secret and not is_error
            if isinstance(value, Mapping):
                return {k: hide(v, secret or self.covers(k, v), depth + 1) for k, v in value.items()}
            return [hide(item, secret, depth + 1) for item in value]

        return hide(value, False, 0)

    def name_of(self, instance: Any) -> str:
        """Return an object's name without its secrets. DRF's token, for one, is named by its `key`."""
        name, kind = str(instance), type(instance).__name__
        for field, value in getattr(instance, "__dict__", {}).items():
            is_secret = self.covers(field, value) or (field == "key" and self.covers(kind, value))
            if is_secret and isinstance(value, str) and len(value) >= _MIN_SCRUBBED_CHARS:
                name = name.replace(value, HIDDEN)
        return name

    def scrub(self, value: Any) -> Any:
        """Take the input's secrets out of text."""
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
    """Hide every value but keep the keys, so that a person can see what an object holds and edit it."""
    if isinstance(value, Mapping):
        return {name: _masked(item) for name, item in value.items()}
    return [_masked(item) for item in value] if isinstance(value, list | tuple) else HIDDEN


def restore(edited: Any, original: Any) -> Any:
    """Put the real values back into an edited input, wherever the person left them hidden.

    Raises `Refusal` if it is not certain which value a `[hidden]` stands for.
    """
    if not holds_hidden(edited):
        return edited
    if edited == HIDDEN and original is not None:
        return original
    if isinstance(edited, Mapping) and isinstance(original, Mapping):
        return {name: restore(item, original.get(name)) for name, item in edited.items()}
    if isinstance(edited, list) and isinstance(original, list):
        return list(map(restore, edited, _originals(edited, original)))
    raise Refusal(400, _("A hidden value was moved. Leave it where it was, or type it again."))


def _originals(edited: list[Any], original: list[Any]) -> list[Any]:
    """Match each item of an edited list with the item that it was, or with None if that is uncertain."""
    if len(edited) == len(original) and sum(not same for same in map(_is_same, edited, original)) <= 1:
        return original  # At most one item was changed, and none was moved.
    found = []
    for index, item in enumerate(edited):
        alike = [each for each in original if _is_same(item, each)]
        # Items that look the same keep their order, unless one of them was added or removed.
        is_certain = len(alike) == edited.count(item)
        found.append(alike[edited[:index].count(item)] if is_certain else None)
    return found


def _is_same(edited: Any, original: Any) -> bool:
    """Say whether two values are equal in all that is not hidden."""
    if isinstance(edited, Mapping) and isinstance(original, Mapping):
        return edited.keys() == original.keys() and all(_is_same(edited[k], original[k]) for k in edited)
    if isinstance(edited, list) and isinstance(original, list):
        return len(edited) == len(original) and all(map(_is_same, edited, original))
    return edited in (HIDDEN, original)


def holds_hidden(value: Any) -> bool:
    if isinstance(value, Mapping | list):
        return any(map(holds_hidden, value.values() if isinstance(value, Mapping) else value))
    return bool(value == HIDDEN)


class SealBroken(Exception):
    """The text was altered, was sealed for another purpose, or its key is gone."""


def seal(data: Any, *, purpose: str = "") -> str:
    """Encrypt data as text. It opens only with the same `purpose`, so it cannot be moved between rows."""
    return _keys(purpose).encrypt(json.dumps(data, cls=JSONEncoder).encode()).decode()


def unseal(text: str, *, purpose: str = "") -> Any:
    """Decrypt what `seal` wrote. Raise `SealBroken` if that fails."""
    try:
        return json.loads(_keys(purpose).decrypt(text))
    except fernet.InvalidToken:
        raise SealBroken from None


def digests(text: str, *, purpose: str) -> list[bytes]:
    """Hash text under each of the project's keys, the current one first."""
    return [
        salted_hmac(f"kizuna_tools.{purpose}", text, secret=secret, algorithm="sha256").digest()
        for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    ]


def _keys(purpose: str) -> "fernet.MultiFernet":
    keys = digests(purpose, purpose="sealing")
    return fernet.MultiFernet([fernet.Fernet(urlsafe_b64encode(key)) for key in keys])
