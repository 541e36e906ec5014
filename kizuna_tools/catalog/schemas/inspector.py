"""Ask drf-spectacular to describe the request or the response of one route."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from copy import copy, deepcopy
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

from django.db.models import QuerySet
from django.utils.functional import cached_property
from drf_spectacular.drainage import get_override
from drf_spectacular.extensions import (
    OpenApiSerializerExtension,
    OpenApiSerializerFieldExtension,
    OpenApiViewExtension,
)
from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import (
    ComponentRegistry,
    build_serializer_context,
    force_instance,
    get_class,
    get_doc,
    get_type_hints,
)
from drf_spectacular.utils import OpenApiRequest, OpenApiResponse
from rest_framework import serializers
from rest_framework.generics import GenericAPIView
from rest_framework.schemas.inspectors import ViewInspector

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Declared
from kizuna_tools.catalog.names import digest
from kizuna_tools.catalog.routes import template_of
from kizuna_tools.catalog.schemas import shapes
from kizuna_tools.catalog.schemas.views import WatchedView, describes_itself, documented_copy, offline_view
from kizuna_tools.dispatch.request import Route
from kizuna_tools.dispatch.watching import WatchedDict
from kizuna_tools.runtime import internals

_DRF_MODULES = {
    each.__module__ for each in (serializers.Field, serializers.RelatedField, serializers.Serializer)
}

_NESTED_KEY = "Send it to keep an existing row. Without it, a new row is made."

Side = Literal["request", "response"]


@dataclass(frozen=True)
class Operation:
    """A route's OpenAPI operation, with its components and the names of its paging parameters."""

    openapi: dict[str, Any]
    document: shapes.Document
    paging: tuple[str, ...]


