"""Take secrets out of a reply, for a far end that echoes what it was sent."""

import json
import re
from collections.abc import Iterable, Iterator
from html import escape
from typing import Any
from urllib.parse import quote_plus

from kizuna_tools.targets.references import as_text

HIDDEN = "[hidden]"

# A value this short turns up inside other words by chance, so it is hidden only where it stands alone.
SHORT = 3


class Mask:
    def __init__(self, secrets: Iterable[Any]) -> None:
        # The longest first, so that one secret inside another cannot leave the rest showing.
        texts = sorted(set(filter(None, _texts(list(secrets)))), key=len, reverse=True)
        self._pattern = re.compile("|".join(map(_pattern, texts))) if texts else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def __call__(self, value: Any) -> Any:
        """JSON data with each secret hidden, in keys and numbers too."""
        if self._pattern is None or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self(name): self(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        text, found = self._pattern.subn(HIDDEN, str(value))
        return text if found else value

    def in_bytes(self, content: bytes) -> bytes:
        text: str = self(content.decode("latin-1"))
        return text.encode("latin-1")


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value is not None:
        yield as_text(value).strip()


def _pattern(text: str) -> str:
    pattern = "".join(map(_spellings, text))
    return rf"(?<![^\W_]){pattern}(?![^\W_])" if len(text) <= SHORT else pattern


def _spellings(character: str) -> str:
    """Encoders differ in which characters they escape, so each character may be written in any way."""
    if character.isascii() and character.isalnum():
        return character
    raw = character.encode(errors="replace")
    percent = "".join(f"%{byte:02x}" for byte in raw)
    code = ord(character)
    forms = {
        character,
        raw.decode("latin-1"),
        *(percent, percent.replace("%", "%25"), quote_plus(raw)),
        *(json.dumps(text)[1:-1] for text in (character, raw.decode("latin-1"))),
        *(f"\\{character}", f"\\u{code:04x}"),
        *(escape(character), f"&#{code};", f"&#x{code:x};"),
    }
    return "(?i:" + "|".join(map(re.escape, sorted(forms, key=len, reverse=True))) + ")"
