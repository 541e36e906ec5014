"""The parts from which the library's views describe themselves to drf-spectacular, and the hook `mark_tools`.

Schemas are written in OpenAPI 3.1, and `in_dialect` turns them into 3.0 for a project that uses that.
"""

import posixpath
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count
from typing import Any

from drf_spectacular.settings import spectacular_settings
from drf_spectacular.utils import OpenApiExample, OpenApiResponse

from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.routes import default_version
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.extras import lazy_module

_plumbing = lazy_module("drf_spectacular.plumbing")

TOOL = "x-kizuna-tool"
RUN_TOOL = "run_tool"
PAGE_LINK = "A URL, whose `cursor` parameter asks for that page."

Schema = dict[str, Any]
Register = Callable[[str, Schema], Schema]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object", "additionalProperties": {}}

_BRANCHES = ("allOf", "anyOf", "oneOf")


@dataclass(frozen=True)
class Endpoint:
    """The description of one operation. `name` is what a generated client calls it."""

    name: str
    responses: Callable[[Register], dict[Any, Any]]
    request: Any = None
    query: dict[str, Schema] = field(default_factory=dict)
    description: str = ""
    """If given, it replaces the view's docstring."""
    examples: Sequence[OpenApiExample] = ()


# Writing a schema


def record(required: Schema, optional: Schema | None = None, **keywords: Any) -> Schema:
    """Describe an object by its required and its optional properties."""
    properties = {**required, **(optional or {})}
    demanded = {"required": list(required)} if required else {}
    return {"type": "object", **keywords, "properties": properties, **demanded}


