"""Work out how far a turn has come. Like a model, the responder knows only what the request holds."""

import json
import re
from collections.abc import Generator
from dataclasses import dataclass
from itertools import takewhile
from string import punctuation
from typing import Any, Self

from kizuna_tools.assistant.testing import tool_use

# The assistant wraps in a tag whatever it adds to the person's words.
_LIBRARY_TEXT = re.compile(r"<(?:attachment|instructions|note|page_context|summary)\b")
_REFERENCE = re.compile(r"attachment:[0-9a-f-]{36}")


@dataclass(frozen=True)
class Call:
    say: str
    name: str
    input: dict[str, Any] | None = None


Script = Generator[Call, Any, str]
"""Yields calls, is sent the body of each one that succeeds, and returns what to say at the end."""


@dataclass(frozen=True)
class Prompt:
    text: str
    attachments: tuple[str, ...] = ()
    """The references by which a tool is given these files."""


@dataclass(frozen=True)
class Turn:
    prompt: Prompt
    results: list[dict[str, Any]]

    @classmethod
    def latest(cls, messages: list[dict[str, Any]]) -> Self:
        prompt, results = Prompt(""), []
        for message in messages:
            if message["role"] != "user":
                continue
            blocks = message["content"]
            # A call that Stop closed has no outcome, so after Retry the script makes it again.
            results += [
                block for block in blocks if block["type"] == "tool_result" and not _was_stopped(block)
            ]
            texts = [block["text"] for block in blocks if block["type"] == "text"]
            if any(_is_the_persons(text) for text in texts):
                prompt, results = _last_prompt(texts), []
        return cls(prompt, results)

    def next_step(self, script: Script) -> list[Any]:
        """Replay the script over the results so far, up to its next call or its end."""
        remarks = ""
        try:
            call = next(script)
            for block in self.results:
                result = _parsed(block["content"])
                if block.get("is_error") or isinstance(result, str):
                    return [_explain(result)]
                remarks = _remarks(result)
                body = result.get("body", result.get("content", result))
                if body and isinstance(body, str):
                    return [_not_data(body)]
                call = script.send(body)
        except StopIteration as end:
            return [end.value + remarks]
        return [*filter(None, [call.say]), tool_use(call.name, call.input)]


def plain(text: Any) -> str:
    """Markdown that shows exactly this text, on one line."""
    return re.sub(f"[{re.escape(punctuation)}]", r"\\\g<0>", " ".join(str(text).split()))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def why_not(failure: dict[str, Any]) -> str:
    """Say why some rows of a `call_many` were not done."""
    error = failure["error"]
    if failure["state"] == "declined":
        reason = "Declined, so nothing ran."
    else:
        reason = " ".join(_reasons(error.get("body"))) if isinstance(error, dict) else error
    return plain(reason) + (f" The note says “{plain(failure['note'])}”." if "note" in failure else "")


def _is_the_persons(text: str) -> bool:
    return not _LIBRARY_TEXT.match(text) or text.startswith("<attachment")


def _last_prompt(texts: list[str]) -> Prompt:
    """A message may also hold earlier prompts that got no reply. A prompt's files come before its text."""
    *earlier, last = filter(_is_the_persons, texts)
    typed = "" if _LIBRARY_TEXT.match(last) else last
    files = takewhile(_LIBRARY_TEXT.match, reversed(earlier if typed else [*earlier, last]))
    return Prompt(typed, tuple(found[0] for text in files if (found := _REFERENCE.search(text)))[::-1])


def _was_stopped(result: dict[str, Any]) -> bool:
    return str(result["content"]).startswith("The person stopped the turn")


def _not_data(text: str) -> str:
    kind = "a web page" if text.lstrip().startswith("<") else "plain text"
    return f"That didn’t work. The tool answered with {kind}, where I expected data: “{plain(text[:80])}”"


def _parsed(content: str) -> Any:
    try:
        return json.loads(content)
    except ValueError:
        return content


def _remarks(result: dict[str, Any]) -> str:
    edited = " I went with your edit." if "editedInput" in result else ""
    return edited + (
        f" The note with the approval says “{plain(result['note'])}”." if "note" in result else ""
    )


def _explain(result: Any) -> str:
    """Why a call did not succeed."""
    if isinstance(result, str):
        outcome, _, note = result.partition(" The person’s note: ")
        if outcome.startswith("Declined"):
            outcome = "That was declined, so nothing ran."
        elif outcome.startswith("The person skipped"):
            outcome = "You skipped that step, so I left it there."
        return outcome + (f" The note says “{plain(note)}”." if note else "")
    body = result.get("body")
    if isinstance(body, dict) and "failures" in body:
        return f"Every row was refused, so nothing ran. The first says: {why_not(body['failures'][0])}"
    reasons = plain(" ".join(_reasons(body)))
    if "warning" in result:
        return f"I can’t tell whether that ran, so please check before you try again. {reasons}"
    if result.get("status") == 403:
        return f"I can only do what you can do yourself, and the answer was no: **{reasons}**"
    return f"That didn’t work. {reasons}"


def _reasons(body: Any) -> list[str]:
    if isinstance(body, dict) and "detail" in body:
        return [body["detail"]]
    if isinstance(body, dict):
        return [f"{name.capitalize()}: {' '.join(_reasons(errors))}" for name, errors in body.items()]
    return [str(error) for error in body] if isinstance(body, list) else []
