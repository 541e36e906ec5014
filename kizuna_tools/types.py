"""The values that all layers share: a call, its result, its card, an answer, and the reasons for its end."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field, replace
from enum import StrEnum
from http import HTTPStatus
from typing import Any, Self
from uuid import uuid4

from django.db.models import TextChoices
from django.utils.functional import cached_property
from django.utils.translation import gettext_lazy as _
from rest_framework.exceptions import APIException

# A call


@dataclass(frozen=True)
class Call:
    """A call as the model made it."""

    id: str
    name: str
    input: Any

    @classmethod
    def of(cls, call: Any) -> Self:
        """Make a call from a mapping, or from any object with `id`, `name` and `input`."""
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


class Source(StrEnum):
    """The kind of entry point, as a view is told of it. Only a thread can show a card."""

    THREAD = "thread"
    API = "api"
    MCP = "mcp"


class EntryPoint(StrEnum):
    """The way that a call or an answer came in."""

    CHAT = "chat"
    STREAM = "stream"
    API = "api"
    MCP = "mcp"
    PAGE = "page"
    ADMIN = "admin"
    COMMAND = "command"
    PYTHON = "python"

    @property
    def source(self) -> Source:
        if self in (EntryPoint.CHAT, EntryPoint.STREAM):
            return Source.THREAD
        return Source.MCP if self is EntryPoint.MCP else Source.API


class State(StrEnum):
    """Where a call stands."""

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
        """Whether nothing more happens until a person answers."""
        return self in WAITING_STATES

    @property
    def is_settled(self) -> bool:
        """Whether the call has ended."""
        return self not in OPEN_STATES


WAITING_STATES = (State.NEEDS_APPROVAL, State.ACTION_REQUIRED, State.APPROVED)
OPEN_STATES = (*WAITING_STATES, State.RUNNING)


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
    card: ActionCard | None = None
    handler: str | None = None
    cancelled: bool = False
    """The person pressed Cancel on a card, so the model should not be asked to go on."""
    _user: Any = field(default=None, repr=False, compare=False)
    """Whom the view authenticated, if it has just run."""
    _source: tuple[Any, str] | None = field(default=None, repr=False, compare=False)
    """The view's body and the JSON that it was parsed from, so that nobody has to parse that again."""

    @cached_property
    def shown(self) -> Presentation:
        # Hiding secrets walks the whole body, which a caller that shows nothing need not pay for.
        return self._show()

    @property
    def is_error(self) -> bool:
        return self.state.is_settled and self.state is not State.DONE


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
    """The version of the question and the preview, while the call waits for a yes."""
    offers_always: bool = False
    always: bool = False
    """Whether the "always" that it was approved with still holds."""
    withdrawn: bool = False
    cancelled: bool = False
    """Whether it ended on Cancel, which for a background call may be after it began."""
    cancellable: bool = False
    batch_id: str | None = None
    batch_row: int | None = None
    queued: bool = False
    """Whether it has its yes, and waits for the calls before it to run."""
    min_approvals: int = 1
    approved_by: tuple[str, ...] = ()
    """While it waits for more approvals: the usernames of those who have said yes."""
    paused: bool = False
    """Whether its queue waits for something to be switched on again. `message` says so."""


@dataclass(frozen=True)
class Progress:
    """How far along a running call is, as its view reports it."""

    message: str = ""
    fraction: float | None = None


# What a person is asked, and their answer


@dataclass(frozen=True)
class Preview:
    """The card that tells a person what a call will do, before they approve it."""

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
    may_show_hidden: bool = field(default=False, compare=False)
    """Whether it was read from views with fields that are hidden from the model."""
    facts: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What each place on the card shows from the database."""
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The same values, under keys that are alike for every reader."""
    tally: Mapping[str, tuple[str, int]] = field(default_factory=dict, compare=False, repr=False)
    """For each place: a digest of its value at the last refused yes, and how many values it has had."""

    @property
    def digest(self) -> str:
        return self.digests[0] if self.digests else ""

    def with_note(self, note: str) -> Self:
        """Return the card with a sentence before its lines."""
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


