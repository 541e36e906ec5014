"""Ask drf-spectacular about one side of one operation."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from drf_spectacular.drainage import get_override
from drf_spectacular.extensions import OpenApiViewExtension
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import ComponentRegistry, force_instance, get_class, get_doc, get_type_hints
from rest_framework import serializers
from rest_framework.schemas.inspectors import ViewInspector

from kizuna_tools.catalog import handlers, undeclared
from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.names import digest
from kizuna_tools.catalog.routing import template_of
from kizuna_tools.catalog.schemas import shapes
from kizuna_tools.catalog.schemas.standins import stand_in
from kizuna_tools.catalog.schemas.variants import signature
from kizuna_tools.targets.routes import Route

TAKES_MORE = "takes more"
"""Among an operation's `reads`, when one of its serializers may take fields that its schema lacks."""


@dataclass(frozen=True)
class Operation:
    openapi: dict[str, Any]
    document: shapes.Document
    view: Any
    guessed: bool
    """The body's schema comes from `serializer_class`, and not from `@extend_schema`."""
    reads: frozenset[str]
    """What the view and its serializers read from the request while the body was described."""
    paging: tuple[str, ...]


class _Inspector(AutoSchema):
    """Goes in front of the project's own `AutoSchema`, for what a tool needs and a document does not."""

    view: Any
    side: str
    route: Route
    declared: Declared | None
    guesses = 0
    guessed = False
    reads: frozenset[str] = frozenset()

    # Left out, because they are slow, can fail, and say nothing about a call.

    def is_excluded(self) -> bool:
        return False

    def get_auth(self) -> list[Any]:
        return []

    def get_operation_id(self) -> str:
        return ""

    def _get_examples(self, *args: Any, **kwargs: Any) -> None:
        return None

    def _get_parameters(self) -> list[Any]:
        return super()._get_parameters() if self.side == "request" and not self.declared else []

    # Bodies

    def get_request_serializer(self) -> Any:
        return self.declared.input if self.declared else super().get_request_serializer()

    def get_response_serializers(self) -> Any:
        return self.declared.output if self.declared else super().get_response_serializers()

    def _get_serializer(self) -> Any:
        self.guesses += 1
        return super()._get_serializer()

    def _get_request_body(self, direction: str = "request") -> Any:
        if self.side != "request" or self.method == "GET":
            return None
        self._watch(self.get_request_serializer)
        method = self.method
        if method == "DELETE":
            # OpenAPI gives a DELETE no body, but views read one. `@extend_schema` is asked as for a DELETE.
            serializer = self.get_request_serializer()
            self.get_request_serializer = lambda: serializer  # type: ignore[method-assign]
            self.method = "POST"
        try:
            return super()._get_request_body(direction)
        finally:
            self.method, self.reads = method, frozenset(self.view.request.reads)

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        if self.side != "response":
            return {}
        self._watch(self.get_response_serializers)
        try:
            return super()._get_response_bodies(direction)
        finally:
            self.reads = frozenset(self.view.request.reads)

    def _watch(self, get_serializer: Any) -> None:
        self.view.request.reads.clear()
        before = self.guesses
        get_serializer()
        self.guessed = self.guesses > before

    # An extra action that filters or pages says so in its code, whatever it returns.

    def get_filter_backends(self) -> list[Any]:
        if "filter_queryset" in handlers.names_in(self.route) and self.method == "GET":
            return list(getattr(self.view, "filter_backends", []))
        return super().get_filter_backends()

    def _get_pagination_parameters(self) -> Any:
        found = super()._get_pagination_parameters()
        if not found and "paginate_queryset" in handlers.names_in(self.route) and self._get_paginator():
            return self._get_paginator().get_schema_operation_parameters(self.view)
        return found

    # Serializers

    def _get_serializer_name(self, serializer: Any, direction: Any, *args: Any, **kwargs: Any) -> str:
        """Keep apart serializers that share a class name, or a class but not their fields."""
        identity = f"{type(serializer).__module__}.{type(serializer).__qualname__}"
        with suppress(Exception):
            identity += str(signature(serializer, 3)[2:])
        return super()._get_serializer_name(serializer, direction, *args, **kwargs) + digest(identity)

    def _postprocess_serializer_schema(self, schema: Any, serializer: Any, direction: Any) -> Any:
        """Keep read-only fields, so that they can be told from unknown ones."""
        return schema

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        serializer = force_instance(serializer)
        if self.side == "request" and undeclared.takes_more(type(serializer), updates=self.method != "POST"):
            self.view.request.reads.add(TAKES_MORE)
        schema = super()._map_basic_serializer(serializer, direction)
        fields = serializer.fields
        schema[shapes.ACCEPTS] = [
            name for name in fields if not isinstance(fields[name], serializers.HiddenField)
        ]
        if direction == "response" and "required" in schema:
            schema["required"] = [name for name in schema["required"] if not _may_be_skipped(fields[name])]
        schema[shapes.CUSTOM] = (
            type(serializer).to_internal_value is not serializers.Serializer.to_internal_value
        )
        return schema

    def _map_serializer_field(self, field: Any, direction: Any, *args: Any, **kwargs: Any) -> Any:
        schema = super()._map_serializer_field(field, direction, *args, **kwargs)
        if schema is None or direction != "request":
            return schema
        if isinstance(field, serializers.FileField) and not get_override(field, "field"):
            # Subclasses that read base64 from JSON are common, and say so in their names.
            encoded = any("base64" in base.__name__.lower() for base in type(field).__mro__)
            return {**schema, "type": schema.get("type", "string"), "format": "byte" if encoded else "binary"}
        return {**schema, shapes.JSON: True} if isinstance(field, serializers.JSONField) else schema

    def _map_response_type_hint(self, method: Any) -> Any:
        """With no hint drf-spectacular says "string", which is as often wrong as right."""
        with suppress(Exception):
            if not get_override(method, "field") and "return" not in get_type_hints(method):
                return {"description": get_doc(method)}
        return super()._map_response_type_hint(method)


