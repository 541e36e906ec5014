"""A question with buttons, which a tool puts to the person in a thread."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self
from uuid import uuid4


@dataclass(frozen=True)
class Button:
    """Without a target, a press makes `input` the tool's result. With one, it runs the target on `input`."""

    id: str
    label: str
    variant: str = "default"
    input: Any = None
    target: Any = None
    """A `Target`. That type is not named here, since its replies hold cards."""

    def __post_init__(self) -> None:
        # A primary key is a natural id, and a press comes back as text.
        object.__setattr__(self, "id", str(self.id))


@dataclass(frozen=True)
class Card:
    title: str
    description: str = ""
    buttons: tuple[Button, ...] = ()
    assignee: str | None = None
    """The one device whose presses count."""
    id: str = field(default_factory=lambda: uuid4().hex)

    def __post_init__(self) -> None:
        if len({button.id for button in self.buttons}) != len(self.buttons):
            raise ValueError("Each button on a card needs an id of its own.")

    def to_json(self) -> dict[str, Any]:
        """The card as a client sees it. Inputs and targets stay on the server."""
        return {
            "id": self.id,
            "title": str(self.title),
            "description": str(self.description),
            "assignee": self.assignee,
            "buttons": [
                {"id": button.id, "label": str(button.label), "variant": button.variant}
                for button in self.buttons
            ],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "buttons": tuple(Button(**button) for button in data["buttons"])})
