"""The ways that a turn breaks off, and what the person is told."""

from collections.abc import Mapping
from typing import Any
from uuid import uuid4

from django.conf import settings
from django.core.files.storage import Storage, storages
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.calls.fields import JSONTextField, LenientTextField
from kizuna_tools.models import PrimaryQuerySet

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
    "over-budget": (429, _("You have used as much of the assistant as you may today.")),
}


class AtCapacity(Exception):
    """This process is running `MAX_TURNS` turns, or is shutting down."""


class ShareUsed(AtCapacity):
    """This person runs as many of the process's turns as one person may."""


class LeaseLost(Exception):
    """The conversation was deleted, or another process took this one for dead."""


class Stopped(Exception):
    """The person pressed Stop, or Cancel on a card."""


class HandedOver(Exception):
    """This process is shutting down, and leaves the rest of the turn to another."""


class TurnFailed(Exception):
    def __init__(self, code: str) -> None:
        super().__init__(code)
        self.code = code

    def to_json(self) -> dict[str, Any]:
        status, message = _FAILURES[self.code]
        return {
            "code": self.code,
            "message": str(message),
            "status": status,
            "retry": self.code != "too-long",
        }


def in_current_language(data: Mapping[str, Any]) -> Mapping[str, Any]:
    """A stored failure, with its message translated for whoever reads it now."""
    return {**data, **TurnFailed(data["code"]).to_json()} if data.get("code") in _FAILURES else data


class TurnState(models.TextChoices):
    IDLE = "idle", _("Idle")
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting")
    STOPPED = "stopped", _("Stopped")
    FAILED = "failed", _("Failed")


OPEN_TURN = (TurnState.RUNNING, TurnState.WAITING)


class ToolList(models.Model):
    """Tool definitions as the model was given them, shared by the conversations that began with them."""

    digest = models.CharField(primary_key=True, max_length=64)
    tools: Any = JSONTextField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


class TokenCounts(models.Model):
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cache_read_tokens = models.PositiveBigIntegerField(_("tokens read from the cache"), default=0)
    cache_write_tokens = models.PositiveBigIntegerField(_("tokens written to the cache"), default=0)

    class Meta:
        abstract = True


class Conversation(TokenCounts):
    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.CASCADE,
        null=True,
        related_name="kizuna_conversations",
        verbose_name=_("owner"),
    )
    # Of an owner who has no account.
    external_id = models.CharField(max_length=255, blank=True, db_index=True)
    username = LenientTextField(blank=True)
    assistant = models.CharField(_("assistant"), max_length=100)
    tenant = models.CharField(_("tenant"), max_length=255, null=True, blank=True)  # noqa: DJ001
    title = models.CharField(_("title"), max_length=200, blank=True)
    created_at = models.DateTimeField(_("started"), default=timezone.now)
    updated_at = models.DateTimeField(_("last used"), default=timezone.now, db_index=True)

    # What the model was told at the start. The prompt cache and thinking blocks are bound to it.
    provider = models.CharField(_("provider"), max_length=100, default="anthropic")
    system: Any = JSONTextField(default=list)
    tool_list = models.ForeignKey(ToolList, models.PROTECT, null=True, related_name="+")
    tools_searched = models.BooleanField(default=False)  # the list holds the search tools
    tools_basis: Any = JSONTextField(default=list)  # what it was chosen by; a change makes a new list

    # How much of the history the model reads. Each `_to` is the id of the last message that it covers.
    summary: Any = JSONTextField(default=str)
    summarized_to = models.PositiveBigIntegerField(default=0)
    trimmed_to = models.PositiveBigIntegerField(default=0)
    thinking_dropped_to = models.PositiveBigIntegerField(default=0)
    context_tokens = models.PositiveBigIntegerField(default=0)  # of the last request and its reply

    # Any request of the owner's may change these.
    credentials = models.TextField(blank=True)
    stop_requested = models.BooleanField(default=False)
    page_context: Any = JSONTextField(null=True)

    # The latest turn. Only the holder of the lease changes it.
    state = models.CharField(
        _("state"), max_length=10, choices=TurnState, default=TurnState.IDLE, db_index=True
    )
    failure: Any = JSONTextField(default=dict)
    calls: Any = JSONTextField(default=list)
    steps = models.PositiveIntegerField(default=0)
    reserved_tokens = models.PositiveBigIntegerField(default=0)  # the most that the current reply may cost
    prompt_id = models.CharField(max_length=64, blank=True)
    trace = models.CharField(max_length=64, blank=True)  # for the rest of the turn, wherever that runs
    params: Any = JSONTextField(null=True)  # the path parameters that its prompt pinned
    lease = models.UUIDField(null=True, db_index=True)
    lease_until = models.DateTimeField(null=True)
    seq = models.PositiveBigIntegerField(default=0)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("conversation")
        verbose_name_plural = _("conversations")
        default_permissions = ("view", "delete")
        indexes = [
            models.Index(fields=["owner", "assistant", "-updated_at"], name="kizuna_own_conversations")
        ]

    def __str__(self) -> str:
        # Admin shows this to staff, and a title is made from what the owner typed.
        return str(self.id)

    @property
    def abandoned(self) -> bool:
        """Whether the process that was running the turn has stopped renewing its lease."""
        return self.lease_until is not None and self.lease_until < timezone.now()


