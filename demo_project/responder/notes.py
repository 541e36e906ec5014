"""Scripts for notes. Changing one takes two calls, as it would for a model: find it, then change it."""

from collections.abc import Callable
from typing import Any

from demo_project.responder.turns import Call, Script, plain

Note = dict[str, Any]


def save(text: str) -> Script:
    if not text.strip(".?!"):
        return "What should I remember? Try “remember the demo is on Friday”."
    note = yield Call("I’ll save that as a note, once you say yes.", "notes_create", {"body": {"text": text}})
    return f"Saved “{plain(note['text'])}” to your notes."


def show(about: str) -> Script:
    notes = yield _search(about)
    if not notes:
        return "No note matches that." if about else "You have no notes yet."
    return "Here are your notes:\n\n" + "\n".join(f"- {plain(note['text'])}" for note in notes)


def change(about: str, text: str) -> Script:
    return _on_note(
        about,
        "notes_partial_update",
        lambda note: f"It now says “{plain(note['text'])}”.",
        body={"text": text},
    )


def delete(about: str) -> Script:
    return _on_note(about, "notes_destroy", lambda note: f"Deleted “{plain(note['text'])}”.")


def pin(about: str) -> Script:
    return _on_note(about, "notes_pin", lambda note: f"Pinned “{plain(note['text'])}”.")


def _on_note(about: str, tool: str, report: Callable[[Note], str], **input: Any) -> Script:
    """Call a tool on the newest note that matches."""
    notes = yield _search(about)
    if not notes:
        return "I found no such note."
    note = max(notes, key=lambda note: note["id"])
    changed = yield Call("", tool, {"params": {"id": note["id"]}, **input})
    return report(changed or note)


def _search(about: str) -> Call:
    words = about.strip(".?! ").removeprefix("the ")
    return Call("Let me look at your notes.", "notes_list", {"query": {"search": words}} if words else None)
