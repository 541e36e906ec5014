"""The ways that a turn is refused or breaks off, and what the person is told."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext_lazy as _

_FAILURES = {
    "overloaded": (503, _("The model is overloaded right now. Try again in a moment.")),
    "rate-limited": (429, _("The model is getting too many requests. Try again in a minute.")),
    "misconfigured": (502, _("The assistant is not set up correctly: check its API key and model.")),
    "no-credit": (
        502,
        _("The model’s account is out of credit, or at its spend limit. Tell whoever runs this site."),
    ),
    "unreachable": (502, _("The connection to the model was lost. Try again.")),
    "rejected": (502, _("The model could not take this request. Try again, or start a new conversation.")),
    "broken": (502, _("Something went wrong while answering. Try again.")),
    "cut-off": (502, _("The reply reached its length limit and was cut off. Retry to have it go on.")),
    "refused": (422, _("The model declined to answer. Try again, or start a new conversation.")),
    "empty": (502, _("The model sent an empty reply. Try again.")),
    "too-many-steps": (
        429,
        _("The assistant has taken many steps without finishing. Retry to let it go on."),
    ),
    "too-long": (413, _("This conversation is too long for the model. Continue in a new conversation.")),
    "interrupted": (503, _("The reply was interrupted, perhaps by a restart. Retry to carry on.")),
    "signed-out": (401, _("You were signed out while this was waiting. Sign in, then retry to carry on.")),
    "timeout": (504, _("The model took too long to answer. Try again.")),
    "switched-off": (423, _("The assistant is switched off for now. Try again later.")),
    "over-budget": (429, _("You have used as much of the assistant as you may today.")),
}
_NOTICES = {
    "still-waiting": _("Still waiting for the model…"),
    "retrying": _("The model did not answer. Trying again…"),
    "summarizing": _("Summarising the earlier conversation…"),
    "summarized": _("From here on, the model has a summary of the earlier messages."),
}
_LEFT_OUT = {
    "attachment": _("The model could not be given “%(name)s”, and goes on without it."),
    "tool-files": _("The model could not be given a file from a tool, and goes on without it."),
    "thinking": _("The model goes on without its earlier thinking. It still has every message."),
    "long-results": _("To save room, the model has only the beginning of long results and files so far."),
    "unanswered": _("The model could not take the earlier unanswered messages, and goes on without them."),
    "results": _("The model could not take the latest results or files, and goes on without them."),
    "last-turn": _("The model could not take the previous message and its reply, and goes on without them."),
    "earlier-turns": _("The model could not take the earlier messages, and goes on without them."),
}


class AtCapacity(Exception):
    """This process is running `MAX_TURNS` turns, or is shutting down."""


class ShareUsed(AtCapacity):
    """This person runs as many of the process's turns as one person may."""


class LeaseLost(Exception):
    """The conversation was deleted, or another process took this one for dead."""


class Stopped(Exception):
    """The person pressed Stop, or Cancel on a card."""


class SwitchedOff(Stopped):
    """The assistant is switched off. The turn ends as on Stop, but its calls go on waiting."""


class HandedOver(Exception):
    """This process is shutting down, and leaves the rest of the turn to another."""


class TurnFailed(Exception):
    """The turn cannot go on. `code` names the cause, and selects the message and the status."""

    def __init__(self, code: str, detail: str = "") -> None:
        super().__init__(code)
        self.code = code
        self.detail = detail
        """What the provider answered. The person is never shown it."""

    def to_json(self) -> dict[str, Any]:
        status, message = _FAILURES[self.code]
        return {
            "code": self.code,
            "message": str(message),
            "status": status,
            "retry": self.code != "too-long",
        }


def notice(code: str, **about: str) -> dict[str, str]:
    """Return the data of a `notice` event. "left-out" takes `what`, and for an attachment its `name`."""
    message = _LEFT_OUT[about["what"]] if code == "left-out" else _NOTICES[code]
    return {"code": code, **about, "message": str(message) % about}


def in_current_language(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """Translate the message of a stored failure or notice for whoever reads it now."""
    if (code := data.get("code")) in _FAILURES:
        return {**data, **TurnFailed(data["code"]).to_json()}
    if code in (*_NOTICES, "left-out"):
        return notice(**{name: value for name, value in data.items() if name != "message"})
    return data