def array(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def choice(*values: str) -> Schema:
    return {"type": "string", "enum": list(values)}


def nullable(schema: Schema) -> Schema:
    if isinstance(schema.get("type"), str) and "enum" not in schema:
        return {**schema, "type": [schema["type"], "null"]}
    return {"anyOf": [schema, {"type": "null"}]}


def noted(schema: Schema, description: str) -> Schema:
    """Give a schema a description."""
    return {**({"allOf": [schema]} if "$ref" in schema else schema), "description": description}


# Schemas that several views share


PROGRESS = {"message": TEXT, "fraction": noted(nullable({"type": "number"}), "From 0 to 1, if it is known.")}
RICH = {"markdown": TEXT, "embedUrl": noted(TEXT, "For a sandboxed iframe. It wins over `markdown`.")}


def card(register: Register) -> Schema:
    button = register("KizunaToolButton", record({"id": TEXT, "label": TEXT, "variant": TEXT}))
    assignee = noted(nullable(TEXT), "The one device whose presses count.")
    fields = {"id": TEXT, "title": TEXT, "description": TEXT, "assignee": assignee, "buttons": array(button)}
    return register("KizunaToolCard", record(fields, description="A question with buttons."))


def preview(register: Register) -> Schema:
    old = noted(nullable(TEXT), "What the field holds now. Set only for an update.")
    change = register("KizunaToolChange", record({"label": TEXT, "value": TEXT, "old": old}))
    fields = {"subject": noted(TEXT, "The object that the call acts on."), "fields": array(change)}
    labels = {"type": "object", "additionalProperties": TEXT}
    optional = {
        "details": noted(array(change), "What a delete takes with it."),
        "labels": noted(labels, "The labels of the input’s fields, by dotted path, for an editor."),
    }
    schema = record(fields, optional, description="What a call will do, in plain words.")
    return register("KizunaToolPreview", schema)


def page(item: Schema) -> Schema:
    link = noted(nullable(TEXT), PAGE_LINK)
    return record({"next": link, "previous": link, "results": array(item)})


def problem(register: Register, status: int, description: str) -> dict[Any, Any]:
    fields = {"type": TEXT, "title": TEXT, "status": INTEGER, "detail": TEXT}
    schema = register("KizunaProblem", record(fields, description="RFC 9457 Problem Details."))
    return {(status, "application/problem+json"): OpenApiResponse(schema, description)}


# Adding a schema to the document


def register(registry: Any, name: str, schema: Schema) -> Schema:
    """Add a component, and return a reference to it. A name that means something else gets a number."""
    schema = shielded(in_dialect(schema))
    for free in chain([name], (f"{name}{number}" for number in count(2))):
        component = _plumbing.ResolvedComponent(free, _plumbing.ResolvedComponent.SCHEMA, schema, object=free)
        try:
            if registry[component].schema == schema:
                break
        except KeyError:
            registry.register(component)
            break
    return dict(component.ref)


def in_dialect(schema: Any) -> Any:
    """Copy a schema into the project's version of OpenAPI. Hooks edit the copy, and not a tool's own."""
    if not isinstance(schema, dict):
        return schema
    copy: Schema = {key: list(value) if isinstance(value, list) else value for key, value in schema.items()}
    copy |= {key: in_dialect(copy[key]) for key in ("items", "additionalProperties") if key in copy}
    copy |= {key: [in_dialect(each) for each in copy[key]] for key in _BRANCHES if key in copy}
    if "properties" in copy:
        copy["properties"] = {name: in_dialect(each) for name, each in copy["properties"].items()}
    return _for_3_0(copy) if spectacular_settings.OAS_VERSION.startswith("3.0") else copy


def _for_3_0(schema: Schema) -> Schema:
    if "const" in schema:
        schema["enum"] = [schema.pop("const")]
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if type(schema.get(exclusive)) in (int, float):
            schema[bound], schema[exclusive] = schema[exclusive], True
    if any(each.get("nullable") for each in schema.get("anyOf", ())):
        schema["nullable"] = True
    types = schema.pop("type", [])
    types = [types] if isinstance(types, str) else types
    if "null" in types:
        schema["nullable"] = True
    kinds = [kind for kind in types if kind != "null"]
    if len(kinds) == 1:
        return {"type": kinds[0], **schema}
    if not kinds:
        return {**schema, "enum": [None]} if types else schema
    items = {"items": schema.pop("items", {})}
    null = {"nullable": True} if "null" in types else {}
    either = [{"type": kind, **null, **(items if kind == "array" else {})} for kind in kinds]
    return {"allOf": [schema, {"anyOf": either}]} if "anyOf" in schema else {**schema, "anyOf": either}


def shielded(schema: Schema) -> Schema:
    """Keep a component's choices from drf-spectacular's enum hook.

    The hook names enums after their fields across the whole document, so a `state` of ours would
    rename the project's own `StateEnum`. It does not look inside a field's `allOf`.
    """
    schema = schema | {key: [shielded(each) for each in schema[key]] for key in _BRANCHES if key in schema}
    if "properties" in schema:
        schema["properties"] = {name: _wrapped(each) for name, each in schema["properties"].items()}
    return schema


def _wrapped(field: Schema) -> Schema:
    if "enum" not in field and "enum" not in field.get("items", ()):
        return field
    outer: Schema = {key: field[key] for key in ("description", "readOnly", "writeOnly") if key in field}
    inner = {key: value for key, value in field.items() if key not in outer}
    return {"allOf": [inner], **outer, **({"nullable": True} if field.get("nullable") else {})}


# Marking the project's operations


def mark_tools(result: dict[str, Any], generator: Any, **kwargs: Any) -> dict[str, Any]:
    """For `POSTPROCESSING_HOOKS`: give each operation that is a tool an `x-kizuna-tool`."""
    items = {_outline(path): item for path, item in result.get("paths", {}).items()}
    trimmed = _trimmed_prefix(generator)
    for tool in get_catalog().tools:
        if tool.path is None:
            continue
        path = re.sub(trimmed, "", _versioned(tool, tool.path, generator), flags=re.IGNORECASE)
        item = items.get(_outline(spectacular_settings.SCHEMA_PATH_PREFIX_INSERT + path), {})
        if operation := item.get(tool.route.method.lower()):
            operation.setdefault(TOOL, {"key": tool.key, "name": tool.name})
    return result


def _outline(path: str) -> str:
    """Leave out of a path the names of its parameters, which several settings change."""
    return re.sub(r"\{[^}]*\}", "{}", path).removeprefix("/")


def _versioned(tool: Tool, path: str, generator: Any) -> str:
    name, default = default_version(tool.route) or (None, None)
    return path.replace(f"{{{name}}}", str(generator.api_version or default)) if name else path


def _trimmed_prefix(generator: Any) -> str:
    if not spectacular_settings.SCHEMA_PATH_PREFIX_TRIM:
        return "^"
    if (prefix := spectacular_settings.SCHEMA_PATH_PREFIX) is not None:
        return f"^{prefix.removeprefix('^')}"
    if len({callback.cls for *_, callback in generator.endpoints}) < 2:
        return "^/"
    return f"^{re.escape(posixpath.commonpath([path for path, *_ in generator.endpoints]))}"
