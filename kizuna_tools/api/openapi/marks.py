"""Say which of a document's operations are tools."""

import posixpath
import re
from typing import Any

from drf_spectacular.settings import spectacular_settings

from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.routing import default_version
from kizuna_tools.catalog.tools import Tool

TOOL = "x-kizuna-tool"


def mark_tools(result: dict[str, Any], generator: Any, **kwargs: Any) -> dict[str, Any]:
    """For `POSTPROCESSING_HOOKS`: give each operation that is a tool an `x-kizuna-tool`."""
    items = {_outline(path): item for path, item in result.get("paths", {}).items()}
    trimmed = _trimmed_prefix(generator)
    for tool in get_catalog().tools:
        if tool.path is None:
            continue
        path = re.sub(trimmed, "", _versioned(tool, tool.path, generator), flags=re.IGNORECASE)
        item = items.get(_outline(spectacular_settings.SCHEMA_PATH_PREFIX_INSERT + path), {})
        if operation := item.get(tool.route.method.lower()):
            operation.setdefault(TOOL, {"key": tool.key, "name": tool.name})
    return result


def _outline(path: str) -> str:
    """Without the parameters' names, which several settings change."""
    return re.sub(r"\{[^}]*\}", "{}", path).removeprefix("/")


def _versioned(tool: Tool, path: str, generator: Any) -> str:
    name, default = default_version(tool.route) or (None, None)
    return path.replace(f"{{{name}}}", str(generator.api_version or default)) if name else path


def _trimmed_prefix(generator: Any) -> str:
    if not spectacular_settings.SCHEMA_PATH_PREFIX_TRIM:
        return "^"
    if (prefix := spectacular_settings.SCHEMA_PATH_PREFIX) is not None:
        return f"^{prefix.removeprefix('^')}"
    if len({callback.cls for *_, callback in generator.endpoints}) < 2:
        return "^/"
    return f"^{re.escape(posixpath.commonpath([path for path, *_ in generator.endpoints]))}"
