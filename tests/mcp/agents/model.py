"""A model that makes a list of calls, in the APIs of Anthropic, OpenAI and Google."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Script:
    """Each step is a tool's name and input. `before(read)` runs ahead of each, with the results so far."""

    def __init__(self, steps, before=lambda read: None):
        self.steps, self.before = steps, before
        self.read, self.tools, self.strays = [], [], []

    def next(self, tools, results):
        """The tool to call and its input, or None to end. `tools` are by the client's names."""
        if not any(self.steps[0][0] in name for name in tools):
            return None  # a request of the client's own, as for a title
        self.read, self.tools = results, list(tools.values())
        if len(results) >= len(self.steps):
            return None
        self.before(results)
        wanted, input = self.steps[len(results)]
        return next(name for name in tools if name.endswith(wanted)), input


def anthropic(script, request):
    blocks = [block for each in request["messages"] for block in each["content"] if isinstance(block, dict)]
    results = [block["content"] for block in blocks if block["type"] == "tool_result"]
    call = script.next({tool["name"]: tool for tool in request.get("tools", ())}, results)
    block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."}
    if call:
        block = {"type": "tool_use", "id": f"toolu_{len(results)}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{len(results)}", "type": "message", "role": "assistant", "content": []}
    return [
        {"type": "message_start", "message": {**message, "model": request["model"], "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {
            "type": "message_delta",
            "delta": {"stop_reason": "tool_use" if call else "end_turn"},
            "usage": usage,
        },
        {"type": "message_stop"},
    ]


def openai(script, request):
    results = [each["output"] for each in request["input"] if each.get("type") == "function_call_output"]
    tools = {}
    for entry in request.get("tools", ()):
        for tool in entry.get("tools", [entry]):
            tools[tool.get("name", "")] = {**tool, "namespace": entry["name"] if "tools" in entry else None}
    item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    if call := script.next(tools, results):
        item = {"type": "function_call", "call_id": f"call_{len(results)}", "name": call[0]}
        item |= {"namespace": tools[call[0]]["namespace"], "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": "resp"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": "resp"}},
    ]


def google(script, request):
    turns = [each["parts"] for each in request["contents"]]
    results = [parts for parts in turns if any("functionResponse" in part for part in parts)]
    tools = [tool for each in request.get("tools", ()) for tool in each.get("functionDeclarations", ())]
    call = script.next({tool["name"]: tool for tool in tools}, results)
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Done."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


APIS = {"/v1/messages": anthropic, "/v1/responses": openai, ":streamGenerateContent": google}


@contextmanager
def serving(script):
    """The model's address. It is also the clients' proxy, which refuses, so that they reach nothing else."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            path = self.path.partition("?")[0]
            api = next((api for ending, api in APIS.items() if path.endswith(ending)), None)
            if api is None:
                return self.refuse()
            events = api(script, json.loads(body))
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for event in events:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
            return None

        def refuse(self):
            script.strays.append(f"{self.command} {self.path}")
            self.send_error(404)

        do_GET = do_HEAD = do_CONNECT = refuse

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
