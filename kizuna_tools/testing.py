"""Call and answer tools in your own tests, through the same path as in production.

`force_authenticate` cannot reach a tool's view, which authenticates its own request. These functions sign
the user in for real instead: with a session, a DRF token or a simplejwt token, as the view requires.
"""

import json
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any

from django.http.request import HttpHeaders

from kizuna_tools.calls import records
from kizuna_tools.calls.plans import CannotRun, Plan
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.management.signing_in import headers_for, request_from
from kizuna_tools.values.caller import DEVICE_HEADER, Caller
from kizuna_tools.values.calls import Answer, Result
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.events import Event

__all__ = ["approve", "call_tool", "decline", "press", "read_events"]


def call_tool(
    name: str,
    input: Any = None,
    *,
    user: Any = None,
    headers: Mapping[str, str] | None = None,
    in_thread: bool = False,
) -> Result:
    """Call a tool as `user`. `headers` replace the credentials that would be made for them.

    With `in_thread` the call comes as from a chat, so that it may show a card.
    """
    if headers is None:
        tool = get_catalog().find(name)
        headers = headers_for(user, tool, ExitStack(), make_token=True) if user and tool else {}
    tools = Toolset("*").bind(
        request_from(user, headers), door=EntryPoint.STREAM if in_thread else EntryPoint.PYTHON
    )
    return tools.call({"name": name, "input": input})


def approve(result: Result, *, user: Any = None, note: str = "", input: Any = None) -> Result:
    """Say yes as `user`, by default the person who asked. Raises `Refusal` if they may not."""
    return _answer(result, Answer(approved=True, note=note, input=input), user)


def decline(result: Result, *, user: Any = None, note: str = "") -> Result:
    """Say no, or skip a card."""
    return _answer(result, Answer(approved=False, note=note), user)


def press(result: Result, button: str, *, device: str = "") -> Result:
    """Press a button on the card that a call is showing."""
    return _answer(result, Answer(button=button), None, {DEVICE_HEADER: device})


def read_events(response: Any) -> list[Event]:
    """The events in a test client's response from a `ToolStreamView`."""
    if not response.streaming:
        raise AssertionError(f"Not a stream: {response.status_code} {response.content[:500]!r}")
    blocks = b"".join(response.streaming_content).decode().split("\n\n")
    fields = [dict(line.split(": ", 1) for line in block.split("\n")) for block in blocks if block]
    return [Event(f["event"], json.loads(f["data"]), seq=int(f["id"])) for f in fields if "event" in f]


def _answer(result: Result, said: Answer, user: Any, headers: Mapping[str, str] | None = None) -> Result:
    record = records.find(result.record_id)
    if record is None:
        raise AssertionError(f"The call is not waiting for an answer: {result.state}, {result.content}")
    # As on the approval page of the site that it was asked on, the call keeps its own credentials.
    asked: dict[str, str] = {}
    with suppress(CannotRun):
        asked.update(HttpHeaders(Plan.of(record).caller.with_credentials_of(Caller({})).meta))
    request = request_from(user or record.user, asked | dict(headers or {}))
    vars(request)["_kizuna_site"] = record.site or ""
    return Toolset("*").bind(request, door=EntryPoint.PAGE).answer(record.pk, said)
