"""Simplify JSON Schemas into the few forms that a client's types are made from."""

from typing import Any

Schema = dict[str, Any]

_BRANCHES = ("anyOf", "oneOf")
_SUBSTANCE = {"additionalProperties", "const", "enum", "items", "properties", *_BRANCHES}


class Shapes:
    """Follows the references in the schemas of one OpenAPI document."""

    def __init__(self, components: dict[str, Schema]) -> None:
        self.components = components

    def options(self, schema: Schema) -> tuple[list[Schema], bool]:
        """Return what a value may be, as references or schemas of one type, and whether it may be null."""
        found = self._options(schema)
        options = [option for option in found if option.get("type") != "null"]
        nullable = len(options) < len(found)
        if any("type" not in option and not {"$ref", "enum"} & set(option) for option in options):
            return [{}], False
        types = {each.get("type") for each in options}
        if schema.get("format") == "decimal" and types == {"number", "string"}:
            return [{"type": "decimal"}], nullable
        return _merged(options), nullable

    def flat(self, schema: Schema) -> Schema:
        """Return a schema with its reference and its `allOf` written out, one level deep."""
        parts = [self.components[component]] if (component := _referred(schema)) else []
        parts += schema.get("allOf", [])
        own = {key: value for key, value in schema.items() if key not in ("$ref", "allOf")}
        flat: Schema = {}
        for part in (*map(self.flat, parts), own):
            flat = _both(flat, part)
        return flat

    def _options(self, schema: Schema) -> list[Schema]:
        null = [{"type": "null"}] if "null" in _types(schema) else []
        if component_in(schema):
            return [schema, *null]
        schema = self.flat(schema)
        if branches := [branch for key in _BRANCHES for branch in schema.get(key, ())]:
            common = {key: schema[key] for key in ("properties", "required") if key in schema}
            whole = [{"allOf": [common, branch]} if common else branch for branch in branches]
            return [*(option for branch in whole for option in self._options(branch)), *null]
        if values := [schema["const"]] if "const" in schema else schema.get("enum"):
            named = [value for value in values if value is not None]
            null = [{"type": "null"}] if None in values else null
            return [{"enum": named}, *null] if named else null
        implied = ["object"] if "properties" in schema else ["array"] if "items" in schema else []
        return [{**schema, "type": kind} for kind in _types(schema) or implied] or [{}]


def component_in(schema: Schema) -> str | None:
    """Return the component that a schema refers to, if it adds nothing to it."""
    if _SUBSTANCE & set(schema):
        return None
    parts = schema.get("allOf", ())
    if not parts:
        return _referred(schema)
    return component_in(parts[0]) if len(parts) == 1 else None


def tag_of(record: Schema, shapes: Shapes) -> str | None:
    """Return the value of a record's field that can have only one, as a discriminator does."""
    choices = (shapes.flat(field).get("enum", ()) for field in record["properties"].values())
    return next((str(values[0]) for values in choices if len(values) == 1), None)


def _referred(schema: Schema) -> str | None:
    return str(schema["$ref"]).rpartition("/")[2] if "$ref" in schema else None


def _types(schema: Schema) -> list[str]:
    types = schema.get("type", [])
    return [types] if isinstance(types, str) else list(types)


def _both(first: Schema, second: Schema) -> Schema:
    both = first | second
    if "properties" in both:
        both["properties"] = first.get("properties", {}) | second.get("properties", {})
    if "required" in both:
        both["required"] = [*first.get("required", ()), *second.get("required", ())]
    return both


def _merged(options: list[Schema]) -> list[Schema]:
    """Merge choices of one type, and drop any option that another already allows."""
    plain = {option.get("type") for option in options}
    choices: dict[type, list[Any]] = {}
    others: list[Schema] = []
    for option in options:
        for value in option.get("enum", ()):
            if not (isinstance(value, str) and "string" in plain):
                choices.setdefault(type(value), []).append(value)
        kind = option.get("type")
        bare = {"type": kind} if kind in ("string", "integer", "number", "boolean") else option
        if "enum" not in option and bare not in others and not (kind == "integer" and "number" in plain):
            others.append(bare)
    if float in choices:
        choices[float] += choices.pop(int, [])
    return [*others, *({"enum": list(dict.fromkeys(values))} for values in choices.values())]
