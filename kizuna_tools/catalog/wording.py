"""A title and a description for a tool whose declaration gives none."""

import inspect
from typing import Any

from django.utils.text import capfirst
from django.utils.translation import gettext as _
from drf_spectacular.settings import spectacular_settings

from kizuna_tools.catalog import actions
from kizuna_tools.catalog.names import snake_case
from kizuna_tools.targets.routes import Route

_PARAGRAPH = "\n\n"
_DESCRIPTIONS = {
    "list": "List {many}.",
    "retrieve": "Get one {one}.",
    "create": "Create one {one}.",
    "update": "Replace one {one}. Send every required field.",
    "partial_update": "Change one {one}. Send only the fields that change.",
    "destroy": "Delete one {one}.",
}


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
    if bulk := actions.bulk_action(route):
        titles = {
            "create": _("Create several %(many)s"),
            "update": _("Replace several %(many)s"),
            "partial_update": _("Update several %(many)s"),
            "destroy": _("Delete several %(many)s"),
        }
        return titles[bulk] % _nouns(group, route)
    return capfirst(_words(stem if stem and last == route.method.lower() else last))


def description_for(title: str, group: str, route: Route, action: str | None) -> str:
    """Read by a model, so not translated."""
    view, nouns = route.view, _nouns(group, route)
    if own := _action_docstring(route, action):
        return own
    about = _docstring(view)
    if about and not route.actions and not action:
        return about
    if action:
        does = _DESCRIPTIONS[action].format(**nouns)
    else:
        does = (
            f"{title} ({nouns['many']})." if route.actions and not actions.bulk_action(route) else f"{title}."
        )
    # A viewset's docstring is about all of its actions, so it only adds to what this one does.
    return f"{does} {about.partition(_PARAGRAPH)[0]}".strip() if route.actions else f"{does} {about}".strip()


def _action_docstring(route: Route, action: str | None) -> str:
    """A base class documents a standard action for every view under it, so that says nothing of this one."""
    if action is None:
        found = (actions.function_of(base, route.action) for base in route.view.__mro__)
        return next(filter(None, map(_docstring, filter(None, found))), "")
    function = vars(route.view).get(route.action)
    inherited = [getattr(base, route.action, None) for base in route.view.__mro__[1:]]
    # A decorator on the class puts a wrapped copy of the base's method there.
    is_own = function and inspect.unwrap(function) not in map(inspect.unwrap, filter(None, inherited))
    return _docstring(function) if is_own else ""


def _docstring(subject: Any) -> str:
    # The setting is new in drf-spectacular 0.30.
    text = "" if getattr(spectacular_settings, "DISABLE_DOCSTRING_DESCRIPTIONS", False) else subject.__doc__
    return inspect.cleandoc(text or "")


def _nouns(group: str, route: Route) -> dict[str, Any]:
    def setting(name: str) -> Any:
        return route.initkwargs.get(name, getattr(route.view, name, None))

    meta = getattr(setting("serializer_class"), "Meta", None)
    if model := getattr(setting("queryset"), "model", None) or getattr(meta, "model", None):
        return {"one": model._meta.verbose_name, "many": model._meta.verbose_name_plural}
    return dict.fromkeys(("one", "many"), _words(group))


def _words(name: str) -> str:
    return snake_case(name).removesuffix("_view_set").removesuffix("_view").replace("_", " ")
