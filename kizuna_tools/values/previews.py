"""What a call will do, in the person's own words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class Change:
    label: str
    value: str
    old: str | None = None
    """What the field holds now. Set only for an update."""


@dataclass(frozen=True)
class Preview:
    subject: str = ""
    """The name of the object that the call acts on."""
    fields: tuple[Change, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {"subject": self.subject, "fields": [dict(vars(change)) for change in self.fields]}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["subject"], tuple(Change(**change) for change in data["fields"]))
