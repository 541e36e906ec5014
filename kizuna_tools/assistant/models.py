"""The assistant's tables: conversations with their messages, events and attachments, and usage."""

import unicodedata
from typing import Any
from uuid import UUID, uuid4

from django.conf import settings
from django.core.files.storage import Storage, storages
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.assistant.providers import Block
from kizuna_tools.calls.fields import JSONTextField, LenientTextField
from kizuna_tools.models import PrimaryQuerySet

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")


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


class TokenCounts(models.Model):
    input_tokens = models.PositiveBigIntegerField(_("input tokens"), default=0)
    output_tokens = models.PositiveBigIntegerField(_("output tokens"), default=0)
    cache_read_tokens = models.PositiveBigIntegerField(_("tokens read from the cache"), default=0)
    cache_write_tokens = models.PositiveBigIntegerField(_("tokens written to the cache"), default=0)

    class Meta:
        abstract = True

    @property
    def token_counts(self) -> list[int]:
        return [getattr(self, name) for name in TOKEN_FIELDS]


class Conversation(TokenCounts):
    """One person's chat with one assistant, and the state of its latest turn."""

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
    withheld: Any = JSONTextField(default=dict)  # the note in the place of each file that is not shown
    last_request = models.CharField(max_length=64, blank=True)  # its digest, if it was answered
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

    def latest_message(self, **filters: str) -> "Message":
        """Return the last prompt, nudge, reply or result."""
        said = Message.objects.filter(conversation=self, kind__in=[Message.Kind.SAID, Message.Kind.NUDGE])
        message: Message = said.filter(**filters).latest("pk")
        return message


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
    tokens_before: Any = JSONTextField(null=True)  # the conversation's `token_counts` until then

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.role} message {self.pk}"

    @classmethod
    def build(
        cls, conversation_id: UUID, role: str, content: list[Block], kind: str, seq: int = 0
    ) -> "Message":
        """Return an unsaved message, with the text by which a search finds it."""
        # A provider may begin a new block within a word, and the chat shows the blocks with no gap.
        shown = "".join(block["text"] for block in content if block["type"] == "text")
        text = cls.searchable(shown) if kind == cls.Kind.SAID else ""
        return cls(
            conversation_id=conversation_id, role=role, content=content, kind=kind, seq=seq, search_text=text
        )

    @staticmethod
    def searchable(text: str) -> str:
        """Fold case and width, which databases do not all do alike."""
        return unicodedata.normalize("NFKC", text).casefold()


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


class Feedback(models.Model):
    """What a conversation's owner thought of one reply, which is all that came of one prompt."""

    class Rating(models.TextChoices):
        UP = "up", _("Good reply")
        DOWN = "down", _("Bad reply")

    conversation = models.ForeignKey(Conversation, models.CASCADE, related_name="feedback", db_index=False)
    seq = models.PositiveBigIntegerField()  # of the prompt's event
    last_seq = models.PositiveBigIntegerField()  # of the reply's last event when it was rated
    rating = models.CharField(_("rating"), max_length=4, choices=Rating)
    comment = LenientTextField(_("comment"), blank=True)
    share = models.BooleanField(_("shared"), default=False)
    site = models.CharField(max_length=255)  # where it was given; see `site_of`
    updated_at = models.DateTimeField(_("date"), auto_now=True, db_index=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("feedback")
        verbose_name_plural = _("feedback")
        default_permissions = ("view",)
        permissions = [("read_transcript", "Can read shared transcripts")]
        constraints = [models.UniqueConstraint(fields=["conversation", "seq"], name="kizuna_feedback_once")]

    def __str__(self) -> str:
        # Admin's log keeps this after the conversation has gone, so it holds nothing that a person wrote.
        return f"{self.conversation_id} #{self.seq}"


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
    """Return the storage for attachments. The default one holds only files that are yet to be moved."""
    return storages["kizuna_tools" if has_attachment_storage() else "default"]


def attachment_path(attachment: "Attachment", filename: str) -> str:
    """Return a path that no client has seen or chosen, since a web server may publish the storage."""
    return f"kizuna_tools/attachments/{uuid4().hex}"


class Attachment(models.Model):
    """A file that a person attached to a conversation."""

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


class AttachmentReading(models.Model):
    """What the model gets of an attachment. It is kept, so that a file is read once and never changes."""

    attachment = models.OneToOneField(Attachment, models.CASCADE, primary_key=True, related_name="+")
    text = LenientTextField(blank=True)
    media_type = models.CharField(max_length=255, blank=True)  # of a picture or a PDF
    picture = models.BinaryField(null=True)  # if it had to be turned, scaled or converted
    note: Any = JSONTextField(default=dict)  # a code and numbers, if the model cannot read all of the file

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
