"""The schema class of every `BaseAPIView`."""

import re
from functools import partial
from inspect import cleandoc
from typing import Any

from drf_spectacular.openapi import AutoSchema
from drf_spectacular.plumbing import get_class
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiExample, OpenApiParameter
from rest_framework.schemas.inspectors import DefaultSchema
from rest_framework.views import APIView

from kizuna_tools.api.openapi import Endpoint, Schema, in_dialect, noted, nullable, register, shielded
from kizuna_tools.api.serializers import DescribedField
from kizuna_tools.api.views import api_toolset
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.types import EntryPoint

OPERATION_NAME = "x-kizuna-operation"
"""What a generated client calls an operation. One without it is left out of clients."""

_SAMPLES = {"string": "string", "integer": 1, "number": 1, "boolean": True, "object": {}}


class BaseAPISchema(AutoSchema):
    """Describes the Tools API. Any other view has what its `@extend_schema` says, or else plain JSON."""

    view: Any
    _guessed = False

    def __get__(self, view: Any, owner: Any) -> Any:
        """Serve drf-spectacular only. Another generator gets the inspector that the project chose for it."""
        if view is None or getattr(view, "swagger_fake_view", False):
            return super().__get__(view, owner)
        return DefaultSchema().__get__(view, owner)

    def get_operation(self, *args: Any, **kwargs: Any) -> Any:
        self._guessed = False
        operation = super().get_operation(*args, **kwargs)
        if operation and not self._guessed:
            operation[OPERATION_NAME] = self.get_client_name()
        return operation

    def get_endpoint(self) -> Endpoint | None:
        return getattr(self.view, "openapi_endpoint", None)

    def get_client_name(self) -> str:
        """Name an operation after its URL's name, which does not depend on other endpoints as an id does."""
        if endpoint := self.get_endpoint():
            return endpoint.name
        routes = [
            route
            for route in get_catalog().routes
            if route.view is type(self.view) and "".join(map(str, route.patterns)) == self.path_regex
        ]
        name = (routes and routes[0].name) or re.sub(r"\{[^}]*\}", "", self.path)
        name = snake_case(name) or snake_case(type(self.view).__name__)
        return f"{self.method.lower()}_{name}" if len(routes) > 1 else name

    def get_operation_id(self) -> str:
        """Keep `GET calls/` apart from `GET calls/{id}/`, and an answer to many from an answer to one."""
        found = super().get_operation_id()
        if (endpoint := self.get_endpoint()) and endpoint.name == "answer_calls":
            return found.replace("answer", "answer_many")
        is_collection = self.method == "GET" and not self.path.rstrip("/").endswith("}")
        return re.sub(r"^retrieve_|_retrieve$", _as_list, found) if is_collection else found

    def get_description(self) -> str:  # type: ignore[override]
        endpoint = self.get_endpoint()
        return (endpoint and endpoint.description) or self._own_description()

    def _own_description(self) -> str:
        """Find the view's own docstring, and not what our base class says to whoever subclasses it."""
        handler = getattr(self.view, self.method.lower())
        views = [base for base in type(self.view).__mro__ if self.get_endpoint() or not _is_ours(base)]
        views = [view for view in views if issubclass(view, APIView) and view is not APIView]
        own = [] if handler.__module__.startswith("kizuna_tools.") else [handler]
        return next((cleandoc(each.__doc__) for each in (*own, *views) if each.__doc__), "")

    def get_override_parameters(self) -> list[Any]:
        endpoint = self.get_endpoint()
        query = endpoint.query if endpoint else {}
        return [
            OpenApiParameter(name, dict(schema), description=schema.get("description", ""))
            for name, schema in query.items()
        ]

    def get_examples(self) -> list[Any]:
        endpoint = self.get_endpoint()
        return list(endpoint.examples) if endpoint else []

    def get_request_serializer(self) -> Any:
        if endpoint := self.get_endpoint():
            return endpoint.request
        return self._get_serializer() if self._has_serializer() else OpenApiTypes.OBJECT

    def get_response_serializers(self) -> Any:
        if endpoint := self.get_endpoint():
            return endpoint.responses(partial(register, self.registry))
        if self._has_serializer():
            return self._get_serializer()
        self._guessed = self.method != "DELETE"
        return OpenApiTypes.OBJECT

    def _has_serializer(self) -> bool:
        names = ("get_serializer", "get_serializer_class", "serializer_class")
        return any(getattr(self.view, name, None) for name in names)

    def _map_serializer_field(self, field: Any, direction: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(field, DescribedField):
            return super()._map_serializer_field(field, direction, *args, **kwargs)
        schema = field.describe(partial(register, self.registry))
        if field.allow_null:
            schema = nullable(schema)
        return in_dialect(noted(schema, str(field.help_text)) if field.help_text else schema)

    # The library's serializers must not take the names of a project's components or enums.

    def get_serializer_name(self, serializer: Any, direction: Any) -> str:
        name = super().get_serializer_name(serializer, direction)
        return f"Kizuna{name}" if _is_ours(serializer) else name

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Schema:
        schema: Schema = super()._map_basic_serializer(serializer, direction)
        return shielded(schema) if _is_ours(serializer) else schema


class RunSchema(BaseAPISchema):
    """Describes `run/{name}/`, with the name of each tool and a sample of its input."""

    def get_override_parameters(self) -> list[Any]:
        names = [tool.name for tool in self._tools()]
        description = "The tool. Choose the example of the same name for the body."
        return [OpenApiParameter("name", str, "path", description=description, enum=names)]

    def get_examples(self) -> list[Any]:
        return [
            OpenApiExample(
                tool.name,
                _sample(tool.input_schema),
                summary=tool.name,
                description=tool.description,
                request_only=True,
            )
            for tool in self._tools()
        ]

    def _tools(self) -> list[Tool]:
        """Return the API's tools. A document that is not public has only those that its reader may use."""
        if self.view.has_checked_permissions:
            return api_toolset().bind(self.view.request, entry_point=EntryPoint.API).offered
        return [tool for tool in api_toolset().tools if not (tool.target and tool.target.needs_thread)]


def _sample(schema: Any) -> Any:
    """Make a value of a schema's shape, with only the properties that it requires."""
    match schema:
        case {"default": value} | {"enum": [value, *_]} | {"const": value}:
            return value
        case {"properties": properties}:
            return {name: _sample(properties.get(name)) for name in schema.get("required", ())}
        case {"anyOf": [first, *_]}:
            return _sample(first)
        case {"type": [kind, *_]} | {"type": str(kind)}:
            return [_sample(schema.get("items"))] if kind == "array" else _SAMPLES.get(kind)
    return None


def _is_ours(serializer: Any) -> bool:
    return bool(get_class(serializer).__module__.startswith("kizuna_tools."))


def _as_list(match: re.Match[str]) -> str:
    return match[0].replace("retrieve", "list")
