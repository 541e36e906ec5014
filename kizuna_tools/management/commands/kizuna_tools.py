"""`manage.py kizuna_tools` and its subcommands."""

import getpass
import json
import os
import re
import sys
from argparse import ArgumentParser
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from django.apps import apps
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.management.base import BaseCommand, CommandError, CommandParser, OutputWrapper
from django.db import connections

from kizuna_tools.api.serializers import definition_json, result_json
from kizuna_tools.calls import builtin, queues, retention, store, switches
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.clients.languages import LANGUAGES, STAMP, kotlin, render
from kizuna_tools.clients.reading import read_client
from kizuna_tools.models import Switch, ToolCall
from kizuna_tools.testing import CannotSignIn, headers_for, request_from
from kizuna_tools.types import Answer, EntryPoint, Refusal, State


class Command(BaseCommand):
    help = "List, call and switch off tools, sweep old calls, erase a person, print a chat, generate clients."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_subparsers(dest="subcommand", required=True).add_parser
        add("list", help="List the tools.").add_argument("selectors", nargs="*", help="Groups or keys.")
        add("show", help="Show what a model is told of a tool.").add_argument("tool", help="Its key or name.")
        add_call_arguments(add("call", help="Call a tool through its view's own checks."))
        add_switch_arguments(add("disable", help="Switch off tools or an assistant, in every process."))
        add_switch_arguments(add("enable", help="Switch them on again, and run the calls that were paused."))
        add("sweep", help="End overdue calls, wipe what they left sealed, and prune old ones.")
        add_erase_arguments(add("erase", help="Remove what a person said, sent and got."))
        add("transcript", help="Print a conversation.").add_argument("id", help="The conversation's id.")
        add_client_arguments(add("client", help="Generate a typed client."))

    def handle(self, *args: Any, **options: Any) -> None:
        handlers = {
            "list": list_tools,
            "show": show_tool,
            "call": call_tool,
            "disable": switch,
            "enable": switch,
            "sweep": sweep_calls,
            "erase": erase_person,
            "transcript": print_transcript,
            "client": write_client,
        }
        handlers[options["subcommand"]](options, self.stdout)


# list and show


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
    if options.min_approvals > 1:
        return f"{when}, from {options.min_approvals} approvers"
    return f"{when}, from an approver" if options.approvers else when


# call


def add_call_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("tool", help="Its key or name.")
    parser.add_argument("input", nargs="?", default="{}", help="JSON, or - to read it from standard input.")
    parser.add_argument(
        "--user", help="The username to call as. Without it or --header, nobody is signed in."
    )
    parser.add_argument(
        "--header",
        action="append",
        default=[],
        metavar="'NAME: VALUE'",
        help="A header, such as a credential.",
    )
    parser.add_argument("--yes", action="store_true", help="Approve the call as that user, if it waits.")


def call_tool(options: dict[str, Any], stdout: OutputWrapper) -> None:
    tool = tool_named(options["tool"])
    input = _input(options["input"])
    with ExitStack() as cleanup:
        tools = Toolset("*").bind(_request(options, tool, cleanup), entry_point=EntryPoint.COMMAND)
        result = tools.call({"name": tool.key, "input": input})
        if options["yes"] and result.state is State.NEEDS_APPROVAL:
            try:
                result = tools.answer(result.record_id, Answer(approved=True))
            except Refusal as refusal:
                sys.stderr.write(f"Not approved: {refusal.detail}\n")
        if not result.state.is_settled:
            cleanup.pop_all()  # the call needs its credentials when it runs
    stdout.write(json.dumps(result_json(result, tool.key), indent=2))
    if result.is_error:
        raise CommandError(f"The call {result.state}: {result.shown.message}")


def _input(text: str) -> Any:
    try:
        return json.loads(sys.stdin.buffer.read() if text == "-" else text)
    except (ValueError, RecursionError) as error:
        raise CommandError(f"The input is not JSON: {error}") from None


def _request(options: dict[str, Any], tool: Tool, cleanup: ExitStack) -> Any:
    headers = dict(map(_header, options["header"]))
    if options["user"] is None:
        if options["yes"]:
            raise CommandError("--yes needs --user, since only a person can approve a call.")
        return request_from(None, headers)
    try:
        user = get_user_model()._default_manager.get_by_natural_key(options["user"])
        return request_from(user, headers_for(user, tool, cleanup) | headers)
    except ObjectDoesNotExist:
        raise CommandError(f"There is no user named “{options['user']}”.") from None
    except CannotSignIn as error:
        if headers:
            return request_from(user, headers)
        raise CommandError(f"{error} Give one with --header 'Authorization: …'.") from None


def _header(text: str) -> tuple[str, str]:
    name, colon, value = text.partition(":")
    if not colon:
        raise CommandError("A --header is written as 'Name: value'.")
    return name.strip().title(), value.strip()


# disable and enable


def add_switch_arguments(parser: ArgumentParser) -> None:
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("name", nargs="?", help="A tool’s key or name, a group, or a built-in tool.")
    add("--assistant", metavar="NAME", help="An assistant, with the calls that it has asked for.")
    add("--all", action="store_true", help="All tools and assistants.")


def switch(options: dict[str, Any], stdout: OutputWrapper) -> None:
    connection, is_off = connections[store.database()], options["subcommand"] == "disable"
    schema = getattr(connection, "schema_name", None)
    place = f"the schema “{schema}”" if schema else f"the database “{connection.alias}”"
    if Switch._meta.db_table not in connection.introspection.table_names():
        raise CommandError(f"There are no switches in {place}. Migrate it, or run this within a tenant.")
    kind, name = label = _switch_named(options)
    switches.set_switch(label, is_off=is_off, through=EntryPoint.COMMAND, login=_login())
    stdout.write(f"Switched {'off' if is_off else 'on'} in {place}: {Switch(kind=kind, name=name)}.")
    for other in Switch.objects.filter(is_off=True).exclude(kind=kind, name=name):
        stdout.write(f"Still off: {other}, by {other.by} at {other.changed_at:%Y-%m-%d %H:%M %Z}".rstrip())
    if not is_off:
        queues.resume(wait=True)


