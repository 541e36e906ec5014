from django.template import Library

from kizuna_tools.clients.languages import lines_of
from kizuna_tools.clients.model import (
    Argument,
    Array,
    Client,
    Field,
    Map,
    Nullable,
    Operation,
    Record,
    Scalar,
    Stream,
    Type,
)

FILE_NAME = "Kizuna.swift"

register = Library()

_SCALARS = {
    "string": "String",
    "integer": "Int",
    "number": "Double",
    "decimal": "Decimal",
    "boolean": "Bool",
    "file": "KizunaFile",
    "any": "JSONValue",
}
# The last line has members that every generated type has, and the cases of `Optional`.
_KEYWORDS = frozenset(
    """
    any as associatedtype async await borrowing break case catch class consuming continue default defer deinit
    do each else enum extension fallthrough false fileprivate for func guard if import in indirect init inout
    internal is let nil nonisolated operator precedencegroup private protocol public repeat rethrows return
    self static struct subscript super switch throw throws true try typealias var where while
    encode hash hashValue json none rawValue some
    """.split()  # noqa: SIM905
)


@register.filter("type")
def type_of(held: Type) -> str:
    match held:
        case Scalar(kind):
            return _SCALARS[kind]
        case Nullable(of):
            return f"{type_of(of)}?"
        case Array(of):
            return f"[{type_of(of)}]"
        case Map(of):
            return f"[String: {type_of(of)}]"
    return held.name


@register.filter
def expression(held: Type) -> str:
    """The type where a value is expected, as before `.self`."""
    match held:
        case Nullable(of):
            return f"Optional<{type_of(of)}>"
        case Array(of):
            return f"Array<{type_of(of)}>"
        case Map(of):
            return f"Dictionary<String, {type_of(of)}>"
    return type_of(held)


@register.filter
def field_type(field: Field) -> str:
    """A field that can be cleared is optional twice: `nil` is absent, and `.some(nil)` is null."""
    name = type_of(field.type)
    return name if field.required else f"{name if field.clearable else name.removesuffix('?')}?"


@register.filter
def read(field: Field) -> str:
    """An expression that takes the field from `json`."""
    key = literal(field.key)
    if field.is_per_tool:
        whole = f"{type_of(field.type)}(json: json)"
        return f"try {whole}" if field.required else f"try json[{key}].map {{ _ in try {whole} }}"
    found = f"try json.{'required' if field.required else 'optional'}({key}, {expression(field.type)}.self)"
    is_flattened = isinstance(field.type, Nullable) and not (field.required or field.clearable)
    return f"{found} ?? nil" if is_flattened else found


@register.filter
def write(field: Field) -> str:
    """A statement that puts the field into `fields`."""
    target, own = f"fields[{literal(field.key)}]", f"self.{identifier(field.member)}"
    as_json = "rawValue" if field.is_per_tool else "json"
    return (
        f"{target} = {own}.{as_json}"
        if field.required
        else f"if let value = {own} {{ {target} = value.{as_json} }}"
    )


@register.simple_tag
def wrapper(client: Client, record: Record, field: Field) -> str:
    """Return `@Indirect` for a field through which a struct holds itself, since it would have no size."""
    return "@Indirect " if record.name in client.held_inline(field.type) else ""


@register.filter
def comment(text: str, indent: int) -> str:
    return "".join(f"/// {line}".rstrip() + "\n" + " " * indent for line in lines_of(text))


@register.filter
def literal(value: str | int) -> str:
    return str(value) if isinstance(value, int) else '"' + "".join(map(_escaped, value)) + '"'


@register.filter
def identifier(member: str) -> str:
    return f"{member}_" if member in _KEYWORDS else member


@register.filter
def path(operation: Operation) -> str:
    parts = (
        f"segment({identifier(part.member)})" if isinstance(part, Argument) else literal(part)
        for part in operation.path
    )
    return f"[{', '.join(parts)}]"


@register.filter
def request(operation: Operation) -> str:
    """The method, the path, the query and the body, as arguments."""
    query = "query.json" if operation.query else "nil"
    body = ".json(body.json)" if operation.body else "nil"
    body = f".form({literal(operation.file_part)}, body)" if operation.file_part else body
    return ", ".join([literal(operation.method), path(operation), query, body])


@register.filter
def event_enums(client: Client) -> list[Stream]:
    """What every stream says about its calls, and then each stream."""
    return [Stream("ToolEvent", (), ()), *client.streams]


def _escaped(character: str) -> str:
    if character in '"\\':
        return f"\\{character}"
    # A Swift string cannot hold half of a surrogate pair.
    point = 0xFFFD if "\ud800" <= character <= "\udfff" else ord(character)
    return character if " " <= character <= "~" else f"\\u{{{point:x}}}"
