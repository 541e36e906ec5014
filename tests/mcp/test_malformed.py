"""Each odd request goes to the official SDK's server and to ours, which have to answer alike."""

import json
from base64 import b64encode

import pytest
from django.test import Client
from mcp.server import MCPServer
from starlette.testclient import TestClient

from tests.mcp.wire import LEGACY, MODERN, Wire, request

ABSENT = object()
VERSION_KEY = "io.modelcontextprotocol/protocolVersion"
CAPABILITIES_KEY = "io.modelcontextprotocol/clientCapabilities"
DEEP = "[" * 5000 + "]" * 5000


def change(path, value):
    """Set or remove one part of a well-formed call: a member of its body, or a header."""

    def apply(body, headers):
        *parents, last = path.split(" > ")
        holder = headers if last[0].isupper() else body
        for name in parents:
            holder = holder.setdefault(name, {})
        holder[last] = value
        if value is ABSENT:
            del holder[last]
        return json.dumps(body)

    return apply


def method(name, **members):
    def apply(body, headers):
        headers["Mcp-Method"] = name
        body["params"].pop("name")
        merged = {**body, "method": name, **members}
        return json.dumps({key: value for key, value in merged.items() if value is not ABSENT})

    return apply


def raw(text):
    return lambda body, headers: text


def spliced(text):
    return lambda body, headers: change("params > arguments > body", "@")(body, headers).replace('"@"', text)


def future(body, headers):
    headers["MCP-Protocol-Version"] = "2099-01-01"
    return change(f"params > _meta > {VERSION_KEY}", "2099-01-01")(body, headers)


ODD = {
    "nothing odd": change("id", 1),
    "an empty body": raw(""),
    "broken JSON": raw('{"jsonrpc": "2.0", "id": 1'),
    "bytes that are not UTF-8": raw(b'{"id": "\xff"}'),
    "a byte order mark": lambda body, headers: "\ufeff" + json.dumps(body),
    "null": raw("null"),
    "a number": raw("7"),
    "an empty object": raw("{}"),
    "an empty batch": raw("[]"),
    "a batch": lambda body, headers: json.dumps([body]),
    "a response": raw('{"jsonrpc": "2.0", "id": 1, "result": {}}'),
    "an error": raw('{"jsonrpc": "2.0", "id": 1, "error": {"code": 1, "message": "no"}}'),
    "deep nesting": raw(DEEP),
    "deep arguments": spliced(DEEP),
    "a lone surrogate": spliced(r'"\ud800"'),
    "an endless integer": spliced("9" * 5000),
    **{f"jsonrpc {name}": change("jsonrpc", v) for name, v in [("absent", ABSENT), ("1.0", "1.0"), ("2", 2)]},
    **{f"id {v!r}": change("id", v) for v in [None, True, 1.5, 1.0, {}, [], "", "1", 0, -1, 2**70]},
    "no id": change("id", ABSENT),
    "no method": change("method", ABSENT),
    **{f"method {v!r}": change("method", v) for v in [None, 7, ""]},
    **{f"the method {name}": method(name) for name in ["nope", "ping", "initialize", "server/discover"]},
    "a notification": method("notifications/initialized", id=ABSENT),
    "an unknown notification": method("notifications/nope", id=ABSENT),
    "a notification with a null id": method("notifications/initialized", id=None),
    "a notification with an id": method("notifications/initialized"),
    "a list with no params": method("tools/list", params=ABSENT),
    "no params": change("params", ABSENT),
    **{f"params {v!r}": change("params", v) for v in [None, [], [1], "x", {}]},
    "no name": change("params > name", ABSENT),
    **{f"name {v!r}": change("params > name", v) for v in [None, 7, [], ""]},
    **{f"arguments {v!r}": change("params > arguments", v) for v in [None, [], "{}", 7]},
    **{f"_meta {v!r}": change("params > _meta", v) for v in [None, 7, [], {}]},
    **{f"progressToken {v!r}": change("params > _meta > progressToken", v) for v in [None, {}, 1.5, True]},
    **{f"capabilities {v!r}": change(f"params > _meta > {CAPABILITIES_KEY}", v) for v in [None, 7, []]},
    "elicitation as a number": change(f"params > _meta > {CAPABILITIES_KEY} > elicitation", 7),
    "no capabilities": change(f"params > _meta > {CAPABILITIES_KEY}", ABSENT),
    **{f"version {v!r}": change(f"params > _meta > {VERSION_KEY}", v) for v in [None, 7, LEGACY]},
    "clientInfo as text": change("params > _meta > io.modelcontextprotocol/clientInfo", "me"),
    "inputResponses as a list": change("params > inputResponses", []),
    "requestState as a number": change("params > requestState", 7),
    "an unknown member": change("params > extra", 1),
    "a future version": future,
    **{f"the version header {v!r}": change("MCP-Protocol-Version", v) for v in ["nope", "", "2024-11-05"]},
    "no version header": change("MCP-Protocol-Version", ABSENT),
    "no method header": change("Mcp-Method", ABSENT),
    **{f"the method header {v}": change("Mcp-Method", v) for v in ["tools/list", "TOOLS/CALL"]},
    "no name header": change("Mcp-Name", ABSENT),
    "another name header": change("Mcp-Name", "notes_destroy"),
    "a base64 name": change("Mcp-Name", f"=?base64?{b64encode(b'notes_list').decode()}?="),
    "a broken base64 name": change("Mcp-Name", "=?base64?!!?="),
    **{
        f"Content-Type {v}": change("Content-Type", v)
        for v in ["text/plain", "application/x-www-form-urlencoded", "application/json; charset=utf-8"]
    },
    "Content-Type multipart": change("Content-Type", "multipart/form-data; boundary=x"),
    **{f"Accept {v}": change("Accept", v) for v in ["text/html", "text/event-stream", "*/*"]},
    "a foreign Origin": change("Origin", "https://elsewhere.invalid"),
    "the Origin null": change("Origin", "null"),
    "its own Origin": change("Origin", "http://localhost:8000"),
    "a session id": change("Mcp-Session-Id", "abc"),
}


