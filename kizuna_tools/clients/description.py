"""The OpenAPI description that clients are made from: the library's routes, and the tools that they offer."""

from functools import partial
from typing import Any

from drf_spectacular.generators import SchemaGenerator
from drf_spectacular.plumbing import normalize_result_object
from drf_spectacular.settings import patched_settings

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.api.openapi.components import register
from kizuna_tools.api.openapi.schema import BaseAPISchema
from kizuna_tools.api.views import RunView, api_toolset
from kizuna_tools.calls.serializers import ToolAnswerSerializer
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.streams.openapi.events import tool_events
from kizuna_tools.streams.openapi.tools import component_name, tool_types

TOOLS = "x-kizuna-tools"

# How a project likes its document must not change what a client sends, or where.
_SETTINGS = {
    "CAMELIZE_NAMES": False,
    "COMPONENT_NO_READ_ONLY_REQUIRED": False,
    "COMPONENT_SPLIT_REQUEST": True,
    "OAS_VERSION": "3.1.0",
    "PREPROCESSING_HOOKS": [f"{__name__}.our_endpoints"],
    "SCHEMA_PATH_PREFIX_INSERT": "",
    "SCHEMA_PATH_PREFIX_TRIM": False,
}


def our_endpoints(endpoints: list[Any]) -> list[Any]:
    return [endpoint for endpoint in endpoints if issubclass(endpoint[-1].cls, BaseAPIView)]


def describe(api_version: str | None = None) -> dict[str, Any]:
    with patched_settings(_SETTINGS):
        generator = SchemaGenerator(api_version=api_version)
        paths = generator.parse(None, public=True)
        _add_vocabulary(generator.registry)
        tools = _tools(generator)
        document = {"paths": paths, "components": generator.registry.build({}), TOOLS: tools}
    return dict(normalize_result_object(document))


def _add_vocabulary(registry: Any) -> None:
    """What every client speaks of, whether or not one of this project's views does."""
    tool_events(partial(register, registry))
    inspector = BaseAPISchema()
    inspector.view, inspector.registry, inspector.method = BaseAPIView(request=None), registry, "POST"
    inspector.resolve_serializer(ToolAnswerSerializer, "request")


def _tools(generator: Any) -> dict[str, Any]:
    """Those that a stream or the Tools API offers. No other tool's fields end up in a client."""
    has_api = any(issubclass(callback.cls, RunView) for *_, callback in generator.endpoints)
    described = generator.registry.build({})["schemas"]
    add = partial(register, generator.registry)
    return {
        tool.key: {"name": tool.name, "description": tool.description, **tool_types(add, tool)}
        for tool in get_catalog().tools
        if f"{component_name(tool.name)}ToolCall" in described or (has_api and api_toolset().includes(tool))
    }
