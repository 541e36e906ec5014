"""`manage.py kizuna_tools client`."""

import re
from pathlib import Path
from typing import Any

from django.core.management.base import CommandError, CommandParser, OutputWrapper

from kizuna_tools.clients.description import describe
from kizuna_tools.clients.languages import kotlin
from kizuna_tools.clients.reading import read_client
from kizuna_tools.clients.rendering import LANGUAGES, STAMP, render


def add_arguments(parser: CommandParser) -> None:
    add = parser.add_argument
    add("--lang", required=True, choices=LANGUAGES, type=str.lower)
    add("--out", required=True, metavar="DIR", type=Path, help="Where the client's one file goes.")
    add("--check", action="store_true", help="Write nothing, and fail if the file is stale.")
    add("--package", default="kizuna", help="The Kotlin package. Default: kizuna.")
    add("--api-version", help="For streams with DRF versioning. Default: DEFAULT_VERSION.")


def handle(options: dict[str, Any], stdout: OutputWrapper) -> None:
    if not re.fullmatch(r"[A-Za-z]\w*(\.[A-Za-z]\w*)*", options["package"], re.ASCII):
        raise CommandError(f"--package takes a name such as com.example.tools, not “{options['package']}”.")
    client = read_client(describe(options["api_version"]))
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
    """With its line ends as Python reads them, since Git may have changed those."""
    return file.read_text(encoding="utf-8-sig", errors="replace") if file.exists() else None
