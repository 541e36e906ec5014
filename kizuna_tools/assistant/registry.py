"""Find an assistant's routes by its name."""

from collections.abc import Iterator

from django.core.exceptions import ImproperlyConfigured
from django.urls import URLResolver, get_resolver, get_urlconf, reverse

APP_NAME = "kizuna_assistant"


def base_url(name: str) -> str:
    """Where the assistant's routes are included, with a slash at the end."""
    found = dict(_included(get_resolver(get_urlconf()), ""))
    if name not in found:
        known = ", ".join(sorted(found)) or "none"
        raise ImproperlyConfigured(
            f"No assistant named “{name}” is in the URLconf (found: {known}). "
            "Add path('assistant/', your_assistant.urls) to urlpatterns."
        )
    return reverse(f"{found[name]}:conversations").removesuffix("conversations/")


def _included(resolver: URLResolver, prefix: str) -> Iterator[tuple[str, str]]:
    """Each assistant's name, which is its namespace, and the namespaces that lead to it."""
    for namespace, (_, child) in resolver.namespace_dict.items():
        if child.app_name == APP_NAME:
            yield namespace, prefix + namespace
        else:
            yield from _included(child, f"{prefix}{namespace}:")
