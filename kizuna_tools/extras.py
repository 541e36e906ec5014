from importlib.util import find_spec

from django.core.exceptions import ImproperlyConfigured


class MissingExtra(ImproperlyConfigured, ImportError):
    """An optional part of the package is used without what it depends on."""


def require(module: str, *, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(
            f"This part of kizuna_tools needs {module}. Install the “{extra}” extra: kizuna-tools[{extra}]."
        )