class Message(models.Model):
    """One piece of the model's history, in the blocks of the Messages API. Its content never changes."""

    class Kind(models.TextChoices):
        SAID = ""
        """A prompt, a reply or results."""
        NUDGE = "nudge"
        FILES = "files"
        INSTRUCTIONS = "instructions"
        PAGE = "page"
        PARAMS = "params"
        RECAP = "recap"

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="messages")
    role = models.CharField(max_length=10)
    content: Any = JSONTextField()
    seq = models.PositiveBigIntegerField(default=0, help_text="The last event that came before it.")
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.SAID, blank=True)
    refused = models.BooleanField(default=False)
    search_text = LenientTextField(blank=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.role} message {self.pk}"


class EventBatch(models.Model):
    """Events for clients, as `[seq, name, data]`. One row holds all that happened since the one before."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="+", db_index=False)
    last = models.PositiveBigIntegerField()
    events: Any = JSONTextField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["conversation", "last"], name="kizuna_events_once")]

    def __str__(self) -> str:
        return f"events up to {self.last}"


class SentMessage(models.Model):
    """A message that counts toward a person's limit, even after its conversation is deleted."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="+")
    external_id = models.CharField(max_length=255, blank=True, db_index=True)
    assistant = models.CharField(max_length=100)
    sent_at = models.DateTimeField(default=timezone.now)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return f"sent at {self.sent_at}"


def has_attachment_storage() -> bool:
    """Whether the project has named a storage for attachments. Otherwise they are kept in the database."""
    return "kizuna_tools" in storages.backends


def attachment_storage() -> Storage:
    """The default storage holds only files that release 0.2.0 put there, until they are moved."""
    return storages["kizuna_tools" if has_attachment_storage() else "default"]


def attachment_path(attachment: "Attachment", filename: str) -> str:
    """Holds nothing that a client has seen or chosen, since a web server may serve the storage."""
    return f"kizuna_tools/attachments/{uuid4().hex}"


class Attachment(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="attachments")
    # Empty if the bytes are in an `AttachmentContent`.
    file = models.FileField(upload_to=attachment_path, storage=attachment_storage)
    name = LenientTextField()
    content_type = models.CharField(max_length=255)
    size = models.PositiveBigIntegerField()
    sent = models.BooleanField(default=False)
    created_at = models.DateTimeField(default=timezone.now)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)


class AttachmentContent(models.Model):
    """An attachment's bytes. They have their own table, so that listing or deleting files loads none."""

    attachment = models.OneToOneField(Attachment, models.CASCADE, primary_key=True, related_name="+")
    data = models.BinaryField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.pk)


class DailyUsage(TokenCounts):
    """One person's use of one model on one day. It holds no text, and outlives conversations and accounts."""

    # Of the seven columns that follow. A unique constraint would not hold where one of them is null.
    digest = models.CharField(primary_key=True, max_length=64, editable=False)
    day = models.DateField(_("day"), db_index=True)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+", verbose_name=_("person")
    )
    external_id = models.CharField(max_length=255, blank=True)  # of a person with no account
    tenant = models.CharField(_("tenant"), max_length=255, null=True, blank=True)  # noqa: DJ001
    assistant = models.CharField(_("assistant"), max_length=100)
    provider = models.CharField(_("provider"), max_length=100)
    model = models.CharField(_("model"), max_length=255)

    requests = models.PositiveBigIntegerField(_("requests"), default=0)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("usage")
        verbose_name_plural = _("usage")
        default_permissions = ("view",)
        indexes = [models.Index(fields=["owner", "external_id", "day"], name="kizuna_own_usage")]

    def __str__(self) -> str:
        return f"{self.model}, {self.day}"
