"""`tools/call`: make the call or take the person's answer to it, then say where it stands."""

from typing import Any

from django.urls import NoReverseMatch, reverse

from kizuna_tools.calls import answers, repeats, running, searching
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.mcp import questions, results
from kizuna_tools.mcp.protocol.messages import Message
from kizuna_tools.values.calls import Answer, Call, Result, State
from kizuna_tools.values.events import Emit
from kizuna_tools.values.problems import Refusal

# No question has this version, so it cannot count as the yes to a call that has just been asked again.
_RESUME = Answer(approved=True, version="resume")


class Exchange:
    """One request and its reply. Making it raises `ProtocolError` for a state that was tampered with."""

    def __init__(self, message: Message, tools: BoundToolset, *, search: bool = False) -> None:
        self.message, self.tools, self._search = message, tools, search
        # The call gets an id of its own, since every client counts its requests from the same start.
        self.call = Call.of({"name": message.params["name"], "input": message.params.get("arguments")})
        self.retry = questions.retry_in(message, tools.request)
        self.is_repeat = False
        """Whether the outcome is of a call that ended before this request came."""
        self._has_changed = False

    def perform(self, emit: Emit | None = None) -> Result:
        result = (
            self._answer(self.retry.record_id, self.retry.answer, emit) if self.retry else self._call(emit)
        )
        if result.state is State.APPROVED:
            # It has its yes, and lacks only the fresh credentials that this request brings.
            result = self._answer(result.record_id, _RESUME, emit)
        return result

    def reply(self, result: Result, *, limit: int | None = None) -> bytes:
        """`limit` is the most bytes that the client can take."""
        if result.state is not State.NEEDS_APPROVAL:
            agent = self.tools.request.META.get("HTTP_USER_AGENT", "")
            return results.reply(
                self.message, result, is_repeat=self.is_repeat, limit=limit, user_agent=agent
            )
        page = _page(self.tools.request, result.record_id)
        may_ask = not (result.shown.needs_approver or (self.retry and self.retry.is_final))
        question = self._question(result, page) if may_ask else None
        return question or results.reply(self.message, result, page=page)

    def _question(self, result: Result, page: str | None) -> bytes | None:
        request = self.tools.request
        form = questions.in_form(self.message, result, request, changed=self._has_changed)
        return form or (questions.on_page(self.message, result, page, request) if page else None)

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
            self.is_repeat, self._has_changed = result.state.is_settled, conflict.is_stale
        except Refusal as refusal:
            return running.refused(self.call, None, refusal)
        if result.state.is_settled:
            repeats.handed_over(record_id)
        return result


def _page(request: Any, record_id: Any) -> str | None:
    """The address of a call's approval page. None in a project that does not route it."""
    try:
        return str(request.build_absolute_uri(reverse("kizuna_tools:approval", args=[record_id])))
    except NoReverseMatch:
        return None
