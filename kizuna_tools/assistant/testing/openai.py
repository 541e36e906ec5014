"""A scripted Chat Completions API, and the requests that it refuses."""

import json
import re
from collections.abc import Iterator
from typing import Any

import httpx2
import openai
from openai.types import chat
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from kizuna_tools.assistant.providers.base import PICTURES
from kizuna_tools.assistant.testing.base import (
    BaseScriptedModel,
    Failure,
    Json,
    Reply,
    Step,
    picture_size,
    unknown_keys,
)

_MESSAGES = {
    "assistant": chat.ChatCompletionAssistantMessageParam,
    "developer": chat.ChatCompletionDeveloperMessageParam,
    "system": chat.ChatCompletionSystemMessageParam,
    "tool": chat.ChatCompletionToolMessageParam,
    "user": chat.ChatCompletionUserMessageParam,
}
_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_MAX_TOOLS = 128
_MAX_ID_CHARS = 40
_FINISH_REASONS = {
    "end_turn": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
}
_ERRORS = {
    "authentication_error": (401, "invalid_api_key"),
    "billing_error": (429, "insufficient_quota"),
    "not_found_error": (404, "model_not_found"),
    "overloaded_error": (503, "server_is_overloaded"),
    "rate_limit_error": (429, "rate_limit_exceeded"),
    "request_too_large": (400, "context_length_exceeded"),
}


class ScriptedChatModel(BaseScriptedModel):
    """Plays the same scripts as `ScriptedModel`, in OpenAI's Chat Completions API.

    `requests` and a reply's function get that API's JSON. Thinking is sent as `reasoning_content`.
    """

    path = "/v1"
    max_request_bytes = 50_000_000

    def client(self, **options: Any) -> openai.AsyncOpenAI:
        """The real SDK's client, answered in this process. It does not retry unless `options` say so."""
        http_client = httpx2.AsyncClient(transport=self.transport(), trust_env=False)
        return openai.AsyncOpenAI(http_client=http_client, **self.client_options(options))

    def model(self, name: str = "scripted", **options: Any) -> OpenAIChatModel:
        """What `Assistant(model=)` takes. `options` are for its client."""
        return OpenAIChatModel(name, provider=OpenAIProvider(openai_client=self.client(**options)))

    def arguments(self, model: Any) -> dict[str, Any]:
        name = model.split(":", 1)[-1] if isinstance(model, str) else getattr(model, "model_name", "scripted")
        return {"client": None, "model": self.model(name)}

    def faults(self, request: Json) -> Iterator[str]:
        yield from unknown_keys("request", request, CompletionCreateParamsStreaming)
        for required in ("model", "messages", "stream"):
            if not request.get(required):
                yield f"Missing required parameter: '{required}'."
        if "tools" in request and not 0 < len(request["tools"]) <= _MAX_TOOLS:
            yield f"tools: expected an array of 1 to {_MAX_TOOLS} items."
        if "tool_choice" in request and "tools" not in request:
            yield "tool_choice is only allowed when tools are specified."
        yield from _faults_in_tools([tool["function"] for tool in request.get("tools", [])])
        yield from _faults_in_messages(request["messages"])

    def error(self, failure: Failure) -> tuple[int, Json]:
        status, code = _ERRORS.get(failure.type, (failure.status, None))
        return status, {
            "error": {"message": failure.message, "type": failure.type, "param": None, "code": code}
        }

    def frames(self, reply: Reply, request: Json) -> Iterator[tuple[str, bool] | float]:
        chunks = _Chunks(request)
        for step in reply.steps(request):
            if not isinstance(step, dict):
                yield step
            elif step["type"] == "ping":
                yield ": ping\n\n", False
            elif step["type"] == "message_stop":
                yield "data: [DONE]\n\n", True
            elif step["type"] == "error":
                yield f"data: {json.dumps(self.error(Failure(**step['error']))[1])}\n\n", True
            else:
                yield from ((f"data: {json.dumps(chunk)}\n\n", False) for chunk in chunks.of(step))


