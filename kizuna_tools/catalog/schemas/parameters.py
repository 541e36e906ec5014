"""The path and query parts of a tool's input."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from drf_spectacular.settings import spectacular_settings
from rest_framework.settings import api_settings
from rest_framework.versioning import QueryParameterVersioning

from kizuna_tools.catalog import undeclared
from kizuna_tools.catalog.names import aliases_for, listing
from kizuna_tools.catalog.options import Options
from kizuna_tools.catalog.schemas.rendering import Renderer
from kizuna_tools.catalog.schemas.shapes import ANYTHING, Document, Shape
from kizuna_tools.catalog.schemas.standins import default_version
from kizuna_tools.conf import conf
from kizuna_tools.targets.routes import Route

_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_TEXT = {"type": "string"}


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


@dataclass(frozen=True)
class Parameters:
    by_alias: Mapping[str, Parameter]
    aliases: Mapping[str, str]
    """The alias for each other name that a parameter goes by."""
    is_open: bool = False
    paging: tuple[str, ...] = ()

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
        return schema


def path_parameters(route: Route, described: Iterable[Any], document: Document) -> Parameters:
    """The URL pattern says which there are. drf-spectacular only adds their types."""
    raws = {each["name"]: _raw(each) for each in described if each.get("in") == "path"}
    version, default = default_version(route) or (None, None)
    found = {}
    for name, required in route.parameters.items():
        public = _public_name(name, route.parameters)
        raw = raws.get(public) or raws.get(name) or _TEXT
        if name == version and default:
            shape = document.shape({**raw, "default": default})
            found[public] = Parameter(name, shape, default=str(default))
        else:
            found[public] = Parameter(name, document.shape(raw), required)
    aliases = aliases_for(found)
    by_alias = {aliases[public]: each for public, each in found.items()}
    return Parameters(by_alias, {each.name: alias for alias, each in by_alias.items()})


def query_parameters(
    route: Route, options: Options, described: Iterable[Any], document: Document, paging: tuple[str, ...]
) -> Parameters:
    found = {each["name"]: each for each in described if each.get("in") == "query"}
    # A handler that reads the query string as a whole, with none of it described, may take anything.
    unread = not found.keys() - {api_settings.URL_FORMAT_OVERRIDE, *paging}
    literal, reads_more = undeclared.query_reads(route)
    is_open = unread and reads_more
    scheme = route.initkwargs.get("versioning_class", route.view.versioning_class)
    if scheme and issubclass(scheme, QueryParameterVersioning):
        literal.append(scheme.version_param)
    for name in (*literal, *(options.query or () if options.allow_unknown or is_open else ())):
        found.setdefault(name, {"schema": ANYTHING})

    aliases = aliases_for(found)
    always = {*paging, *(name for name, each in found.items() if each.get("required"))}
    if options.query is None:
        offered = {
            *always,
            *sorted(found.keys() - always, key=_rank)[: max(conf.MAX_FILTERS - len(always), 0)],
        }
    else:
        offered = {*always, *(name for name in found if {name, aliases[name]}.intersection(options.query))}
    by_alias = {}
    for name, each in found.items():
        style = each.get("style") or "form"
        joined = not each.get("explode", style == "form")
        separator = _SEPARATORS.get(style) if joined else None
        shape = document.shape(_raw(each))
        by_alias[aliases[name]] = Parameter(
            name, shape, bool(each.get("required")), name in offered, separator, style
        )
    return Parameters(by_alias, aliases, is_open or (options.allow_unknown and route.is_safe), paging)


def more_filters(query: Parameters) -> str:
    """A short account of the filters that the schema leaves out."""
    names = [alias for alias, each in query.by_alias.items() if not each.offered]
    plain = [name for name in names if "__" not in name]
    lookups = sorted({"__" + name.rpartition("__")[2] for name in names if "__" in name})
    text = f"{len(names)} more filters are accepted."
    text += f" By name: {listing(plain, 80)}." if plain else ""
    return text + (f" Many filters also take a suffix: {listing(lookups, 30)}." if lookups else "")


def _rank(name: str) -> tuple[bool, bool, int, int, str]:
    """Search and ordering come first, then plain fields before look-ups on them."""
    general = (api_settings.SEARCH_PARAM, api_settings.ORDERING_PARAM, "q", "id", "name", "status")
    return name not in general, "__" in name, name.count("_"), len(name), name


def _public_name(name: str, others: Iterable[str]) -> str:
    public = name
    if name == "pk" and api_settings.SCHEMA_COERCE_PATH_PK:
        public = "id"
    elif name.endswith("_pk") and spectacular_settings.SCHEMA_COERCE_PATH_PK_SUFFIX:
        public = f"{name.removesuffix('_pk')}_id"
    return name if public in others else public


def _raw(parameter: Mapping[str, Any]) -> dict[str, Any]:
    notes = {key: parameter[key] for key in ("description", "deprecated") if parameter.get(key)}
    return {**parameter.get("schema", {}), **notes}
