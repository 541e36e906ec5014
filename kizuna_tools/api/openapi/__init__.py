"""What drf-spectacular says about the library's views, and about the project's views that are tools."""

from kizuna_tools.api.openapi.marks import mark_tools

__all__ = ["mark_tools"]
