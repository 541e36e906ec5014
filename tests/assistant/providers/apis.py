"""The scripts of `ScriptedModel`, played in the APIs that the package has no scripted model for."""

import base64
import json
import re
import struct
from contextlib import closing
from zlib import crc32

from kizuna_tools.assistant.testing import Reply, ScriptedChatModel, ScriptedModel
from kizuna_tools.assistant.testing.base import BaseScriptedModel


def with_fields(body, **fields):
    """These APIs say in their URLs what the scripted models look for in a body."""
    return json.dumps({"model": "scripted", "stream": True, "messages": [], **json.loads(body), **fields})


def data(event):
    return f"data: {json.dumps(event)}\n\n"


class Vertex(ScriptedModel):
    def _answer(self, body):
        return super()._answer(with_fields(body))

    def faults(self, request):
        if not request.pop("anthropic_version", None):
            yield "anthropic_version: Field required"
        if "cache_control" in request:
            yield "cache_control: Extra inputs are not permitted"
        if "cache_control" not in request["messages"][-1]["content"][-1]:
            yield "The history would be paid for in full each time."
        yield from super().faults(request)


class Bedrock(Vertex):
    def _answer(self, body):
        status, type, pieces = super()._answer(body)
        if status != 200:
            return status, type, pieces
        return status, "application/vnd.amazon.eventstream", self._framed(pieces)

    def _framed(self, pieces):
        with closing(pieces):
            for piece in pieces:
                yield self._frame(piece.partition(b"data: ")[2]) if isinstance(piece, bytes) else piece

    def _frame(self, event):
        if error := json.loads(event).get("error"):
            named = {b":exception-type": error["type"].encode(), b":message-type": b"exception"}
            payload = json.dumps({"message": error["message"]}).encode()
        else:
            named = {b":event-type": b"chunk", b":message-type": b"event"}
            payload = json.dumps({"bytes": base64.b64encode(event).decode()}).encode()
        headers = b"".join(
            struct.pack(f">B{len(name)}sBH", len(name), name, 7, len(value)) + value
            for name, value in named.items()
        )
        prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        frame = prelude + struct.pack(">I", crc32(prelude)) + headers + payload
        return frame + struct.pack(">I", crc32(frame))


class Translated(BaseScriptedModel):
    def _answer(self, body):
        return super()._answer(with_fields(body))

    def arguments(self, model):
        raise NotImplementedError("It is reached through serve().")

    def frames(self, reply: Reply, request):
        for step in reply.steps(request):
            match step:
                case {"type": "message_start", "message": {"usage": usage}}:
                    yield from ((data(event), False) for event in self.begin())
                case {"type": "content_block_start", "content_block": block}:
                    written = ""
                case {"type": "content_block_delta", "delta": delta}:
                    written += delta.get("text") or delta.get("thinking") or delta.get("partial_json", "")
                case {"type": "content_block_stop", "index": index}:
                    yield from ((data(event), False) for event in self.block(block, written, index))
                case {"type": "message_delta", "usage": {"output_tokens": output}}:
                    yield data(self.end(usage["input_tokens"], output)), True
                case {"type": "ping"}:
                    yield "\n", False
                case float():
                    yield step

    def begin(self):
        return []


class Gemini(Translated):
    def faults(self, request):
        for function in (each for tool in request.get("tools", []) for each in tool["functionDeclarations"]):
            if not re.fullmatch(r"[a-zA-Z_][\w.:-]{0,63}", function["name"]):
                yield "Invalid function name."
        asked = []
        for content in request["contents"]:
            parts = content["parts"]
            if [part["functionResponse"]["name"] for part in parts if "functionResponse" in part] != asked:
                yield "The number of function response parts must equal the number of function call parts."
            calls = [part for part in parts if "functionCall" in part]
            if calls and "thoughtSignature" not in calls[0]:
                yield "Function call is missing a thought_signature."
            asked = [part["functionCall"]["name"] for part in calls]

    def error(self, failure):
        status = 503 if failure.status == 529 else failure.status
        return status, {"error": {"code": status, "message": failure.message}}

    def block(self, block, written, index):
        if block["type"] == "tool_use":
            call = {"name": block["name"], "args": json.loads(written)}
            part = {"functionCall": call, "thoughtSignature": "c2lnbmVk"}
        else:
            part = {"text": written, "thought": block["type"] == "thinking"}
        return [{"candidates": [{"content": {"role": "model", "parts": [part]}}]}]

    def end(self, input, output):
        usage = {"promptTokenCount": input, "candidatesTokenCount": output}
        return {"candidates": [{"finishReason": "STOP"}], "usageMetadata": usage}


class Responses(Translated):
    """An item's id ends with `+` if it was made together with reasoning, which must then come back too."""

    path = "/v1"
    error = ScriptedChatModel.error
    RESPONSE = {"id": "resp_1", "object": "response", "created_at": 1, "model": "gpt-5.2", "output": []}

    def faults(self, request):
        reasoned, unanswered = False, set()
        for item in request["input"]:
            kind = item.get("type")
            if item.get("id", "").endswith("+") and not reasoned:
                yield f"Item {item['id']} was provided without its required 'reasoning' item."
            if kind == "reasoning" and not item.get("encrypted_content"):
                yield f"Item with id {item['id']} not found."
            reasoned = kind == "reasoning" or (reasoned and "id" in item)
            if kind in ("function_call", "function_call_output"):
                unanswered ^= {item["call_id"]}
        if unanswered:
            yield f"No tool output found for function call {unanswered}."

    def begin(self):
        self._mark = ""
        return [{"type": "response.created", "response": {**self.RESPONSE, "status": "in_progress"}}]

    def block(self, block, written, index):
        id = f"{len(self.requests)}_{index}{self._mark}"
        at = {"output_index": index, "content_index": 0, "summary_index": 0}
        if block["type"] == "thinking":
            self._mark = "+"
            item = {"type": "reasoning", "id": f"rs_{id}", "summary": [], "encrypted_content": "sealed"}
            middle = [{"type": "response.reasoning_summary_text.delta", "delta": written}]
        elif block["type"] == "text":
            item = {"type": "message", "id": f"msg_{id}", "role": "assistant", "content": []}
            middle = [{"type": "response.output_text.delta", "delta": written}]
        else:
            named = {"call_id": block["id"], "name": block["name"], "arguments": written}
            item, middle = {"type": "function_call", "id": f"fc_{id}", **named}, []
        yield {"type": "response.output_item.added", "item": item, **at}
        yield from ({**event, "item_id": item["id"], **at} for event in middle)
        yield {"type": "response.output_item.done", "item": item, **at}

    def end(self, input, output):
        usage = {"input_tokens": input, "output_tokens": output, "total_tokens": input + output}
        response = {**self.RESPONSE, "status": "completed", "usage": usage}
        return {"type": "response.completed", "response": response}
