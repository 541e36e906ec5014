import json
from typing import Any

from django.template import Library

from kizuna_tools.clients.languages import block_comment
from kizuna_tools.clients.model import (
    Argument,
    Array,
    Choice,
    Client,
    Map,
    Nullable,
    Operation,
    Record,
    Scalar,
    Type,
    Union,
)

FILE_NAME = "kizuna.ts"

register = Library()
register.filter("comment", block_comment)

_SCALARS = {"integer": "number", "decimal": "string | number", "file": "globalThis.File", "any": "unknown"}
_KEYWORDS = frozenset(
    """
    arguments await break case catch class const continue debugger default delete do else enum eval export
    extends false finally for function if implements import in instanceof interface let new null package
    private protected public return static super switch this throw true try typeof var void while with yield
    """.split()  # noqa: SIM905
)


@register.filter("type")
def type_of(held: Type) -> str:
    match held:
        case Scalar(kind):
            return _SCALARS.get(kind, kind)
        case Nullable(of):
            return f"{type_of(of)} | null"
        case Array(of):
            return f"({type_of(of)})[]" if " | " in type_of(of) else f"{type_of(of)}[]"
        case Map(of):
            return f"{{ [key: string]: {type_of(of)} }}"
    return held.name


@register.filter
def literal(value: Any) -> str:
    return json.dumps(value)


@register.filter
def key(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else literal(name)


@register.filter
def identifier(member: str) -> str:
    return f"{member}_" if member in _KEYWORDS else member


@register.filter
def path(operation: Operation) -> str:
    return " + ".join(
        f"segment({identifier(part.member)})" if isinstance(part, Argument) else literal(part)
        for part in operation.path
    )


@register.filter
def request(operation: Operation) -> str:
    """The method, the path, the query and the body, as arguments."""
    body = "body" if operation.body else "undefined"
    body = f"formWithFile({literal(operation.file_part)}, body)" if operation.file_part else body
    return ", ".join([literal(operation.method), path(operation), "query" if operation.query else "{}", body])


@register.filter
def outline(held: Type, client: Client) -> str:
    """Describe a tool's input or output for a check at run time, when TypeScript's types are gone."""
    return json.dumps(_outline(held, client), separators=(",", ":"))


def _outline(held: Type, client: Client) -> Any:
    match held:
        case Scalar("decimal"):
            return ["union", "string", "number"]
        case Scalar(kind):
            return _SCALARS.get(kind, kind)
        case Nullable(of):
            return ["union", ["choice", None], _outline(of, client)]
        case Array(of) | Map(of):
            return [type(held).__name__.lower(), _outline(of, client)]
    match client.definitions[held.name]:
        case Record(fields=fields):
            return [
                "record",
                *([field.key, field.required, _outline(field.type, client)] for field in fields),
            ]
        case Union(options=options):
            return ["union", *(_outline(option.type, client) for option in options)]
        case Choice(values=values, is_closed=True):
            return ["choice", *(value.value for value in values)]
        case other:
            return _outline(other.type, client)
