"""A scripted Messages API, and the requests that it refuses."""

import json
import re
from collections.abc import Iterator
from typing import Any

import anthropic
import httpx2
from anthropic import types
from anthropic.types.message_create_params import MessageCreateParamsStreaming

from kizuna_tools.assistant.providers.anthropic import TAKES_SYSTEM_ROLE, THINKS_UNASKED
from kizuna_tools.assistant.providers.base import PICTURES
from kizuna_tools.assistant.testing.base import (
    BaseScriptedModel,
    Failure,
    Json,
    Reply,
    blocks_of,
    picture_size,
    signature,
    thinking,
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
_ALWAYS_THINKS = re.compile(r"claude-(fable|mythos|opus-5-[56]|sonnet-5-6)")
_MAX_CACHE_MARKS = 4
_MAX_PICTURES = 100
_MAX_PICTURE_BASE64 = 5 * 2**20
_MAX_SIDE = 8000
_MANY_PICTURES, _MAX_SIDE_OF_MANY = 20, 2000


class ScriptedModel(BaseScriptedModel):
    """Plays a script in Anthropic's Messages API.

    A model that thinks unasked, as the default one does, begins each reply with signed thinking, so a change
    to what came before it is refused. That block has no text unless it is scripted, and `requests` leaves
    it out.
    """

    _is_paused = False

    def client(self, **options: Any) -> anthropic.Anthropic:
        """The real SDK's client, answered in this process. It does not retry unless `options` say so."""
        http_client = httpx2.Client(transport=self.transport(), trust_env=False)
        return anthropic.Anthropic(http_client=http_client, **self.client_options(options))

    def async_client(self, **options: Any) -> anthropic.AsyncAnthropic:
        http_client = httpx2.AsyncClient(transport=self.transport(), trust_env=False)
        return anthropic.AsyncAnthropic(http_client=http_client, **self.client_options(options))

    def arguments(self, model: Any) -> dict[str, Any]:
        return {"client": self.async_client(), "model": getattr(model, "model_name", model)}

    def as_listed(self, request: Json) -> Json:
        return {**request, "messages": list(map(_without_silent_thinking, request.get("messages", [])))}

    def as_sent(self, reply: Reply, request: Json) -> Reply:
        self._is_paused = reply.stop_reason == "pause_turn"
        parts, asked = reply.parts, request.get("thinking", {})
        if not THINKS_UNASKED.search(request["model"]) or asked.get("type") == "disabled":
            return reply
        if asked.get("display") != "summarized":
            parts = [thinking("") if _is_thinking(part) else part for part in parts]
        if not any(map(_is_thinking, parts)):
            parts = [thinking(""), *parts]
        usage = reply.message(self.as_listed(request))["usage"]
        return Reply(*parts, stop_reason=reply.stop_reason, delay=reply.delay, usage=usage)

    def faults(self, request: Json) -> Iterator[str | Failure]:
        yield from unknown_keys("request", request, MessageCreateParamsStreaming)
        for required in ("model", "max_tokens", "messages"):
            if not request.get(required):
                yield f"{required}: Field required"
        for block in (system := blocks_of(request.get("system", []))):
            yield from _faults_in_block("system", block)
        yield from _faults_in_tools(tools := request.get("tools", []))
        if _ALWAYS_THINKS.search(request["model"]):
            if request.get("thinking", {}).get("type", "adaptive") != "adaptive":
                yield "thinking.type: this model takes only 'adaptive'"
            if request.get("tool_choice", {}).get("type") in ("any", "tool"):
                yield "tool_choice: this model cannot be forced to use a tool"
        yield from _faults_in_roles(request, self._is_paused)
        yield from _faults_in_messages(request)
        yield from _faults_in_pictures(request["messages"])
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


def _is_thinking(part: Any) -> bool:
    return isinstance(part, dict) and part.get("type") == "thinking"


def _without_silent_thinking(message: Json) -> Json:
    if not isinstance(content := message.get("content"), list):
        return message
    return {**message, "content": [b for b in content if not (_is_thinking(b) and b.get("thinking") == "")]}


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


def _faults_in_roles(request: Json, is_paused: bool) -> Iterator[str]:
    roles = [turn["role"] for turn in turns_of(request["messages"])]
    if roles[0] != "user":
        yield "messages: the first message must use the 'user' role"
    if "system" in roles and not TAKES_SYSTEM_ROLE.search(request["model"]):
        yield "messages: role 'system' is not supported on this model"
    for before, role, after in zip(roles, roles[1:], [*roles[2:], "assistant"], strict=False):
        if role == "system" and (before, after) != ("user", "assistant"):
            yield "messages: a system message must follow a user turn, and be last or precede an assistant's"
    if roles[-1] == "assistant" and not is_paused:
        yield "This model does not support prefill. The conversation must end with a user message."


def _faults_in_messages(request: Json) -> Iterator[str]:
    for index, message in enumerate(request["messages"]):
        yield from unknown_keys(f"messages.{index}", message, types.MessageParam)
        if not message.get("content"):
            yield f"messages.{index}: all messages must have non-empty content"
        for block in blocks_of(message["content"]):
            yield from _faults_in_block(f"messages.{index}", block)
    turns, asked = turns_of(request["messages"]), list[str]()
    ids: list[str] = []
    for index, turn in enumerate(turns):
        at, blocks = f"messages.{index}", turn["content"]
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        if sorted(results) != sorted(asked):
            yield f"{at}: each tool_use needs one tool_result in the next message: {asked} got {results}"
        if any(block["type"] != "tool_result" for block in blocks[: len(results)]):
            yield f"{at}: tool_result blocks must come before any other content"
        asked = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += asked
        if len(set(ids)) != len(ids):
            yield f"{at}: tool_use ids must be unique"
        for block in blocks:
            if block["type"] == "thinking" and block["signature"] != signature(
                block["thinking"], request, turns[:index]
            ):
                yield f"{at}: The `thinking` block is bound to a different conversation."
    if asked:
        yield f"messages: tool_use ids were found without tool_result blocks after them: {asked}"


def _faults_in_pictures(messages: list[Json]) -> Iterator[str | Failure]:
    sources: dict[str, Json] = {}
    for index, message in enumerate(messages):
        sources |= _pictures_in(f"messages.{index}", message)
    if len(sources) > _MAX_PICTURES:
        yield f"too much media: {len(sources)} images > {_MAX_PICTURES}"
    for path, source in sources.items():
        if (length := len(source["data"])) > _MAX_PICTURE_BASE64:
            yield f"{path}.image.source.base64: image exceeds 5 MB maximum: {length} bytes"
    sizes = {path: picture_size(source["media_type"], source["data"]) for path, source in sources.items()}
    if paths := [path for path, size in sizes.items() if size is None]:
        details: Json = {"error_code": "media_processing_failed", "paths": paths}
        yield Failure("invalid_request_error", "Could not process image", details)
    limit = _MAX_SIDE_OF_MANY if len(sources) > _MANY_PICTURES else _MAX_SIDE
    if paths := [path for path, size in sizes.items() if size and max(size) > limit]:
        details = {
            "error_code": "image_dimensions_too_large",
            "paths": paths,
            "max_side_length_pixels": limit,
        }
        yield Failure("invalid_request_error", f"Image dimensions exceed {limit} pixels", details)


def _pictures_in(at: str, holder: Json) -> Iterator[tuple[str, Json]]:
    """Yield the path and source of each picture in a message or in a call's result."""
    for index, block in enumerate(blocks_of(holder.get("content", []))):
        if block["type"] == "tool_result":
            yield from _pictures_in(f"{at}.content.{index}", block)
        elif block["type"] == "image" and block["source"]["type"] == "base64":
            yield f"{at}.content.{index}", block["source"]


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
