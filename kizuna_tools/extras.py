"""Libraries that may not be installed, or that are too slow to import in a process that never uses them."""

import threading
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from django.core.exceptions import ImproperlyConfigured

importing = threading.RLock()
"""Held for a late import. Two threads that import pydantic at once could each see it half loaded."""


class MissingExtra(ImproperlyConfigured, ImportError):
    """An optional part of the package is used without what it depends on."""


def require(module: str, *, extra: str) -> None:
    if find_spec(module) is None:
        raise MissingExtra(
            f"This part of kizuna_tools needs {module}. Install the “{extra}” extra: kizuna-tools[{extra}]."
        )


def lazy_names(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """Return a package's `__getattr__`, which imports each name from its module in `kizuna_tools`."""

    def load(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(import_module(f"kizuna_tools.{homes[name]}"), name)

    return load


def lazy_module(name: str) -> Any:
    """Return a stand-in for a module, which imports it when one of its names is first read."""
    return _LazyModule(name)


class _LazyModule:
    """Django's `SimpleLazyObject` would do, but it takes several times as long to read each name."""

    def __init__(self, name: str) -> None:
        self.__name = name
        self.__module: ModuleType | None = None

    def __getattr__(self, name: str) -> Any:
        if self.__module is None:
            with importing:
                self.__module = import_module(self.__name)
        return getattr(self.__module, name)
