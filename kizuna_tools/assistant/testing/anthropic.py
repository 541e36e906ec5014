"""A scripted Messages API, and the requests that it refuses."""

import json
import re
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2
from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming

from kizuna_tools.assistant.providers.base import PICTURES
from kizuna_tools.assistant.testing.base import (
    BaseScriptedModel,
    Failure,
    Json,
    Reply,
    blocks_of,
    signature,
    turns_of,
    unknown_keys,
)

_BLOCKS = {
    "document": types.DocumentBlockParam,
    "image": types.ImageBlockParam,
    "redacted_thinking": types.RedactedThinkingBlockParam,
    "text": types.TextBlockParam,
    "thinking": types.ThinkingBlockParam,
    "tool_result": types.ToolResultBlockParam,
    "tool_use": types.ToolUseBlockParam,
}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_PROPERTY = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_MAX_CACHE_MARKS = 4


class ScriptedModel(BaseScriptedModel):
    """Plays a script in Anthropic's Messages API."""

    def client(self, **options: Any) -> anthropic.Anthropic:
        """The real SDK's client, answered in this process. It does not retry unless `options` say so."""
        http_client = httpx2.Client(transport=self.transport(), trust_env=False)
        return anthropic.Anthropic(http_client=http_client, **self.client_options(options))

    def async_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        http_client = httpx2.AsyncClient(transport=self.transport(), trust_env=False)
        return anthropic.AsyncAnthropic(http_client=http_client, **self.client_options(options))

    def arguments(self, model: Any) -> dict[str, Any]:
        return {"client": self.async_client(), "model": getattr(model, "model_name", model)}

    def faults(self, request: Json) -> Iterator[str]:
        yield from unknown_keys("request", request, MessageCreateParamsStreaming)
        for required in ("model", "max_tokens", "messages"):
            if not request.get(required):
                yield f"{required}: Field required"
        for block in (system := blocks_of(request.get("system", []))):
            yield from _faults_in_block("system", block)
        yield from _faults_in_tools(tools := request.get("tools", []))
        yield from _faults_in_messages(request)
        content = [block for message in request["messages"] for block in blocks_of(message["content"])]
        if sum("cache_control" in part for part in (request, *system, *tools, *content)) > _MAX_CACHE_MARKS:
            yield f"A maximum of {_MAX_CACHE_MARKS} blocks with cache_control may be provided."

    def error(self, failure: Failure) -> tuple[int, Json]:
        return failure.status, failure.to_json()

    def frames(self, reply: Reply, request: Json) -> Iterator[tuple[str, bool] | float]:
        for step in reply.steps(request):
            if isinstance(step, dict):
                last = step["type"] in ("message_stop", "error")
                yield f"event: {step['type']}\ndata: {json.dumps(step)}\n\n", last
            else:
                yield step


def _faults_in_tools(tools: list[Json]) -> Iterator[str]:
    for index, tool in enumerate(tools):
        at = f"tools.{index}"
        yield from unknown_keys(at, tool, types.ToolParam)
        if not _NAME.fullmatch(tool.get("name", "")) or tool["name"] == "wait":
            yield f"{at}.name: should match {_NAME.pattern} and not be reserved"
        schema = tool.get("input_schema", {})
        if schema.get("type") != "object" or schema.keys() & {"oneOf", "anyOf", "allOf"}:
            yield f"{at}.input_schema: should be an object, without oneOf, anyOf or allOf at the top level"
        if not all(map(_PROPERTY.fullmatch, schema.get("properties", {}))):
            yield f"{at}.input_schema.properties: keys should match {_PROPERTY.pattern}"
    if len({tool["name"] for tool in tools}) != len(tools):
        yield "tools: Tool names must be unique."


def _faults_in_messages(request: Json) -> Iterator[str]:
    for index, message in enumerate(request["messages"]):
        yield from unknown_keys(f"messages.{index}", message, types.MessageParam)
        if not message.get("content"):
            yield f"messages.{index}: all messages must have non-empty content"
        for block in blocks_of(message["content"]):
            yield from _faults_in_block(f"messages.{index}", block)
    turns, asked = turns_of(request["messages"]), list[str]()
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
    if turns[-1]["role"] == "assistant":
        yield "This model does not support prefill. The conversation must end with a user message."


def _faults_in_block(at: str, block: Json) -> Iterator[str]:
    if shape := _BLOCKS.get(block.get("type", "")):
        yield from unknown_keys(at, block, shape)
    if block.get("type") == "text" and not block.get("text", "").strip():
        yield f"{at}: text content blocks must contain non-whitespace text"
    if block.get("type") == "thinking" and not block.get("signature"):
        yield f"{at}.signature: Field required"
    if block.get("type") == "tool_use" and not _NAME.fullmatch(block.get("id", "")):
        yield f"{at}.id: should match {_NAME.pattern}"
    if block.get("type") == "image" and block["source"].get("media_type", "image/png") not in PICTURES:
        yield f"{at}.source.media_type: should be one of {sorted(PICTURES)}"
    if block.get("type") == "tool_result" and isinstance(block.get("content"), list):
        for part in block["content"]:
            yield from _faults_in_block(f"{at}.content", part)
    if block.get("type") == "tool_result" and block.get("is_error") and not block.get("content"):
        yield f"{at}: content cannot be empty if is_error is true"