@dataclass(frozen=True)
class Change:
    """One line of a preview."""

    label: str
    value: str
    old: str | None = None
    """What the field holds now. Set only for an update."""


@dataclass(frozen=True)
class ActionCard:
    """A question with buttons, which a view puts to the person in a chat."""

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
        """Return the card as a client sees it. Inputs and targets stay on the server."""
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


@dataclass(frozen=True)
class Button:
    """A button on an action card.

    Without a target, a press makes `input` the tool's result. With one, it runs the target on `input`.
    """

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
    """The version that the person saw. If it is no longer true, a yes runs nothing."""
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


# What a view knows of its call


@dataclass
class Cancellation:
    """Whether a running call was asked to stop, and whether its view did."""

    requested: bool = False
    accepted: bool = False


class Cancelled(APIException):
    """Raised to leave a view whose call was cancelled. DRF then rolls its request back."""

    status_code = 409
    default_detail = _("The call was cancelled.")
    default_code = "cancelled"


@dataclass(frozen=True)
class ToolContext:
    """What a view can know of the tool call that it serves. Get it with `tool_context`."""

    source: Source
    call_id: str
    thread_id: str | None = None
    device: str | None = None
    approved_by: Any = None
    """Who approved the call, when that was not the person who asked."""
    _depth: int = field(default=1, repr=False)
    _report: Callable[[Progress], None] | None = field(default=None, repr=False, compare=False)
    is_check: bool = False
    """Whether this request only checks the call, or reads for its card, and so must change nothing."""
    _cancellation: Cancellation = field(default_factory=Cancellation, repr=False, compare=False)
    _on_throttled: Callable[[float], None] | None = field(default=None, repr=False, compare=False)

    @property
    def cancel_requested(self) -> bool:
        """Whether the person has asked for this background call to stop."""
        return self._cancellation.requested

    def raise_if_cancelled(self) -> None:
        """Stop the view here if the person has asked for that. The call then ends as cancelled."""
        if self._cancellation.requested:
            self._cancellation.accepted = True
            raise Cancelled

    def progress(self, message: str = "", fraction: float | None = None) -> None:
        """Tell the person how far along the call is. `fraction` runs from 0 to 1."""
        if fraction is not None:
            fraction = min(max(float(fraction), 0.0), 1.0) if math.isfinite(fraction) else None
        if self._report:
            self._report(Progress(str(message), fraction))


current_context: ContextVar[ToolContext | None] = ContextVar("kizuna_tools.context", default=None)
"""The call being served, for code that is handed no request."""


def tool_context(request: Any) -> ToolContext | None:
    """Return the tool call behind a request, or None for an ordinary request."""
    context = getattr(request, "_kizuna_context", None)
    return context if isinstance(context, ToolContext) else None


# History


class HistoryEvent(TextChoices):
    """The `event` of a history entry."""

    ASKED = "asked", _("Asked")
    CHANGED = "changed", _("Asked again")
    EDITED = "edited", _("Edited")
    APPROVED = "approved", _("Approved")
    DECLINED = "declined", _("Declined")
    WITHDRAWN = "withdrawn", _("Withdrawn")
    SKIPPED = "skipped", _("Skipped")
    EXPIRED = "expired", _("Expired")
    HELD = "held", _("Held back")
    RESUMED = "resumed", _("Resumed")
    PROMPTED = "prompted", _("Put a question")
    ANSWERED = "answered", _("Answered")
    CANCEL_REQUESTED = "cancel-requested", _("Asked to stop")
    CANCELLED = "cancelled", _("Cancelled")
    RAN = "ran", _("Ran")
    FAILED = "failed", _("Could not run")
    UNKNOWN = "unknown", _("Outcome unknown")
    REVOKED = "revoked", _("No longer always allowed")
    ERASED = "erased", _("Erased")


