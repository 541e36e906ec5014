"""A title and a description for a tool whose declaration gives none."""

from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _

from kizuna_tools.catalog.names import snake_case
from kizuna_tools.targets.routes import Route


def title_for(key: str, group: str, route: Route, action: str | None) -> str:
    stem, _dot, last = key.rpartition(".")
    if action and (last == route.action or not route.actions):
        titles = {
            "list": _("List %(many)s"),
            "retrieve": _("Get %(one)s"),
            "create": _("Create %(one)s"),
            "update": _("Replace %(one)s"),
            "partial_update": _("Update %(one)s"),
            "destroy": _("Delete %(one)s"),
        }
        return titles[action] % _nouns(group, route)
    return capfirst(_words(stem if stem and last == route.method.lower() else last))


def description_for(title: str, group: str, route: Route, action: str | None) -> str:
    """Read by a model, so not translated."""
    nouns = _nouns(group, route)
    descriptions = {
        "list": "List {many}.",
        "retrieve": "Get one {one}.",
        "create": "Create one {one}.",
        "update": "Replace one {one}. Send every required field.",
        "partial_update": "Change one {one}. Send only the fields that change.",
        "destroy": "Delete one {one}.",
    }
    if action:
        return descriptions[action].format(**nouns)
    return f"{title} ({nouns['many']})." if route.actions else f"{title}."


def _nouns(group: str, route: Route) -> dict[str, Any]:
    def setting(name: str) -> Any:
        return route.initkwargs.get(name, getattr(route.view, name, None))

    meta = getattr(setting("serializer_class"), "Meta", None)
    if model := getattr(setting("queryset"), "model", None) or getattr(meta, "model", None):
        return {"one": model._meta.verbose_name, "many": model._meta.verbose_name_plural}
    return dict.fromkeys(("one", "many"), _words(group))


def _words(name: str) -> str:
    return snake_case(name).removesuffix("_view_set").removesuffix("_view").replace("_", " ")
