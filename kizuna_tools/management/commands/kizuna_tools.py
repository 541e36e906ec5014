from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from kizuna_tools.calls.sweeping import sweep
from kizuna_tools.clients import command as clients
from kizuna_tools.management import calling, erasing, listing


class Command(BaseCommand):
    help = "List, show and call tools, sweep old calls, erase a person, and generate typed clients."

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_subparsers(dest="subcommand", required=True).add_parser
        add("list", help="List the tools.").add_argument("selectors", nargs="*", help="Groups or keys.")
        add("show", help="Show what a model is told of a tool.").add_argument("tool", help="Its key or name.")
        calling.add_arguments(add("call", help="Call a tool through its view's own checks."))
        add("sweep", help="End overdue calls, wipe what they left sealed, and prune old ones.")
        erasing.add_arguments(add("erase", help="Remove what a person said, sent and got."))
        clients.add_arguments(add("client", help="Generate a typed client."))

    def handle(self, *args: Any, **options: Any) -> None:
        handlers = {
            "list": listing.list_tools,
            "show": listing.show_tool,
            "call": calling.handle,
            "sweep": self._sweep,
            "erase": erasing.handle,
            "client": clients.handle,
        }
        handlers[options["subcommand"]](options, self.stdout)

    def _sweep(self, options: dict[str, Any], stdout: Any) -> None:
        swept = sweep()
        if options["verbosity"]:
            stdout.write(", ".join(f"{count} {what}" for what, count in vars(swept).items()))
