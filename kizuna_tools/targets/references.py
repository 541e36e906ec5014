"""Find, check and fill in the `${input…}` and `${env…}` references of a target or a `confirm` sentence."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.utils.functional import Promise
from django.utils.text import Truncator, get_text_list
from django.utils.translation import gettext as _

from kizuna_tools.conf import conf
from kizuna_tools.types import Refusal

Reference = tuple[str, ...]

GAP = "…"
MAX_SPOKEN_CHARS = 300
MAX_SPOKEN_DEPTH = 4

_TOKEN = re.compile(r"\$\$\{|\$\{([^{}]*)\}")
_UNCLOSED = re.compile(r"(?<!\$)\$\{(?![^{}]*\})")
_MISSING = object()


def pieces(template: str) -> list[str | Reference]:
    """Split a template into its literal text and its references, with `$${` read as `${`."""
    found: list[str | Reference] = []
    end = 0
    for match in _TOKEN.finditer(template):
        reference = None if match[1] is None else tuple(name.strip() for name in match[1].split("."))
        found += [template[end : match.start()], reference or "${"]
        end = match.end()
    return [piece for piece in (*found, template[end:]) if piece]


def references_in(value: Any) -> list[Reference]:
    """List every reference in a string, or among the values of nested lists and mappings."""
    return [piece for text in _strings(value) for piece in pieces(text) if isinstance(piece, tuple)]


def spelled(reference: Reference) -> str:
    """Write a reference as a template has it."""
    return "${" + ".".join(reference) + "}"


def check_references(value: Any) -> None:
    """Raise `ValueError` for something that looks like a reference and could never resolve."""
    hint = "Write ${input}, ${input.a.b} or ${env.NAME}, or $${…} for the text itself."
    if any(map(_UNCLOSED.search, _strings(value))):
        raise ValueError(f"A reference has no closing brace. {hint}")
    for reference in references_in(value):
        if not all(reference) or not (
            reference[0] == "input" or (reference[0], len(reference)) == ("env", 2)
        ):
            raise ValueError(f"{spelled(reference)} is not a reference. {hint}")


def as_text(value: Any) -> str:
    """Return a string as it is, and anything else as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@dataclass
class Resolver:
    """Fills in templates for one call. Values are never read again for references."""

    input: Any
    secrets: list[Any] = field(default_factory=list, repr=False)
    """The `${env…}` values that were read."""

    def value(self, template: Any) -> Any:
        """Fill in JSON data. A string that is exactly one reference keeps the type of its value."""
        if isinstance(template, Mapping):
            return {name: self.value(item) for name, item in template.items()}
        if isinstance(template, list):
            return [self.value(item) for item in template]
        if not isinstance(template, str):
            return template
        match pieces(template):
            case [tuple() as reference]:
                return self.look_up(reference)
        return self.text(template)

    def text(self, template: str, escape: Callable[[str], str] = str) -> str:
        return "".join(
            piece if isinstance(piece, str) else escape(as_text(self.look_up(piece)))
            for piece in pieces(template)
        )

    def look_up(self, reference: Reference) -> Any:
        if reference[0] == "env":
            return self._secret(reference[1])
        value = _follow(self.input, reference[1:])
        if value is _MISSING:
            detail = _("The input has no “%(name)s”, which this tool needs. Nothing was sent.")
            raise Refusal(400, detail % {"name": ".".join(reference[1:])})
        return value

    def _secret(self, name: str) -> Any:
        value = conf.ENV.get(name)
        if value is None:
            detail = _("This tool is not set up: the server has no value for %(name)s. Nothing was sent.")
            raise Refusal(500, detail % {"name": spelled(("env", name))})
        self.secrets.append(value if isinstance(value, int | float | list | dict) else str(value))
        return self.secrets[-1]


def sentence(template: str, input: Any) -> str:
    """Fill in a sentence for a person. It reads only the input, and shows a gap for whatever is not there."""

    def read(reference: Reference) -> str:
        value = _follow(input, reference[1:]) if reference[0] == "input" else _MISSING
        text = GAP if value is _MISSING else _spoken(value)
        return Truncator(text).chars(MAX_SPOKEN_CHARS) if len(text) > MAX_SPOKEN_CHARS else text

    return "".join(piece if isinstance(piece, str) else read(piece) for piece in pieces(str(template)))


def _spoken(value: Any, depth: int = 0) -> str:
    if isinstance(value, bool):
        return _("yes") if value else _("no")
    if value is None or value in ([], {}):
        return _("nothing")
    if not isinstance(value, Mapping | list):
        return str(value)
    if depth == MAX_SPOKEN_DEPTH:
        return GAP
    if isinstance(value, list):
        text = str(get_text_list([_spoken(item, depth + 1) for item in value], _("and")))
    else:
        text = ", ".join(f"{name}: {_spoken(item, depth + 1)}" for name, item in value.items())
    return f"({text})" if depth else text


def _follow(value: Any, names: Reference) -> Any:
    for name in names:
        if isinstance(value, Mapping):
            value = value.get(name, _MISSING)
        elif isinstance(value, list) and re.fullmatch(r"[0-9]{1,9}", name) and int(name) < len(value):
            value = value[int(name)]
        else:
            return _MISSING
    return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str | Promise):
        yield str(value)
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
