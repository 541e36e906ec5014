"""What the model is told before the first message: the system text and the tools."""

import hashlib
import json
from typing import TYPE_CHECKING, Any

from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.assistant.history import text_block
from kizuna_tools.assistant.models import Conversation, ToolList
from kizuna_tools.calls.toolset import BoundToolset

if TYPE_CHECKING:
    from kizuna_tools.assistant.assistant import Assistant

_SEARCH_TOOL = {"type": "tool_search_tool_bm25_20251119", "name": "tool_search_tool_bm25"}
_SEARCH_HINT = (
    "Your tools are loaded on demand. Search for one before you conclude that it is missing. They cover: {}."
)
_MAX_GROUPS_NAMED = 200


def fix(assistant: "Assistant", tools: BoundToolset) -> dict[str, Any]:
    """The fields that hold a conversation's briefing for good. Permission is checked when a call runs."""
    texts = [assistant.get_system(tools.request), str(tools.instructions)]
    definitions: list[dict[str, Any]] = [
        {"name": tool.name, "description": str(tool.description), "input_schema": tool.input_schema}
        for tool in sorted(tools.definitions, key=lambda tool: tool.name)
    ]
    if assistant.search_above is not None and len(definitions) > assistant.search_above:
        definitions = [_SEARCH_TOOL, *({**definition, "defer_loading": True} for definition in definitions)]
        groups = sorted({tool.group for tool in tools.offered})
        texts.append(_SEARCH_HINT.format(", ".join(groups[:_MAX_GROUPS_NAMED])))
    return {"system": [text_block(text) for text in texts if text.strip()], "tool_list": _shared(definitions)}


def added_to(parameters: dict[str, Any], conversation: Conversation) -> dict[str, Any]:
    """Cache marks end the tools, which people share, then the system text, and then the history."""
    request = {"cache_control": {"type": "ephemeral"}, **parameters}
    mark = {"cache_control": caching} if (caching := request.pop("cache_control")) else {}
    tools = conversation.tool_list.tools if conversation.tool_list else []
    for name, parts in (("tools", tools), ("system", conversation.system)):
        if parts:
            request[name] = parts if parts[-1].get("defer_loading") else [*parts[:-1], parts[-1] | mark]
    return request | mark


def _shared(definitions: list[dict[str, Any]]) -> ToolList:
    text = json.dumps(definitions, cls=JSONEncoder)
    tool_list = ToolList(hashlib.sha256(text.encode()).hexdigest(), json.loads(text))
    ToolList.objects.bulk_create([tool_list], ignore_conflicts=True)
    return tool_list
