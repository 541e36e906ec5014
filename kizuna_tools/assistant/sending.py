"""What the owner of a conversation can do to it: prompt, retry, answer, stop and delete."""

import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial

from django.utils.text import Truncator
from django.utils.translation import gettext as _

from kizuna_tools import notifications, threads
from kizuna_tools.assistant import allowance, briefing, errands, history
from kizuna_tools.assistant.history import text_block
from kizuna_tools.assistant.journal import Journal, LeaseLost, open_here, topic
from kizuna_tools.assistant.models import OPEN_TURN, Conversation, Message, TurnState
from kizuna_tools.assistant.seats import Seat
from kizuna_tools.assistant.turn import Turn
from kizuna_tools.assistant.waking import launching, wake
from kizuna_tools.calls import answers, records
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Answer, Result
from kizuna_tools.values.problems import Refusal

_TITLE_CHARS = 60
_PATIENCE_SECONDS = 3
_TALKED_PAST = "This call did not run: the person sent a new message instead of answering."
_GO_ON = "Your last reply was cut short. Continue from where it ended."
# Asked the very same thing, a model tends to fail in the very same way.
_NUDGES = {
    "cut-off": "Your last reply reached the length limit, and no call in it ran. Go on in smaller pieces.",
    "empty": "Your last reply was empty. Please continue.",
}


def prompt(seat: Seat, conversation: Conversation, text: str, prompt_id: str) -> None:
    """A prompt that is sent again under its id starts nothing."""
    if prompt_id and prompt_id == conversation.prompt_id:
        return
    try:
        _prompt(seat, conversation, text, prompt_id)
    except Refusal:
        if not (prompt_id and Conversation.objects.filter(pk=conversation.pk, prompt_id=prompt_id).exists()):
            raise


def _prompt(seat: Seat, conversation: Conversation, text: str, prompt_id: str) -> None:
    # Made before the lease is taken, since the schemas of a large toolset could outlast it.
    briefed = {} if conversation.tool_list_id else briefing.fix(seat.assistant, seat.tools)
    with _free_turn(seat, conversation) as turn:
        row, journal = turn.conversation, turn.journal
        if prompt_id and prompt_id == row.prompt_id:
            return
        fields = {} if row.tool_list_id else briefed
        if not row.title:
            fields["title"] = Truncator(" ".join(text.split())).chars(_TITLE_CHARS)[: 3 * _TITLE_CHARS]
        allowance.spend(seat.assistant, row.owner_id)
        if row.state in (TurnState.FAILED, TurnState.RUNNING):
            _retract_what_broke_off(turn)
        turn.call_off(_("Not answered, so nothing ran."), _TALKED_PAST)
        journal.add("prompt", {"text": text, **({"id": prompt_id} if prompt_id else {})})
        journal.remember("user", [text_block(text)])
        turn.begin(prompt_id=prompt_id, **fields)


def retry(seat: Seat, conversation: Conversation) -> None:
    with _free_turn(seat, conversation) as turn:
        row = turn.conversation
        if row.state in (TurnState.IDLE, TurnState.WAITING):
            raise Refusal(409, _("There is nothing to retry."))
        allowance.spend(seat.assistant, row.owner_id)
        latest = _retract_what_broke_off(turn)
        nudge = _NUDGES.get(row.failure.get("code"), _GO_ON if latest.role == "assistant" else "")
        if nudge and not turn.step.owed:
            turn.journal.remember("user", [text_block(nudge)])
        turn.begin()


def _retract_what_broke_off(turn: Turn) -> Message:
    """Take back any text that the model will not remember, and return the last thing that it will."""
    latest = history.latest(turn.conversation)
    if latest.role == "user":
        turn.journal.add("retract", {"after": latest.seq})
    return latest


def answer(seat: Seat, conversation: Conversation, record_id: str, said: Answer) -> Future[Result]:
    """The future raises `Refusal` if the call does not take this answer."""
    record = records.find(record_id)
    if record is None or record.thread_id != str(conversation.pk):
        raise Refusal(404, _("No such call."))
    Conversation.objects.filter(pk=conversation.pk, state__in=OPEN_TURN).update(
        credentials=seat.sealed_for(conversation)
    )
    give = partial(seat.tools.answer, record.pk, said)
    told = partial(notifications.notify_local, [topic(conversation.pk)])
    if (journal := Journal.open(conversation.pk)) is None:
        # The turn is busy with another call. It learns of this answer as it would of one in admin.
        return errands.start(give, then=told)
    with launching(journal, seat) as turn:
        if turn.step.owed and (journal.inherited or turn.conversation.state == TurnState.FAILED):
            turn.begin()
        for slot in turn.step.open:
            if slot.record_id == str(record.pk):
                return turn.calls.answer(slot, give, then=told)
        return errands.start(give, then=told)


def stop(conversation: Conversation) -> None:
    """Returns once the turn has ended, unless a write holds it up."""
    if not Conversation.objects.filter(pk=conversation.pk, state__in=OPEN_TURN).update(stop_requested=True):
        return
    if journal := open_here(conversation.pk):
        journal.stop()
    for _attempt in _patiently(conversation):
        wake(conversation.pk)
        if not Conversation.objects.filter(pk=conversation.pk, stop_requested=True).exists():
            return


def delete(conversation: Conversation) -> None:
    if not threads.in_transaction():  # as in admin, where the turn could not see that it is asked to stop
        stop(conversation)
    row = Conversation.objects.filter(pk=conversation.pk)
    # A turn that is still going can write no more, and so leaves no row behind.
    row.update(lease=None, lease_until=None, state=TurnState.STOPPED, calls=[], stop_requested=False)
    for record in ToolCall.objects.latest_state().filter(thread_id=str(conversation.pk), waiting=True):
        answers.withdraw(record.pk)
    row.delete()
    notifications.notify(topic(conversation.pk))


@contextmanager
def _free_turn(seat: Seat, conversation: Conversation) -> Iterator[Turn]:
    with launching(_take(conversation), seat) as turn:
        if turn.conversation.state == TurnState.RUNNING and not turn.journal.inherited:
            raise _busy()
        yield turn


def _take(conversation: Conversation) -> Journal:
    # The lease of a turn that is not running is held only for a moment.
    for _attempt in _patiently(conversation):
        if journal := Journal.open(conversation.pk):
            return journal
        state = Conversation.objects.filter(pk=conversation.pk).values_list("state", flat=True).first()
        if state is None:
            raise LeaseLost
        if state == TurnState.RUNNING:
            break
    raise _busy()


def _busy() -> Refusal:
    return Refusal(409, _("The assistant is still working on the last message. Wait for it, or stop it."))


def _patiently(conversation: Conversation) -> Iterator[None]:
    """Yields at once, and again whenever the conversation may have changed, for a few seconds."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    with notifications.subscribe(topic(conversation.pk)) as subscription:
        while time.monotonic() < deadline:
            yield
            subscription.wait(0.1)
