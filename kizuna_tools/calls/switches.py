"""The off switch: which tools and assistants are switched off.

A process reads the switches at most once in `CACHE_SECONDS` for each database or schema, so a call costs no
query. What it takes to be off is read again before it refuses anything, so switching on holds at once.
"""

import logging
import time
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from django.db.models import Q
from django.dispatch import Signal
from django.utils import timezone
from django.utils.translation import gettext as _

from kizuna_tools import runtime
from kizuna_tools.calls.running import tool_of
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import Switch, ToolCall, account_of
from kizuna_tools.runtime.internals import running_loop
from kizuna_tools.types import EntryPoint, Refusal

logger = logging.getLogger("kizuna_tools")

CACHE_SECONDS = 2.0
STATUS = 423
"""Locked. With a 5xx, Django would mail the admins about every refusal."""

Label = tuple[str, str]
"""A switch's kind and name."""
ALL: Label = (Switch.Kind.ALL.value, "")

assistants: set[str] = set()
"""The names of this process's assistants. Each adds its own."""
finding_assistant = Signal()
"""Sent with the `record` of a call from a chat. A receiver returns the name of its assistant."""

_cache: dict[Hashable, tuple[float, frozenset[Label]]] = {}


def of_tools(name: str) -> Label:
    """Return the switch of a key, a group or a built-in tool."""
    return Switch.Kind.TOOLS.value, name


def of_assistant(name: str) -> Label:
    return Switch.Kind.ASSISTANT.value, name


def set_switch(label: Label, *, is_off: bool, through: EntryPoint, user: Any = None, login: str = "") -> None:
    """Store a switch with who set it. After switching one on, call `queues.resume`."""
    who = {"user": account_of(user), "login": login, "through": through.value, "changed_at": timezone.now()}
    switch = Switch(kind=label[0], name=label[1], is_off=is_off, **who)
    Switch.objects.bulk_create([switch], ignore_conflicts=True)
    Switch.objects.filter(kind=label[0], name=label[1]).update(is_off=is_off, **who)
    _cache.pop(runtime.database_key(Switch), None)
    logger.warning("%s: switched %s by %s.", switch, "off" if is_off else "on", switch.by)


# What is off


def usable(tools: list[Tool]) -> list[Tool]:
    """Return those of these tools that are not switched off."""
    off = _cached() and _read()
    return [tool for tool in tools if off.isdisjoint(_of_tool(tool.key, tool.group))] if off else tools


def is_tool_off(key: str, group: str = "") -> bool:
    return bool(_off_among(lambda: _of_tool(key, group)))


def is_assistant_off(name: str) -> bool:
    return bool(_off_among(lambda: [ALL, of_assistant(name)]))


def against(record: ToolCall) -> frozenset[Label]:
    """Return the switches that keep a stored call from running."""
    return _off_among(lambda: _of_call(record))


def lock(labels: Iterable[Label]) -> bool:
    """Say whether any of these is still off. If so, it stays off until this transaction ends."""
    rows = Q(*(Q(kind=kind, name=name) for kind, name in labels), _connector=Q.OR)
    return bool(Switch.objects.filter(rows, is_off=True).update(is_off=True))


def require_tool(key: str, group: str = "") -> None:
    if is_tool_off(key, group):
        raise Refusal(STATUS, _("“%(tool)s” is switched off for now, so nothing ran.") % {"tool": key})


def why_waiting() -> str:
    return _("This is switched off for now. The call is kept, and can be approved once it is on again.")


def _of_tool(*names: str) -> list[Label]:
    return [ALL, *map(of_tools, names)]


def _of_call(record: ToolCall) -> list[Label]:
    tool = tool_of(record)
    labels = _of_tool(record.key, record.made_by, tool.group if tool else record.key)
    if record.door == EntryPoint.CHAT and any(kind == Switch.Kind.ASSISTANT for kind, _name in _cached()):
        labels += [of_assistant(name or "") for _, name in finding_assistant.send(ToolCall, record=record)]
    return labels


def _off_among(get_labels: Callable[[], Iterable[Label]]) -> frozenset[Label]:
    off = _cached()
    off = off and off.intersection(get_labels())
    return off and off & _read()


def _cached() -> frozenset[Label]:
    until, off = _cache.get(runtime.database_key(Switch), (0.0, frozenset()))
    return off if time.monotonic() < until else _read()


def _read() -> frozenset[Label]:
    key, until = runtime.database_key(Switch), time.monotonic() + CACHE_SECONDS
    # Async code may list the tools, and cannot query. Each call is checked on the thread that runs it.
    if running_loop() is None:
        rows = Switch.objects.filter(is_off=True).values_list("kind", "name")
        _cache[key] = until, runtime.retrying(lambda: frozenset(rows.all()))
    return _cache.get(key, (0.0, frozenset()))[1]
