"""Assistants by name, for templates and for processes that serve no requests."""

from typing import TYPE_CHECKING

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLResolver, get_resolver, get_urlconf, reverse

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant

APP_NAME = "kizuna_assistant"


def base_url(name: str) -> str:
    """Where the assistant's routes are included, with a slash at the end."""
    _, namespaces = _locate(name)
    return reverse(":".join([*namespaces, "conversations"])).removesuffix("conversations/")


def find(name: str) -> "Assistant":
    return _locate(name)[0]


def _locate(name: str) -> tuple["Assistant", tuple[str, ...]]:
    found = _included(get_resolver(get_urlconf()), ())
    if name not in found:
        known = ", ".join(sorted(found)) or "none"
        raise ImproperlyConfigured(
            f"No assistant named “{name}” is in the URLconf (found: {known}). "
            "Add path('assistant/', your_assistant.urls) to urlpatterns."
        )
    return found[name]


def _included(resolver: URLResolver, path: tuple[str, ...]) -> dict[str, tuple["Assistant", tuple[str, ...]]]:
    found = {}
    for child in reversed(resolver.url_patterns):
        if isinstance(child, URLResolver):
            namespaces = (*path, child.namespace) if child.namespace else path
            if child.app_name == APP_NAME:
                assistant = child.url_patterns[0].callback.initkwargs["assistant"]  # type: ignore[union-attr]
                found[assistant.name] = (assistant, namespaces)
            else:
                found.update(_included(child, namespaces))
    return found
