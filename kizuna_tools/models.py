"""The row of a call and its history, and how those rows name a person."""

from typing import Any
from uuid import uuid4

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db import models, router
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.calls.fields import JSONTextField, LenientTextField
from kizuna_tools.types import WITHDRAWALS, EntryPoint, HistoryEvent, Reason, State

STATES = [
    (State.NEEDS_APPROVAL.value, _("Needs approval")),
    (State.ACTION_REQUIRED.value, _("Action required")),
    (State.APPROVED.value, _("Approved, not yet run")),
    (State.RUNNING.value, _("Running")),
    (State.DONE.value, _("Done")),
    (State.FAILED.value, _("Failed")),
    (State.DECLINED.value, _("Declined")),
    (State.EXPIRED.value, _("Expired")),
    (State.UNKNOWN.value, _("Outcome unknown")),
]
ENTRY_POINTS = [
    (EntryPoint.CHAT.value, _("Chat")),
    (EntryPoint.STREAM.value, _("Stream")),
    (EntryPoint.API.value, _("Tools API")),
    (EntryPoint.MCP.value, _("MCP")),
    (EntryPoint.PAGE.value, _("Approval page")),
    (EntryPoint.ADMIN.value, _("Admin")),
    (EntryPoint.COMMAND.value, _("Command line")),
    (EntryPoint.PYTHON.value, _("Python")),
]

MAX_THREAD_ID_CHARS = 255
APPROVERS_BY_RULE = "*"
ANSWER_PERMISSION = "kizuna_tools.answer_toolcall"


def unindexed(condition: models.Q) -> models.Q:
    """The same condition, in a form for which no database takes an index, and so takes another's.

    SQLite has no statistics by default, and would as soon read a million rows of one index as ten of another.
    """
    return models.Q(models.Case(models.When(condition, then=True), default=False))


def in_states(*states: str) -> models.Q:
    """Most calls are `done`, so for those the state's index narrows nothing."""
    return unindexed(models.Q(state__in=states)) if State.DONE in states else models.Q(state__in=states)


class PrimaryQuerySet(models.QuerySet):
    """Reads where it writes, since a replica may not yet know that a call was asked or answered."""

    @property
    def db(self) -> str:
        return self._db or router.db_for_write(self.model, **self._hints)  # type: ignore[attr-defined]


