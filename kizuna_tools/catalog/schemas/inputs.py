"""The body part of a tool's input: how sure its schema is, and how the view wants it sent."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from django.utils.choices import flatten_choices
from drf_spectacular.settings import spectacular_settings
from drf_spectacular.utils import OpenApiParameter
from rest_framework.parsers import FileUploadParser, JSONParser
from rest_framework.settings import api_settings
from rest_framework.versioning import QueryParameterVersioning

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.routes import aliases_for, default_version, listing, why_forbidden
from kizuna_tools.catalog.schemas import inspection, shapes
from kizuna_tools.catalog.schemas.cache import Described
from kizuna_tools.catalog.schemas.filters import HiddenFilters
from kizuna_tools.catalog.schemas.shapes import (
    ACCEPTS,
    ANYTHING,
    MAX_CHOICES,
    PERHAPS,
    Document,
    Renderer,
    Shape,
    joined,
)
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Route

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"

_FILE = {"type": "string", "format": "binary"}
_TEXT = {"type": "string"}


@dataclass(frozen=True)
class Body:
    shape: Shape
    media_types: tuple[str, ...]
    json_type: str | None
    """The one among them that is read as JSON."""
    certain: bool = False
    """Whether the shape is known to be what the view reads. If not, it is only a suggestion."""
    described: bool = True
    """Whether the shape is meant for this action at all. If not, it only helps to send files and forms."""
    closed: bool = False
    """Whether the schema rules out other fields."""
    partial: bool = False
    whole: bool = False
    """Whether a serializer reads it as a whole object, as in a create or a PUT."""
    advice: str = "Not declared. Leave it out unless you know what the view takes."
    """What the schema says if nothing is known."""
    offered: bool = True
    """Whether the schema has a body. One is accepted either way, if the view may read it."""
    renaming_parser: Any = None
    """The JSON parser, if it gives the view other names than a client sends."""
    spellings: Mapping[str, str] = field(default_factory=dict)
    parsed_shape: Shape | None = None
    """The view's fields, if its parser takes them out of some document that `shape` leaves open."""
    writer: Any = None
    """The view's renderer that writes fields as its parser reads them, if that is neither JSON nor a form."""

    @property
    def is_raw(self) -> bool:
        """Whether the body is one file or one text, and not JSON or a form."""
        return not self.json_type and not {FORM, MULTIPART}.intersection(self.media_types)

    def parsed_name(self, key: str) -> str:
        """The name that the view gets for a key."""
        names = self.renaming_parser and shapes.parsed_names(self.renaming_parser, [key])
        return names.get(key, key) if names else key

    def schema(self) -> dict[str, Any] | None:
        if not self.offered:
            return None
        if self.writer:
            schema = replace(self, writer=None).schema() or {}
            note = joined(schema.get("description"), f"Or send {self.writer.media_type} as text.")
            return {**schema, "type": ["object", "array", "string"], "items": {}, "description": note}
        if self.parsed_shape:
            return self._document_schema(self.parsed_shape)
        if self.certain:
            renderer = Renderer(strict=self.closed, partial=self.partial, spellings=self.spellings)
            return renderer.render(self.shape)
        # The handler may complete or correct the data first, so a guess demands nothing.
        shape, takes = self.shape, "object" if "object" in self.shape.types else "array"
        if len(shape.branches) == 2 and shape.branches[1].items.flat == shape.branches[0].flat:
            shape, takes = shape.branches[0], "either"
        renderer = Renderer(strict=False, partial=True, limits=False, spellings=self.spellings)
        schema = renderer.render(shape) if self.described else {}
        if not schema:
            return {"type": ["object", "array"], "items": {}, "description": self.advice}
        notes = [schema.get("description"), "Or send a list of these." if takes == "either" else ""]
        if required := self._required(shape):
            notes.append(f"Probably requires: {listing(required)}.")
        if "anyOf" in schema:
            schema["anyOf"].append({"type": "object"})
        else:
            types = ["array", "object"] if takes == "array" else ["object", "array"]
            schema |= {"type": types, "items": schema.get("items", {})}
        return {**schema, "description": joined(*notes)} if any(notes) else schema

    def _document_schema(self, parsed: Shape) -> dict[str, Any]:
        names = _writable_names(parsed)
        note = f"A whole {self.json_type} document, not bare fields."
        if names and self.described:
            note += f" Its fields: {listing(names, 60)}."
            note += f" Required: {listing(required)}." if (required := self._required(parsed)) else ""
        return {"type": "object", "description": note}

    def _required(self, shape: Shape) -> list[str]:
        shape = shape.items if shape.own_types == ("array",) else shape.leaves[0]
        names = () if self.partial else shape.flat.get("required", ())
        writable = (
            name for name in names if name in shape.fields and not shape.fields[name].flag("readOnly")
        )
        return [self.spellings.get(name, name) for name in writable]


