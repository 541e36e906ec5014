"""MCP requests written out by hand, for Django's test client."""

import json

from django.test import Client

MODERN, LEGACY = "2026-07-28", "2025-11-25"
VERSIONS = (MODERN, LEGACY, "2025-06-18", "2025-03-26")
ACCEPT = "application/json, text/event-stream"


def request(method, params=None, *, version=MODERN, capabilities=None):
    """The body and the headers of a well-formed request."""
    params, headers = dict(params or {}), {"Accept": ACCEPT, "Content-Type": "application/json"}
    if version != "2025-03-26":
        headers["MCP-Protocol-Version"] = version
    if version == MODERN:
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": version,
            "io.modelcontextprotocol/clientCapabilities": capabilities or {},
            **params.get("_meta", {}),
        }
        name = params.get("name", params.get("uri"))
        headers |= {"Mcp-Method": method, **({} if name is None else {"Mcp-Name": name})}
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}, headers


class Wire:
    """A client of one person. With `asks`, it says that it can put a question to them."""

    def __init__(self, person=None, *, path="/mcp", version=MODERN, asks=False, headers=None):
        self.path, self.version = path, version
        self.capabilities = {"elicitation": {}} if asks is True else asks or {}
        self.headers = {**({"Authorization": f"Token {person.token}"} if person else {}), **(headers or {})}
        self.http = Client(enforce_csrf_checks=True, raise_request_exception=False)

    def post(self, method, **params):
        body, headers = request(method, params, version=self.version, capabilities=self.capabilities)
        kind = headers.pop("Content-Type")
        return self.http.post(self.path, json.dumps(body), kind, headers=headers | self.headers)

    def result(self, method, **params):
        response = self.post(method, **params)
        if response.streaming:
            reply = json.loads(b"".join(response.streaming_content).rpartition(b"\ndata: ")[2])
        else:
            reply = response.json()
        assert "result" in reply, reply
        return reply["result"]

    def tools(self):
        return {tool["name"]: tool for tool in self.result("tools/list")["tools"]}

    def call(self, name, arguments=None, **params):
        return self.result("tools/call", name=name, arguments=arguments, **params)


def saying(action, question):
    """The params with which a client retries a call once the person has answered its question."""
    responses = {key: {"action": action} for key in question["inputRequests"]}
    return {"requestState": question["requestState"], "inputResponses": responses}


def text(result):
    return result["content"][0]["text"]


def status(result):
    return result["structuredContent"]["status"]


def body(result):
    return result["structuredContent"]["body"]
