"""Run a turn of an assistant in a test, through its real routes and with whichever model it has."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.test import Client
from django.urls import get_script_prefix, resolve

from kizuna_tools import testing
from kizuna_tools.assistant import transcripts
from kizuna_tools.assistant.assistant import Assistant, base_url
from kizuna_tools.assistant.models import Conversation
from kizuna_tools.assistant.providers import Usage
from kizuna_tools.calls import store
from kizuna_tools.calls.batches import MAX_CALLS
from kizuna_tools.dispatch.request import Caller

Row = dict[str, Any]
Approve = bool | Callable[[Row], bool | None] | None


@dataclass(frozen=True)
class TurnResult:
    """What has come of a prompt so far. Its methods go on with the conversation, and return a new result."""

    text: str
    """All that the assistant wrote in this turn, with a blank line where a call came between."""
    calls: list[Row]
    """This turn's calls, as `read_tool_calls` gives them."""
    usage: Usage
    state: str
    conversation_id: str
    _chat: "_Chat" = field(repr=False, compare=False)

    def say(self, prompt: str, *, approve: Approve = None, **message: Any) -> "TurnResult":
        """Send the next prompt."""
        return self._chat.send({"prompt": prompt, **message}, approve)

    def answer(self, call: Row, **answer: Any) -> "TurnResult":
        """Answer one of `calls` as the person who asked, with any fields that an answer has on the wire."""
        return self._chat.send({"answer": {"call": call, "version": call["version"], **answer}})

    def approve(self, *, user: Any = None, note: str = "") -> "TurnResult":
        """Say yes to the calls that wait, as `user` or else as the person who asked."""
        return self._answer_all(testing.approve, user, note)

    def decline(self, *, user: Any = None, note: str = "") -> "TurnResult":
        """Say no to the calls that wait."""
        return self._answer_all(testing.decline, user, note)

    def _answer_all(self, give: Callable[..., Any], user: Any, note: str) -> "TurnResult":
        if not (waiting := [call for call in self.calls if call["state"] == "needs-approval"]):
            raise AssertionError(f"No call is waiting for approval: {self}")
        for call in waiting:
            give(store.current_result(call["recordId"]), user=user, note=note)
        return self._chat.follow("events/", {})


def run_turn(
    assistant: Assistant,
    prompt: str,
    *,
    user: Any,
    approve: Approve = None,
    headers: Mapping[str, str] | None = None,
    url_kwargs: Mapping[str, Any] | None = None,
    **message: Any,
) -> TurnResult:
    """Send a prompt as `user` in a new conversation, and return when the turn ends or has to wait.

    `approve` answers each call that waits for that person's yes. It is True, False, or a function of the
    call's row, and None leaves the call waiting. `headers` replace the credentials that would be made for
    the user, and `url_kwargs` fill in the assistant's path. The rest, such as `context`, goes with the
    prompt.

    A turn that fails raises `AssertionError`, so that an outage is never taken for a model that did nothing.
    """
    path = f"/{base_url(assistant.name, url_kwargs).removeprefix(get_script_prefix())}conversations/"
    routed: Any = resolve(path).func
    view = routed.cls(**routed.initkwargs)
    if view.assistant is not assistant:
        raise ImproperlyConfigured(
            f"The URLconf has another assistant named “{assistant.name}”. Pass that one. To try a change, "
            "set its attribute, as with monkeypatch.setattr(assistant, 'system', …)."
        )
    if headers is None:
        headers = testing.headers_for_view(user, view, assistant.name, ExitStack(), make_token=True)
    chat = _Chat(Caller.of(testing.request_from(user, headers)), path)
    return chat.send({"prompt": prompt, **message}, approve)


class _Chat:
    """A client of one new conversation."""

    def __init__(self, caller: Caller, path: str) -> None:
        environ: dict[str, Any] = dict(caller.meta)
        self._client, self._is_secure, self._seq = Client(**environ), caller.scheme == "https", 0
        created = self._post(path, {})
        self._id = str(created.data["id"])
        self._path = f"{path}{self._id}/"

    def send(self, message: Mapping[str, Any], approve: Approve = None) -> TurnResult:
        """Send a message, and then answer the calls that wait, as `approve` says and as the widget would."""
        result, asked = self.follow("messages/", message), set()
        while waiting := [c for c in result.calls if _asks_owner(c) and c["recordId"] not in asked]:
            answers = []
            for call in waiting[:MAX_CALLS]:
                asked.add(call["recordId"])
                if (approved := approve(call) if callable(approve) else approve) is not None:
                    row = {"recordId": call["recordId"]}
                    answers.append({"call": row, "version": call["version"], "approved": bool(approved)})
            if answers:
                result = self.follow("messages/", {"answers": answers})
        return result

    def follow(self, route: str, body: Mapping[str, Any]) -> TurnResult:
        """Read a stream to its end, and return the latest turn."""
        end = testing.read_events(self._post(self._path + route, {**body, "after": self._seq}))[-1]
        self._seq = end.seq or self._seq
        if end.name != "done":
            why = {name: end.data[name] for name in ("code", "status", "body") if name in end.data}
            raise AssertionError(f"The turn did not go on: {end.data.get('message')} {why}")
        turn = transcripts.read_turns(Conversation.objects.get(pk=self._id))[-1]
        texts = (p.text for p in turn.parts if isinstance(p, transcripts.TextPart) and p.kind == "text")
        return TurnResult(
            text="\n\n".join(texts),
            calls=[part.row for part in turn.parts if isinstance(part, transcripts.CallPart)],
            usage=turn.usage or Usage(),
            state=str(end.data["state"]),
            conversation_id=self._id,
            _chat=self,
        )

    def _post(self, path: str, body: Mapping[str, Any]) -> Any:
        response = self._client.post(path, dict(body), "application/json", secure=self._is_secure)
        if response.status_code not in (200, 201):
            raise AssertionError(f"POST {path} got {response.status_code}: {response.content[:500]!r}")
        return response


def _asks_owner(call: Row) -> bool:
    return call["state"] == "needs-approval" and not (call["needsApprover"] or call["approved"])