class ToolCall(models.Model):
    """A call that waited, wrote or ran in the background. Only `calls.store` changes one.

    The sealed columns are encrypted. No other column holds a credential or a redacted value.
    """

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    state = models.CharField(_("state"), max_length=20, choices=STATES)
    revision = models.PositiveIntegerField(default=0)
    waiting = models.BooleanField(default=False)  # follows `state`

    # What was asked
    tenant = models.CharField(_("tenant"), max_length=255, null=True)  # noqa: DJ001 (see `tenant_of`)
    # See `site_of`. Empty for a call that is seen on every site, and None for one whose site is not known.
    site = models.CharField(max_length=255, null=True, blank=True, default="")  # noqa: DJ001
    user = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        verbose_name=_("asked by"),
        null=True,
        related_name="+",
        db_index=False,
    )
    username = LenientTextField(blank=True)  # outlives the account
    external_id = models.CharField(max_length=255, blank=True)  # in place of `user`, for one with no account
    client_id = models.CharField(max_length=255, blank=True)  # the OAuth application that asked
    key = models.CharField(_("tool"), max_length=255)
    # Where its tool is routed: empty for `ROOT_URLCONF`, and None for a URLconf that has no dotted path.
    urlconf = models.CharField(max_length=255, null=True, blank=True, default="")  # noqa: DJ001
    title = LenientTextField(_("title"))
    door = models.CharField(_("asked through"), max_length=20, choices=ENTRY_POINTS)
    thread_id = models.CharField(_("thread"), max_length=MAX_THREAD_ID_CHARS, blank=True, db_index=True)
    call_id: Any = JSONTextField(_("the model’s call id"))
    called_as = models.CharField(max_length=255)
    input: Any = JSONTextField(_("input as asked"), null=True)
    background = models.BooleanField(_("background"), default=False)
    repeat_key = models.CharField(max_length=64, null=True, blank=True, unique=True)
    sealed = models.TextField(blank=True)

    # The batch that it belongs to
    batch_id = models.UUIDField(_("batch"), null=True, blank=True, db_index=True)
    batch_row = models.PositiveIntegerField(null=True, blank=True)  # from 1
    batch_refused: Any = JSONTextField(null=True)  # on its first call: the refused inputs, and any notes
    queue = models.UUIDField(null=True, blank=True)  # its `Queue`, until it has run
    paused = models.BooleanField(default=False)  # its queue has come to a call that is switched off
    made_by = models.CharField(max_length=40, blank=True)  # the built-in tool that made it

    # What the person is shown
    gated = models.BooleanField(_("needed approval"), default=False)
    approvers = models.CharField(max_length=255, blank=True)  # a permission, or APPROVERS_BY_RULE
    min_approvals = models.PositiveSmallIntegerField(default=1)
    approvals: Any = JSONTextField(null=True)  # the yeses so far: see `calls.counting`
    confirm = LenientTextField(_("question"), blank=True)
    preview: Any = JSONTextField(null=True)
    version = models.CharField(max_length=64, blank=True)  # a digest of what `preview` covers
    seen_versions: Any = JSONTextField(null=True)  # by person, while it is open: see `calls.preflight`
    offers_always = models.BooleanField(default=False)
    card: Any = JSONTextField(null=True)
    handler = LenientTextField(blank=True)
    progress: Any = JSONTextField(null=True)

    # The answer
    answered_by = models.ForeignKey(
        settings.AUTH_USER_MODEL,
        models.SET_NULL,
        verbose_name=_("answered by"),
        null=True,
        related_name="+",
        db_index=False,
    )
    answered_through = models.CharField(
        _("answered through"), max_length=20, choices=ENTRY_POINTS, blank=True
    )
    answered_preview: Any = JSONTextField(null=True)  # the card as it was for an answerer who did not ask
    note = LenientTextField(_("note"), blank=True)
    edited_input: Any = JSONTextField(_("input as edited"), null=True)
    always = models.BooleanField(_("always allowed"), default=False)  # until it is revoked
    cancel_requested = models.BooleanField(default=False)

    # The outcome
    status = models.PositiveSmallIntegerField(_("status"), null=True)
    reason = LenientTextField(_("reason"), blank=True)  # set when the library, not the view, ended the call
    reason_code = models.CharField(max_length=40, blank=True)
    outcome: Any = JSONTextField(null=True)
    sealed_outcome = models.TextField(blank=True)

    created_at = models.DateTimeField(_("asked at"), default=timezone.now)
    answered_at = models.DateTimeField(_("answered at"), null=True)
    started_at = models.DateTimeField(_("started at"), null=True)
    ended_at = models.DateTimeField(_("ended at"), null=True)
    updated_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(_("expires at"), null=True)  # the deadline of any open state

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("call")
        verbose_name_plural = _("calls")
        default_permissions = ["view"]
        permissions = [("answer_toolcall", "Can answer a tool call for the person who asked")]
        indexes = [
            models.Index(fields=["-created_at", "-id"], name="kizuna_call_newest"),
            models.Index(fields=["user", "-created_at", "-id"], name="kizuna_call_person"),
            models.Index(fields=["user", "updated_at"], name="kizuna_call_changes"),
            models.Index(fields=["key", "-created_at", "-id"], name="kizuna_call_tool"),
            models.Index(fields=["state", "-created_at", "-id"], name="kizuna_call_state"),
            models.Index(fields=["door", "-created_at", "-id"], name="kizuna_call_door"),
            models.Index(fields=["state", "expires_at"], name="kizuna_call_deadline"),
            models.Index(fields=["user", "gated", "-created_at", "-id"], name="kizuna_call_asked"),
            models.Index(fields=["user", "always", "-created_at"], name="kizuna_call_always"),
            models.Index(fields=["answered_by", "-created_at", "-id"], name="kizuna_call_answerer"),
            models.Index(fields=["key", "door", "-created_at", "-id"], name="kizuna_call_tool_door"),
            models.Index(fields=["tenant", "-created_at", "-id"], name="kizuna_call_tenant"),
            models.Index(fields=["external_id", "-created_at", "-id"], name="kizuna_call_external"),
            models.Index(fields=["site", "-created_at", "-id"], name="kizuna_call_site"),
        ]

    def __str__(self) -> str:
        # Not the question, which may name what only the asker may read.
        return self.title

    @property
    def input_as_run(self) -> Any:
        return self.input if self.edited_input is None else self.edited_input

    @property
    def requested_by(self) -> str | None:
        """The username of who asked."""
        return self.username or (self.user.get_username() if self.user else None)

    @property
    def reason_text(self) -> str:
        """`reason`, in the reader's language."""
        return str(Reason(self.reason_code).label) if self.reason_code else self.reason

    @property
    def is_withdrawn(self) -> bool:
        """Whether the state is `declined` because the question was taken back, and not answered."""
        return self.reason_code in WITHDRAWALS

    @property
    def is_queued(self) -> bool:
        """Whether it needs nothing more from anybody, and waits for the calls before it to run."""
        return self.state == State.APPROVED and self.queue is not None

    @property
    def is_cancellable(self) -> bool:
        return self.background and self.state == State.RUNNING and not self.cancel_requested

    @property
    def approved_so_far(self) -> tuple[str, ...]:
        """The usernames of those whose yes counts, while it waits for more."""
        yeses = self.approvals if self.state == State.NEEDS_APPROVAL else None
        return tuple(each["name"] for each in yeses or ())

    @property
    def count_text(self) -> str:
        """How many approvals it has and whose, while it waits for several."""
        if self.min_approvals == 1 or self.state != State.NEEDS_APPROVAL:
            return ""
        names = self.approved_so_far
        text = (
            _("Approvals: %(count)d of %(needed)d, by %(names)s.")
            if names
            else _("Approvals: 0 of %(needed)d.")
        )
        return str(text % {"count": len(names), "needed": self.min_approvals, "names": ", ".join(names)})

    def has_yes_of(self, user: Any) -> bool:
        """Whether it waits for more approvals, and has this person's."""
        return self.state == State.NEEDS_APPROVAL and self.was_counted(user)

    def was_counted(self, user: Any) -> bool:
        """Whether this person is an earlier one of several approvers. An ended call no longer says."""
        return any(each["id"] == identity_of(user) for each in self.approvals or ())

    def is_by(self, user: Any) -> bool:
        """Whether this is the person who asked."""
        asker = self.external_id if self.user_id is None else str(self.user_id)
        return asker == identity_of(user)


