"""Which script answers a prompt. The first pattern that matches wins."""

import re
from collections.abc import Callable

from demo_project.responder import notes, scripts
from demo_project.responder.turns import Script

_COURTESY = re.compile(
    r"^(?:(?:hi|hey|hello|ok|okay|now|please|(?:can|could|would|will) you)\b[,!.]?\s+)*", re.I
)
_WHICH = r"(?:the |my )?(?:last |latest |newest )?note\b(?: (?:about|on|that says|saying))?"
_REMEMBER = r"(?:remember|remind me|don[’']?t forget|(?:note|jot|write) down)"
_NEW_NOTE = r"(?:(?:save|add|make|take|create|write) (?:a |this |new )*)?note"
_COUNT = r"(?:count (?:the )?words|how many words(?: are(?: there)?)?|word count)"

# Rules that take the person's own words come first, since those words may mention anything.
RULES: list[tuple[str, Callable[..., Script]]] = [
    (rf"^{_REMEMBER}\b(?: that\b| to\b)?[:,]?(?P<text>.*)", notes.save),
    (rf"^{_NEW_NOTE}\b(?: that\b| saying\b| of\b)?[:,]?(?P<text>.*)", notes.save),
    (r"^(?:save|add|put) (?P<text>.+) (?:to|in|as) (?:my notes|notes|a note)\W*$", notes.save),
    (rf"^{_COUNT}(?: in\b| of\b| for\b)?:?(?P<text>.*)", scripts.count_words),
    (rf"^(?:change|update|edit) {_WHICH}(?P<about>.*?) to (?:say )?(?P<text>.+)", notes.change),
    (rf"^(?:delete|remove|forget) {_WHICH}(?P<about>.*)", notes.delete),
    (rf"^pin {_WHICH}(?P<about>.*)", notes.pin),
    (r"\bdisconnect\b.*mail", scripts.disconnect_mail),
    (r"\b(?:e-?mails?|mail|mailbox|inbox)\b(?:.*?\b(?:for|about|from) (?P<text>.+))?", scripts.search_mail),
    (
        r"\b(?P<url>https?://[^\s<>“”\"]+|www\.[^\s<>“”\"]+)(?:.*? (?:as|called|titled) (?P<title>.+))?",
        scripts.bookmark,
    ),
    (r"^bookmark\b\s*(?P<url>\S*)(?: (?:as|called|titled) (?P<title>.+))?", scripts.bookmark),
    (r"\bbookmarks\b", scripts.list_bookmarks),
    (r"\bexport\b|\bback ?up\b", scripts.export),
    (r"\bnotes\b(?: (?:about|on|for) (?P<about>.+))?|\bwhat\b.*\bremember\b", notes.show),
    (r"\brefunds\b", scripts.list_refunds),
    (r"(?P<text>.*\b(?:refund|reimburse)\b.*)", scripts.refund),
    (r"\b(?:delete|remove|destroy)\b.*\bworkspace\b", scripts.delete_workspace),
    (r"(?P<text>.*\b(?:weather|forecast|temperature|rain|raining)\b.*)", scripts.weather),
    (r"\bdashboard\b|\boverview\b", scripts.dashboard),
    (r"(?P<text>.*\b(?:sign[- ]?ups?|chart|graph)\b.*)", scripts.chart),
    (r"\b(?P<theme>dark|light|system)\b(?: theme| mode|\W*$)|\btheme\b", scripts.switch_theme),
    (r"\b(?P<number>[a-z]{2}-\d+)\b", scripts.track_parcel),
    (r"\b(?:parcel|package|track)\b(?:\D*(?P<number>\d+))?", scripts.track_parcel),
    (r"^thank|^cheers", scripts.thanks),
]


def rule_for(prompt: str) -> Script:
    prompt = _COURTESY.sub("", prompt.strip())
    for pattern, script in RULES:
        # A pattern that takes the whole prompt can only match from its start.
        find = re.match if pattern.startswith("(?P<text>.*") else re.search
        if found := find(pattern, prompt, re.IGNORECASE | re.DOTALL):
            return script(**{name: _unquoted(text) for name, text in found.groupdict("").items()})
    return scripts.introduce()


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = re.fullmatch(r"[“\"'‘]([^“”\"]*)[”\"'’][.?!]?", text)
    return quoted[1] if quoted else text
