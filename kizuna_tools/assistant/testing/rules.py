"""The requests that the Messages API refuses. Legal keys are read from the SDK's own types."""

import hashlib
import json
import re
from collections.abc import Iterator
from typing import Any, get_args

from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming

Json = dict[str, Any]

_BLOCKS = {
    "document": types.DocumentBlockParam,
    "image": types.ImageBlockParam,
    "redacted_thinking": types.RedactedThinkingBlockParam,
    "server_tool_use": types.ServerToolUseBlockParam,
    "text": types.TextBlockParam,
    "thinking": types.ThinkingBlockParam,
    "tool_result": types.ToolResultBlockParam,
    "tool_search_tool_result": types.ToolSearchToolResultBlockParam,
    "tool_use": types.ToolUseBlockParam,
}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_CACHE_MARKS = 4


def faults(request: Json) -> Iterator[str]:
    """What is wrong with a request. Read only the first: the later checks rely on the earlier."""
    yield from _keys("request", request, MessageCreateParamsStreaming)
    for required in ("model", "max_tokens", "messages"):
        if not request.get(required):
            yield f"{required}: Field required"
    for block in (system := _blocks(request.get("system", []))):
        yield from _block("system", block)
    yield from _tools(tools := request.get("tools", []))
    yield from _messages(request)
    content = [block for message in request["messages"] for block in _blocks(message["content"])]
    if sum("cache_control" in part for part in (request, *system, *tools, *content)) > _MAX_CACHE_MARKS:
        yield f"A maximum of {_MAX_CACHE_MARKS} blocks with cache_control may be provided."


def signature(thinking: str, request: Json, history: list[Json]) -> str:
    """Binds a thinking block to the system text, tools and history that it was made with."""
    turns = [(turn["role"], _unmarked(turn["content"])) for turn in _turns(history)]
    if turns and turns[-1][0] == "assistant":  # a paused reply, which this block becomes a part of
        turns.pop()
    bound = [
        thinking,
        _unmarked(_blocks(request.get("system", []))),
        _unmarked(request.get("tools", [])),
        turns,
    ]
    return hashlib.sha256(json.dumps(bound).encode()).hexdigest()


def _tools(tools: list[Json]) -> Iterator[str]:
    for index, tool in enumerate(tools):
        at = f"tools.{index}"
        if tool.get("defer_loading") and tool.get("cache_control"):
            yield f"{at}: a deferred tool cannot have cache_control"
        if tool.get("type") not in (None, "custom"):
            continue
        yield from _keys(at, tool, types.ToolParam)
        if not _NAME.fullmatch(tool.get("name", "")) or tool["name"] == "wait":
            yield f"{at}.name: should match {_NAME.pattern} and not be reserved"
        schema = tool.get("input_schema", {})
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            yield f"{at}.input_schema: should be an object, without oneOf, anyOf or allOf at the top level"
        if not all(map(_PROPERTY.fullmatch, schema.get("properties", {}))):
            yield f"{at}.input_schema.properties: keys should match {_PROPERTY.pattern}"
    if len({tool["name"] for tool in tools}) != len(tools):
        yield "tools: Tool names must be unique."
    if tools and all(tool.get("defer_loading") for tool in tools):
        yield "tools: At least one tool must not be deferred."


def _messages(request: Json) -> Iterator[str]:
    for index, message in enumerate(request["messages"]):
        yield from _keys(f"messages.{index}", message, types.MessageParam)
        if not message.get("content"):
            yield f"messages.{index}: all messages must have non-empty content"
        for block in _blocks(message["content"]):
            yield from _block(f"messages.{index}", block)
    turns, asked = _turns(request["messages"]), list[str]()
    for index, turn in enumerate(turns):
        at, blocks = f"messages.{index}", turn["content"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(asked):
            yield f"{at}: each tool_use needs one tool_result in the next message: {asked} got {results}"
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield f"{at}: tool_result blocks must come before any other content"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if len(set(asked)) != len(asked):
            yield f"{at}: tool_use ids must be unique"
        for block in blocks:
            if block["type"] == "thinking" and block["signature"] != signature(
                block["thinking"], request, turns[:index]
            ):
                yield f"{at}: a thinking block, or what came before it, was modified"
    if asked:
        yield f"messages: tool_use ids were found without tool_result blocks after them: {asked}"
    last = turns[-1]
    if last["role"] == "assistant" and all(block["type"] != "server_tool_use" for block in last["content"]):
        yield "This model does not support prefill. The conversation must end with a user message."


def _block(at: str, block: Json) -> Iterator[str]:
    if shape := _BLOCKS.get(block.get("type", "")):
        yield from _keys(at, block, shape)
    if block.get("type") == "text" and not block.get("text", "").strip():
        yield f"{at}: text content blocks must contain non-whitespace text"
    if block.get("type") == "thinking" and not block.get("signature"):
        yield f"{at}.signature: Field required"
    if block.get("type") == "tool_result" and block.get("is_error") and not block.get("content"):
        yield f"{at}: content cannot be empty if is_error is true"


def _keys(at: str, value: Json, shape: Any) -> Iterator[str]:
    legal = {key for variant in get_args(shape) or [shape] for key in variant.__annotations__}
    for key in value.keys() - legal:
        yield f"{at}.{key}: Extra inputs are not permitted"


def _turns(messages: list[Json]) -> list[Json]:
    """Messages in a row from one side count as one."""
    turns: list[Json] = []
    for message in messages:
        if not turns or turns[-1]["role"] != message["role"]:
            turns.append({"role": message["role"], "content": []})
        turns[-1]["content"] += _blocks(message["content"])
    return turns


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(blocks: list[Json]) -> list[Json]:
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]
