"""Choose what a page is given of a result, beyond what the model reads.

It travels in `_meta`. Only the host keeps that from its model, so it holds no hidden field.
"""

import re
from contextlib import suppress
from typing import Any

from kizuna_tools.calls import running
from kizuna_tools.calls.builtin import BuiltIn
from kizuna_tools.calls.hiding import Hiding
from kizuna_tools.calls.input import encode, hidden_in
from kizuna_tools.calls.output.file_bodies import is_file
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.dispatch.response import Rich, is_trusted_host
from kizuna_tools.mcp import protocol
from kizuna_tools.mcp.ui.resources import OWN_PAGE, uri_for
from kizuna_tools.types import Refusal, Result, State

META_KEY = "kizuna_tools/result"
# With what the model reads, this fits in the longest event that clients take.
MAX_BYTES = 750_000

_RICH_KEYS = {"content", "markdown", "embedUrl"}
_ORIGIN = re.compile(r"(https?://([\w.:\[\]-]*\w))", re.IGNORECASE)


def meta_for(result: Result, tool: Tool | BuiltIn | None, tools: BoundToolset) -> dict[str, Any] | None:
    """Return the `_meta` of a result, or None if its page needs nothing more."""
    if result.state is not State.DONE or tool is None or not (uri := uri_for(tool)):
        return None
    if isinstance(tool, BuiltIn):
        return {META_KEY: {"table": _first_rows(result.shown.output)}}
    if uri == OWN_PAGE and not (result.markdown or result.embed_url):
        return None
    try:
        given = _without_hidden(result, tool, tools)
    except Refusal:  # The input no longer fits the tool, so it is not known which fields are hidden.
        given = {"withheld": "hidden"}
    if uri == OWN_PAGE:
        given.pop("output", None)
    given["liveOrigins"] = _live_origins(f"{given.get('markdown')} {given.get('embedUrl')}", tools.request)
    text = protocol.encode(given)
    if len(text) > MAX_BYTES or protocol.parse_for_client(text.decode()) is None:
        given = {"withheld": "size"}
    return {META_KEY: given}


def _without_hidden(result: Result, tool: Tool, tools: BoundToolset) -> dict[str, Any]:
    """Return the whole body and the rich result, with no more of them than the model might have read."""
    body = result.body
    arguments = encode(tool, result.call.input, tools.request, pinned=tools.params)
    hiding = Hiding(hidden_in(tool, arguments), arguments.input)
    has_hidden = hiding.remove(body) != body  # This also learns the tokens that other fields may quote.
    given = {"output": hiding.remove(result.shown.output)} if _is_data(body) else {}
    if not (result.markdown or result.embed_url):
        return given
    rich: Rich | None = Rich(None, result.markdown, result.embed_url)
    is_from_view = isinstance(body, dict) and "content" in body and body.keys() <= _RICH_KEYS
    if is_from_view:
        given["output"] = {"content": given["output"].get("content")}
    if has_hidden or (hiding.fields.is_declared and not given):
        # Text that was made from a hidden value may show it in any form, so `present` has to make it anew.
        rich = None
        with suppress(Exception):  # It needs the hidden field, and the page says so.
            rich = running.presented(tool, given["output"]) if given and not is_from_view else None
    return given | (
        {"markdown": rich.markdown, "embedUrl": rich.embed_url} if rich else {"withheld": "hidden"}
    )


def _is_data(body: Any) -> bool:
    """Say whether a body is whole JSON. Of text and files, a page gets only what the model reads."""
    if isinstance(body, dict):
        return not is_file(body) and body.keys() != {"incomplete", "start"}
    return isinstance(body, list)


def _first_rows(table: dict[str, Any]) -> dict[str, Any]:
    """Cut a query's table to the rows that fit. Its `rowCount` tells the page of the cut."""
    rows, room = [], MAX_BYTES
    for row in table["rows"]:
        if (room := room - len(protocol.encode(row)) - 1) < 0:
            break
        rows.append(row)
    return {**table, "rows": rows}


def _live_origins(text: str, request: Any) -> list[str]:
    """Return the origins in a text that links and frames may lead to.

    The server sees no conversation here, so it cannot tell whether the model made up any other address.
    """
    site = {request.get_host().lower()}
    return sorted({origin for origin, host in _ORIGIN.findall(text) if is_trusted_host(host, site)})