class Inspector(AutoSchema):
    """Extends the project's own `AutoSchema` with what a tool needs and a document does not.

    drf-spectacular passes over a serializer or a filter that fails. Here the first failure is kept in
    `error`, and as much as can be told without the part that failed is still described.
    """

    view: Any
    side: Side
    route: Route
    declared: Declared | None
    watched: WatchedView
    error: Exception | None = None
    serializer_reads: frozenset[str] = frozenset()
    parameter_reads: frozenset[str] = frozenset()
    _asked_view = False
    _serializer_error: Exception | None = None

    def operation(self) -> Operation:
        registry = ComponentRegistry()
        path = SchemaGenerator().coerce_path(template_of(self.route), self.method, self.view)
        regex = "".join(str(pattern) for pattern in self.route.patterns)
        openapi = self.get_operation(path, regex, "^/", self.method, registry) or {}
        paging = self._get_pagination_parameters() if self.side == "request" and self.route.is_safe else ()
        document = shapes.Document(registry.build({}).get("schemas", {}))
        if self.needs_serializer:
            self.error = self._serializer_error or self.error
        return Operation(openapi, document, tuple(parameter["name"] for parameter in paging))

    def signature(self) -> Any:
        """Return a value that is equal for two callers whose serializers give the same schema."""
        try:
            serializer = self.serializer
            # Either way its fields are made, which may look up names in the query.
            described = signature(serializer, 4 if self.needs_serializer else 1)
        except Exception as error:
            return repr(error)
        return (described, repr(self._serializer_error)) if self.needs_serializer else None

    @cached_property
    def serializer(self) -> Any:
        """Whatever describes this side's body."""
        try:
            return self._request_serializer if self.side == "request" else self._response_serializers
        except Exception as error:
            self._serializer_error = self._serializer_error or error
            return None

    @cached_property
    def guessed(self) -> bool:
        """Whether the body's schema comes from the view's serializer, and not from `@extend_schema`."""
        self.serializer  # noqa: B018
        return self._guessed.get(self.side, True)

    @property
    def needs_serializer(self) -> bool:
        """Whether this side's schema is made from `serializer`."""
        route = self.route
        if self.side == "response":
            return not self.guessed or (routes.is_standard(route) and route.method != "DELETE")
        return not route.is_safe and (not self.guessed or self.is_for_action)

    @cached_property
    def is_for_action(self) -> bool:
        """Whether the view's serializer is meant for this action. `pin` inherits one that is not."""
        route = self.route
        if "serializer_class" in route.initkwargs:
            return True
        if route.method == "DELETE":
            # What a delete reads from its body, such as a reason, is not the object's fields.
            return False
        if not route.actions or routes.standard_action(route):
            return True
        if not hasattr(getattr(route.view, route.action), "mapping"):
            # A router of the project's own has mapped it, as it maps the standard actions.
            return True
        view = copy(self.view)
        with suppress(Exception):
            chosen, view.action = view.get_serializer_class(), None
            with suppress(Exception):
                return chosen is not view.get_serializer_class()
            return True
        return False

    @cached_property
    def model(self) -> Any:
        view = self.view
        for find in (
            lambda: view.queryset.model,
            lambda: view.kizuna_model,
            lambda: view.filterset_class._meta.model,
            lambda: view.get_serializer_class().Meta.model,
        ):
            with suppress(Exception):
                if model := find():
                    return model
        return None

    # Left out, because they are slow, can fail, and say nothing about a call.

    def is_excluded(self) -> bool:
        return False

    def get_auth(self) -> list[Any]:
        return []

    def get_operation_id(self) -> str:
        return ""

    def get_description(self) -> str:  # type: ignore[override]
        return ""

    def get_summary(self) -> None:
        return None

    def get_tags(self) -> list[str]:
        return []

    def _get_examples(self, *args: Any, **kwargs: Any) -> None:
        return None

    # Parameters

    def _get_parameters(self) -> list[Any]:
        if self.side != "request" or self.declared:
            return []
        # drf-spectacular would ask `get_queryset` for the model, and give up the filters if that failed.
        if self.model and not hasattr(getattr(self.view, "queryset", None), "model"):
            with suppress(AttributeError):
                self.view.queryset = QuerySet(self.model).none()
        self.get_response_serializers()
        self.watched.take_reads()
        try:
            return super()._get_parameters()
        except Exception as error:
            self._fail(error)
            return []
        finally:
            self.parameter_reads = self.watched.take_reads()

    def get_filter_backends(self) -> list[Any]:
        backends = super().get_filter_backends()
        if self.may_filter:
            backends = getattr(self.view, "filter_backends", [])
        return [each for each in backends if describes_itself(each)]

    @cached_property
    def may_filter(self) -> bool:
        """Whether it is an extra action that may or may not apply the list's filters and paging."""
        route = self.route
        return route.is_safe and not routes.standard_action(route) and not self._is_list_view()

    def _get_filter_parameters(self) -> Any:
        try:
            found = super()._get_filter_parameters()
        except Exception as error:
            return self._fail(error, [])
        if not self.model and getattr(self.view, "filterset_fields", None) and not self.may_filter:
            self._fail(LookupError("The view's filters need its model, and its queryset is not to be had."))
        return [{**each, shapes.PERHAPS: self.may_filter} for each in found]

    def _get_pagination_parameters(self) -> Any:
        if self.may_filter and (paginator := self._get_paginator()):
            with suppress(Exception):
                found = paginator.get_schema_operation_parameters(self.view)
                return [{**each, shapes.PERHAPS: True} for each in found]
        return super()._get_pagination_parameters()

    # Bodies

    def get_request_serializer(self) -> Any:
        return self._request_serializer

    def get_response_serializers(self) -> Any:
        if self.side == "response":
            return self._response_serializers
        # This side only asks whether the action is a list, so a failure here is not its own.
        error = self._serializer_error
        try:
            return self._response_serializers
        except Exception:
            return None
        finally:
            self._serializer_error = error

    @cached_property
    def _request_serializer(self) -> Any:
        return self._chosen("request", super().get_request_serializer)

    @cached_property
    def _response_serializers(self) -> Any:
        return self._chosen("response", super().get_response_serializers)

    @cached_property
    def _guessed(self) -> dict[Side, bool]:
        return {}

    def _chosen(self, side: Side, choose: Any) -> Any:
        self._asked_view = False
        if self.declared:
            chosen = self.declared.input if side == "request" else self.declared.output
        else:
            chosen = choose()
        self._guessed[side] = self._asked_view
        return chosen if self._asked_view or side != self.side else self._with_context(chosen)

    def _get_serializer(self) -> Any:
        self._asked_view = True
        view = self.view
        choose = getattr(type(view), "get_serializer_class", GenericAPIView.get_serializer_class)
        make = getattr(type(view), "get_serializer", GenericAPIView.get_serializer)
        is_plain = choose is GenericAPIView.get_serializer_class and make is GenericAPIView.get_serializer
        if is_plain and getattr(view, "serializer_class", None) is None:
            return None
        try:
            if hasattr(view, "get_serializer"):
                return view.get_serializer()
            return self._with_context(getattr(view, "get_serializer_class", lambda: view.serializer_class)())
        except Exception as error:
            self._serializer_error = self._serializer_error or error
        with suppress(Exception):
            return self._with_context(view.get_serializer_class())
        return self._with_context(getattr(view, "serializer_class", None))

    def _with_context(self, described: Any) -> Any:
        """Make a serializer for this request. drf-spectacular's own are shared and lack a context."""
        if isinstance(described, dict) and not described.keys() & {"type", "oneOf", "anyOf", "$ref"}:
            return {key: self._with_context(each) for key, each in described.items()}
        if isinstance(described, OpenApiRequest | OpenApiResponse):
            described, name = copy(described), "request" if hasattr(described, "request") else "response"
            setattr(described, name, self._with_context(getattr(described, name)))
        kind = get_class(described)
        if not issubclass(kind, serializers.BaseSerializer):
            return described
        if (
            OpenApiSerializerExtension.get_match(getattr(described, "child", described))
            and kind is not described
        ):
            return described
        context = {"view": self.view, **build_serializer_context(self.view)}
        try:
            made = described(context=context) if kind is described else deepcopy(described)
        except Exception as error:
            self._serializer_error = self._serializer_error or error
            # With the fields that its class declares, which is better than none.
            made = kind.__new__(kind)
            serializers.BaseSerializer.__init__(made)
        internals.set_context(made, context)
        return made

    def _get_request_body(self, direction: str = "request") -> Any:
        if self.side != "request" or self.method == "GET" or self.serializer is None:
            return None
        method = self.method
        if method == "DELETE":
            if not self.needs_serializer:
                return None
            # OpenAPI gives a DELETE no body, but views read one.
            self.method = "POST"
        try:
            return super()._get_request_body(direction)
        except Exception as error:
            self._serializer_error = self._serializer_error or error
            return None
        finally:
            self.method = method

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        return super()._get_response_bodies(direction) if self.side == "response" else {}

    # Serializers

    def _get_serializer_name(self, serializer: Any, direction: Any, *args: Any, **kwargs: Any) -> str:
        """Keep apart serializers that share a class name, or a class but not their fields."""
        identity = f"{type(serializer).__module__}.{type(serializer).__qualname__}"
        with suppress(Exception):
            identity += str(signature(serializer, 4)[2:])
        return super()._get_serializer_name(serializer, direction, *args, **kwargs) + digest(identity)

    def _postprocess_serializer_schema(self, schema: Any, serializer: Any, direction: Any) -> Any:
        """Keep read-only fields, so that they can be told from unknown ones."""
        return schema

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        serializer = force_instance(serializer)
        fields = self._fields_of(serializer)
        schema = super()._map_basic_serializer(serializer, direction)
        if not (type(serializer).__doc__ or get_override(serializer, "description")):
            # That is a base class's docstring, which is written for programmers.
            schema.pop("description", None)
        properties = schema.get("properties", {})
        if properties.keys() - fields.keys():
            # The project's schema class describes some document around the fields.
            return schema
        schema[shapes.ACCEPTS] = [
            name for name in fields if not isinstance(fields[name], serializers.HiddenField)
        ]
        if self.side == "request":
            also = also_read(fields)
            properties.update({name: {"type": "string", shapes.CUSTOM: True} for name in also})
            schema["required"] = [name for name in schema.get("required", ()) if name not in also]
        if direction == "response" and "required" in schema:
            schema["required"] = [name for name in schema["required"] if not may_be_skipped(fields[name])]
        schema[shapes.CUSTOM] = (
            type(serializer).to_internal_value is not serializers.Serializer.to_internal_value
        )
        return schema

    def _fields_of(self, serializer: Any) -> Any:
        if not serializer.context:
            internals.set_context(serializer, build_serializer_context(self.view))
        try:
            return serializer.fields
        except Exception as error:
            self._serializer_error = self._serializer_error or error
        base = serializers.ModelSerializer if hasattr(serializer, "build_field") else serializers.Serializer
        fields = vars(serializer)["fields"] = serializers.BindingDict(serializer)  # type: ignore[attr-defined]
        fields.update(base.get_fields(serializer))
        return fields

    def _map_serializer_field(self, field: Any, direction: Any, *args: Any, **kwargs: Any) -> Any:
        if self.side == "request" and field.read_only and field.parent is not None:
            if self.route.method in ("PUT", "PATCH") and identifies_nested_row(field):
                key = super()._map_serializer_field(field, direction, *args, **kwargs)
                return {"type": key.get("type", "string"), "description": _NESTED_KEY}
            # Only its name counts, and a nested one can take long to describe.
            return {"readOnly": True}
        if isinstance(field, serializers.ChoiceField):
            # DRF takes any object for a label, and drf-spectacular only what JSON can hold.
            field = copy(field)
            field.choices = [(value, str(label)) for value, label in field.choices.items()]
        try:
            schema = super()._map_serializer_field(field, direction, *args, **kwargs)
        except Exception as error:
            self._serializer_error = self._serializer_error or error
            return {"writeOnly": field.write_only}
        if schema and is_guessed_text(field, schema):
            schema = {key: value for key, value in schema.items() if key != "type"}
        if schema is None or direction != "request":
            return schema
        if isinstance(field, serializers.FileField) and not get_override(field, "field"):
            # Subclasses that read base64 from JSON are common, and say so in their names.
            encoded = any("base64" in base.__name__.lower() for base in type(field).__mro__)
            return {**schema, "type": schema.get("type", "string"), "format": "byte" if encoded else "binary"}
        if isinstance(field, serializers.JSONField):
            return {**schema, shapes.JSON: True}
        if not isinstance(field, serializers.BaseSerializer) and reads_in_own_way(field):
            return {**schema, shapes.CUSTOM: True}
        return schema

    def _map_response_type_hint(self, method: Any) -> Any:
        """Give no type to a method without a hint, where drf-spectacular guesses "string"."""
        with suppress(Exception):
            if not get_override(method, "field") and "return" not in get_type_hints(method):
                return {"description": get_doc(method)}
        return super()._map_response_type_hint(method)

    def _fail(self, error: Exception, result: Any = None) -> Any:
        if not self.may_filter:
            self.error = self.error or error
        return result


