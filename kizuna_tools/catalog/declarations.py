"""Everything that `tool`, `expose` and `declare` have said, before it is matched with the URLconf."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rest_framework.views import APIView

from kizuna_tools.catalog.options import Given
from kizuna_tools.values.targets import Target

MARK = "_kizuna_tool"
"""The attribute that `@tool` sets on a function. `functools.wraps` carries it through decorators."""


@dataclass(frozen=True, eq=False)
class Mark:
    function: Callable[..., Any]
    options: Given


@dataclass(frozen=True)
class Exposure:
    view: type[APIView]
    actions: Mapping[str, Given]
    """The actions that were named, each with its own options. None named means all."""
    options: Given


@dataclass(frozen=True)
class Declared:
    key: str
    target: Target
    input: Any
    output: Any
    permission_classes: Sequence[Any]
    authentication_classes: Sequence[Any] | None
    options: Given


@dataclass
class Declarations:
    """Replaced whole on each change, so that a catalog can tell by identity that it is out of date."""

    entries: tuple[Mark | Exposure | Declared, ...] = field(default=())

    def add(self, entry: Mark | Exposure | Declared) -> None:
        self.entries = (*self.entries, entry)


declarations = Declarations()