def body_of(route: Route, options: Options, inspector: Inspector | None, operation: Operation) -> Body | None:
    """With no inspector, as when the view cannot even be set up, the body is open."""
    if route.is_safe:
        return None
    document = operation.document
    content = operation.openapi.get("requestBody", {}).get("content", {})
    parsers = inspector.view.get_parsers() if inspector else [JSONParser()]
    parser = _json_parser(parsers, content)
    json_type = parser and parser.media_type
    raw = next((content[each].get("schema") for each in (json_type, *content) if each in content), None)
    body = Body(document.shape(raw or ANYTHING), tuple(each.media_type for each in parsers), json_type)

    standard = routes.is_standard(route)
    declared = inspector is not None and not inspector.guessed
    is_whole = inspector is not None and not inspector.error
    if raw is None and is_whole and (declared or (standard and route.method == "DELETE")):
        nothing = document.shape({"type": "object", "properties": {}, "additionalProperties": False})
        return body if options.allow_unknown else replace(body, shape=nothing, offered=False)
    if body.is_raw and inspector and not body.shape.is_file and body.shape.fields:
        body = replace(body, writer=shapes.writer_for(parsers, inspector.view))
    if body.is_raw and parsers and not body.writer:
        upload = body.shape.is_file or isinstance(parsers[0], FileUploadParser)
        names = _writable_names(body.shape) if inspector and inspector.needs_serializer else []
        about = joined(f"Text of type {parsers[0].media_type}", f"Its fields: {listing(names, 60)}.")
        text = {**_TEXT, "description": about} if names else _TEXT
        return replace(body, shape=document.shape(_FILE if upload else text), certain=True)
    if inspector is None:
        return body
    if route.method == "DELETE" and routes.bulk_action(route):
        body = replace(body, advice='Not declared. Probably a list such as [{"id": 1}, {"id": 2}].')
    # A serializer that is chosen by the data may differ from one call to the next.
    by_data = not inspector.serializer_reads.isdisjoint(("data", "POST", "FILES"))
    certain = is_whole and raw is not None and (declared or (standard and not by_data))
    takes_more = options.allow_unknown or not (
        declared or routes.only_drf_follows(route, inspector.serializer)
    )
    body = replace(
        body,
        certain=certain,
        described=inspector.needs_serializer,
        closed=certain and not takes_more,
        partial=route.method == "PATCH" and not declared,
        whole=not declared and routes.standard_action(route) in ("create", "update"),
    )
    return _for_parser(body, parser, inspector.view) if parser else body


def field_names(shape: Shape) -> Iterator[str]:
    """The names of the fields at every depth."""
    shapes = [shape]
    for each in shapes:
        yield from each.fields
        inner = (*each.fields.values(), each.items, each.extras)
        shapes += [child for child in dict.fromkeys(inner) if child.flat and child not in shapes]


def _writable_names(shape: Shape) -> list[str]:
    return [name for name, each in shape.fields.items() if not each.flag("readOnly")]


