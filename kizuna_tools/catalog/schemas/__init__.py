"""From a view, through drf-spectacular, to JSON Schemas that stand alone."""

from typing import TYPE_CHECKING

from kizuna_tools.extras import lazy_module

# The inspector extends drf-spectacular's generator, which is slow to import.
if TYPE_CHECKING:
    from kizuna_tools.catalog.schemas import inspector as inspection
else:
    inspection = lazy_module("kizuna_tools.catalog.schemas.inspector")

__all__ = ["inspection"]
