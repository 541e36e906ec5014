"""Describe a tool's path parameters, filters and headers, and say which headers a model may never set."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.http import HttpRequest
from django.http.request import HttpHeaders
from django.utils.choices import flatten_choices
from drf_spectacular.settings import spectacular_settings
from drf_spectacular.utils import OpenApiParameter
from rest_framework.settings import api_settings
from rest_framework.versioning import QueryParameterVersioning

from kizuna_tools.catalog import routes
from kizuna_tools.catalog.declarations import Options
from kizuna_tools.catalog.hidden import HiddenFilters
from kizuna_tools.catalog.names import aliases_for, listing
from kizuna_tools.catalog.routes import default_version
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.rendering import MAX_CHOICES, Renderer
from kizuna_tools.catalog.schemas.shapes import PERHAPS, Document, Shape
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Route, credential_keys
from kizuna_tools.dispatch.watching import WatchedDict

if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas.inspector import Inspector, Operation
_TEXT = {"type": "string"}

_SEPARATORS = {"form": ",", "spaceDelimited": " ", "pipeDelimited": "|"}
_SAYS_ONLY_ID = re.compile(r"A (unique (integer )?value|UUID string) identifying this .*")
_OBSERVED: dict[type | None, dict[str, Any]] = {
    list: {"type": "array", "items": _TEXT},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
}

_TOKEN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
_CREDENTIALS = re.compile(
    r"HTTP_(X_)?(.*AUTHORIZATION|API_?KEY|AUTH_.*|ACCESS_TOKEN|REMOTE_USER|DPOP|SSL_.*)"
)
_ROUTING = re.compile(
    r"HTTP_(X_)?(HOST|ORIGIN|REFERER|VIA|FORWARDED.*|REAL_IP|(TRUE_|CLUSTER_)?CLIENT_IP|CF_CONNECTING_IP"
    r"|ORIGINAL_.*|REWRITE_URL|SCRIPT_NAME|SCHEME|(HTTP_)?METHOD(_OVERRIDE)?)"
)
_TRANSPORT = re.compile(
    r"HTTP_(CONTENT_(TYPE|LENGTH|ENCODING|DISPOSITION)|TRANSFER_ENCODING|ACCEPT_ENCODING|CONNECTION|UPGRADE"
    r"|SEC_.*|KIZUNA_.*)"
)


@dataclass(frozen=True)
class Parameter:
    """One path parameter, filter or header."""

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
    """The parameters of one part of the input, by the aliases that a model uses."""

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
        """List the offered aliases, starting with those most likely to make a result smaller."""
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
    """Describe the URL pattern's parameters. drf-spectacular only adds their types."""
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


def query_parameters(
    route: Route, options: Options, inspector: Inspector | None, operation: Operation
) -> Parameters:
    """Describe the filters that a view declares or was seen to read, less those on hidden fields."""
    described = operation.openapi.get("parameters", ())
    found = {each["name"]: each for each in described if each.get("in") == "query"}
    observed = _observed(inspector, found) if inspector else {}
    scheme = routes.view_setting(route, "versioning_class")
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
    declarations = (inspector.view, inspector.serializer, inspector.model) if inspector else ()
    hidden = HiddenFilters(options, operation.paging, *declarations)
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


def header_parameters(options: Options, described: Iterable[Any], document: Document) -> Parameters:
    """Describe the headers that the model may set."""
    raws = {each["name"].lower(): each for each in described if each.get("in") == "header"}
    names = {name.lower(): name for name in (*(["If-Match"] if "if-match" in raws else []), *options.headers)}
    by_alias = {}
    for lower, name in names.items():
        if not why_forbidden(name):
            raw = raws.get(lower, {"schema": _TEXT})
            by_alias[name] = Parameter(name, document.shape(_raw(raw)), bool(raw.get("required")))
    return Parameters(by_alias, {name.lower(): name for name in by_alias})


def why_forbidden(name: str) -> str | None:
    """Say why a model may never set a header, or return None if it may."""
    key = HttpHeaders.to_wsgi_name(name)
    if not _TOKEN.fullmatch(name):
        return "it is not a header's name"
    if key in credential_keys() or _CREDENTIALS.fullmatch(key):
        return "it carries credentials"
    if _ROUTING.fullmatch(key) or key == (settings.SECURE_PROXY_SSL_HEADER or ("",))[0]:
        return "it says where a request comes from or goes to"
    if _TRANSPORT.fullmatch(key):
        return "the library sets it"
    return "it names the tenant" if key in _read_by_tenant() else None


def public_name(name: str, others: Iterable[str]) -> str:
    """Return a path parameter's name as drf-spectacular gives it, such as `id` for `pk`."""
    public = name
    if name == "pk" and api_settings.SCHEMA_COERCE_PATH_PK:
        public = "id"
    elif name.endswith("_pk") and spectacular_settings.SCHEMA_COERCE_PATH_PK_SUFFIX:
        public = f"{name.removesuffix('_pk')}_id"
    return name if public in others else public


def _observed(inspector: Inspector, described: Mapping[str, Any]) -> dict[str, Any]:
    """Describe the names that the view looked up, less those that its schema describes or excludes."""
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
    """Choose the filters that the schema lists, up to `MAX_FILTERS`."""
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
    """Add to a text filter's schema the choices of its form field or its model field."""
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
    """Take the terms that order by a hidden field out of an ordering's schema."""
    values = raw.get("items", raw)
    terms = [term for term in values.get("enum", ()) if hidden.behind_value(name, str(term))]
    if not terms:
        return raw
    values = {**values, "enum": [term for term in values["enum"] if term not in terms]}
    lines = str(raw.get("description", "")).splitlines()
    description = "\n".join(line for line in lines if not any(f"`{term}`" in line for term in terms))
    return {**({**raw, "items": values} if "items" in raw else values), "description": description}


def _more_filters(names: list[str], everything: Iterable[str]) -> str:
    """Describe briefly the filters that the schema leaves out."""
    known = set(everything)
    plain = [name for name in names if name.rpartition("__")[0] not in known]
    suffixes = sorted({"__" + name.rpartition("__")[2] for name in names if name not in plain})
    text = f"{len(names)} more filters are accepted."
    text += f" By name: {listing(plain, 80)}." if plain else ""
    return text + (f" Many filters also take a suffix: {listing(suffixes, 30)}." if suffixes else "")


def _format() -> str | None:
    return api_settings.URL_FORMAT_OVERRIDE


def _rank(name: str) -> tuple[bool, bool, int, int, str]:
    """Sort search and ordering first, then plain fields, then look-ups on them."""
    general = (api_settings.SEARCH_PARAM, api_settings.ORDERING_PARAM, "q", "id", "name", "status")
    return name not in general, "__" in name, name.count("_"), len(name), name


def _raw(parameter: Mapping[str, Any]) -> dict[str, Any]:
    notes = {key: parameter[key] for key in ("description", "deprecated") if parameter.get(key)}
    return {**parameter.get("schema", {}), **notes}


def _read_by_tenant() -> set[str]:
    """Find the `META` keys that the `TENANT` function looks up. A call checks those of middleware."""
    if conf.TENANT is None:
        return set()
    request, meta, headers = HttpRequest(), WatchedDict(), WatchedDict()
    vars(request).update(META=meta, headers=headers)
    with suppress(Exception):
        conf.TENANT(request)
    return {*meta.lookups.names, *map(HttpHeaders.to_wsgi_name, headers.lookups.names)}
