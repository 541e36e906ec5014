"""`manage.py kizuna_tools client`."""

from typing import Any

from django.core.management.base import CommandError, CommandParser, OutputWrapper


def add_arguments(parser: CommandParser) -> None:
    parser.add_argument("--lang", required=True, choices=["typescript", "kotlin", "swift"])
    parser.add_argument("--out", required=True, metavar="DIR")


def handle(options: dict[str, Any], stdout: OutputWrapper) -> None:
    raise CommandError("Clients cannot be generated yet.")
