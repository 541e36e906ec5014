"""Does each declaration reach the routes that it means, and only one each?"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.apps import apps
from django.core import checks

from kizuna_tools.catalog.declarations import MARK, Exposure, Mark
from kizuna_tools.catalog.discovery import Candidate, mark_of
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.registry import Catalog
from kizuna_tools.catalog.routing import template_of
from kizuna_tools.catalog.tools import Tool


def check_routes(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    routed: dict[type, set[str]] = defaultdict(set)
    for route in catalog.routes:
        routed[route.view].add(route.action)
    yield from _clashes(catalog)
    yield from _actions(catalog, routed)
    yield from _choices(catalog)
    yield from _unrouted(catalog, routed)
    yield from _unreachable(catalog)


def _clashes(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    for name, tools in catalog.clashes.items():
        if (
            len({(tool.route.view, tool.route.action) for tool in tools}) == 1
            and len({t.path for t in tools}) > 1
        ):
            hint = (
                "The view is routed more than once. Choose with route=, which takes a URL name, a namespace "
                'or the start of a path. To offer each, expose it again: expose(group="v2", route="/v2/").'
            )
        else:
            hint = "Give each its own key= or group=, or remove the repeated declaration."
        yield checks.Error(
            f"Several tools would be named “{name}”, so none is offered: {listing(map(_place, tools), 6)}.",
            hint=hint,
            id="kizuna_tools.E010",
        )


def _actions(catalog: Catalog, routed: dict[type, set[str]]) -> Iterator[checks.CheckMessage]:
    for exposure in catalog.entries:
        if isinstance(exposure, Exposure) and (actions := routed.get(exposure.view)):
            for action in sorted(exposure.actions.keys() - actions):
                known = f"Its actions are: {listing(sorted(actions))}."
                yield checks.Error(
                    f"expose() names “{action}”, which is not a routed action of this view.",
                    hint=f"{did_you_mean(action, actions)} {known}".strip(),
                    obj=_dotted(exposure.view),
                    id="kizuna_tools.E011",
                )


def _choices(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    found: dict[tuple[Any, ...], list[Candidate]] = defaultdict(list)
    for each in catalog.candidates:
        if each.options.route:
            # An action's own choice must match that action. A whole view's may match only some of them.
            own = each.route.action if any("route" in layer for layer in each.layers[1:]) else None
            found[each.route.view, own, each.options.route].append(each)
    for (view, _, choice), candidates in found.items():
        if not any(each.is_chosen for each in candidates):
            places = dict.fromkeys(each.route.name or template_of(each.route) for each in candidates)
            yield checks.Error(
                f"route=“{choice}” matches none of this view's routes.",
                hint=f"Its routes are: {listing(places)}.",
                obj=_dotted(view),
                id="kizuna_tools.E012",
            )


def _unrouted(catalog: Catalog, routed: dict[type, set[str]]) -> Iterator[checks.CheckMessage]:
    reached = {
        mark.function
        for each in catalog.candidates
        for base in each.route.view.__mro__
        if (mark := mark_of(base, each.route.action))
    }
    modules = {catalog.resolver.urlconf_name, *(view.__module__ for view in routed)}
    for entry in catalog.entries:
        subject: Any
        if isinstance(entry, Exposure) and entry.view not in routed:
            subject = entry.view
        elif (
            isinstance(entry, Mark)
            and entry.function not in reached
            and getattr(entry.function, MARK) is entry
        ):
            subject = entry.function
        else:
            continue
        # Views that belong to no app, such as those of a test module, have a URLconf of their own.
        if subject.__module__ in modules or apps.get_containing_app_config(subject.__module__):
            yield checks.Warning(
                "This is declared as a tool, but no URL in ROOT_URLCONF leads to it.",
                hint=(
                    "It is offered only where it is routed. A viewset's extra method also needs @action, "
                    "expose() does not pass to subclasses, and a decorator around the view must use "
                    "functools.wraps. Ignore this if middleware chooses another URLconf that routes it."
                ),
                obj=_dotted(subject),
                id="kizuna_tools.W010",
            )


def _unreachable(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    for tool in catalog.tools:
        if not tool.route.is_reversible:
            yield checks.Warning(
                f"The URL pattern of {tool.path} cannot be reversed, so every call would be a 404.",
                hint="Write the pattern so that reverse() can fill it in, with no “|” outside a group.",
                obj=tool.key,
                id="kizuna_tools.W011",
            )


def _place(tool: Tool) -> str:
    return f"{tool.key} ({f'{tool.route.method} {tool.path}' if tool.path else 'declared'})"


def _dotted(subject: Any) -> str:
    name = subject.__name__ if isinstance(subject, type) else subject.__qualname__
    return f"{subject.__module__}.{name}"
