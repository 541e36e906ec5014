from typing import Any

from django.core.management.base import BaseCommand, CommandParser

from demo_project.assistant import HAS_MODEL, MODEL
from demo_project.workspace import samples


class Command(BaseCommand):
    help = "Make the sample accounts and workspaces that are missing, and say how to sign in."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--port", type=int, default=8000, help="The port in the printed address.")

    def handle(self, *args: Any, port: int, **options: Any) -> None:
        samples.seed()
        self.stdout.write(self.style.SUCCESS(f"\nThe demo is at http://127.0.0.1:{port}/\n"))
        self.stdout.write(f"Sample accounts, all with the password {samples.PASSWORD}")
        for account in samples.ACCOUNTS:
            self.stdout.write(f"  {account.username:<15}{account.purpose}")
        if MODEL:
            self.stdout.write(f"\n{MODEL} answers in the chat.\n\n")
        elif HAS_MODEL:
            self.stdout.write("\nClaude answers in the chat, with your ANTHROPIC_API_KEY.\n\n")
        else:
            self.stdout.write(
                "\nRules answer in the chat, not a model. Set ANTHROPIC_API_KEY for Claude,\n"
                "or DEMO_MODEL for any other, such as DEMO_MODEL=ollama:qwen3.\n\n"
            )