def _for_parser(body: Body, parser: Any, view: Any) -> Body:
    if type(parser).parse is JSONParser.parse:
        return body
    names = list(field_names(body.shape))
    if shapes.parsed_names(parser, names or ["name"]) is None:
        if not any(ACCEPTS in leaf.flat for leaf in body.shape.leaves):
            # The schema is of the document itself.
            return body
        return replace(
            body, shape=body.shape.document.shape(ANYTHING), parsed_shape=body.shape, certain=False
        )
    # Clients send a field under the name that they get it by, if the parser knows that name.
    rendered = shapes.rendered_names(view, names) or {}
    parsed = shapes.parsed_names(parser, rendered.values()) or {}
    legal = aliases_for(rendered.values())
    spellings = {name: key for name, key in rendered.items() if parsed.get(key) == name != key == legal[key]}
    return replace(body, renaming_parser=parser, spellings=spellings)


def _json_parser(parsers: Iterable[Any], content: Any) -> Any:
    found = [each for each in parsers if isinstance(each, JSONParser) or "json" in each.media_type]
    # `@extend_schema(request={media_type: …})` may name fewer types than the view has parsers for.
    named = [each for each in parsers if each.media_type in content]
    return next((each for each in found if not named or each in named), None)


if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_SAYS_ONLY_ID = re.compile(r"A (unique (integer )?value|UUID string) identifying this .*")
_OBSERVED: dict[type | None, dict[str, Any]] = {
    list: {"type": "array", "items": _TEXT},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
}


@dataclass(frozen=True)
class Parameter:
    name: str
    """As the view knows it."""
    shape: Shape
    required: bool = False
    offered: bool = True
    """Whether the schema lists it. It is accepted either way."""
    separator: str | None = None
    """What joins a list's values. None repeats the name for each."""
    style: str = "form"
    default: str | None = None
    declared: bool = True
    """Whether the view is known to read it so. If not, each call is watched to see that it does."""


@dataclass(frozen=True)
class Parameters:
    by_alias: Mapping[str, Parameter]
    aliases: Mapping[str, str]
    """The alias for each other name that a parameter goes by."""
    is_open: bool = False
    """Whether the view may read others."""
    paging: tuple[str, ...] = ()
    description: str = ""
    hidden: HiddenFilters | None = None
    """For a query, what it may not use."""

    def for_narrowing(self) -> list[str]:
        """The offered aliases, those first that are most likely to make a result smaller."""
        offered = [alias for alias, each in self.by_alias.items() if each.offered]
        return sorted(offered, key=lambda alias: (self.by_alias[alias].name not in self.paging, _rank(alias)))

    def schema(self) -> dict[str, Any] | None:
        if not self.by_alias and not self.is_open:
            return None
        offered = {alias: each for alias, each in self.by_alias.items() if each.offered}
        properties = {alias: Renderer().render(each.shape) for alias, each in offered.items()}
        schema: dict[str, Any] = {"type": "object", "properties": properties}
        if required := [alias for alias, each in offered.items() if each.required]:
            schema["required"] = required
        if not self.is_open and len(offered) == len(self.by_alias):
            schema["additionalProperties"] = False
        if not properties:
            del schema["properties"]
        return {**schema, "description": self.description} if self.description else schema


def path_parameters(route: Route, described: Iterable[Any], document: Document) -> Parameters:
    """The URL pattern says which there are. drf-spectacular only adds their types."""
    raws = {each["name"]: _raw(each) for each in described if each.get("in") == "path"}
    version, default = default_version(route) or (None, None)
    found = {}
    for name, required in route.parameters.items():
        public = public_name(name, route.parameters)
        raw = raws.get(public) or raws.get(name) or _TEXT
        if _SAYS_ONLY_ID.fullmatch(str(raw.get("description", ""))):
            raw = {key: raw[key] for key in raw if key != "description"}
        if name == version and default:
            shape = document.shape({**raw, "default": default})
            found[public] = Parameter(name, shape, default=str(default))
        else:
            found[public] = Parameter(name, document.shape(raw), required)
    aliases = aliases_for(found)
    by_alias = {aliases[public]: each for public, each in found.items()}
    return Parameters(by_alias, {each.name: alias for alias, each in by_alias.items()})