@pytest.fixture(scope="module")
def sdk():
    server = MCPServer("reference", log_level="CRITICAL")
    server.add_tool(lambda: "[]", name="notes_list")
    app = server.streamable_http_app(stateless_http=True, json_response=True)
    with TestClient(app, base_url="http://localhost:8000") as client:
        yield client


def gist(response):
    """The status, and the id and error code if the body is a JSON-RPC message."""
    try:
        reply = json.loads(response.content)
    except ValueError:
        return (response.status_code,)
    return response.status_code, reply["id"], reply.get("error", {}).get("code")


@pytest.mark.parametrize("version", [MODERN, LEGACY])
def test_odd_requests_are_answered_as_the_sdk_answers_them(sdk, alice, version):
    ours = Client(headers={"Authorization": f"Token {alice.token}", "Host": "localhost:8000"})
    differences = {}
    for about, spoil in ODD.items():
        body, headers = request("tools/call", {"name": "notes_list"}, version=version)
        content = spoil(body, headers)
        expected = gist(sdk.post("/mcp", content=content, headers=headers))
        kind = headers.pop("Content-Type")
        found = gist(ours.generic("POST", "/mcp", content, kind, headers=headers, CONTENT_TYPE=kind))
        # Where the SDK answers in plain text, ours may say why in JSON-RPC.
        if found[: len(expected)] != expected:
            differences[about] = f"SDK {expected}, ours {found}"
    assert differences == {}, "\n".join(map(str, differences.items()))


@pytest.mark.parametrize("verb", ["get", "delete", "put"])
def test_only_post_is_served(alice, verb):
    response = getattr(alice.api, verb)("/mcp", headers={"Accept": "text/event-stream"})
    assert (response.status_code, response["Allow"]) == (405, "POST")


def test_a_request_over_the_limit_is_refused(alice, settings):
    settings.KIZUNA_TOOLS = {"MAX_INPUT_BYTES": 1000}
    response = Wire(alice).post("tools/call", name="jobs_plain", arguments={"body": {"name": "x" * 1000}})
    assert response.status_code == 413
    assert "1000" in response.content.decode()
