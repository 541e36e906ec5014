"""What a call will do, in the person's own words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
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
    details: tuple[Change, ...] = ()
    """What an object that is about to be deleted holds now."""
    question: str = field(default="", compare=False)
    digest: str = field(default="", compare=False)
    """Changes when what the card shows does, but not with its language. Like `question`, not in the JSON."""

    def to_json(self) -> dict[str, Any]:
        data = {"subject": self.subject, "fields": [asdict(change) for change in self.fields]}
        return {**data, "details": [asdict(change) for change in self.details]} if self.details else data

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        fields, details = (
            tuple(Change(**line) for line in data.get(part, ())) for part in ("fields", "details")
        )
        return cls(data["subject"], fields, details)
