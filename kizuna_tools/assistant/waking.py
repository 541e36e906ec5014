"""Carry a conversation on when something that it waits for has happened, in whichever process notices."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from uuid import UUID

from kizuna_tools import threads
from kizuna_tools.assistant import errands, keeper
from kizuna_tools.assistant.journal import Full, Journal, is_full, open_here
from kizuna_tools.assistant.models import OPEN_TURN, Conversation
from kizuna_tools.assistant.seats import Seat
from kizuna_tools.assistant.step import Step
from kizuna_tools.assistant.turn import Turn

# Conversations that were due while this process was full. A follower or a sweep would wake them too.
_postponed: set[UUID] = set()


def wake(conversation_id: UUID) -> Conversation | None:
    """Set the turn going if it has anything to do. Returns the conversation if it has not, and is at rest."""
    if journal := open_here(conversation_id):
        journal.subscription.notify()
        return None
    conversation: Conversation | None = Conversation.objects.filter(pk=conversation_id).first()
    if conversation is None or (conversation.lease and not conversation.abandoned):
        return None
    if not (conversation.lease or conversation.stop_requested or Step(conversation).is_behind()):
        return conversation
    try:
        journal = Journal.open(conversation_id, even_if_full=conversation.stop_requested)
    except Full:
        _postponed.add(conversation_id)
    if journal:
        with launching(journal):
            pass
    return None


def wake_all() -> None:
    """For the turns that nobody is following: those of dead processes, and those whose signal was lost."""
    for conversation_id in list(
        Conversation.objects.filter(state__in=OPEN_TURN).values_list("pk", flat=True)
    ):
        wake(conversation_id)


@contextmanager
def launching(journal: Journal, seat: Seat | None = None) -> Iterator[Turn]:
    """A turn to prepare. It then runs apart from the caller, however the block ends, to free the lease."""
    try:
        turn = Turn(journal, seat)
    except BaseException:
        journal.forget()
        raise
    try:
        yield turn
    finally:
        journal.share()
        if not errands.must_stay():
            keeper.start()
        errands.send(partial(_run, turn))


def _run(turn: Turn) -> None:
    with errands.desks:
        if turn.run():
            # Whoever changed a row while the lease was held has left the rest to its holder.
            wake(turn.journal.id)
        for conversation_id in list(_postponed):
            if is_full():
                break
            _postponed.discard(conversation_id)
            wake(conversation_id)
        threads.release_connections()
