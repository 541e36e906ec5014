"""A client in no language yet. Each `member` is an identifier in camelCase, unique among its siblings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import ClassVar

from django.utils.functional import cached_property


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
class Tool:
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
    types: tuple[tuple[Tool, Type], ...]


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
    tools: tuple[Tool, ...]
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
        """The records that a value of this type holds with no array, map or union between."""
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
