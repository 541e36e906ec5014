"""`ClientTarget`: a tool or a button that is carried out in the person's browser."""

from dataclasses import dataclass

from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.targets.base import Invocation, Target


@dataclass(frozen=True)
class ClientTarget(Target):
    """Gives the input to the browser's handler of this name. What that returns is the result."""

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

    def run(self, invocation: Invocation) -> RawResponse:
        return RawResponse(202, handler=self.name)
