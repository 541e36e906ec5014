"""Ask OpenAI, Gemini, Ollama and the rest, through pydantic-ai's direct model API."""

import asyncio
import base64
import json
import os
import re
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from functools import lru_cache, partial
from importlib.util import find_spec
from typing import Any, cast
from uuid import uuid4

from django.core.exceptions import ImproperlyConfigured
from pydantic_ai import exceptions, messages
from pydantic_ai.direct import model_request_stream
from pydantic_ai.models import Model, ModelRequestParameters, StreamedResponse, infer_model
from pydantic_ai.providers import infer_provider_class
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition
from pydantic_ai.usage import RequestUsage
from pydantic_core import to_jsonable_python

from kizuna_tools import runtime
from kizuna_tools.assistant.providers import base
from kizuna_tools.assistant.providers.base import (
    ORIGIN,
    PDF,
    PICTURES,
    ModelError,
    ModelReply,
    ModelRequest,
    Provider,
    ReplyProgress,
    StopReason,
    Usage,
)
from kizuna_tools.assistant.providers.messages import Block, text_block

_CODE_OF_ERROR = {
    exceptions.ModelQuotaExceededError: "no-credit",
    exceptions.ModelContextWindowExceededError: "too-long",
    exceptions.ContentFilterError: "refused",
    exceptions.ModelEmptyResponseError: "empty",
    exceptions.ModelConnectionError: "unreachable",
    exceptions.ModelRequestTimeout: "unreachable",
    exceptions.ModelRateLimitError: "rate-limited",
    exceptions.ModelUnavailableError: "overloaded",
    exceptions.ModelAuthenticationError: "misconfigured",
    exceptions.ModelNotFoundError: "misconfigured",
    exceptions.UserError: "misconfigured",  # such as a missing key
}


class PydanticAIProvider(Provider):
    def __init__(self, model: Model | str, options: Mapping[str, Any]) -> None:
        _check_options(options)
        self._model, self._options = model, options
        if isinstance(model, str):
            prefix, _, self.model = model.partition(":")
            self.name = prefix.removesuffix("-chat").removesuffix("-responses")
        else:
            self.name, self.model, self.context_window = model.system, model.model_name, model.context_window

    @staticmethod
    def knows(prefix: str) -> bool:
        """Say whether pydantic-ai has a provider with this prefix."""
        try:
            infer_provider_class(prefix)
        except ValueError:
            return False
        except ImportError as error:  # It names the package to install.
            raise ImproperlyConfigured(f"model= begins with “{prefix}:”. {error}") from error
        return True

    async def media_types(self) -> Collection[str]:
        profiles: list[Mapping[str, Any]] = [model.profile for model in _models_in(await self._get_model())]
        return {
            type
            for kind, types in (("image", PICTURES), ("document", {PDF}))
            for type in types
            if all(
                profile.get(f"supports_{kind}_input", True)
                and type in profile.get(f"supported_{kind}_media_types", types)
                for profile in profiles
            )
        }

    async def stream(self, request: ModelRequest, progress: ReplyProgress) -> ModelReply:
        model, system = await self._get_model(), "\n\n".join(block["text"] for block in request.system)
        models = _models_in(model)
        settings = {**_default_settings(models), **self._options, "max_tokens": request.max_tokens}
        # Only Gemini's strict mode allows the names that a view takes but does not declare.
        strict = None if all(map(_is_gemini, models)) else False
        async with model_request_stream(
            model,
            list(_history(request.messages)),
            model_settings=cast(ModelSettings, settings),
            model_request_parameters=ModelRequestParameters(
                function_tools=[_definition(tool, strict) for tool in request.tools],
                instruction_parts=[messages.InstructionPart(system)] if system else None,
            ),
            instrument=False,  # The turn has the span.
        ) as stream:
            if chunks := getattr(stream, "validate_chunks", None):  # Only Chat Completions has this hook.
                vars(stream)["validate_chunks"] = lambda: _repaired(chunks())
            try:
                async for event in stream:
                    _report(event, progress)
            finally:
                progress.usage += _usage(stream.usage)
                progress.response_model = stream.model_name
                if len(models) > 1:
                    progress.answered_by = _answered_by(models, stream)
        response = stream.get()
        return ModelReply(list(_blocks(response, request)), _stop_reason(response))

    def code_of(self, error: Exception) -> str:
        if isinstance(error, ExceptionGroup):  # every model of a fallback has failed
            return self.code_of(error.exceptions[-1])
        if type(error) is exceptions.ModelRequestRejectedError and not error.body:
            return "misconfigured"  # pydantic-ai knows that the model cannot do this, and has sent nothing.
        status, body = getattr(error, "status_code", 200), getattr(error, "body", None)
        known = (code for kind, code in _CODE_OF_ERROR.items() if isinstance(error, kind))
        return base.cause_in(body) or next(known, None) or base.code_of_response(status, body)

    async def _get_model(self) -> Model:
        if isinstance(self._model, str):
            # Making one imports its SDK and may look for credentials, which would stall every other chat.
            make = partial(
                _named_model, self._model, asyncio.get_running_loop(), frozenset(os.environ.items())
            )
            self._model = await runtime.off_loop(make)
        return self._model


