"""A hook for drf-spectacular, so that /api/docs/ says of each operation what its tool says to a model."""

from typing import Any

from kizuna_tools import Toolset


def describe_as_tools(result: dict[str, Any], **kwargs: Any) -> dict[str, Any]:
    """Give each operation that `mark_tools` has marked its tool's title and description."""
    tools = {tool.key: tool for tool in Toolset("*").tools}
    for item in result["paths"].values():
        for operation in item.values():
            if mark := operation.get("x-kizuna-tool"):
                operation |= {
                    "summary": tools[mark["key"]].title,
                    "description": tools[mark["key"]].description,
                }
    return result
