"""The loop: ask the model, carry out its calls, and ask again, until it is done or has to wait."""

import logging
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from django.utils import timezone, translation
from django.utils.translation import gettext as _

from kizuna_tools.assistant import briefing, errands, history, seats
from kizuna_tools.assistant.asking import ModelReply, Question
from kizuna_tools.assistant.calling import Calls
from kizuna_tools.assistant.failures import TurnFailed
from kizuna_tools.assistant.history import Block, text_block
from kizuna_tools.assistant.journal import Journal, LeaseLost
from kizuna_tools.assistant.models import OPEN_TURN, TurnState
from kizuna_tools.assistant.seats import Seat
from kizuna_tools.assistant.step import Step
from kizuna_tools.values.calls import State
from kizuna_tools.values.events import Event

logger = logging.getLogger("kizuna_tools")

_POLL_SECONDS = 1


class Turn:
    """A stretch of a turn, under one lease. It can begin at any point, since all it knows is in rows."""

    def __init__(self, journal: Journal, seat: Seat | None = None) -> None:
        self.journal, self.conversation = journal, journal.conversation
        self.step = Step(self.conversation)
        self.calls = Calls(journal, self.step)
        self._seat = seat
        self._paused: list[Block] = []
        # A death costs nothing if every call was in other hands: a person's, or a worker's.
        at_work = not self.step.open or bool(self.step.unstarted) or any(s.in_hand for s in self.step.owed)
        self._interrupted = journal.inherited and self.conversation.state == TurnState.RUNNING and at_work
        self._show(self.step.recover(after_a_death=journal.inherited))

    def call_off(self, message: str, told: str) -> None:
        """Give the model a result for every call that it is owed, whatever became of it."""
        self._show(self.step.call_off(message, told))
        if results := self.step.report():
            self.journal.remember("user", results)

    def begin(self, **fields: Any) -> None:
        """The person sets the turn going, with fresh credentials and a fresh allowance of steps."""
        self._interrupted = self.journal.stopping = False
        self.journal.add("turn", {"state": TurnState.RUNNING.value})
        fresh = {"failure": {}, "steps": 0, "stop_requested": False, "updated_at": timezone.now()}
        credentials = self.seat.sealed_for(self.conversation)
        self._save(state=TurnState.RUNNING, credentials=credentials, **fresh, **fields)

    def run(self) -> bool:
        """Go as far as is possible now. True if the lease was then given back."""
        caller = self._seat.caller if self._seat else seats.stored_caller(self.conversation)
        # Whoever woke the turn, such as a manager in admin, has a language and a time zone of their own.
        language = caller.language if caller else translation.get_language()
        zone = timezone.get_current_timezone() if self._seat else None
        try:
            with translation.override(language), timezone.override(zone):
                self._rest(*self._outcome())
            return True
        except LeaseLost:
            logger.info("The turn of conversation %s was deleted or taken over.", self.journal.id)
        except Exception:
            logger.exception("The end of a turn in conversation %s was not stored.", self.journal.id)
        finally:
            self.journal.forget()
        return False

    @property
    def seat(self) -> Seat:
        self._seat = self._seat or seats.retake(self.conversation)
        return self._seat

    def _outcome(self) -> tuple[str, dict[str, Any]]:
        try:
            if self.conversation.state not in OPEN_TURN:
                self._finish_calls()
                return self.conversation.state, self.conversation.failure
            return self._advance(), {}
        except TurnFailed as failure:
            return TurnState.FAILED, failure.to_json()
        except LeaseLost:
            raise
        except Exception:
            logger.exception("A turn in conversation %s failed.", self.journal.id)
            return TurnState.FAILED, TurnFailed("broken").to_json()

    def _advance(self) -> TurnState:
        while True:
            self._finish_calls()
            if self.journal.stopping or any(slot.cancelled for slot in self.step.owed):
                self._save()  # A turn that has lost its lease is stopped too, and must withdraw nothing.
                self.call_off(_("Stopped."), "The person stopped the turn, so this call did not go ahead.")
                return TurnState.STOPPED
            if self._interrupted:
                raise TurnFailed("interrupted")
            if self.step.unstarted:
                self._announce_running()
                self.calls.start_next(self.seat.tools)
            elif self.step.open:
                running = any(slot.state == State.RUNNING for slot in self.step.open)
                return TurnState.RUNNING if running else TurnState.WAITING
            elif self._consult_model():
                return TurnState.IDLE

    def _finish_calls(self) -> None:
        """Wait for the calls in hand, and meanwhile show what happens to the others."""
        while True:
            self.calls.collect()
            self._show(self.step.catch_up())
            if not self.calls.busy:
                return
            if not self.journal.is_blank:
                self._announce_running()
            if self.step.to_json() != self.conversation.calls:
                self._save()
            errands.wait(self.journal.subscription, _POLL_SECONDS)

    def _consult_model(self) -> bool:
        """Report the results and take the model's next reply. True if that ends the turn."""
        assistant = self.seat.assistant
        self._announce_running()
        if results := self.step.report():
            self.journal.remember("user", results)
            self._save()
        if self.conversation.steps >= assistant.max_steps:
            raise TurnFailed("too-many-steps")
        question = Question(assistant.get_client, self._request(), self._pass_on)
        reply = self._wait_for(question, errands.start(question.ask, then=self.journal.subscription.notify))
        spent = {name: getattr(self.conversation, name) + count for name, count in question.tokens.items()}
        self.journal.change(steps=self.conversation.steps + 1, **spent)
        return self._keep(reply, question.said)

    def _request(self) -> dict[str, Any]:
        messages = history.read(self.conversation)
        if self._paused:
            messages.append({"role": "assistant", "content": self._paused})
        chosen = self.seat.assistant.get_parameters(self.seat.tools.request)
        return {**briefing.added_to(chosen, self.conversation), "messages": messages}

    def _pass_on(self, text: str) -> None:
        self.journal.add("delta", {"text": text})

    def _wait_for(self, question: Question, future: Future[ModelReply]) -> ModelReply | None:
        while not future.done():
            if self.journal.stopping:
                question.cancel()
                return None
            errands.wait(self.journal.subscription, None)
        return future.result()

    def _keep(self, reply: ModelReply | None, said: str) -> bool:
        """Store as much of a reply as leaves the history valid."""
        earlier, self._paused = self._paused, []
        text = history.text_of([*earlier, text_block(said)]).strip()
        if text and (reply is None or reply.failure in ("cut-off", "too-long")):
            # Its calls may be half written. The text has been read, so the model should know it too.
            self.journal.remember("assistant", [text_block(text)])
        if reply is None:
            return False
        if reply.failure:
            raise TurnFailed(reply.failure)
        if reply.stop_reason == "pause_turn":
            # It is stored with its ending, since a prompt may not follow a search that has no result.
            self._paused = earlier + reply.content
            return False
        calling = reply.stop_reason == "tool_use"
        content = [block for block in earlier + reply.content if calling or block["type"] != "tool_use"]
        calls = [block for block in content if block["type"] == "tool_use"]
        if not (calls or history.text_of(content)):
            raise TurnFailed("empty")
        self.journal.remember("assistant", content)
        self.step.begin(calls)
        return not calls

    def _announce_running(self) -> None:
        if self.conversation.state == TurnState.WAITING:
            self.journal.add("turn", {"state": TurnState.RUNNING.value})
            self._save(state=TurnState.RUNNING)

    def _rest(self, state: str, failure: dict[str, Any]) -> None:
        was = self.conversation.state
        # A client that has seen new events is told again that the turn waits, since that ends its stream.
        news = state != was or (state == TurnState.WAITING and not self.journal.is_blank)
        last = Event("turn", {"state": str(state), **failure}) if news else None
        wiped = {} if state in OPEN_TURN else {"credentials": "", "stop_requested": False}
        self.journal.close(last, state=state, failure=failure, calls=self.step.to_json(), **wiped)

    def _show(self, events: Iterable[Event]) -> None:
        for event in events:
            self.journal.add(event.name, event.data)

    def _save(self, **fields: Any) -> None:
        self.journal.save(calls=self.step.to_json(), **fields)
