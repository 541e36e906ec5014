"""The project's own services, as `KIZUNA_TOOLS["COMPONENTS"]` lists them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Self

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.utils.crypto import salted_hmac

from kizuna_tools.conf import conf
from kizuna_tools.targets.identity import MIN_KEY_CHARS
from kizuna_tools.targets.remote import is_base_url


@dataclass(frozen=True)
class Component:
    name: str
    url: str
    key: str = field(repr=False)
    """Signs this service's identity tokens, and no other's."""

    @classmethod
    def named(cls, name: str) -> Self:
        if name not in conf.COMPONENTS:
            near = "".join(
                f" Did you mean “{match}”?" for match in get_close_matches(name, conf.COMPONENTS, 1)
            )
            raise ImproperlyConfigured(f'KIZUNA_TOOLS["COMPONENTS"] has no component “{name}”.{near}')
        entry = conf.COMPONENTS[name]
        given = entry if isinstance(entry, Mapping) else {"URL": entry}
        options = {str(option).upper(): value for option, value in given.items()}
        url, key = str(options.pop("URL", "")), options.pop("KEY", _derived_key(name))
        if options:
            raise ImproperlyConfigured(f"The component “{name}” takes URL and KEY, not {', '.join(options)}.")
        if not is_base_url(url):
            raise ImproperlyConfigured(
                f"The component “{name}” needs an http or https URL with no credentials, query or fragment."
            )
        if not isinstance(key, str) or len(key) < MIN_KEY_CHARS or key == settings.SECRET_KEY:
            raise ImproperlyConfigured(
                f"The KEY of the component “{name}” has to be a string of at least {MIN_KEY_CHARS} "
                "characters, and cannot be SECRET_KEY."
            )
        return cls(name, url.rstrip("/"), key)


def _derived_key(name: str) -> str:
    """One way from SECRET_KEY, so a service that holds it learns nothing of that or of another's key."""
    return salted_hmac("kizuna_tools.component", name, algorithm="sha256").hexdigest()