def inspector_for(route: Route, declared: Declared | None, side: Side, watched: WatchedView) -> Inspector:
    """Make an inspector for one side of a route. Use it within `cache.quietly`."""
    own = watched.view.schema
    inspector = _inspector_class(own if isinstance(own, type) else own.__class__)()
    if isinstance(own, AutoSchema):
        vars(inspector).update(vars(own))
    inspector.view, inspector.method, inspector.path = watched.view, route.method, template_of(route)
    inspector.route, inspector.declared, inspector.side, inspector.watched = route, declared, side, watched
    return inspector


def is_annotated(route: Route) -> bool:
    """Say whether `@extend_schema`, or a replacement for the view, may describe the route."""
    annotations = getattr(getattr(route.view, route.action), "kwargs", {})
    schemas = (annotations.get("schema"), route.initkwargs.get("schema"), route.view.schema)
    return any(_annotations(get_class(schema)) for schema in schemas) or bool(
        OpenApiViewExtension.get_match(route.callback)
    )


def declared_request(route: Route, view: Any = None) -> tuple[bool, Any]:
    """Return whether `@extend_schema` names the route's body, and what it names. No schema is built."""
    if not is_annotated(route):
        return False, None
    watched = WatchedView(documented_copy(route, view)) if view else offline_view(route)
    inspector = inspector_for(route, None, "request", watched)
    inspector._get_serializer = lambda: setattr(inspector, "_asked_view", True)  # type: ignore[method-assign]
    return (False, None) if inspector.guessed else (True, inspector.serializer)