def header_parameters(options: Options, described: Iterable[Any], document: Document) -> Parameters:
    raws = {each["name"].lower(): each for each in described if each.get("in") == "header"}
    names = {name.lower(): name for name in (*(["If-Match"] if "if-match" in raws else []), *options.headers)}
    by_alias = {}
    for lower, name in names.items():
        if not why_forbidden(name):
            raw = raws.get(lower, {"schema": _TEXT})
            by_alias[name] = Parameter(name, document.shape(_raw(raw)), bool(raw.get("required")))
    return Parameters(by_alias, {name.lower(): name for name in by_alias})


def query_parameters(
    route: Route, options: Options, inspector: Inspector | None, operation: Operation
) -> Parameters:
    described = operation.openapi.get("parameters", ())
    found = {each["name"]: each for each in described if each.get("in") == "query"}
    observed = _observed(inspector, found) if inspector else {}
    scheme = route.initkwargs.get("versioning_class", route.view.versioning_class)
    if scheme and issubclass(scheme, QueryParameterVersioning):
        observed.pop(scheme.version_param, None)
        found.setdefault(scheme.version_param, {"schema": _TEXT})
    is_open = bool(observed) or (
        route.is_safe
        and (
            options.allow_unknown
            or not inspector
            or bool(inspector.error)
            or (inspector.watched.query.whole and not found.keys() - {*operation.paging, _format()})
            or not (routes.is_standard(route) or inspection.is_annotated(route))
        )
    )
    if options.allow_unknown or not routes.is_standard(route):
        observed |= {
            name: {"schema": _TEXT} for name in options.query or () if name not in {*found, *observed}
        }
    hidden = HiddenFilters(options, inspector, operation.paging)
    found = {name: each for name, each in (found | observed).items() if not hidden.behind_name(name)}

    aliases = aliases_for(found)
    offered = _offered(found, aliases, options, operation.paging)
    by_alias = {}
    for name, each in found.items():
        style = each.get("style") or "form"
        joined = not each.get("explode", style == "form")
        raw = _without_hidden_choices(_raw(each), name, hidden)
        if inspector and name in offered:
            raw = _with_choices(raw, name, inspector, is_observed=name in observed)
        by_alias[aliases[name]] = Parameter(
            name,
            operation.document.shape(raw),
            required=bool(each.get("required")) and not each.get(PERHAPS),
            offered=name in offered,
            separator=_SEPARATORS.get(style) if joined else None,
            style=style,
            declared=name not in observed and not each.get(PERHAPS),
        )
    left_out = [alias for alias, each in by_alias.items() if not each.offered and each.name != _format()]
    if any(each.get(PERHAPS) for each in found.values()):
        description = "It may take the filters and paging of its list."
    else:
        description = _more_filters(left_out, by_alias) if left_out and options.query is None else ""
    return Parameters(by_alias, aliases, is_open, operation.paging, description, hidden)


def _observed(inspector: Inspector, described: Mapping[str, Any]) -> dict[str, Any]:
    """The names that the view looked up, less those that its schema describes or excludes."""
    excluded = set()
    with suppress(Exception):
        overrides = inspector.get_override_parameters()
        excluded = {each.name for each in overrides if isinstance(each, OpenApiParameter) and each.exclude}
    return {
        name: {"schema": _OBSERVED.get(kind, _TEXT)}
        for name, kind in inspector.watched.query.names.items()
        if isinstance(name, str) and name not in {*described, *excluded, _format()}
    }


def _offered(found: Mapping[str, Any], aliases: Mapping[str, str], options: Options, paging: Any) -> set[str]:
    sure = {name for name, each in found.items() if not each.get(PERHAPS)}
    always = {name for name in sure if name in paging or found[name].get("required")}
    if options.query is not None:
        return always | {name for name in found if {name, aliases[name]}.intersection(options.query)}
    rest = sure - always
    if len(sure) > conf.MAX_FILTERS:
        # One sentence on suffixes says more than each filter spelled out with them.
        rest = {name for name in rest if name.rpartition("__")[0] not in found}
    return always | set(sorted(rest, key=_rank)[: max(conf.MAX_FILTERS - len(always), 0)])


