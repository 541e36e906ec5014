"""One tool: a route, its options, and what is worked out from them on first use."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

from django.utils.translation import get_language

from kizuna_tools.catalog import handlers, wording
from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.names import digest, name_for
from kizuna_tools.catalog.options import Options
from kizuna_tools.catalog.routing import template_of
from kizuna_tools.catalog.schemas.inputs import Input, read_input
from kizuna_tools.catalog.schemas.outputs import Output, read_output
from kizuna_tools.catalog.schemas.variants import Variants
from kizuna_tools.targets.routes import Route
from kizuna_tools.values.targets import Target


@dataclass(frozen=True)
class Definition:
    """What a model is told about a tool. The schemas are shared between callers: copy before changing."""

    name: str
    key: str
    title: str
    description: str
    input_schema: dict[str, Any]
    output_schema: dict[str, Any] | None

    def keys(self) -> list[str]:
        return [field.name for field in fields(self)]

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


@dataclass(frozen=True, eq=False)
class Tool:
    key: str
    group: str
    options: Options
    route: Route
    declared: Declared | None = None

    def __repr__(self) -> str:
        return f"<Tool {self.key}>"

    @cached_property
    def name(self) -> str:
        return name_for(self.key)

    @property
    def target(self) -> Target | None:
        return self.declared.target if self.declared else None

    @property
    def writes(self) -> bool:
        return self.declared.target.writes if self.declared else not self.route.is_safe

    @cached_property
    def path(self) -> str | None:
        """The route's path, with its parameters in braces. None for a declared tool."""
        return None if self.declared else template_of(self.route)

    @cached_property
    def standard_action(self) -> str | None:
        return None if self.declared else handlers.standard_action(self.route)

    @cached_property
    def is_standard(self) -> bool:
        return not self.declared and handlers.is_standard(self.route)

    @property
    def title(self) -> str:
        if self.options.title:
            return str(self.options.title)
        language = get_language()
        if language not in self._titles:
            self._titles[language] = wording.title_for(self.key, self.group, self.route, self.standard_action)
        return self._titles[language]

    @property
    def description(self) -> str:
        return (
            str(self.options.description or "")
            or self.input().description
            or wording.description_for(self.title, self.group, self.route, self.standard_action)
        )

    @property
    def input_schema(self) -> dict[str, Any]:
        return self.input().schema

    @property
    def output_schema(self) -> dict[str, Any] | None:
        return self.output().schema

    @cached_property
    def hints(self) -> Mapping[str, bool]:
        """MCP's four hints, under their names there."""
        method = getattr(self.target, "method", "POST").upper() if self.declared else self.route.method
        options = self.options
        hints = {
            "readOnlyHint": (options.read_only_hint, not self.writes),
            # Only `create` is known to add and do nothing else.
            "destructiveHint": (options.destructive_hint, self.writes and self.standard_action != "create"),
            "idempotentHint": (options.idempotent_hint, not self.writes or method in ("PUT", "DELETE")),
            "openWorldHint": (options.open_world_hint, hasattr(self.target, "url")),
        }
        return {name: default if given is None else given for name, (given, default) in hints.items()}

    @property
    def fingerprint(self) -> str:
        """Changes when a call that was approved before a deploy might mean something else after it."""
        return digest(json.dumps([self.route.method, self.path, repr(self.target), self.input().outline]), 16)

    def input(self, request: Any = None) -> Input:
        """What the tool takes from this caller."""
        return self._inputs.get(request)

    def output(self, request: Any = None) -> Output:
        return self._outputs.get(request)

    def definition(self, request: Any = None) -> Definition:
        schemas = self.input(request).schema, self.output(request).schema
        return Definition(self.name, self.key, self.title, self.description, *schemas)

    @cached_property
    def _titles(self) -> dict[str | None, str]:
        return {}

    @cached_property
    def _inputs(self) -> Variants[Input]:
        return Variants(
            self.route, lambda request: read_input(self.route, self.options, self.declared, request)
        )

    @cached_property
    def _outputs(self) -> Variants[Output]:
        return Variants(self.route, lambda request: read_output(self.route, self.declared, request))