class Reason(TextChoices):
    """Why the library, and not the view, ended a call or took a step."""

    DECLINED = "declined", _("Declined, so nothing ran.")
    WITHDRAWN = "withdrawn", _("Withdrawn, so nothing ran.")
    STOPPED = "stopped", _("Stopped.")
    NOT_ANSWERED = "not-answered", _("Not answered, so nothing ran.")
    SKIPPED = "skipped", _("Skipped.")
    CANCELLED = "cancelled", _("Cancelled.")
    INTERRUPTED = "interrupted", _("Cancelled while it ran. Part of it may have been done.")
    ACCOUNT_DELETED = "account-deleted", _("The account that asked was deleted, so nothing ran.")
    CLIENT_REVOKED = "client-revoked", _("The application that asked was disconnected, so nothing ran.")
    ERASED = "erased", _("The data of the person who asked was erased, so nothing ran.")

    EXPIRED = "expired", _("Nobody answered in time, so nothing ran.")
    APPROVAL_EXPIRED = (
        "approval-expired",
        _("It was approved, but the person who asked did not run it in time, so nothing ran."),
    )
    CARD_EXPIRED = "card-expired", _("Nobody answered in time, so nothing more ran.")
    STAYED_OFF = "stayed-off", _("It was not switched on again in time, so nothing ran.")
    NO_BROWSER = "no-browser", _("No browser answered in time.")
    NO_WORKER = "no-worker", _("No worker took this call in time, so nothing ran.")

    NO_REPORT = "no-report", _("Outcome unknown: the call started and never reported back. It may have run.")
    SERVER_STOPPED = (
        "server-stopped",
        _("Outcome unknown: the server stopped during this call. It may have run."),
    )

    NOT_QUEUED = "not-queued", _("The call could not be queued, so nothing ran. Try again later.")
    KEY_CHANGED = (
        "key-changed",
        _("The site’s secret key changed while this call waited, so nothing ran. Ask again."),
    )
    TOOL_REMOVED = "tool-removed", _("This tool was removed while the call waited, so nothing ran.")
    TOOL_CHANGED = "tool-changed", _("This tool changed while the call waited, so nothing ran. Ask again.")
    GONE = "gone", _("What this call acts on is gone, so nothing ran.")
    NO_LONGER_ALLOWED = "no-longer-allowed", _("The person who asked may no longer do this, so nothing ran.")

    # These explain a step, and end nothing.
    CREDENTIALS_LAPSED = "credentials-lapsed", _("The sign-in that it was asked with no longer worked.")
    CREDENTIALS_RENEWED = "credentials-renewed", _("The sign-in that it was asked with was renewed.")
    SWITCHED_OFF = "switched-off", _("This is switched off for now. It will run once it is on again.")
    CHANGED = "changed", _("What it acts on had changed since the question was put.")
    ALWAYS = "always", _("Also for later calls of this tool in this conversation.")
    ALWAYS_ALLOWED = "always-allowed", _("This tool was always allowed in this conversation.")


WITHDRAWALS = (Reason.WITHDRAWN, Reason.STOPPED, Reason.ACCOUNT_DELETED, Reason.CLIENT_REVOKED, Reason.ERASED)


# Errors and JSON


class Refusal(Exception):
    """The library itself refused, so nothing ran. `problem` says why, as RFC 9457 Problem Details."""

    def __init__(self, status: int, detail: str, **extensions: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = str(detail)
        self.problem = problem(status, detail, **extensions)


def problem(status: int, detail: str, **extensions: Any) -> dict[str, Any]:
    """Return an error body in the form of RFC 9457."""
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "detail": str(detail), **extensions}


def message_in(body: Any) -> str:
    """Return an error body as one line for a person, whether it is a problem or DRF's field errors."""
    if isinstance(body, Mapping):
        if isinstance(body.get("detail"), str):
            return str(body["detail"])
        found = ((field, message_in(errors)) for field, errors in body.items())
        return " ".join(
            text if field == "non_field_errors" else f"{field}: {text}" for field, text in found if text
        )
    if isinstance(body, list):
        return " ".join(filter(None, map(message_in, body)))
    return "" if body is None else str(body)


def is_deeper(value: Any, levels: int) -> bool:
    """Whether lists and objects are nested more than `levels` deep. It does not recurse."""
    level = [value]
    for _depth in range(levels + 1):
        level = [each for each in level if isinstance(each, dict | list | tuple)]
        if not level:
            return False
        level = [inner for each in level for inner in (each.values() if isinstance(each, dict) else each)]
    return True