def _with_choices(
    raw: dict[str, Any], name: str, inspector: Inspector, *, is_observed: bool
) -> dict[str, Any]:
    """A text filter with the choices that its form field or its model field has."""
    values = raw.get("items", raw)
    if values.get("type") != "string" or values.keys() & {"enum", "format"}:
        return raw
    filterset = None if is_observed else getattr(inspector.view, "filterset_class", None)
    declared = getattr(filterset, "base_filters", {}).get(name)
    choices = getattr(declared, "extra", {}).get("choices")
    with suppress(Exception):
        if choices is None and getattr(declared, "lookup_expr", "exact") in ("exact", "iexact", "in"):
            choices = inspector.model._meta.get_field(getattr(declared, "field_name", name)).choices
    if not isinstance(choices, Iterable):
        return raw
    pairs: Iterable[tuple[Any, Any]] = flatten_choices(choices)
    labels = {str(value): label for value, label in pairs if value not in (None, "")}
    if not labels:
        return raw
    if declared is None or declared.method:
        # Code of the project's own may take other values too.
        values = {**values, "examples": list(labels)[:MAX_CHOICES]}
    else:
        values = {**values, "enum": list(labels)}
    lines = (f"* `{value}` - {label}" for value, label in labels.items())
    description = "\n".join((str(raw.get("description", "")), *lines))
    return {**({**raw, "items": values} if "items" in raw else values), "description": description}


def _without_hidden_choices(raw: dict[str, Any], name: str, hidden: HiddenFilters) -> dict[str, Any]:
    """An ordering's schema without the terms that order by a hidden field."""
    values = raw.get("items", raw)
    terms = [term for term in values.get("enum", ()) if hidden.behind_value(name, str(term))]
    if not terms:
        return raw
    values = {**values, "enum": [term for term in values["enum"] if term not in terms]}
    lines = str(raw.get("description", "")).splitlines()
    description = "\n".join(line for line in lines if not any(f"`{term}`" in line for term in terms))
    return {**({**raw, "items": values} if "items" in raw else values), "description": description}


def _more_filters(names: list[str], everything: Iterable[str]) -> str:
    """A short account of the filters that the schema leaves out."""
    known = set(everything)
    plain = [name for name in names if name.rpartition("__")[0] not in known]
    suffixes = sorted({"__" + name.rpartition("__")[2] for name in names if name not in plain})
    text = f"{len(names)} more filters are accepted."
    text += f" By name: {listing(plain, 80)}." if plain else ""
    return text + (f" Many filters also take a suffix: {listing(suffixes, 30)}." if suffixes else "")


def _format() -> str | None:
    return api_settings.URL_FORMAT_OVERRIDE


def _rank(name: str) -> tuple[bool, bool, int, int, str]:
    """Search and ordering come first, then plain fields before look-ups on them."""
    general = (api_settings.SEARCH_PARAM, api_settings.ORDERING_PARAM, "q", "id", "name", "status")
    return name not in general, "__" in name, name.count("_"), len(name), name


def public_name(name: str, others: Iterable[str]) -> str:
    public = name
    if name == "pk" and api_settings.SCHEMA_COERCE_PATH_PK:
        public = "id"
    elif name.endswith("_pk") and spectacular_settings.SCHEMA_COERCE_PATH_PK_SUFFIX:
        public = f"{name.removesuffix('_pk')}_id"
    return name if public in others else public


def _raw(parameter: Mapping[str, Any]) -> dict[str, Any]:
    notes = {key: parameter[key] for key in ("description", "deprecated") if parameter.get(key)}
    return {**parameter.get("schema", {}), **notes}


if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

_JSON = "application/json"
_NO_PARAMETERS = Parameters({}, {})
_FIELDS = {
    "type": "array",
    "items": {"type": "string"},
    "description": "Return only these fields (of each row), such as id or owner.name.",
}


@dataclass(frozen=True, kw_only=True)
class Input(Described):
    params: Parameters = _NO_PARAMETERS
    query: Parameters = _NO_PARAMETERS
    headers: Parameters = _NO_PARAMETERS
    body: Body | None = None
    schema: dict[str, Any] = field(default_factory=dict)
    has_parts: bool = True
    """False for a declared tool, whose input is its body."""

    def schema_without(self, pinned: frozenset[str]) -> dict[str, Any]:
        """The schema, less the path parameters that the URL pattern knows by these names."""
        free = {alias: each for alias, each in self.params.by_alias.items() if each.name not in pinned}
        if len(free) == len(self.params.by_alias):
            return self.schema
        return _joined({**self.schema["properties"], "params": replace(self.params, by_alias=free).schema()})