class _Chunks:
    """Translates one reply's events from the Messages API into chunks of Chat Completions."""

    def __init__(self, request: Json) -> None:
        self._request, self._calls = request, 0

    def of(self, event: Step) -> Iterator[Json]:
        match event:
            case {"type": "message_start", "message": message}:
                self._message = message
                yield self._chunk({"role": "assistant", "content": ""})
            case {"content_block": {"type": "tool_use", "id": id, "name": name}}:
                self._calls += 1
                yield self._call(id=id, type="function", function={"name": name, "arguments": ""})
            case {"delta": {"partial_json": arguments}}:
                yield self._call(function={"arguments": arguments})
            case {"delta": {"text": text}}:
                yield self._chunk({"content": text})
            case {"delta": {"thinking": thinking}}:
                yield self._chunk({"reasoning_content": thinking})
            case {"delta": {"stop_reason": reason}, "usage": {"output_tokens": written}}:
                yield self._chunk({}, _FINISH_REASONS.get(reason, reason))
                if self._request.get("stream_options", {}).get("include_usage"):
                    yield {**self._chunk({}), "choices": [], "usage": self._usage(written)}

    def _call(self, **fields: Any) -> Json:
        return self._chunk({"tool_calls": [{"index": self._calls - 1, **fields}]})

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        return {
            "id": self._message["id"].replace("msg_", "chatcmpl-"),
            "object": "chat.completion.chunk",
            "created": 1,
            "model": self._request["model"],
            "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}],
        }

    def _usage(self, written: int) -> Json:
        usage = self._message["usage"]
        cached = usage.get("cache_read_input_tokens", 0)
        read = usage["input_tokens"] + cached + usage.get("cache_creation_input_tokens", 0)
        return {
            "prompt_tokens": read,
            "completion_tokens": written,
            "total_tokens": read + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }


def _faults_in_tools(functions: list[Json]) -> Iterator[str]:
    for index, function in enumerate(functions):
        at, schema = f"tools[{index}].function", function.get("parameters", {"type": "object"})
        yield from unknown_keys(at, function, openai.types.shared_params.FunctionDefinition)
        if not _NAME.fullmatch(function.get("name", "")):
            yield f"{at}.name: should match {_NAME.pattern}"
        if schema.get("type") != "object" or schema.keys() & {"allOf", "anyOf", "enum", "not", "oneOf"}:
            yield f"{at}.parameters: should be an object, without oneOf, anyOf, allOf, enum or not at the top"
        if any("array" in node.get("type", ()) and "items" not in node for node in _subschemas(schema)):
            yield f"{at}.parameters: array schema missing items"
    if len({function["name"] for function in functions}) != len(functions):
        yield "tools: names must be unique."


def _subschemas(schema: Any) -> Iterator[Json]:
    if isinstance(schema, dict):
        yield schema
        nested = [*schema.get("properties", {}).values(), *schema.get("anyOf", []), *schema.get("oneOf", [])]
        for inner in (*nested, schema.get("items"), schema.get("additionalProperties")):
            yield from _subschemas(inner)


def _faults_in_messages(messages: list[Json]) -> Iterator[str]:
    unanswered: list[str] = []
    for index, message in enumerate(messages):
        at, role, content = f"messages[{index}]", message.get("role", ""), message.get("content")
        if role not in _MESSAGES:
            yield f"{at}.role: should be one of {sorted(_MESSAGES)}"
        # A server that sends `reasoning_content` takes it back.
        yield from unknown_keys(at, message.keys() - {"reasoning_content"}, _MESSAGES[role])
        if content is None and not message.get("tool_calls"):
            yield f"{at}.content: expected a string, got null."
        for part in content if isinstance(content, list) else []:
            yield from _faults_in_part(at, role, part)
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                yield f"{at}: a message with role 'tool' must answer a preceding message with 'tool_calls'."
            unanswered.remove(message["tool_call_id"])
            continue
        if unanswered:
            break
        unanswered = [call["id"] for call in message.get("tool_calls", [])]
        if len(set(unanswered)) != len(unanswered):
            yield f"{at}.tool_calls: ids must be unique."
        if not all(0 < len(id) <= _MAX_ID_CHARS for id in unanswered):
            yield f"{at}.tool_calls: an id should be a string of 1 to {_MAX_ID_CHARS} characters."
        if not all(_NAME.fullmatch(call["function"]["name"]) for call in message.get("tool_calls", [])):
            yield f"{at}.tool_calls: a function's name should match {_NAME.pattern}"
        if not all(_is_object(call["function"]["arguments"]) for call in message.get("tool_calls", [])):
            yield f"{at}.tool_calls: arguments must be a string that holds a JSON object."
    if unanswered:
        yield f"A message with 'tool_calls' must be followed by a tool message for each of {unanswered}."


def _is_object(arguments: Any) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except (TypeError, ValueError):
        return False


def _faults_in_part(at: str, role: str, part: Json) -> Iterator[str]:
    if part["type"] != "text" and role != "user":
        yield f"{at}: only a message with role 'user' can hold a part of type {part['type']}."
    url = part.get("image_url", {}).get("url", "")
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    if url.startswith("data:") and not (media_type in PICTURES and picture_size(media_type, data)):
        yield f"{at}: unsupported image. Use one of {sorted(PICTURES)}."
