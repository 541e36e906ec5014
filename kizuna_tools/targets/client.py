"""A tool or button that is carried out in the person's browser."""

from dataclasses import dataclass

from kizuna_tools.values.targets import Invocation, Reply, Target


@dataclass(frozen=True)
class ClientTarget(Target):
    """The handler of this name is given the input, and what it returns is the result."""

    name: str

    # Nothing on the server can tell what a handler does, so it is taken to write.
    method = "POST"

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and self.name.isprintable()):
            raise ValueError("A ClientTarget needs the name of a handler.")
        if "${" in self.name:
            raise ValueError("The name of a ClientTarget's handler is literal.")

    @property
    def needs_thread(self) -> bool:
        return True

    def run(self, invocation: Invocation) -> Reply:
        return Reply(202, handler=self.name)