def declared_description(route: Route) -> str:
    """Return the summary and description that `@extend_schema` gives. Docstrings do not count."""
    if not is_annotated(route):
        return ""
    inspector = inspector_for(route, None, "request", offline_view(route))
    own: Any = super(Inspector, inspector)
    description = own.get_description()
    texts = own.get_summary(), description != AutoSchema.get_description(inspector) and description
    return "\n\n".join(dict.fromkeys(str(text).strip() for text in texts if text))


def docstring_of(serializer: Any) -> str:
    """Return a serializer's docstring, unless it only inherits one from DRF."""
    return get_doc(get_class(serializer))


def _annotations(schema: type) -> list[type]:
    """List the classes that `@extend_schema` has added to a schema class."""
    return [base for base in schema.__mro__ if base.__module__ == "drf_spectacular.utils"]


@cache
def _inspector_class(own: type) -> type[Inspector]:
    if issubclass(own, AutoSchema):
        bases: list[type] = [own]
    else:
        # The project has not made drf-spectacular its schema class, so it goes under any `@extend_schema`.
        annotations = _annotations(own)
        bases = [*annotations, AutoSchema, *(b for b in own.__mro__ if b not in annotations and annotations)]
    # A project's class may need arguments to be made, so its instance's attributes are copied over.
    return type("ToolSchema", (Inspector, *bases), {"__init__": ViewInspector.__init__})