def _may_be_skipped(field: Any) -> bool:
    """DRF leaves a read-only field out when its source is missing: a null relation, or an annotation."""
    if not field.read_only or field.allow_null or field.default is not serializers.empty:
        return False
    model = getattr(getattr(field.parent, "Meta", None), "model", None)
    return len(field.source_attrs) > 1 or bool(
        model and any(not hasattr(model, name) for name in field.source_attrs)
    )


def inspect_route(route: Route, declared: Declared | None, side: str, request: Any) -> Operation:
    """Describe a route's "request" or "response" side. Call it through `Variants`, which holds the lock."""
    generator = SchemaGenerator()
    inspector = inspector_for(route, request, generator)
    inspector.side, inspector.declared = side, declared
    view, registry = inspector.view, ComponentRegistry()
    path = generator.coerce_path(template_of(route), route.method, view)
    regex = "".join(str(pattern) for pattern in route.patterns)
    openapi = inspector.get_operation(path, regex, "^/", route.method, registry) or {}
    paging = inspector._get_pagination_parameters() if side == "request" and route.is_safe else ()
    document = shapes.Document(registry.build({}).get("schemas", {}))
    names = tuple(parameter["name"] for parameter in paging)
    return Operation(openapi, document, view, inspector.guessed, inspector.reads, names)


def inspector_for(route: Route, request: Any, generator: SchemaGenerator) -> _Inspector:
    view = stand_in(route, request, generator)
    own = view.schema
    inspector = _inspector_class(own if isinstance(own, type) else own.__class__)()
    if isinstance(own, AutoSchema):
        vars(inspector).update(vars(own))
    inspector.view, inspector.route, inspector.method, inspector.declared = view, route, route.method, None
    return inspector


def declares_body(route: Route) -> bool:
    """Whether `@extend_schema` says what the route's body is. Builds no schema."""
    annotations = getattr(getattr(route.view, route.action), "kwargs", {})
    schemas = (annotations.get("schema"), route.initkwargs.get("schema"), route.view.schema)
    replaced = OpenApiViewExtension.get_match(route.callback)
    if not replaced and not any(_annotations(get_class(schema)) for schema in schemas):
        return False
    asked = []
    with suppress(Exception):
        inspector = inspector_for(route, None, SchemaGenerator())
        inspector._get_serializer = lambda: asked.append(True)  # type: ignore[method-assign]
        inspector.get_request_serializer()
    return not asked


def _annotations(schema: type) -> list[type]:
    """The classes that `@extend_schema` has added to a schema class."""
    return [base for base in schema.__mro__ if base.__module__ == "drf_spectacular.utils"]


@cache
def _inspector_class(own: type) -> type[_Inspector]:
    if issubclass(own, AutoSchema):
        bases: list[type] = [own]
    else:
        # The project has not made drf-spectacular its schema class, so it goes under any `@extend_schema`.
        annotations = _annotations(own)
        bases = [*annotations, AutoSchema, *(b for b in own.__mro__ if b not in annotations and annotations)]
    # A project's class may need arguments to be made, so its instance's attributes are copied over.
    return type("ToolSchema", (_Inspector, *bases), {"__init__": ViewInspector.__init__})
