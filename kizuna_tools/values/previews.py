"""What a call will do, in the person's own words."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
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
    labels: Mapping[str, str] = field(default_factory=dict, compare=False)
    """For an editor: the label of each field of the input, by dotted path, unless it is just the name."""
    question: str = field(default="", compare=False)
    """This and the fields below are not in the JSON."""
    digests: tuple[str, ...] = field(default=(), compare=False)
    """Each version that stands for what this card shows, in any language. The current one is first."""
    is_missing: bool = field(default=False, compare=False)
    """Whether the reader's GET of the object was answered with 404."""

    @property
    def digest(self) -> str:
        return self.digests[0] if self.digests else ""

    def with_note(self, note: str) -> Self:
        """The card with a sentence before its lines."""
        return replace(self, fields=(Change("", note), *self.fields))

    def to_json(self) -> dict[str, Any]:
        data = {"subject": self.subject, "fields": [asdict(change) for change in self.fields]}
        optional = {"details": [asdict(change) for change in self.details], "labels": dict(self.labels)}
        return data | {name: value for name, value in optional.items() if value}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        fields, details = (
            tuple(Change(**line) for line in data.get(part, ())) for part in ("fields", "details")
        )
        return cls(data["subject"], fields, details, data.get("labels", {}))