class HistoryEntry(models.Model):
    """One step in the life of a call, written with the change of state that it tells of."""

    call = models.ForeignKey(ToolCall, models.CASCADE, related_name="history")
    event = models.CharField(_("event"), max_length=20)
    at = models.DateTimeField(_("time"), default=timezone.now)
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    username = LenientTextField(blank=True)  # outlives the account
    through = models.CharField(_("through"), max_length=20, choices=ENTRY_POINTS, blank=True)
    note = LenientTextField(_("note"), blank=True)
    reason_code = models.CharField(max_length=40, blank=True)
    status = models.PositiveSmallIntegerField(_("status"), null=True)
    # For a yes to a call that needs several: which one it was, and of how many.
    approvals = models.PositiveSmallIntegerField(null=True)
    min_approvals = models.PositiveSmallIntegerField(null=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("history entry")
        verbose_name_plural = _("history entries")
        default_permissions = ()
        ordering = ["id"]
        indexes = [
            models.Index(fields=["event", "user"], name="kizuna_history_event"),
            models.Index(fields=["user", "approvals"], name="kizuna_history_counted"),
        ]

    def __str__(self) -> str:
        return str(HistoryEvent(self.event).label)

    @property
    def by(self) -> str | None:
        """The username of who took this step. None if nobody did."""
        return self.username or (self.user.get_username() if self.user else None)

    @property
    def reason_text(self) -> str:
        count = _("Approval %(approvals)d of %(min_approvals)d.") % vars(self) if self.approvals else ""
        return f"{count} {Reason(self.reason_code).label if self.reason_code else ''}".strip()


class Queue(models.Model):
    """The right to run some approved calls, one after another. It is deleted once they have run."""

    id = models.UUIDField(primary_key=True, default=uuid4, editable=False)
    lease = models.UUIDField(null=True)
    lease_until = models.DateTimeField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)


