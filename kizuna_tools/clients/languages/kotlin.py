import json

from django.template import Library

from kizuna_tools.catalog.names import snake_case
from kizuna_tools.clients.languages import block_comment
from kizuna_tools.clients.model import (
    RESERVED_TYPES,
    Argument,
    Array,
    Client,
    Field,
    Map,
    Nullable,
    Operation,
    Record,
    Scalar,
    Type,
)

FILE_NAME = "Kizuna.kt"

register = Library()
register.filter("comment", block_comment)

_SCALARS = {
    "string": ("String", "StringCodec"),
    "integer": ("Long", "LongCodec"),
    "number": ("Double", "DoubleCodec"),
    "decimal": ("BigDecimal", "DecimalCodec"),
    "boolean": ("Boolean", "BooleanCodec"),
    "file": ("KizunaFile", ""),
    "any": ("JsonElement", "JsonCodec"),
}
_KEYWORDS = frozenset(
    """
    as break class continue do else false for fun if in interface is null object package return super this
    throw true try typealias typeof val var when while
    """.split()  # noqa: SIM905
)
_MEMBERS_OF_ANY = {"equals", "hashCode", "notify", "notifyAll", "toString", "wait"}
# A JVM method takes 255 words. A Long is two, and a data class's `copy` needs some of its own.
_MAX_FIELDS = 120


def package(name: str) -> str:
    return ".".join(f"`{part}`" if part in _KEYWORDS else part for part in name.split("."))


@register.filter("type")
def type_of(held: Type) -> str:
    match held:
        case Scalar(kind):
            return _SCALARS[kind][0]
        case Nullable(of):
            return f"{type_of(of)}?"
        case Array(of):
            return f"List<{type_of(of)}>"
        case Map(of):
            return f"Map<String, {type_of(of)}>"
    return held.name


@register.filter
def codec(held: Type) -> str:
    match held:
        case Scalar(kind):
            return _SCALARS[kind][1]
        case Nullable(of) | Array(of) | Map(of):
            return f"{type(held).__name__}Codec({codec(of)})"
    return held.name


@register.filter
def field_type(field: Field) -> str:
    name = type_of(field.type)
    return name if field.required else f"Maybe<{name}>" if field.clearable else f"{name.removesuffix('?')}?"


@register.filter
def initial(field: Field) -> str:
    return "" if field.required else " = Maybe.Absent" if field.clearable else " = null"


@register.filter
def read(field: Field) -> str:
    """An expression that takes the field from `json`."""
    how = "required" if field.required else "maybe" if field.clearable else "optional"
    if not field.is_per_tool:
        return f"json.{how}({literal(field.key)}, {codec(field.type)})"
    found = f"json.{how}({literal(field.key)}, JsonCodec){'' if field.required else '?'}"
    return f'{found}.let {{ {type_of(field.type)}.of(json.required("name", StringCodec), it) }}'


@register.filter
def write(field: Field) -> str:
    """A statement that puts the field of `value` into `json`."""
    how = "put" if field.required else "putMaybe" if field.clearable else "putOptional"
    value = f"value.{identifier(field.member)}"
    if field.is_per_tool:
        return f"json.{how}({literal(field.key)}, JsonCodec, {value}{'' if field.required else '?'}.toJson())"
    return f"json.{how}({literal(field.key)}, {codec(field.type)}, {value})"


@register.filter
def is_wide(record: Record) -> bool:
    return len(record.fields) > _MAX_FIELDS


@register.filter
def literal(value: str | int) -> str:
    if isinstance(value, int):
        return f"{value}L"
    return '"' + "".join(map(_escaped, value)) + '"'


@register.filter
def identifier(member: str) -> str:
    """A suffix and not backticks, since a property named `class` would still clash with `getClass`."""
    return f"{member}_" if member in _KEYWORDS | _MEMBERS_OF_ANY else member


@register.filter
def nested(member: str, client: Client) -> str:
    """The name of a class inside another, where it would hide a type of the same name."""
    name = member[0].upper() + member[1:]
    return f"{name}_" if name in client.type_names or name in RESERVED_TYPES - {"Error"} else name


@register.filter
def constant(member: str) -> str:
    return f"_{snake_case(member).upper()}" if member[0] == "_" else snake_case(member).upper()


@register.filter
def path(operation: Operation) -> str:
    return " + ".join(
        f"segment({identifier(part.member)})" if isinstance(part, Argument) else literal(part)
        for part in operation.path
    )


@register.filter
def request(operation: Operation) -> str:
    """The method, the path, the query and the body, as arguments."""
    query, body = (
        f"{codec(part.type)}.encode({part.member})" if part else "null"
        for part in (operation.query, operation.body)
    )
    if operation.body:
        body = (
            f"formWithFile({literal(operation.file_part)}, body)"
            if operation.file_part
            else f"KizunaBody({body})"
        )
    return ", ".join([literal(operation.method), path(operation), query, body])


def _escaped(character: str) -> str:
    return {"$": r"\$", "\f": r"\u000c"}.get(character) or json.dumps(character)[1:-1]
