"""What a script is made of, and the events that the Messages API would send for it."""

import hashlib
import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

Json = dict[str, Any]
Step = Json | float
"""An event to send, or seconds to wait."""

_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}


def text(text: str) -> Json:
    return {"type": "text", "text": text}


def thinking(thinking: str) -> Json:
    """Signed when it is sent, for the request that it answers."""
    return {"type": "thinking", "thinking": thinking}


def tool_use(name: str, input: Mapping[str, Any] | str | None = None, *, id: str | None = None) -> Json:
    """A string `input` is sent as it is, for JSON that is cut off or malformed."""
    return {"type": "tool_use", "id": id or f"toolu_{uuid4().hex[:24]}", "name": name, "input": input or {}}


@dataclass(frozen=True)
class Failure:
    """An HTTP error when it is the whole reply, and an error event when it is a part of one."""

    type: str = "api_error"
    message: str = "The stand-in failed, as scripted."

    @property
    def status(self) -> int:
        return _STATUSES.get(self.type, 500)

    def to_json(self) -> Json:
        return {"type": "error", "error": {"type": self.type, "message": self.message}}


@dataclass(frozen=True)
class Pause:
    """Holds a reply until `release()`, or for `seconds` at most. `reached` is set when it begins."""

    seconds: float = 30
    reached: threading.Event = field(default_factory=threading.Event, init=False)
    _released: threading.Event = field(default_factory=threading.Event, init=False)

    def release(self) -> None:
        self._released.set()

    def steps(self) -> Iterator[Step]:
        self.reached.set()
        deadline = time.monotonic() + self.seconds
        while (left := deadline - time.monotonic()) > 0 and not self._released.is_set():
            yield min(left, 0.025)
            yield {"type": "ping"}  # which is how a server learns that its client has hung up


class Reply:
    """One message. Its parts are strings, content blocks, a `Pause` or a `Failure`.

    Text streams a word at a time, `delay` seconds apart. The stop reason follows from the parts unless
    it is given; None ends the stream early, without one. `usage` replaces the estimated token counts.
    """

    def __init__(
        self, *parts: Any, stop_reason: str | None = "", delay: float = 0, usage: Json | None = None
    ) -> None:
        self.parts = [text(part) if isinstance(part, str) else part for part in parts]
        calls = any(isinstance(part, dict) and part["type"] == "tool_use" for part in self.parts)
        self.stop_reason = ("tool_use" if calls else "end_turn") if stop_reason == "" else stop_reason
        self.delay, self.usage = delay, usage or {}

    def message(self, request: Json) -> Json:
        """The whole reply. A token is counted for every four characters."""
        content = [
            {**part, "signature": signature(part["thinking"], request, request["messages"])}
            if part["type"] == "thinking"
            else part
            for part in self.parts
            if isinstance(part, dict)
        ]
        return {
            "id": f"msg_{uuid4().hex[:24]}",
            "type": "message",
            "role": "assistant",
            "model": request["model"],
            "content": content,
            "stop_reason": self.stop_reason,
            "stop_sequence": None,
            "usage": {"input_tokens": _tokens(request), "output_tokens": _tokens(content), **self.usage},
        }

    def events(self, request: Json) -> Iterator[Json]:
        for step in self.steps(request):
            if isinstance(step, dict):
                yield step
            else:
                time.sleep(step)

    def steps(self, request: Json) -> Iterator[Step]:
        message = self.message(request)
        usage = message["usage"]
        opening: Json = {
            **message,
            "content": [],
            "stop_reason": None,
            "usage": {**usage, "output_tokens": 1},
        }
        yield {"type": "message_start", "message": opening}
        blocks = enumerate(message["content"])
        for part in self.parts:
            if isinstance(part, Failure):
                yield part.to_json()
                return
            yield from part.steps() if isinstance(part, Pause) else self._block_steps(*next(blocks))
        if self.stop_reason:
            ending = {"stop_reason": self.stop_reason, "stop_sequence": None}
            yield {
                "type": "message_delta",
                "delta": ending,
                "usage": {"output_tokens": usage["output_tokens"]},
            }
            yield {"type": "message_stop"}

    def _block_steps(self, index: int, block: Json) -> Iterator[Step]:
        emptied, deltas = _pieces(block)
        yield {"type": "content_block_start", "index": index, "content_block": {**block, **emptied}}
        for delta in deltas:
            if self.delay:
                yield self.delay
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}


def signature(thinking: str, request: Json, history: list[Json]) -> str:
    """Binds a thinking block to the system text, tools and history that it was made with."""
    turns = [(turn["role"], _unmarked(turn["content"])) for turn in turns_of(history)]
    if turns and turns[-1][0] == "assistant":  # a paused reply, which this block becomes a part of
        turns.pop()
    bound = [
        thinking,
        _unmarked(blocks_of(request.get("system", []))),
        _unmarked(request.get("tools", [])),
        turns,
    ]
    return hashlib.sha256(json.dumps(bound).encode()).hexdigest()


def turns_of(messages: list[Json]) -> list[Json]:
    """Messages in a row from one side count as one."""
    turns: list[Json] = []
    for message in messages:
        if not turns or turns[-1]["role"] != message["role"]:
            turns.append({"role": message["role"], "content": []})
        turns[-1]["content"] += blocks_of(message.get("content") or [])
    return turns


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _unmarked(blocks: list[Json]) -> list[Json]:
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in blocks]


def _pieces(block: Json) -> tuple[Json, list[Json]]:
    """The fields that a block opens without, and the deltas that fill them in."""
    match block["type"]:
        case "text":
            return {"text": ""}, [{"type": "text_delta", "text": word} for word in _words(block["text"])]
        case "thinking":
            deltas = [{"type": "thinking_delta", "thinking": word} for word in _words(block["thinking"])]
            signed = {"type": "signature_delta", "signature": block["signature"]}
            return {"thinking": "", "signature": ""}, [*deltas, signed]
        case "tool_use" | "server_tool_use":
            whole = block["input"] if isinstance(block["input"], str) else json.dumps(block["input"])
            halves = whole[: len(whole) // 2], whole[len(whole) // 2 :]
            return {"input": {}}, [{"type": "input_json_delta", "partial_json": half} for half in halves]
    return {}, []


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*|\s+", text)


def _tokens(value: Any) -> int:
    return len(json.dumps(value)) // 4 + 1