def signature(field: Any, depth: int = 4) -> tuple[Any, ...]:
    """Summarise all that a serializer's schema is made from, far more cheaply than making the schema."""
    if isinstance(field, dict):
        return tuple((str(key), signature(each, depth)) for key, each in field.items())
    if isinstance(field, OpenApiRequest | OpenApiResponse):
        return signature(getattr(field, "request", None) or getattr(field, "response", None), depth)
    if not isinstance(field, serializers.Field):
        return ()
    names = ("max_length", "min_length", "min_value", "max_value", "decimal_places", "help_text", "label")
    own = [getattr(field, name, None) for name in names]
    own += [field.field_name, field.read_only, field.write_only, field.required, field.allow_null]
    own += [None if callable(field.default) else field.default]
    if not isinstance(field, serializers.RelatedField | serializers.ManyRelatedField):
        own.append(getattr(field, "choices", None))
    is_proxy = isinstance(field, serializers.Serializer) and OpenApiSerializerExtension.get_match(field)
    inner: Any = ()
    if depth and isinstance(field, serializers.Serializer):
        with suppress(Exception if is_proxy else ()):  # type: ignore[arg-type]
            inner = field.fields.values()
    elif depth and hasattr(field, "child"):
        inner = [field.child]
    return type(field).__qualname__, str(own), *(signature(each, depth - 1) for each in inner)


def also_read(fields: Mapping[str, Any]) -> list[str]:
    """List the names that fields look up besides their own, as an amount looks up its currency."""
    data = WatchedDict()
    for field in fields.values():
        if not field.read_only and type(field).get_value.__module__ not in _DRF_MODULES:
            with suppress(Exception):
                field.get_value(data)
    names = (name for name in data.lookups.names if isinstance(name, str))
    return [name for name in names if name not in fields or fields[name].read_only]


def identifies_nested_row(field: Any) -> bool:
    """Say whether a field is the key by which drf-writable-nested finds a row, though it is read-only."""
    row = field.parent
    holder = row.parent.parent if isinstance(row.parent, serializers.ListSerializer) else row.parent
    if not any(base.__module__.startswith("drf_writable_nested.") for base in type(holder).__mro__):
        return False
    model = getattr(getattr(row, "Meta", None), "model", None)
    return model is not None and field.field_name in ("pk", model._meta.pk.attname)


def is_guessed_text(field: Any, schema: Mapping[str, Any]) -> bool:
    """Say whether drf-spectacular wrote "string" only because it does not know the field."""
    base = next((each for each in type(field).__mro__ if each.__module__ in _DRF_MODULES), None)
    return (
        base in (serializers.Field, serializers.RelatedField)
        and schema.get("type") == "string"
        and not schema.keys() & {"format", "enum", "pattern"}
        and not (get_override(field, "field") or OpenApiSerializerFieldExtension.get_match(field))
    )


def reads_in_own_way(field: Any) -> bool:
    return getattr(inspect.getmodule(type(field).to_internal_value), "__name__", "") not in _DRF_MODULES


def may_be_skipped(field: Any) -> bool:
    """Say whether DRF may leave a read-only field out, as for a null relation or an annotation."""
    if not field.read_only or field.allow_null or field.default is not serializers.empty:
        return False
    model = getattr(getattr(field.parent, "Meta", None), "model", None)
    return len(field.source_attrs) > 1 or bool(
        model and any(not hasattr(model, name) for name in field.source_attrs)
    )
