from typing import Any
from uuid import uuid4

from django.conf import settings
from django.db import models, router
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.calls.fields import JSONTextField


class TurnState(models.TextChoices):
    IDLE = "idle", _("Idle")
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting")
    STOPPED = "stopped", _("Stopped")
    FAILED = "failed", _("Failed")


OPEN_TURN = (TurnState.RUNNING, TurnState.WAITING)


class PrimaryManager(models.Manager):
    """Processes agree through these rows, so a replica's lag must not come between them."""

    def get_queryset(self) -> Any:
        return super().get_queryset().using(self._db or router.db_for_write(self.model))


class ToolList(models.Model):
    """Tool definitions as the model was given them, shared by the conversations that began with them."""

    digest = models.CharField(primary_key=True, max_length=64)
    tools: Any = JSONTextField()

    objects = PrimaryManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class Conversation(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    owner = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, related_name="kizuna_conversations", verbose_name=_("owner")
    )
    assistant = models.CharField(_("assistant"), max_length=100)
    title = models.CharField(_("title"), max_length=200, blank=True)
    created_at = models.DateTimeField(_("started"), default=timezone.now)
    updated_at = models.DateTimeField(_("last used"), default=timezone.now, db_index=True)

    # What the model was told at the start. Thinking blocks are bound to it, so it never changes.
    system: Any = JSONTextField(default=list)
    tool_list = models.ForeignKey(ToolList, models.PROTECT, null=True, related_name="+")

    # The latest turn. Only the holder of the lease changes it, apart from `stop_requested` and `credentials`.
    state = models.CharField(
        _("state"), max_length=10, choices=TurnState, default=TurnState.IDLE, db_index=True
    )
    failure: Any = JSONTextField(default=dict)
    calls: Any = JSONTextField(default=list)
    steps = models.PositiveIntegerField(default=0)
    prompt_id = models.CharField(max_length=64, blank=True)
    credentials = models.TextField(blank=True)
    stop_requested = models.BooleanField(default=False)
    lease = models.UUIDField(null=True)
    lease_until = models.DateTimeField(null=True)
    seq = models.PositiveBigIntegerField(default=0)

    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cache_read_tokens = models.PositiveBigIntegerField(_("tokens read from the cache"), default=0)
    cache_write_tokens = models.PositiveBigIntegerField(_("tokens written to the cache"), default=0)

    objects = PrimaryManager()

    class Meta:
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
    """One piece of the model's history, as the Messages API takes it. Never changed once it is stored."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="messages")
    role = models.CharField(max_length=10)
    content: Any = JSONTextField()
    seq = models.PositiveBigIntegerField(default=0, help_text="The last event that came before it.")

    objects = PrimaryManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.role} message {self.pk}"


class EventBatch(models.Model):
    """Events for clients, as `[seq, name, data]`. One row holds all that happened since the one before."""

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="+", db_index=False)
    last = models.PositiveBigIntegerField()
    events: Any = JSONTextField()

    objects = PrimaryManager()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["conversation", "last"], name="kizuna_events_once")]

    def __str__(self) -> str:
        return f"events up to {self.last}"


class Sending(models.Model):
    """A message that counts toward a person's limit, even after its conversation is deleted."""

    owner = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    assistant = models.CharField(max_length=100)
    sent_at = models.DateTimeField(default=timezone.now)

    objects = PrimaryManager()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"sent at {self.sent_at}"