class FirstTry(models.Model):
    """Notes for a few minutes that a serializer refused some input, which its handler may yet accept."""

    digest = models.CharField(primary_key=True, max_length=64)
    batch_id = models.UUIDField(null=True)
    expires_at = models.DateTimeField(db_index=True)

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        default_permissions = ()

    def __str__(self) -> str:
        return self.digest


class Switch(models.Model):
    """Says that some tools or an assistant are off, or on again, and who last switched them."""

    class Kind(models.TextChoices):
        ALL = "all", _("All tools and assistants")
        ASSISTANT = "assistant", _("Assistant")
        TOOLS = "tools", _("Tool or group")

    kind = models.CharField(max_length=10, choices=Kind)
    name = models.CharField(max_length=255, blank=True)
    is_off = models.BooleanField()
    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.SET_NULL, null=True, related_name="+")
    login = LenientTextField(blank=True)  # for the command: the operating system's account
    through = models.CharField(max_length=20, choices=ENTRY_POINTS)
    changed_at = models.DateTimeField()

    objects = PrimaryQuerySet.as_manager()

    class Meta:
        base_manager_name = "objects"
        verbose_name = _("switch")
        verbose_name_plural = _("switches")
        default_permissions = ["view", "change"]
        ordering = ["-is_off", "-changed_at"]
        constraints = [models.UniqueConstraint(fields=["kind", "name"], name="kizuna_switch_once")]

    def __str__(self) -> str:
        if self.kind == self.Kind.ASSISTANT:
            return str(_("Assistant “%(name)s”") % {"name": self.name})
        return self.name or str(self.Kind.ALL.label)

    @property
    def by(self) -> str:
        return self.login or username_of(self.user) or str(_("a deleted account"))


class Approval(ToolCall):
    """Gives the queue of approvals a place of its own in admin."""

    class Meta:
        proxy = True
        verbose_name = _("approval")
        verbose_name_plural = _("approvals")
        default_permissions = ()


class ToolInventory(models.Model):
    """Gives the inventory a place and a permission in admin. Tools live in code, so it has no table."""

    key = models.CharField(primary_key=True, max_length=255)

    class Meta:
        managed = False
        verbose_name = _("tool")
        verbose_name_plural = _("inventory")
        default_permissions = ["view"]

    def __str__(self) -> str:
        return self.key


# How rows name a person. `request.user` need not be a row of the user model.


def is_person(user: Any) -> bool:
    """Whether a later request can be told to come from the same user."""
    return bool(getattr(user, "is_authenticated", False)) and getattr(user, "pk", None) is not None


def account_of(user: Any) -> Any:
    """Return the row of the user model that `user` is or stands for, or None.

    A user made up from a token's claims stands for the account with its primary key, unless it gives
    another username.
    """
    if isinstance(user, get_user_model()):
        return user
    if isinstance(user, models.Model) or not is_person(user):
        return None
    remembered = getattr(user, "__dict__", {})
    if "_kizuna_account" not in remembered:
        remembered["_kizuna_account"] = _look_up(user)
    return remembered["_kizuna_account"]


def external_id_of(user: Any) -> str:
    """Return what rows store for a person who has no account, and "" for anybody else."""
    if not is_person(user) or account_of(user):
        return ""
    return f"{user.__class__.__name__}:{user.pk}"


def identity_of(user: Any) -> str | None:
    """Return a text that is equal for two users if they are the same person, or None for nobody."""
    account = account_of(user)
    return str(account.pk) if account else external_id_of(user) or None


def username_of(user: Any) -> str:
    if not is_person(user):
        return ""
    return _own_name(account_of(user) or user) or str(user.pk)


def _own_name(user: Any) -> str:
    get_username = getattr(user, "get_username", None)
    return str((get_username() if get_username else getattr(user, "username", None)) or "")


def _look_up(user: Any) -> Any:
    model = get_user_model()
    try:
        account = model._default_manager.using(router.db_for_write(model)).filter(pk=user.pk).first()
    except (TypeError, ValueError, ValidationError):  # not a key of this model's kind
        return None
    return account if account and _own_name(user) in ("", _own_name(account)) else None
