"""One tool: its route and options, and the title, description and schemas that follow from them."""

import inspect
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import partial
from typing import Any

from django.utils.functional import cached_property
from django.utils.text import capfirst
from django.utils.translation import get_language
from django.utils.translation import gettext as _
from drf_spectacular.settings import spectacular_settings
from rest_framework.fields import empty
from rest_framework.serializers import BaseSerializer

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Declared, Options
from kizuna_tools.catalog.names import digest, name_for, snake_case
from kizuna_tools.catalog.routes import template_of
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.cache import Audience, Scope, Variants, quietly
from kizuna_tools.catalog.schemas.inputs import Input, read_input
from kizuna_tools.catalog.schemas.outputs import Output, read_output
from kizuna_tools.dispatch.request import Route
from kizuna_tools.targets.base import Target

_PARAGRAPH = "\n\n"
_DESCRIPTIONS = {
    "list": "List {many}.",
    "retrieve": "Get one {one}.",
    "create": "Create one {one}.",
    "update": "Replace one {one}. Send every required field.",
    "partial_update": "Change one {one}. Send only the fields that change.",
    "destroy": "Delete one {one}.",
}

MAX_DEFINITION_BYTES = 12_000

_FINGERPRINT = "2:"
_NO_OUTPUT = Output()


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
    """A route or a declaration that a model can call. Its schemas are built on first use."""

    key: str
    group: str
    options: Options
    route: Route
    declared: Declared | None = None
    urlconf: Any = None
    """The URLconf that routes it. None for a declared tool, which is in every one."""

    def __repr__(self) -> str:
        return f"<Tool {self.key}>"

    @cached_property
    def name(self) -> str:
        return name_for(self.key)

    @cached_property
    def target(self) -> Target | None:
        return self.declared.target if self.declared else None

    @cached_property
    def method(self) -> str:
        return self.declared.target.method if self.declared else self.route.method

    @cached_property
    def writes(self) -> bool:
        return self.options.writes(self.method)

    @cached_property
    def may_need_row(self) -> bool:
        """Whether a call writes, or may wait or be queued. Any other is a read that runs at once."""
        return bool(self.writes or self.options.needs_approval or self.options.background)

    @cached_property
    def path(self) -> str | None:
        """The route's path, with its parameters in braces. None for a declared tool."""
        return None if self.declared else template_of(self.route)

    @cached_property
    def standard_action(self) -> str | None:
        return None if self.declared else routes.standard_action(self.route)

    @cached_property
    def is_standard(self) -> bool:
        return not self.declared and routes.is_standard(self.route)

    @property
    def title(self) -> str:
        if self.options.title:
            return str(self.options.title)
        language = get_language()
        if language not in self._titles:
            self._titles[language] = title_for(self.key, self.group, self.route, self.standard_action)
        return self._titles[language]

    @property
    def description(self) -> str:
        return (
            str(self.options.description or "")
            or self._declared_description
            or description_for(self.title, self.group, self.route, self.standard_action)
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
        method, options, reads = self.method, self.options, not self.writes
        destructive = options.destructive_hint
        if destructive is None and (reads or self.standard_action == "create"):
            destructive = False
        elif destructive is None and method != "POST":
            destructive = True
        idempotent, open_world = options.idempotent_hint, options.open_world_hint
        hints = {
            "readOnlyHint": reads,
            # Any other POST may pin or may purge, so nothing is said of it.
            "destructiveHint": destructive,
            "idempotentHint": reads or method in ("PUT", "DELETE") if idempotent is None else idempotent,
            "openWorldHint": hasattr(self.target, "url") if open_world is None else open_world,
        }
        return {name: value for name, value in hints.items() if value is not None}

    @cached_property
    def fingerprint(self) -> str:
        """A digest that changes when the same input would go somewhere else."""
        return _FINGERPRINT + digest(json.dumps([self.route.method, self.path, repr(self.target)]), 16)

    def input(self, request: Any = None) -> Input:
        """Return what the tool takes from the sender of a request, or from an `Audience`."""
        return self.inputs.get(self._audience(request))

    def output(self, request: Any = None) -> Output:
        if self.declared and self.declared.output is None:
            return _NO_OUTPUT
        return self.outputs.get(self._audience(request))

    def definition(self, request: Any = None, pinned: frozenset[str] = frozenset()) -> Definition:
        schemas = self.input(request).schema_without(pinned), self.output(request).schema
        return Definition(self.name, self.key, self.title, self.description, *schemas)

    def scope(self, audience: Audience) -> Scope:
        """Say who else gets the same definition as this audience."""
        has_output = not self.declared or self.declared.output is not None
        return min(self.inputs.scope(audience), self.outputs.scope(audience) if has_output else Scope.SITE)

    def params_in(self, request: Any) -> dict[str, str]:
        """Return the values that a request's own path has for this tool's path, such as a tenant."""
        kwargs = getattr(getattr(request, "resolver_match", None), "kwargs", {})
        names = self.route.parameters.keys() - {self.route.lookup}
        return {name: str(kwargs[name]) for name in names if name in kwargs}

    def view_serializer(self, view: Any, instance: Any = None, data: Any = empty) -> Any:
        """Make the view's own serializer, as DRF's handler would for this object and this body."""
        options = {} if data is empty else {"data": data, "partial": self.route.method == "PATCH"}
        if isinstance(data, list) and not self.is_standard:
            options["many"] = True
        return view.get_serializer(*([] if instance is None else [instance]), **options)

    def declared_serializer(self, view: Any, instance: Any = None, data: Any = empty) -> Any:
        """Make the serializer that `@extend_schema(request=…)` names, or return None if it names none."""
        with quietly():
            described = inspection.declared_request(self.route, view)[1]
        if isinstance(described, dict):
            described = next(iter(described.values()), None)
        described = (
            described if isinstance(described, BaseSerializer) else getattr(described, "request", None)
        )
        if not isinstance(described, BaseSerializer):
            return None
        described.instance, described.partial = instance, self.route.method == "PATCH"
        if data is not empty:
            described.initial_data = data
        return described

    @cached_property
    def inputs(self) -> Variants[Input]:
        return Variants(self.route, self.declared, "request", partial(read_input, self.route, self.options))

    @cached_property
    def outputs(self) -> Variants[Output]:
        return Variants(self.route, self.declared, "response", read_output)

    def _audience(self, request: Any) -> Audience | None:
        if request is None or isinstance(request, Audience):
            return request
        return Audience(request, self.params_in(request))

    @cached_property
    def _declared_description(self) -> str:
        if self.declared:
            return inspection.docstring_of(self.declared.input) if self.declared.input else ""
        # A view that cannot be set up is reported with its schema.
        with suppress(Exception), quietly():
            return inspection.declared_description(self.route)
        return ""

    @cached_property
    def _titles(self) -> dict[str | None, str]:
        return {}


def definition_bytes(tool: Tool | Definition) -> int:
    """Count the bytes that a model reads of a tool on every turn."""
    return len(
        json.dumps([tool.description, tool.input_schema], separators=(",", ":"), ensure_ascii=False).encode()
    )


def title_for(key: str, group: str, route: Route, action: str | None) -> str:
    stem, _dot, last = key.rpartition(".")
    if action and (last == route.action or not route.actions):
        titles = {
            "list": _("List %(many)s"),
            "retrieve": _("Get %(one)s"),
            "create": _("Create %(one)s"),
            "update": _("Replace %(one)s"),
            "partial_update": _("Update %(one)s"),
            "destroy": _("Delete %(one)s"),
        }
        return titles[action] % _nouns(group, route)
    if bulk := routes.bulk_action(route):
        titles = {
            "create": _("Create several %(many)s"),
            "update": _("Replace several %(many)s"),
            "partial_update": _("Update several %(many)s"),
            "destroy": _("Delete several %(many)s"),
        }
        return titles[bulk] % _nouns(group, route)
    return capfirst(_words(stem if stem and last == route.method.lower() else last))


def description_for(title: str, group: str, route: Route, action: str | None) -> str:
    """Describe a tool that has no `description`. A model reads this, so it is not translated."""
    view, nouns = route.view, _nouns(group, route)
    if own := _action_docstring(route, action):
        return own
    about = _docstring(view)
    if about and not route.actions and not action:
        return about
    if action:
        does = _DESCRIPTIONS[action].format(**nouns)
    else:
        does = (
            f"{title} ({nouns['many']})." if route.actions and not routes.bulk_action(route) else f"{title}."
        )
    # A viewset's docstring is about all of its actions, so it only adds to what this one does.
    return f"{does} {about.partition(_PARAGRAPH)[0]}".strip() if route.actions else f"{does} {about}".strip()


def _action_docstring(route: Route, action: str | None) -> str:
    """Return an action's own docstring. One that a base class gives says nothing of this view."""
    if action is None:
        found = (routes.function_of(base, route.action) for base in route.view.__mro__)
        return next(filter(None, map(_docstring, filter(None, found))), "")
    function = vars(route.view).get(route.action)
    inherited = [getattr(base, route.action, None) for base in route.view.__mro__[1:]]
    # A decorator on the class puts a wrapped copy of the base's method there.
    is_own = function and inspect.unwrap(function) not in map(inspect.unwrap, filter(None, inherited))
    return _docstring(function) if is_own else ""


def _docstring(subject: Any) -> str:
    # The setting is new in drf-spectacular 0.30.
    text = "" if getattr(spectacular_settings, "DISABLE_DOCSTRING_DESCRIPTIONS", False) else subject.__doc__
    return inspect.cleandoc(text or "")


def _nouns(group: str, route: Route) -> dict[str, Any]:
    if model := routes.declared_model(route):
        return {"one": model._meta.verbose_name, "many": routes.plural_of(model)}
    return dict.fromkeys(("one", "many"), _words(group))


def _words(name: str) -> str:
    return snake_case(name).removesuffix("_view_set").removesuffix("_view").replace("_", " ")
