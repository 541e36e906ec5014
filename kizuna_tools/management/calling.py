"""`manage.py kizuna_tools call`."""

import json
import sys
from argparse import ArgumentParser
from contextlib import ExitStack
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.core.management.base import CommandError, OutputWrapper

from kizuna_tools.api.views import result_json
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.management.listing import tool_named
from kizuna_tools.management.signing_in import CannotSignIn, headers_for, request_from
from kizuna_tools.values.calls import Answer, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal


def add_arguments(parser: ArgumentParser) -> None:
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


def handle(options: dict[str, Any], stdout: OutputWrapper) -> None:
    tool = tool_named(options["tool"])
    input = _input(options["input"])
    with ExitStack() as cleanup:
        tools = Toolset("*").bind(_request(options, tool, cleanup), door=EntryPoint.COMMAND)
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