@lru_cache(maxsize=32)
def _named_model(name: str, loop: asyncio.AbstractEventLoop, environment: object) -> Model:
    """Make the model with this name, once for each event loop and environment.

    A model keeps its connections, which belong to one event loop, and its key from the environment.
    """
    return infer_model(name)


def _models_in(model: Model) -> list[Model]:
    """Return the models that may answer: those of a fallback, the one in a wrapper, or this one."""
    if wrapped := getattr(model, "wrapped", None):
        return _models_in(wrapped)
    return [each for inner in getattr(model, "models", ()) for each in _models_in(inner)] or [model]


def _is_gemini(model: Model) -> bool:
    return type(model).__module__.startswith("pydantic_ai.models.google")


def _default_settings(models: list[Model]) -> dict[str, Any]:
    """Return the settings that hold unless the options or a model's own settings say otherwise."""
    settings: dict[str, Any] = {}
    # The Responses API would keep each request, where `erase` cannot reach it.
    if any(kind.__name__ == "OpenAIResponsesModel" for model in models for kind in type(model).__mro__):
        settings["openai_store"] = False
    # A Gemini that thinks anyway does so in silence unless it is asked to.
    if all(_is_gemini(model) and model.profile.get("thinking_enabled_by_default") for model in models):
        settings["thinking"] = True
    own = {name for model in models for name in model.settings or ()}
    return {name: value for name, value in settings.items() if name not in own}


def _answered_by(models: list[Model], stream: StreamedResponse) -> tuple[str, str]:
    """Return the provider and the name of the model that answered. A server may add a date to the name."""
    names = [model.model_name for model in models if stream.model_name.startswith(model.model_name)]
    return stream.provider_name or "", max(names, key=len, default=stream.model_name)


async def _repaired(chunks: AsyncIterator[Any]) -> AsyncIterator[Any]:
    """Repair two habits of Chat Completions servers that pydantic-ai misreads.

    Some give every call the index 0, which would join them. Some send the running token totals in every
    chunk, which would be added up.
    """
    totals, ids, places = None, list[str](), dict[int, int]()
    async for chunk in chunks:
        if chunk.usage:
            totals, chunk.usage = chunk.model_copy(update={"choices": []}), None
        delta = chunk.choices[0].delta if chunk.choices else None
        for call in (delta and delta.tool_calls) or ():
            is_named = call.id and call.function and call.function.name
            if call.index not in places or (is_named and call.id != ids[places[call.index]]):
                places[call.index] = len(ids)
                ids.append(call.id)
            call.index = places[call.index]
        yield chunk
    if totals:
        yield totals


def _check_options(options: Mapping[str, Any]) -> None:
    # A setting of one provider begins with its name, as openai_reasoning_effort does.
    unknown = [
        key
        for key in sorted(options.keys() - ModelSettings.__annotations__.keys())
        if not ("_" in key and find_spec(f"pydantic_ai.models.{key.partition('_')[0]}"))
    ]
    if unknown:
        raise ImproperlyConfigured(f"options= has {', '.join(unknown)}, which ModelSettings does not take.")
    if isinstance(options.get("thinking"), Mapping):
        raise ImproperlyConfigured('For this model, the option thinking is True or a level such as "high".')


def _definition(tool: dict[str, Any], strict: bool | None) -> ToolDefinition:
    return ToolDefinition(
        name=_legal_name(tool["name"]),
        description=tool.get("description"),
        parameters_json_schema=base.portable(tool["input_schema"]),
        strict=strict,
    )


def _legal_name(name: str) -> str:
    """Turn a tool's name into one that every provider takes.

    OpenAI refuses a history with an odd name that its model made up, and Gemini a digit at the start.
    """
    name = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    return (name if name[:1].isalpha() or name[:1] == "_" else f"_{name}")[:64]


def _history(history: list[dict[str, Any]]) -> Iterator[messages.ModelMessage]:
    """Convert the stored messages to pydantic-ai's."""
    names: dict[str, str] = {}
    for message in history:
        blocks = message["content"]
        if message["role"] == "user":
            yield messages.ModelRequest(list(_request_parts(blocks, names)))
        elif parts := list(_response_parts(blocks)):
            names = {part.tool_call_id: part.tool_name for part in parts if part.part_kind == "tool-call"}
            provider = next((part.provider_name for part in parts if part.provider_name), None)
            yield messages.ModelResponse(parts, provider_name=provider)


