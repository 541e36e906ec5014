"""What the owner of a conversation can do to it: prompt, retry, answer, stop and delete."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any
from uuid import UUID

from django.db.models import Q
from django.utils import timezone
from django.utils.text import Truncator
from django.utils.translation import gettext as _
from rest_framework.exceptions import Throttled

from kizuna_tools import runtime
from kizuna_tools.assistant import attachments, leases
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.exceptions import LeaseLost, TurnFailed
from kizuna_tools.assistant.history import tagged
from kizuna_tools.assistant.models import OPEN_TURN, Conversation, Message, SentMessage, TurnState
from kizuna_tools.assistant.providers import text_block, text_of
from kizuna_tools.assistant.turn import Turn, advance, starting
from kizuna_tools.calls import approvals, batches, switches
from kizuna_tools.calls import store as call_store
from kizuna_tools.conf import duration
from kizuna_tools.runtime import notifications
from kizuna_tools.types import Answer, EntryPoint, Reason, Refusal, Result

logger = logging.getLogger("kizuna_tools")

_TITLE_CHARS = 60
_WAIT_SECONDS = 4  # Another process hears of Stop when it renews the lease, within a third of its duration.
_TOLD_OF_NEW_MESSAGE = "This call did not run: the person sent a new message instead of answering."
_GO_ON = "Your last reply was cut short. Continue from where it ended."
# Asked the very same thing, a model tends to fail in the very same way.
_TOLD_ON_RETRY = {
    "cut-off": (
        "Your last reply reached the length limit, and no call in it ran. Go on in smaller pieces. You are "
        "in a new paragraph, so begin again any sentence or code block that was left unfinished."
    ),
    "empty": "Your last reply was empty. Please continue.",
}


def prompt(principal: Principal, text: str, prompt_id: str, files: Sequence[Any] = ()) -> None:
    """Start a turn with this prompt. A prompt that is sent again under its id starts nothing."""
    conversation = principal.conversation
    if prompt_id and prompt_id == conversation.prompt_id:
        return
    files = attachments.gather(files, principal)
    try:
        with _new_turn(principal) as turn:
            if not (prompt_id and prompt_id == turn.conversation.prompt_id):
                _prompt(turn, text, prompt_id, files)
    except Refusal:
        if not (prompt_id and Conversation.objects.filter(pk=conversation.pk, prompt_id=prompt_id).exists()):
            raise


def _prompt(turn: Turn, text: str, prompt_id: str, files: Sequence[attachments.File]) -> None:
    conversation, lease, principal = turn.conversation, turn.lease, turn.get_principal()
    params = principal.tools.params
    _count_message(principal)
    attached = attachments.send(files, conversation)
    described = attachments.blocks(attached)
    if conversation.state in (TurnState.FAILED, TurnState.RUNNING):
        _retract_what_broke_off(turn)
    if conversation.failure.get("code") == "refused":
        _mark_refused(conversation)
    turn.calls.close_pending(Reason.NOT_ANSWERED, _TOLD_OF_NEW_MESSAGE)
    given = {"id": prompt_id, "attachments": [attachments.to_json(file) for file in attached]}
    lease.emit("prompt", {"text": text, **{name: value for name, value in given.items() if value}})
    names = ", ".join(file.name for file in attached)
    lease.add_message("user", [text_block(text) if text else tagged("note", f"The person sent {names}.")])
    if attached:
        lease.add_message("user", described, Message.Kind.FILES)
    if not conversation.title:
        title = Truncator(" ".join((text or names).split())).chars(_TITLE_CHARS)
        lease.change(title=title[: 3 * _TITLE_CHARS])
    turn.begin(prompt_id=prompt_id, params=params, page_context=principal.request.page_context)


def retry(principal: Principal) -> None:
    """Carry on a turn that failed or was stopped."""
    with _new_turn(principal) as turn:
        conversation, code = turn.conversation, turn.conversation.failure.get("code")
        if conversation.state in (TurnState.IDLE, TurnState.WAITING):
            raise Refusal(409, _("There is nothing to retry."))
        _count_message(principal)
        latest = _retract_what_broke_off(turn)
        broke_off = latest.role == "assistant" and not turn.calls.unreported
        if broke_off and code == "cut-off":
            in_code = text_of(latest.content).count("```") % 2
            turn.lease.emit("delta", {"text": "\n```\n\n" if in_code else "\n\n"})
        if nudge := _TOLD_ON_RETRY.get(code, _GO_ON if broke_off else ""):
            turn.lease.add_message("user", [tagged("note", nudge)], Message.Kind.NUDGE)
        turn.begin(page_context=principal.request.page_context)


def answer(principal: Principal, record_id: str, said: Answer) -> Future[Result]:
    """Answer a waiting call. The future raises `Refusal` if the call does not take this answer."""
    record = call_store.find_record(record_id)
    if record is None or record.thread_id != str(principal.conversation.pk):
        raise Refusal(404, _("No such call."))
    return _give(principal, partial(principal.tools.answer, record.pk, said), str(record.pk))


def answer_many(
    principal: Principal, answers: Sequence[tuple[str, Answer]]
) -> Future[list[approvals.Conflict]]:
    """Answer many waiting calls. The future raises `Refusal` if one of the answers cannot be given."""
    tools, (record_ids, said) = principal.tools, zip(*answers, strict=True)
    records = batches.find_calls(principal.request, record_ids)
    for record in records:
        if record.thread_id != str(principal.conversation.pk) or not tools.toolset.includes_key(record.key):
            raise Refusal(404, _("No such call."), recordId=str(record.pk))

    def give() -> list[approvals.Conflict]:
        late = batches.take(list(zip(records, said, strict=True)), tools.requester)
        current = call_store.find_records(record.pk for record in late)
        in_order = (current.get(str(record.pk)) for record in records)
        return [approvals.conflict(record, tools.requester) for record in in_order if record]

    return _give(principal, give)


def _give(principal: Principal, give: Callable[..., Any], record_id: str | None = None) -> Future[Any]:
    """Give an answer in the pool. Unless the turn takes it up, the turn learns of it as of one in admin."""
    pk, future = principal.conversation.pk, None
    Conversation.objects.filter(pk=pk, state__in=OPEN_TURN).update(
        credentials=principal.sealed(), page_context=principal.request.page_context
    )
    if lease := leases.take(principal.conversation):
        with starting(lease, principal) as turn:
            if turn.calls.unreported and (lease.inherited or turn.conversation.state == TurnState.FAILED):
                turn.begin()
            future = turn.calls.answer(record_id, give) if record_id else None
    future = future or runtime.submit(give, share=principal.tools.share())
    future.add_done_callback(partial(_answered, pk))
    return future


def _answered(conversation_id: UUID, future: Future[Any]) -> None:
    if (error := future.exception()) and not isinstance(error, Refusal):
        logger.error("An answer in conversation %s failed.", conversation_id, exc_info=error)
    notifications.notify_local([leases.topic(conversation_id)])


def stop(conversation: Conversation) -> None:
    """Stop the turn, and return once it has ended, unless a write holds it up."""
    row = Conversation.objects.filter(pk=conversation.pk)
    if not row.filter(state__in=OPEN_TURN).update(stop_requested=True):
        return
    if lease := leases.held.get(conversation.pk):
        lease.stop()
    # Any process may be running a queue, and would go on until the turn had heard.
    queued = Q(thread_id=str(conversation.pk), queue__isnull=False)
    call_store.withdraw_all(queued, Reason.STOPPED, EntryPoint.CHAT)
    for _attempt in _attempts(conversation):
        advance(conversation.pk)
        if not row.filter(stop_requested=True).exists():
            return


def delete(conversation: Conversation) -> None:
    """Stop the turn, withdraw its waiting calls, and delete the conversation."""
    if not runtime.in_transaction():  # as in admin, where the turn could not see that it is asked to stop
        stop(conversation)
    row = Conversation.objects.filter(pk=conversation.pk)
    # A turn that is still going can write no more, and so leaves no row behind.
    row.update(lease=None, lease_until=None, state=TurnState.STOPPED, calls=[], stop_requested=False)
    call_store.withdraw_all(calls := Q(thread_id=str(conversation.pk)), Reason.WITHDRAWN, EntryPoint.CHAT)
    call_store.forget(calls & Q(always=True), always=False)
    row.delete()
    notifications.notify(leases.topic(conversation.pk))


def _retract_what_broke_off(turn: Turn) -> Message:
    """Take back any text that the model will not remember, and return the last thing that it will."""
    latest = turn.conversation.latest_message()
    if latest.role == "user":
        turn.lease.emit("retract", {"after": latest.seq})
    return latest


@contextmanager
def _new_turn(principal: Principal) -> Iterator[Turn]:
    """Take the lease for a new turn, or refuse with 409 while the last one is running."""
    if switches.is_assistant_off(principal.assistant.name):
        raise Refusal(switches.STATUS, TurnFailed("switched-off").to_json()["message"])
    busy = Refusal(409, _("The assistant is still working on the last message. Wait for it, or stop it."))
    row, lease = Conversation.objects.filter(pk=principal.conversation.pk), None
    # The lease of a turn that is not running is held only for a moment.
    for _attempt in _attempts(principal.conversation):
        if (lease := leases.take(principal.conversation)) or row.filter(state=TurnState.RUNNING).exists():
            break
        if not row.exists():
            raise LeaseLost
    if lease is None:
        raise busy
    with starting(lease, principal) as turn:
        if turn.conversation.state == TurnState.RUNNING and not lease.inherited:
            raise busy
        yield turn


def _attempts(conversation: Conversation) -> Iterator[None]:
    """Yields at once, and again whenever the conversation may have changed, for a few seconds."""
    deadline = time.monotonic() + _WAIT_SECONDS
    with notifications.subscribe(leases.topic(conversation.pk)) as subscription:
        while time.monotonic() < deadline:
            yield
            runtime.release_connections()
            subscription.wait(0.1)


def _mark_refused(conversation: Conversation) -> None:
    """Keep from the model all that came after its last reply, since it refused to answer that."""
    rows = Message.objects.filter(conversation=conversation)
    replied = rows.filter(role="assistant").order_by("pk").values_list("pk", flat=True).last() or 0
    rows.filter(pk__gt=replied).exclude(kind=Message.Kind.RECAP).update(refused=True)


def _count_message(principal: Principal) -> None:
    """Count a message, or raise `Throttled` if the person is past `max_messages` or the token budget."""
    assistant, conversation = principal.assistant, principal.conversation
    principal.meter.check()
    if assistant.max_messages is None:
        return
    sender = {name: getattr(conversation, name) for name in ("owner_id", "external_id", "assistant")}
    sent = SentMessage.objects.filter(**sender)
    start = timezone.now() - duration(assistant.max_messages_per)
    sent.filter(sent_at__lte=start).delete()
    # Counted after it is stored, so that messages sent at once cannot all take the last place.
    message = sent.create(**sender)
    if sent.filter(pk__lte=message.pk).count() > assistant.max_messages:
        wait = sent.earliest("sent_at").sent_at - start
        message.delete()
        raise Throttled(wait.total_seconds(), _("You have sent as many messages as you may for now."))