def read_input(route: Route, options: Options, inspector: Inspector | None) -> Input:
    """Never raises: what cannot be described takes anything, and the view is the judge."""
    build = _view_input if route.patterns else _declared_input
    nothing = inspection.Operation({}, Document(), ())
    if inspector is None:
        return build(route, options, None, nothing)
    try:
        return replace(build(route, options, inspector, inspector.operation()), error=inspector.error)
    except Exception as error:
        return replace(build(route, options, None, nothing), error=error)


def _declared_input(
    route: Route, options: Options, inspector: Inspector | None, operation: Operation
) -> Input:
    is_whole = inspector is not None and not inspector.error
    content = operation.openapi.get("requestBody", {}).get("content", {})
    nothing = {"type": "object", "properties": {}, "additionalProperties": not is_whole}
    shape = operation.document.shape(next((each["schema"] for each in content.values()), nothing))
    body = Body(shape, (_JSON,), _JSON, certain=True, closed=is_whole and not options.allow_unknown)
    schema = {"properties": {}, **(body.schema() or {}), "type": "object"}
    schema.pop("description", None)
    return Input(body=body, schema=schema, has_parts=False)


def _view_input(route: Route, options: Options, inspector: Inspector | None, operation: Operation) -> Input:
    described = operation.openapi.get("parameters", ())
    params = path_parameters(route, described, operation.document)
    query = query_parameters(route, options, inspector, operation)
    headers = header_parameters(options, described, operation.document)
    body = body_of(route, options, inspector, operation)
    only_reads = route.is_safe if options.read_only_hint is None else options.read_only_hint
    parts = {
        "params": params.schema(),
        "query": query.schema(),
        "headers": headers.schema(),
        "body": body and body.schema(),
        "fields": _FIELDS if only_reads else None,
    }
    return Input(params=params, query=query, headers=headers, body=body, schema=_joined(parts))


def _joined(parts: dict[str, Any]) -> dict[str, Any]:
    properties = {name: part for name, part in parts.items() if part}
    schema: dict[str, Any] = {"type": "object", "properties": properties, "additionalProperties": False}
    if required := [name for name, part in properties.items() if name != "fields" and _is_required(part)]:
        schema["required"] = required
    return schema


def _is_required(part: dict[str, Any]) -> bool:
    if "anyOf" in part:
        return all(map(_is_required, part["anyOf"]))
    return bool(part.get("required")) or part.get("type") in ("array", "string")


if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation

_NOTHING = {"type": "null"}


@dataclass(frozen=True, kw_only=True)
class Output(Described):
    schema: dict[str, Any] | None = None


def read_output(inspector: Inspector | None) -> Output:
    # A client may reject a result that misses the schema, so a guess or a part is worse than none.
    if inspector is None or not inspector.needs_serializer:
        return Output()
    try:
        schema = _schema(inspector, inspector.operation())
    except Exception as error:
        return Output(error=error)
    return Output(error=inspector.error) if inspector.error else Output(schema=schema)


def _schema(inspector: Inspector, operation: Operation) -> dict[str, Any] | None:
    bodies = []
    for status, response in operation.openapi.get("responses", {}).items():
        if str(status).startswith("2"):
            content = response.get("content") or {}
            found = [each.get("schema") for media_type, each in content.items() if "json" in media_type]
            if content and not (found and found[0]):
                return None
            bodies.append(found[0] if found else _NOTHING)
    if all(body is _NOTHING for body in bodies):
        return None
    shape = operation.document.shape(*bodies)
    spellings = shapes.rendered_names(inspector.view, [*field_names(shape)] or ["name"])
    if shape.is_file or (spellings is None and inspector.guessed):
        return None
    # A serializer that reads the query may leave out any field.
    varies = bool(inspector.watched.query.names)
    return Renderer(output=True, strict=False, partial=varies, spellings=spellings or {}).render(shape)
