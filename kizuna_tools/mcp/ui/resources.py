"""Say which page shows a tool's results, and serve the pages to those who are offered their tools."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from kizuna_tools.calls import builtin
from kizuna_tools.calls.builtin import BuiltIn
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.mcp import protocol
from kizuna_tools.mcp.protocol import RPCMessage
from kizuna_tools.mcp.ui import documents

METHODS = ("resources/list", "resources/templates/list", "resources/read")
OWN_PAGE = "ui://kizuna_tools/result.html"


def uri_for(tool: Tool | BuiltIn) -> str | None:
    """Return the address of the page that shows a tool's results, if it has one."""
    if isinstance(tool, BuiltIn):
        return OWN_PAGE if tool.name == "query_data" else None
    chosen = _may_be_rich(tool) if tool.options.ui is None else tool.options.ui
    if isinstance(chosen, str):
        return f"ui://templates/{quote(chosen)}"
    return OWN_PAGE if chosen else None


def _may_be_rich(tool: Tool) -> bool:
    """A host has to know before the call, so a result may be rich unless it is known to be something else."""
    if tool.options.present or tool.is_standard:
        return bool(tool.options.present)
    schema = tool.output_schema or {}
    fields = schema.get("properties", {})
    if fields:
        return not fields.keys().isdisjoint(("markdown", "embedUrl", "embed_url"))
    return "object" in schema.get("type", "object")


def serve(message: RPCMessage, tools: BoundToolset) -> bytes:
    """Answer a request whose method is one of `METHODS`."""
    if message.method == "resources/templates/list":
        return protocol.reply(message, {"resourceTemplates": []})
    if message.method == "resources/list":
        pages = dict(_offered(tools))
        listed = [{"uri": uri, "name": pages[uri] or "result", "mimeType": protocol.APP} for uri in pages]
        return protocol.reply(message, {"resources": listed})
    for uri, template in _offered(tools):
        if uri == message.params["uri"]:
            return protocol.reply(message, {"contents": [_contents(uri, template, tools.request)]})
    raise protocol.no_such_resource(message)


def _offered(tools: BoundToolset) -> Iterator[tuple[str, str | None]]:
    """Yield the address of each offered tool's page, with its template if that is the project's."""
    offered: list[Tool | BuiltIn] = [*builtin.offered(tools), *tools.offered]
    for tool in offered:
        if uri := uri_for(tool):
            yield uri, None if isinstance(tool, BuiltIn) or uri == OWN_PAGE else str(tool.options.ui)


def _contents(uri: str, template: str | None, request: Any) -> dict[str, Any]:
    """Render a page, and name the origins that the host is to let it load from."""
    if template:
        html = documents.from_template(template)
        ui = {"csp": {"resourceDomains": documents.origins_loaded_by(html)}, "prefersBorder": True}
    else:
        html = documents.own_page()
        # It draws its own border, so that it takes no room when it has nothing to show.
        ui = {"csp": {"frameDomains": _frame_origins(request)}, "prefersBorder": False}
    return {"uri": uri, "mimeType": protocol.APP, "text": html, "_meta": {"ui": ui}}


def _frame_origins(request: Any) -> list[str]:
    """Write the site and `LINK_HOSTS` as the sources of a Content Security Policy."""
    hosts = [
        spelling
        for host in conf.LINK_HOSTS
        for spelling in ([host[1:], f"*{host}"] if host.startswith(".") else [host])
    ]
    return [f"{request.scheme}://{request.get_host()}", *(f"https://{host}" for host in hosts)]
