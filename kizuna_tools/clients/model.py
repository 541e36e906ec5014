"""The types and operations of a generated client, in no particular language, and how they are named.

Each `member` is an identifier in camelCase that is unique among its siblings.
"""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, count
from typing import ClassVar

from django.utils.functional import cached_property

from kizuna_tools.catalog.names import snake_case

_SIGNS = {"-": "minus ", "+": "plus "}
# The types that the templates declare or use. A project's type by one of these names would hide them.
RESERVED_TYPES = frozenset(
    """
    AbortSignal Any ArithmeticException Array ArrayCodec AsyncGenerator AsyncThrowingStream BigDecimal Bool
    Boolean BooleanCodec Bundle ByteArray CallOf CallOptions Character CharacterSet Charsets Chunk ChunkReader
    ClientOptions Codable Codec Companion Data Decimal DecimalCodec Decoder DecodingError Dictionary Double
    DoubleCodec Element Encoder Equatable Error Event Exception Exclude Fields Flow Foundation
    FoundationNetworking Frame FrameReader HTTPURLResponse Hashable Headers HeadersInit HttpURLConnection
    IOException Indirect Int Iterable JSON JSONConvertible JSONDecoder JSONEncoder JSONModel JSONValue
    JsonArray JsonCodec JsonElement JsonNull JsonObject JsonParseException JsonParser JsonPrimitive JvmName
    Key KizunaBody KizunaClient KizunaError KizunaException KizunaFile List Locale LocalizedError Long
    LongCodec Map MapCodec Maybe Misfit Model NSObject Nothing NullableCodec Number NumberFormatException
    Object Of Optional Outline Partial Pick Promise Protocol Record Regex Response Result RowOf Self Sendable
    Sequence Set SpecificTool StreamEvent StreamItem String StringBuilder StringCodec Suppress Swift Task
    TextDecoder ToolCallBatch ToolCallQuestion ToolCallRecord ToolCallState ToolEvent ToolInput ToolKey
    ToolOutput Tools Type TypeError UInt32 UInt8 URI URL URLEncoder URLRequest URLResponse URLSearchParams
    URLSession URLSessionConfiguration URLSessionDataDelegate URLSessionDataTask URLSessionTask UTF8 Unit
    Unknown UnknownEvent Unrecognized Value Void Wrapped YesOrNo
    """.split()  # noqa: SIM905
)


@dataclass(frozen=True)
class Scalar:
    kind: str
    """`string`, `integer`, `number`, `decimal` (a number or its text), `boolean`, `file` or `any`."""


@dataclass(frozen=True)
class Nullable:
    of: "Type"


@dataclass(frozen=True)
class Array:
    of: "Type"


@dataclass(frozen=True)
class Map:
    of: "Type"


@dataclass(frozen=True)
class Named:
    name: str


Type = Scalar | Nullable | Array | Map | Named

ANY = Scalar("any")
FILE = Scalar("file")
STRING = Scalar("string")
PER_TOOL = {"input": Named("ToolInput"), "output": Named("ToolOutput")}
"""In a tool event, these fields have the type of whichever tool its `name` says."""


@dataclass(frozen=True)
class Field:
    key: str
    member: str
    type: Type
    required: bool = True
    doc: str = ""
    clearable: bool = False
    """Null and absent are different things to say here, as in a PATCH."""

    @property
    def is_per_tool(self) -> bool:
        return self.type in PER_TOOL.values()


@dataclass(frozen=True)
class Record:
    form: ClassVar = "record"
    name: str
    doc: str
    fields: tuple[Field, ...]
    keeps_extras: bool = False
    """It may hold other keys, which an edit must not drop."""


@dataclass(frozen=True)
class Value:
    value: str | int
    member: str


@dataclass(frozen=True)
class Choice:
    form: ClassVar = "choice"
    name: str
    doc: str
    type: Scalar
    values: tuple[Value, ...]
    is_closed: bool = False
    """It tells a union's options apart, so no other value will do."""


@dataclass(frozen=True)
class Union:
    form: ClassVar = "union"
    name: str
    doc: str
    options: tuple[Field, ...]


@dataclass(frozen=True)
class Alias:
    form: ClassVar = "alias"
    name: str
    doc: str
    type: Type


