"""Write JSON Schema 2020-12 into a project's document, in whichever OpenAPI version it has."""

from itertools import chain, count
from typing import Any

from drf_spectacular.settings import spectacular_settings

from kizuna_tools.extras import lazy_module

_plumbing = lazy_module("drf_spectacular.plumbing")

Schema = dict[str, Any]

TEXT: Schema = {"type": "string"}
INTEGER: Schema = {"type": "integer"}
BOOLEAN: Schema = {"type": "boolean"}
OBJECT: Schema = {"type": "object", "additionalProperties": {}}

_BRANCHES = ("allOf", "anyOf", "oneOf")


def record(required: Schema, optional: Schema | None = None, **keywords: Any) -> Schema:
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
    return {**({"allOf": [schema]} if "$ref" in schema else schema), "description": description}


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
    """Always a copy, since a tool's schemas are shared and post-processing hooks edit in place."""
    if not isinstance(schema, dict):
        return schema
    copy: Schema = {key: list(value) if isinstance(value, list) else value for key, value in schema.items()}
    copy |= {key: in_dialect(copy[key]) for key in ("items", "additionalProperties") if key in copy}
    copy |= {key: [in_dialect(each) for each in copy[key]] for key in _BRANCHES if key in copy}
    if "properties" in copy:
        copy["properties"] = {name: in_dialect(each) for name, each in copy["properties"].items()}
    return _for_3_0(copy) if spectacular_settings.OAS_VERSION.startswith("3.0") else copy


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