def _request_parts(blocks: list[Block], names: Mapping[str, str]) -> Iterator[messages.ModelRequestPart]:
    for block in blocks:
        if block["type"] == "tool_result":
            id = block["tool_use_id"]
            yield messages.ToolReturnPart(names[id], _content(block.get("content", "")), id)
    if others := [block for block in blocks if block["type"] != "tool_result"]:
        yield messages.UserPromptPart(_content(others))


def _content(blocks: str | list[Block]) -> str | list[Any]:
    """Convert blocks to content: one string if all are text, since some servers take nothing else."""
    if isinstance(blocks, str):
        return blocks
    parts = [block["text"] if block["type"] == "text" else _file(block["source"]) for block in blocks]
    return "\n\n".join(parts) if all(isinstance(part, str) for part in parts) else parts


def _file(source: dict[str, str]) -> Any:
    if source["type"] == "text":
        return source["data"]
    return messages.BinaryContent(base64.b64decode(source["data"]), media_type=source["media_type"])


def _response_parts(blocks: list[Block]) -> Iterator[messages.ModelResponsePart]:
    """Convert a stored reply, leaving out the blocks that only Anthropic understands."""
    # OpenAI refuses an item's id without the reasoning that came with it, which a shortened history lacks.
    left_out = () if any(block["type"] == "thinking" for block in blocks) else ("id",)
    for block in blocks:
        origin = {name: value for name, value in block.get(ORIGIN, {}).items() if name not in left_out}
        if block["type"] == "text":
            yield messages.TextPart(block["text"], **origin)
        elif block["type"] == "tool_use":
            yield messages.ToolCallPart(_legal_name(block["name"]), block["input"], block["id"], **origin)
        elif block["type"] == "thinking" and ORIGIN in block:
            yield messages.ThinkingPart(block["thinking"], **origin)


def _report(event: messages.ModelResponseStreamEvent, progress: ReplyProgress) -> None:
    """Pass an event's text, thinking or input on to `progress`."""
    match getattr(event, "delta", None) or (event.event_kind == "part_start" and event.part):
        case messages.TextPartDelta(content_delta=text) | messages.TextPart(content=text):
            progress.add_text(text)
        case messages.ThinkingPartDelta(content_delta=thought) | messages.ThinkingPart(content=thought):
            progress.add_thinking(thought or "")
        case messages.ToolCallPartDelta(args_delta=input) | messages.ToolCallPart(args=input):
            progress.add_output(str(input or ""))


def _blocks(response: messages.ModelResponse, request: ModelRequest) -> Iterator[Block]:
    """Convert pydantic-ai's response to the blocks that are stored."""
    names = {_legal_name(tool["name"]): tool["name"] for tool in request.tools}
    ids = {block.get("id") for message in request.messages for block in message["content"]} | {""}
    for part in response.parts:
        if isinstance(part, messages.TextPart):
            yield text_block(part.content) | _origin(part)
        elif isinstance(part, messages.ThinkingPart):
            yield {"type": "thinking", "thinking": part.content, ORIGIN: {}} | _origin(part)
        elif isinstance(part, messages.ToolCallPart):
            # Some servers count from "call_0" in every reply, or give all calls one id.
            ids.add(id := f"call_{uuid4().hex[:24]}" if part.tool_call_id in ids else part.tool_call_id)
            input = part.args if isinstance(part.args, str) else json.dumps(part.args or {})
            name = names.get(part.tool_name, part.tool_name)
            yield {"type": "tool_use", "id": id, "name": name, "input": input} | _origin(part)


def _origin(part: messages.TextPart | messages.ThinkingPart | messages.ToolCallPart) -> Block:
    """Return what a provider wants back with a part, such as Gemini's thought signature."""
    fields = ("id", "provider_details", "provider_name", "signature")
    origin = {name: value for name in fields if (value := getattr(part, name, None))}
    return {ORIGIN: to_jsonable_python(origin)} if origin else {}


def _stop_reason(response: messages.ModelResponse) -> StopReason:
    match response.finish_reason:
        case "content_filter":
            return StopReason.REFUSED
        case "length":
            return StopReason.CUT_OFF
        case "error":
            raise ModelError("broken", f"The reply ended with an error: {response.provider_details}")
    # pydantic-ai takes a Chat Completions stream that was cut short for one that stopped.
    announced = "finish_reason" in (response.provider_details or {})
    if response.provider_url and not (announced or (response.finish_reason and response.usage.output_tokens)):
        raise ModelError("unreachable", "The stream ended before the reply did.")
    return StopReason.DONE


def _usage(usage: RequestUsage) -> Usage:
    read, written = usage.cache_read_tokens, usage.cache_write_tokens
    return Usage(max(usage.input_tokens - read - written, 0), usage.output_tokens, read, written)
