"""What every kind of target has in common."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.types import ToolContext


@dataclass(frozen=True)
class Invocation:
    """What a target is given to carry out: a call that has passed its checks."""

    input: Any
    caller: Caller
    user: Any
    context: ToolContext
    idempotency_key: str | None = None


class Target(ABC):
    """Where a declared tool or a card's button is carried out."""

    method: str
    """The HTTP method that says whether running it may change something."""

    @property
    def needs_thread(self) -> bool:
        """Whether it can run only while a person is watching a chat or a stream."""
        return False

    @property
    def references(self) -> list[tuple[str, ...]]:
        """What its request reads, such as `("input", "folder")` and `("env", "KEY")`."""
        return []

    def problems(self) -> list[str]:
        """List, for a system check, the mistakes that show only once the settings and URLconf are loaded."""
        return []

    @abstractmethod
    def run(self, invocation: Invocation) -> RawResponse:
        """Carry the call out. Return a failure as a `RawResponse`, or raise `Refusal` if nothing was sent."""
