"""`tools/call`: make the call or take the person's answer to it, then say where it stands."""

from typing import Any

from django.urls import NoReverseMatch, reverse

from kizuna_tools.calls import answers, outcomes, repeats, searching
from kizuna_tools.calls.progress import Emit
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.mcp import questions, results
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Answer, Call, Result, State
from kizuna_tools.values.problems import Refusal


class Exchange:
    """One request and its reply. Making it raises `ProtocolError` for a state that was tampered with."""

    def __init__(self, message: Message, tools: BoundToolset, *, search: bool = False) -> None:
        self.message, self.tools, self._search = message, tools, search
        # The call gets an id of its own, since every client counts its requests from the same start.
        self.call = Call.of({"name": message.params["name"], "input": message.params.get("arguments")})
        self.retry = questions.retry_in(message, tools.request.user)
        self.is_repeat = False
        """Whether the outcome is of a call that ended before this request came."""

    def perform(self, emit: Emit | None = None) -> Result:
        result = (
            self._answer(self.retry.record_id, self.retry.answer, emit) if self.retry else self._call(emit)
        )
        if result.state is State.APPROVED:
            # It has its yes, and lacks only the fresh credentials that this request brings.
            result = self._answer(result.record_id, Answer(approved=True), emit)
        return result

    def reply(self, result: Result, *, limit: int | None = None) -> bytes:
        """`limit` is the most bytes that the client can take."""
        if result.state is not State.NEEDS_APPROVAL:
            return results.reply(self.message, result, is_repeat=self.is_repeat, limit=limit)
        request = self.tools.request
        dismissed = self.retry and self.retry.dismissed
        question = None if dismissed else questions.ask(self.message, result, request.user)
        return question or results.reply(self.message, result, page=_page(request, result.record_id))

    def _call(self, emit: Emit | None) -> Result:
        call = searching.resolve(self.tools, self.call) if self._search else self.call
        if isinstance(call, Result):
            return call
        result = self.tools.perform(call, emit)
        if result.state.is_settled and result.record_id:
            self.is_repeat = result.call.id != self.call.id
            if not self.is_repeat and self.tools.find(call.name).options.background:
                # It could not be queued, and the client is being told so now.
                repeats.handed_over(result.record_id)
        return result

    def _answer(self, record_id: Any, answer: Answer, emit: Emit | None) -> Result:
        try:
            result = self.tools.answer(record_id, answer, emit)
        except answers.Conflict as conflict:
            result = conflict.result
            self.is_repeat = result.state.is_settled
        except Refusal as refusal:
            return outcomes.refused(self.call, None, refusal)
        if result.state.is_settled:
            repeats.handed_over(record_id)
        return result


def _page(request: Any, record_id: Any) -> str | None:
    """The address of a call's approval page. None in a project that does not route it."""
    try:
        return str(request.build_absolute_uri(reverse("kizuna_tools:approval", args=[record_id])))
    except NoReverseMatch:
        return None
