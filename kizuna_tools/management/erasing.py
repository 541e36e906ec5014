"""`manage.py kizuna_tools erase`."""

from argparse import ArgumentParser
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist
from django.core.management.base import CommandError, OutputWrapper

from kizuna_tools.calls import erasing


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--user", required=True, help="The username, also of an account that was deleted.")
    parser.add_argument("--yes", action="store_true", help="Erase. Without it, only say what would be.")


def handle(options: dict[str, Any], stdout: OutputWrapper) -> None:
    name, dry_run = options["user"], not options["yes"]
    try:
        account = get_user_model()._default_manager.get_by_natural_key(name)
    except ObjectDoesNotExist:
        account = None
    person = erasing.Person(account, name)
    if not person.is_known():
        raise CommandError(f"There is no user named “{name}”.")
    found = erasing.erase(person, dry_run=dry_run)
    stdout.write(f"Would erase, of {name}:" if dry_run else f"Erased, of {name}:")
    for kind, count in found.items():
        stdout.write(f"  {kind}: {count}")
    if dry_run:
        stdout.write("Nothing was changed. Add --yes to erase, which cannot be undone.")
    elif running := person.running_calls():
        stdout.write(f"Still running: {running}. Erase again when they have ended, to remove what they got.")
