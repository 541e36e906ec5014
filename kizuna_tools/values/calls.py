"""A call, its result, and a person's answer to it."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from django.utils.functional import cached_property

from kizuna_tools.values.cards import Card
from kizuna_tools.values.previews import Preview


class State(StrEnum):
    NEEDS_APPROVAL = "needs-approval"
    ACTION_REQUIRED = "action-required"
    APPROVED = "approved"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"
    DECLINED = "declined"
    EXPIRED = "expired"
    UNKNOWN = "unknown"

    @property
    def is_waiting(self) -> bool:
        """Nothing more happens until a person answers."""
        return self in WAITING_STATES

    @property
    def is_settled(self) -> bool:
        return self not in OPEN_STATES


WAITING_STATES = (State.NEEDS_APPROVAL, State.ACTION_REQUIRED, State.APPROVED)
OPEN_STATES = (*WAITING_STATES, State.RUNNING)


@dataclass(frozen=True)
class Call:
    """A call as the model made it."""

    id: str
    name: str
    input: Any

    @classmethod
    def of(cls, call: Any) -> Self:
        """From a mapping, or any object with `id`, `name` and `input`."""
        if isinstance(call, dict | Mapping):
            id, name, input = call.get("id"), call.get("name"), call.get("input")
        else:
            id, name, input = (getattr(call, part, None) for part in ("id", "name", "input"))
        return cls(
            id=f"call_{os.urandom(16).hex()}" if id in (None, "") else str(id),
            name="" if name is None else str(name),
            input={} if input is None else input,
        )

    def __getitem__(self, part: str) -> Any:
        return vars(self)[part]


@dataclass(frozen=True)
class Progress:
    message: str = ""
    fraction: float | None = None


@dataclass(frozen=True)
class Presentation:
    """What people see of a call, in events and pages: the tool's key, and no secrets."""

    key: str
    title: str
    input: Any
    output: Any = None
    message: str = ""
    confirm: str = ""
    preview: Preview | None = None
    needs_approver: bool = False
    progress: Progress | None = None
    version: str | None = None
    """Of the question and the preview, while the call waits for a yes."""
    offers_always: bool = False
    always: bool = False
    """Whether the "always" that it was approved with still holds."""
    withdrawn: bool = False
    cancelled: bool = False
    """Whether it ended on Cancel, which for a background call may be after it began."""
    cancellable: bool = False


@dataclass(frozen=True)
class Result:
    """Where a call stands. `body` is what an HTTP caller would get; `content` is what the model reads."""

    call: Call
    state: State
    _show: Callable[[], Presentation] = field(repr=False, compare=False)
    status: int | None = None
    body: Any = None
    content: str = ""
    record_id: str | None = None
    markdown: str | None = None
    embed_url: str | None = None
    card: Card | None = None
    handler: str | None = None
    cancelled: bool = False
    """The person pressed Cancel on a card, so the model should not be asked to go on."""
    _user: Any = field(default=None, repr=False, compare=False)
    """Whom the view authenticated, if it has just run."""
    _is_json: bool = field(default=False, repr=False, compare=False)
    """Whether `content` is known to be JSON. A rich result's is whatever its developer wrote."""

    @cached_property
    def shown(self) -> Presentation:
        # Hiding secrets walks the whole body, which a caller that shows nothing need not pay for.
        return self._show()

    @property
    def is_error(self) -> bool:
        return self.state.is_settled and self.state is not State.DONE


@dataclass(frozen=True)
class Answer:
    """What a person says to a waiting call. One that says nothing asks where the call stands."""

    approved: bool | None = None
    note: str = ""
    input: Any = None
    button: str | None = None
    card_id: str | None = None
    """The card that the person saw, so that a late press cannot land on the card after it."""
    cancel: bool = False
    has_output: bool = False
    output: Any = None
    error: str | None = None
    version: str | None = None
    """Of the question that the person saw. If it is no longer true, a yes runs nothing."""
    always: bool | None = None
    """With a yes, it also holds for later calls of the tool in this conversation. False alone revokes it."""

    @property
    def is_no(self) -> bool:
        return self.approved is False or self.cancel

    @property
    def revokes(self) -> bool:
        return self.always is False and not self._answers

    @property
    def is_silent(self) -> bool:
        return not (self._answers or self.revokes)

    @property
    def _answers(self) -> bool:
        says = self.approved is not None or self.button is not None or self.error is not None
        return says or self.cancel or self.has_output
