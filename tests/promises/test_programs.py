"""A program that was written against a release keeps working."""

import inspect
import re
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name

import pytest
from django.core.management import load_command_class
from django.urls import include, path, reverse

from kizuna_tools import tasks, tool
from kizuna_tools.assistant import Assistant
from kizuna_tools.events import TOOL_EVENTS
from tests.support.examples import route
from tests.support.programs import ROOT

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()
PINNED = [line for line in LINES if not line.startswith("#")]

ID = "00000000-0000-0000-0000-000000000001"
ROUTES = {
    "kizuna_tools:tools": "/tools/",
    "kizuna_tools:run": f"/tools/run/{ID}/",
    "kizuna_tools:calls": "/tools/calls/",
    "kizuna_tools:call": f"/tools/calls/{ID}/",
    "kizuna_tools:answer": f"/tools/calls/{ID}/answer/",
    "kizuna_tools:approvals": "/tools/approvals/",
    "kizuna_tools:approval": f"/tools/approvals/{ID}/",
    "helper:conversations": "/chat/conversations/",
    "helper:conversation": f"/chat/conversations/{ID}/",
    "helper:messages": f"/chat/conversations/{ID}/messages/",
    "helper:events": f"/chat/conversations/{ID}/events/",
    "helper:stop": f"/chat/conversations/{ID}/stop/",
    "helper:attachments": f"/chat/conversations/{ID}/attachments/",
    "helper:attachment": f"/chat/conversations/{ID}/attachments/{ID}/",
    "helper:ai-sdk": "/chat/ai-sdk/",
    "helper:ai-sdk-stream": f"/chat/ai-sdk/{ID}/stream",
    "helper:ai-sdk-messages": f"/chat/ai-sdk/{ID}/messages",
    "helper:ag-ui": "/chat/ag-ui/",
}
OPTIONS = [
    *("key", "group", "title", "description", "route", "query", "allow_unknown", "present", "background"),
    *("needs_approval", "approve_writes", "confirm", "approvers", "expires_in", "redact", "validate_first"),
    *("read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint"),
    *("headers", "hide", "preview", "allow_always"),
]
COMMANDS = [
    "list notes weather",
    "show notes.create",
    "call notes.create {} --user alice --header A:b --yes",
    "sweep",
    "erase --user alice --yes",
    "client --lang typescript --out o --check --api-version v1",
    "client --lang kotlin --out o --package p",
    "client --lang swift --out o",
]


def breaks(pinned, function):
    """How a call that fits the pinned parameters could fail now, or mean something else."""
    old = list(inspect.signature(eval(f"lambda {pinned}: None")).parameters.values())
    now = dict(inspect.signature(function).parameters)
    order = list(now)
    for position, was in enumerate(old):
        found = now.pop(was.name, None)
        if found is None or found.kind != was.kind:
            yield f"{was.name} is gone, or is passed another way"
        elif was.kind <= was.POSITIONAL_OR_KEYWORD and order.index(was.name) != position:
            yield f"{was.name} has moved"
        elif was.default is not was.empty and (
            found.default is found.empty or was.default not in (..., found.default)
        ):
            yield f"{was.name} has another default"
    for added in now.values():
        if added.default is added.empty and added.kind not in (added.VAR_POSITIONAL, added.VAR_KEYWORD):
            yield f"{added.name} is new and required"


@pytest.mark.parametrize("line", PINNED, ids=lambda line: line.partition("(")[0])
def test_a_pinned_name_is_there_and_takes_its_arguments(line):
    name, is_called, parameters = line.removesuffix(")").partition("(")
    module, _, dotted = name.partition(":")
    owner, _, member = dotted.rpartition(".")
    if member in getattr(resolve_name(f"{module}:{owner}"), "__dataclass_fields__", ()):
        return
    found = resolve_name(name)
    assert not is_called or list(breaks(parameters, found)) == []


def test_the_comparison_notices_each_kind_of_break():
    assert list(breaks("a, b=1", lambda a, b=1, *, c=None: None)) == []
    for changed in (lambda a: 0, lambda b, a=1: 0, lambda a, b=2: 0, lambda a, b: 0, lambda a, b=1, *, c: 0):
        assert list(breaks("a, b=1", changed))


def test_all_that_is_exported_is_in_the_reference_and_pinned():
    rows = re.findall(
        r"^\| `(kizuna_tools[\w.]*)` \| (.*?) \|", (ROOT / "docs/reference.md").read_text(), re.M
    )
    listed = {f"{module}:{name}" for module, names in rows for name in re.findall(r"`(\w+)`", names)}
    exported = {
        f"{module}:{name}" for module, _ in rows for name in getattr(import_module(module), "__all__", ())
    }
    assert exported <= listed <= {line.partition("(")[0] for line in PINNED}


def test_routes(settings):
    route(
        settings, path("tools/", include("kizuna_tools.urls")), path("chat/", Assistant(name="helper").urls)
    )
    assert {name: reverse(name, args=[ID] * url.count(ID)) for name, url in ROUTES.items()} == ROUTES


def test_options_events_and_tasks():
    assert tool(**dict.fromkeys(OPTIONS)).options == {}
    assert {"tool_call", "tool_result", "tool_error", "tool_action", "tool_progress"} <= set(TOOL_EVENTS)
    assert (tasks.run_call.name, tasks.sweep.name) == ("kizuna_tools.run_call", "kizuna_tools.sweep")


@pytest.mark.parametrize("line", COMMANDS)
def test_the_commands_flags(line):
    parser = load_command_class("kizuna_tools", "kizuna_tools").create_parser("manage.py", "kizuna_tools")
    assert parser.parse_args(line.split()).subcommand == line.split()[0]