Definition = Record | Choice | Union | Alias


@dataclass(frozen=True)
class ClientTool:
    key: str
    member: str
    doc: str
    input: Type
    output: Type


@dataclass(frozen=True)
class Side:
    """The inputs of all tools, or their outputs."""

    part: str
    name: str
    types: tuple[tuple[ClientTool, Type], ...]


@dataclass(frozen=True)
class Stream:
    name: str
    events: tuple[Field, ...]
    """Every event that is not a tool's."""
    tool_keys: tuple[str, ...]


@dataclass(frozen=True)
class Argument:
    member: str
    type: Type
    may_be_empty: bool = False


@dataclass(frozen=True)
class Operation:
    member: str
    doc: str
    method: str
    path: tuple[str | Argument, ...]
    body: Argument | None
    query: Argument | None
    response: Type | None
    stream: Stream | None
    runs_tool: bool = False
    file_part: str | None = None
    """For an upload, whose body is a file: the name that it has in the form."""

    @property
    def arguments(self) -> list[Argument]:
        return [each for each in (*self.path, self.body, self.query) if isinstance(each, Argument)]


@dataclass(frozen=True)
class Client:
    definitions: Mapping[str, Definition]
    tools: tuple[ClientTool, ...]
    tool_events: tuple[Field, ...]
    streams: tuple[Stream, ...]
    operations: tuple[Operation, ...]

    @cached_property
    def type_names(self) -> frozenset[str]:
        return frozenset([*self.definitions, *(stream.name for stream in self.streams)])

    @property
    def sides(self) -> list[Side]:
        return [
            Side(part, held.name, tuple((tool, getattr(tool, part)) for tool in self.tools))
            for part, held in PER_TOOL.items()
        ]

    def held_inline(self, held: Type) -> Iterator[str]:
        """Yield the records that a value of this type holds with no array, map or union in between."""
        seen, waiting = set(), [held]
        while waiting:
            each = waiting.pop()
            if isinstance(each, Nullable):
                waiting.append(each.of)
            elif isinstance(each, Named) and each.name not in seen:
                seen.add(each.name)
                if isinstance(record := self.definitions.get(each.name), Record):
                    yield record.name
                    waiting += [field.type for field in record.fields]


# Identifiers


def pascal_case(text: str) -> str:
    return _legal("".join(word.capitalize() for word in _words(text)))


def camel_case(text: str) -> str:
    first, *rest = _words(text)
    return _legal(first + "".join(word.capitalize() for word in rest))


def members_for(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """Return a different identifier for each name. A name that is already an identifier keeps it."""
    names, unique = list(names), UniqueNames(taken)
    order = sorted(range(len(names)), key=lambda index: camel_case(names[index]) != names[index])
    members = {index: unique.claim(camel_case(names[index])) for index in order}
    return [members[index] for index in range(len(names))]


class UniqueNames:
    """Hands out names that differ by more than case, since on the JVM each type is a file."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._taken = {name.casefold() for name in taken}

    def claim(self, name: str) -> str:
        numbered = (f"{name}{number}" for number in count(2))
        free = next(each for each in chain([name], numbered) if each.casefold() not in self._taken)
        self._taken.add(free.casefold())
        return free


def _words(text: str) -> list[str]:
    signed = re.sub(r"^[-+]", lambda sign: _SIGNS[sign[0]], text)
    return (snake_case("".join(_letters(signed))) or ("value" if text else "empty")).split("_")


def _letters(text: str) -> Iterator[str]:
    """Yield the letters of a text without their accents. Letters of other scripts stay as they are."""
    for character in unicodedata.normalize("NFKC", text):
        plain = unicodedata.normalize("NFD", character)[0]
        if plain.isascii():
            yield plain
        else:
            yield character if _is_letter(character) else " "


def _is_letter(character: str) -> bool:
    """Return whether it is a letter in Unicode 3.2, which every compiler knows."""
    return character <= "\uffff" and unicodedata.ucd_3_2_0.category(character) in ("Lu", "Ll", "Lo")


def _legal(name: str) -> str:
    return f"_{name}" if name[0].isdigit() else name
