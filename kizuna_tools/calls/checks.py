"""The system checks, and those among them about settings and toolsets. `docs/checks.md` lists them."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core import checks
from django.utils.module_loading import import_string

from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.checks import options, routes, schemas
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.registry import Catalog, get_catalog
from kizuna_tools.conf import Settings, conf

_KEYS = {name: member for name, member in vars(Settings).items() if isinstance(member, property)}


def check_project() -> list[checks.CheckMessage]:
    faults = list(_settings())
    if faults or not getattr(settings, "ROOT_URLCONF", None):
        return faults
    catalog = get_catalog()
    return [
        *routes.check_routes(catalog),
        *options.check_options(catalog),
        *_toolsets(catalog),
        *schemas.check_bodies(catalog),
    ]


def check_deployment() -> list[checks.CheckMessage]:
    """Run the checks that build every schema, which would slow down each management command."""
    if any(_settings()) or not getattr(settings, "ROOT_URLCONF", None):
        return []
    return list(schemas.check_schemas(get_catalog()))


def _settings() -> Iterator[checks.CheckMessage]:
    given = getattr(settings, "KIZUNA_TOOLS", {})
    if not isinstance(given, Mapping):
        yield checks.Error(
            "KIZUNA_TOOLS is not a dict.", hint="Make it one, or remove it.", id="kizuna_tools.E002"
        )
        return
    for key, value in given.items():
        if key not in _KEYS:
            yield checks.Error(
                f"KIZUNA_TOOLS has no setting “{key}”.",
                hint=did_you_mean(str(key), _KEYS).strip() or f"The settings are: {listing(_KEYS, 100)}.",
                id="kizuna_tools.E001",
            )
        elif wanted := _wanted(key, value):
            # The value stays out of the message, since ENV and COMPONENTS hold secrets.
            yield checks.Error(
                f"KIZUNA_TOOLS[“{key}”] has a value that cannot be used.",
                hint=f"It must be {wanted}.",
                id="kizuna_tools.E002",
            )


def _wanted(key: str, value: Any) -> str | None:
    """What a setting should have been, going by its property's return type. None if it is right."""
    kind = _KEYS[key].fget.__annotations__["return"]
    name = str(kind)
    if value is None and name.endswith("| None"):
        return None
    if key == "API_TOOLSET":
        fits = _is_strings(value) or isinstance(_imported(value), Toolset)
        return None if fits else "a Toolset, the dotted path of one, or a list of groups and keys"
    if key.endswith("_CLASSES"):
        fits = isinstance(value, list | tuple) and all(callable(_imported(each)) for each in value)
        return None if fits else f"a list of the dotted paths of {key.lower().replace('_', ' ')}"
    if "Callable" in name:
        return None if callable(_imported(value)) else "the dotted path of a function"
    if "timedelta" in name:
        fits = type(value) in (int, float, timedelta) and getattr(conf, key) > timedelta()
        return None if fits else "a positive timedelta or number of seconds"
    if "Sequence" in name:
        return None if _is_strings(value) else "a list of strings"
    if "Mapping" in name:
        return None if isinstance(value, Mapping) else "a dict"
    if kind is int:
        # Text is fine, as from an environment variable, since the property converts it.
        return None if str(value).isdecimal() and int(value) > 0 else "a positive whole number"
    if kind is bool:
        return None if value in (True, False) else "True or False"
    return "a string" if kind is str and isinstance(value, list | tuple | dict | None) else None


def _is_strings(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(each, str) for each in value)


def _imported(value: Any) -> Any:
    try:
        return import_string(value) if isinstance(value, str) else value
    except ImportError:
        return None


def _toolsets(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    known = {"*", *(label for tool in catalog.tools for label in (tool.group, tool.key, tool.name))}
    selectors: Iterable[str] = [each for toolset in list(Toolset.instances) for each in toolset.selectors]
    listed = conf.API_TOOLSET if _is_strings(conf.API_TOOLSET) else ()
    for selector in sorted({*selectors, *listed} - known):
        groups = listing(sorted({tool.group for tool in catalog.tools})) or "none"
        yield checks.Warning(
            f"A toolset selects “{selector}”, which is no tool's group, key or name.",
            hint=did_you_mean(selector, known).strip() or f"The groups are: {groups}.",
            id="kizuna_tools.W001",
        )
