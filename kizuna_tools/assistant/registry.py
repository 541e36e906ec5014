"""Find an assistant's routes by its name."""

from collections.abc import Iterator, Mapping
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLResolver, get_resolver, get_urlconf, reverse

APP_NAME = "kizuna_assistant"


def base_url(name: str, kwargs: Mapping[str, Any] | None = None) -> str:
    """Where the assistant's routes are included, with a slash at the end.

    If that is under path parameters, their values are taken from `kwargs`, which may hold others too.
    """
    found = dict(_included(get_resolver(get_urlconf()), "", ""))
    if name not in found:
        known = ", ".join(sorted(found)) or "none"
        raise ImproperlyConfigured(
            f"No assistant named “{name}” is in the URLconf (found: {known}). "
            "Add path('assistant/', your_assistant.urls) to urlpatterns."
        )
    namespace, route = found[name]
    needed = {key: value for key, value in (kwargs or {}).items() if f"(?P<{key}>" in route}
    return reverse(f"{namespace}:conversations", kwargs=needed).removesuffix("conversations/")


def _included(resolver: URLResolver, prefix: str, route: str) -> Iterator[tuple[str, tuple[str, str]]]:
    """Each assistant's name, which is its namespace, with the namespaces and the pattern that lead to it."""
    for namespace, (pattern, child) in resolver.namespace_dict.items():
        if child.app_name == APP_NAME:
            yield namespace, (prefix + namespace, route + pattern)
        else:
            yield from _included(child, f"{prefix}{namespace}:", route + pattern)