def _switch_named(options: dict[str, Any]) -> switches.Label:
    """Find the switch that the arguments name. A misspelt name must not pass for one that is off."""
    if options["all"]:
        return switches.ALL
    catalog, stored = get_catalog(), Switch.objects.values_list("name", flat=True)
    if (name := options["assistant"]) is not None:
        known = {*switches.assistants, *stored.filter(kind=Switch.Kind.ASSISTANT)}
        if name not in known:
            raise CommandError(f"There is no assistant named “{name}”.{did_you_mean(name, known)}")
        return switches.of_assistant(name)
    name, groups = options["name"], {tool.group for tool in catalog.tools}
    if name not in groups and (tool := catalog.find(name)):
        return switches.of_tools(tool.key)
    known = {*groups, *builtin.TOOLS, *(tool.key for tool in catalog.tools)}
    # A tool of another URLconf is known by its calls.
    if (
        name in known
        or stored.filter(kind=Switch.Kind.TOOLS, name=name)
        or ToolCall.objects.filter(key=name)[:1]
    ):
        return switches.of_tools(name)
    hint = f" Did you mean --assistant {name}?" if name in switches.assistants else did_you_mean(name, known)
    raise CommandError(f"There is no tool or group named “{name}”.{hint}")


def _login() -> str:
    with suppress(KeyError, OSError):  # A container's user may have no name.
        return os.environ.get("SUDO_USER") or getpass.getuser()
    return "unknown"


# sweep and erase


def sweep_calls(options: dict[str, Any], stdout: OutputWrapper) -> None:
    swept = retention.sweep()
    if options["verbosity"]:
        stdout.write(", ".join(f"{count} {what}" for what, count in vars(swept).items()))


def add_erase_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--user", required=True, help="The username, also of an account that was deleted.")
    parser.add_argument("--yes", action="store_true", help="Erase. Without it, only say what would be.")


def erase_person(options: dict[str, Any], stdout: OutputWrapper) -> None:
    name, dry_run = options["user"], not options["yes"]
    try:
        account = get_user_model()._default_manager.get_by_natural_key(name)
    except ObjectDoesNotExist:
        account = None
    person = retention.Person(account, name)
    if not person.is_known():
        raise CommandError(f"There is no user named “{name}”.")
    found = retention.erase(person, dry_run=dry_run)
    stdout.write(f"Would erase, of {name}:" if dry_run else f"Erased, of {name}:")
    for kind, count in found.items():
        stdout.write(f"  {kind}: {count}")
    if dry_run:
        stdout.write("Nothing was changed. Add --yes to erase, which cannot be undone.")
    elif running := person.running_calls():
        stdout.write(f"Still running: {running}. Erase again when they have ended, to remove what they got.")


# transcript


def print_transcript(options: dict[str, Any], stdout: OutputWrapper) -> None:
    if not apps.is_installed("kizuna_tools.assistant"):
        raise CommandError(
            "There are no conversations, since “kizuna_tools.assistant” is not in INSTALLED_APPS."
        )
    from kizuna_tools.assistant.models import Conversation
    from kizuna_tools.assistant.transcripts import as_text

    try:
        conversation = Conversation.objects.get(pk=options["id"].strip())
    except (ObjectDoesNotExist, ValidationError):
        raise CommandError(f"There is no conversation with the id “{options['id']}”.") from None
    stdout.write(as_text(conversation))


# client


def add_client_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("--lang", required=True, choices=LANGUAGES, type=str.lower)
    add("--out", required=True, metavar="DIR", type=Path, help="Where the client's one file goes.")
    add("--check", action="store_true", help="Write nothing, and fail if the file is stale.")
    add("--package", default="kizuna", help="The Kotlin package. Default: kizuna.")
    add("--api-version", help="For streams with DRF versioning. Default: DEFAULT_VERSION.")


def write_client(options: dict[str, Any], stdout: OutputWrapper) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", options["package"], re.ASCII):
        raise CommandError(f"--package takes a name such as com.example.tools, not “{options['package']}”.")
    client = read_client(options["api_version"])
    if not client.operations:
        raise CommandError(
            "There is nothing for a client to talk to. Route a ToolStreamView, an assistant or "
            "kizuna_tools.urls. A stream with DRF versioning and no DEFAULT_VERSION needs --api-version."
        )
    name, text = render(client, options["lang"], package=kotlin.package(options["package"]))
    file = Path(options["out"]).expanduser() / name
    try:
        outcome = _check(file, text) if options["check"] else _write(file, text)
    except OSError as error:
        raise CommandError(f"Cannot use {file}: {error.strerror}.") from None
    if options["verbosity"]:
        stdout.write(f"{file} {outcome}.")


def _check(file: Path, text: str) -> str:
    if (found := _text_of(file)) != text:
        problem = "is missing" if found is None else "is stale"
        raise CommandError(f"{file} {problem}. Run the same command without --check.")
    return "is up to date"


def _write(file: Path, text: str) -> str:
    if (found := _text_of(file)) == text:
        return "is up to date"
    if found and STAMP not in found:
        raise CommandError(f"{file} was not written by this command. Move it, or choose another --out.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", newline="\n")
    return "is written"


def _text_of(file: Path) -> str | None:
    """Read a file with its line ends made uniform, since Git may have changed them."""
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else None
