"""`manage.py kizuna_tools list` and `show`."""

import json
from typing import Any

from django.core.management.base import CommandError, OutputWrapper

from kizuna_tools.api.views import definition_json
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool


def tool_named(name: str) -> Tool:
    catalog = get_catalog()
    if tool := catalog.find(name):
        return tool
    raise CommandError(
        f"There is no tool named “{name}”.{did_you_mean(name, (t.key for t in catalog.tools))}"
    )


def list_tools(options: dict[str, Any], stdout: OutputWrapper) -> None:
    tools = Toolset(*options["selectors"] or "*").tools
    if not tools and (everything := get_catalog().tools):
        groups = listing(sorted({tool.group for tool in everything}))
        raise CommandError(f"No tool matches “{' '.join(options['selectors'])}”. The groups are: {groups}.")
    if not tools:
        stdout.write("No tools. Opt a view in with @expose or @tool, and route it in your URLconf.")
        return
    rows = [("KEY", "NAME", "RUNS", "APPROVAL"), *((t.key, t.name, _runs(t), _approval(t)) for t in tools)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        stdout.write("  ".join(map(str.ljust, row, widths)).rstrip())


def show_tool(options: dict[str, Any], stdout: OutputWrapper) -> None:
    tool = tool_named(options["tool"])
    shown = {**definition_json(tool.definition()), "runs": _runs(tool), "approval": _approval(tool)}
    stdout.write(json.dumps(shown, indent=2, ensure_ascii=False, default=str))


def _runs(tool: Tool) -> str:
    where = type(tool.target).__name__ if tool.target else f"{tool.route.method} {tool.path}"
    return f"{where} (background)" if tool.options.background else where


def _approval(tool: Tool) -> str:
    options = tool.options
    if not options.needs_approval:
        return "no"
    when = "by rule" if callable(options.needs_approval) else "always"
    return f"{when}, from an approver" if options.approvers else when
