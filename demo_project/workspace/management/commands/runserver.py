from typing import Any

from daphne.management.commands import runserver

from demo_project.origin import announce


class Command(runserver.Command):  # type: ignore[misc]
    """Daphne's own, but it tells the demo which port it is on before any tool is declared."""

    def run(self, **options: Any) -> None:
        announce(f"http://{'[::1]' if self.use_ipv6 else '127.0.0.1'}:{self.port}")
        super().run(**options)
