"""What a target is given, and what comes back from a target or a view."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kizuna_tools.values.caller import Caller
from kizuna_tools.values.cards import Card
from kizuna_tools.values.context import ToolContext


@dataclass(frozen=True)
class Rich:
    """A result's three channels: for the model, for the tool's card, and for an iframe."""

    content: Any
    markdown: str | None = None
    embed_url: str | None = None


@dataclass(frozen=True)
class Reply:
    status: int
    body: Any = None
    rich: Rich | None = None
    card: Card | None = None
    handler: str | None = None
    """The name of a handler in the person's browser, which is to give the result."""
    uncertain: bool = False
    """A write was sent and no reply came."""
    user: Any = None
    """Whom the view authenticated, if anyone."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The headers of the response that the model reads, such as `Link`."""
    undeclared: tuple[str, ...] = ()
    """Names in the input that were sent, though the view was not seen to read them."""
    source: tuple[Any, str] | None = field(default=None, repr=False, compare=False)
    """A body, and the compact JSON that it was parsed from. It does not hold for any other body."""


@dataclass(frozen=True)
class Invocation:
    """A call that has passed its checks."""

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
        """Whether it can only run while a person is watching a stream."""
        return False

    @property
    def references(self) -> list[tuple[str, ...]]:
        """What its request reads, such as `("input", "folder")` and `("env", "KEY")`."""
        return []

    def problems(self) -> list[str]:
        """Mistakes that show only once the settings and the URLconf have loaded, for a system check."""
        return []

    @abstractmethod
    def run(self, invocation: Invocation) -> Reply:
        """Report a failure as a `Reply`, or raise `Refusal` if nothing was sent."""
