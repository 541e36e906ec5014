"""The codes in which a call's history is stored. Each reader gets their labels in their own language."""

from django.db.models import TextChoices
from django.utils.translation import gettext_lazy as _


class Happening(TextChoices):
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
    CHANGED = "changed", _("What it acts on had changed since the question was put.")
    ALWAYS = "always", _("Also for later calls of this tool in this conversation.")
    ALWAYS_ALLOWED = "always-allowed", _("This tool was always allowed in this conversation.")


WITHDRAWALS = (Reason.WITHDRAWN, Reason.STOPPED, Reason.ACCOUNT_DELETED, Reason.CLIENT_REVOKED, Reason.ERASED)
