"""Which script answers a prompt.

A pattern has to account for the whole prompt. One that only found a word in it would take "don't delete this
workspace" or "send an email" for something that the person did not ask.
"""

import re
from collections.abc import Callable

from demo_project.responder import notes, scripts, shop
from demo_project.responder.turns import Prompt, Script

Rules = list[tuple[str, Callable[..., Script]]]

_LONGEST_REQUEST = 2100
_OPENING = re.compile(
    r"^(?:(?:hi|hey|hello|ok|okay|now|please|(?:can|could|would|will) you|i (?:want|need) to)\b[,!.]?\s+)*",
    re.I,
)
_CLOSING = re.compile(r"(?:,? (?:please|thanks|thank you|for me|now|again)|[ .?!]){0,8}$", re.I)

_THE = r"(?:(?:the|my|our|this|that|a|an|all(?: my| the| our)?) )?"
_SHOW = rf"(?:(?:show|list|get|give|tell|open|display|see|check|what(?:[’']s| is| are))(?: me)? )?{_THE}"
_WHICH = r"(?:the |my )?(?:last |latest |newest )?note\b(?: (?:about|on|that says|saying))?"
_REMEMBER = (
    r"(?:remember|remind me(?! (?:what|when|where|who|how)\b)|don[’']?t forget|(?:note|jot|write) down)"
)
_NEW_NOTE = r"(?:(?:save|add|make|take|create|write) (?:a |this |new )*)?note"
_COUNT = r"(?:count (?:the )?words|how many words(?: are(?: there)?)?|word count)"
_MAIL = r"(?:e-?mails?|mails?|mailbox|inbox)"
_URL = r"(?P<url>(?:https?://|www\.)[^\s<>“”\"]+)"
_TITLE = r"(?: (?:as|called|titled) (?P<title>.+))?"
_SIGN_UPS = r"sign[- ]?ups?"
_PERIOD = r"(?:\w+ months?|year|quarter)"
_REFUND = r"(?:(?:issue|make|give) a )?(?:refund|reimburse)"
_AMOUNT = r"[$€£]?(?P<amount>-?\d+(?:[.,]\d+)*)(?: ?(?:[$€£]|dollars|euros?|usd|eur))?"
_ORDER = rf"{_THE}(?:order (?:number |no\.? ?)?#?|#)(?P<order>[a-z-]*\d[\w-]*)"
_REASON = r"(?:,? (?:because|reason:?) (?P<reason>.+))?"
_MODE = r"(?: theme| mode)"
_GROUP = r"(?:,? (?:by|per|for each) (?P<group>category|product|month))?"
_CHANGE = r"(?P<verb>raise|increase|lower|cut|reduce)"
_PERCENT = r"(?:by )?(?P<percent>\d{1,3}(?:[.,]\d{1,2})?) ?(?:%|percent)"
_IMPORT = rf"import(?: {_THE}(?:it|this|these|them)?)?(?: ?(?:sample |new )?(?:products|spreadsheet|file))?"

# These end in the person's own words, which are kept as they were typed.
_QUOTING: Rules = [
    (rf"{_REMEMBER}\b(?: that\b| to\b)?[:,]?(?P<text>.*)", notes.save),
    (rf"{_NEW_NOTE}\b(?: that\b| saying\b| of\b)?[:,]?(?P<text>.*)", notes.save),
    (rf"{_COUNT}(?: in\b| of\b| for\b)?:?(?P<text>.*)", scripts.count_words),
    (rf"(?:change|update|edit) {_WHICH}(?P<about>.*?) to (?:say )?(?P<text>.+)", notes.change),
]

_REQUESTS: Rules = [
    (r"(?:save|add|put) (?P<text>.+) (?:to|in|as) (?:my notes|notes|a note)", notes.save),
    (rf"(?:delete|remove|forget) {_WHICH}(?P<about>.*)", notes.delete),
    (rf"pin {_WHICH}(?P<about>.*)", notes.pin),
    (rf"(?:{_SHOW}|(?:search|find) {_THE})notes(?: (?:about|on|for) (?P<about>.+))?", notes.show),
    (r"what (?:do you|did i ask you to) remember(?: about (?P<about>.+))?", notes.show),
    (rf"{_SHOW}(?:total|sum|add up)(?: up| of)? {_THE}(?:orders|sales){_GROUP}", shop.total),
    (rf"{_SHOW}(?:sales|revenue){_GROUP}", shop.total),
    (rf"{_CHANGE} {_THE}(?:(?P<category>[a-z]+) )?prices {_PERCENT}", shop.change_prices),
    (rf"{_CHANGE} {_THE}prices? (?:of|for) {_THE}(?P<category>[a-z]+) {_PERCENT}", shop.change_prices),
    (_IMPORT, shop.ask_for_spreadsheet),
    (rf"{_SHOW}bookmarks", scripts.list_bookmarks),
    (
        rf"(?:(?:save|add) (?:a bookmark (?:for |to )?)?)?{_URL}(?: to my bookmarks)?{_TITLE}",
        scripts.bookmark,
    ),
    (rf"bookmark(?::? (?P<url>\S+))?{_TITLE}", scripts.bookmark),
    (rf"disconnect {_THE}{_MAIL}", scripts.disconnect_mail),
    (
        rf"(?:{_SHOW}|(?:search|find|look (?:in|through)|any) {_THE}){_MAIL}"
        r"(?: (?:for|about|from) (?P<text>.+))?",
        scripts.search_mail,
    ),
    (rf"(?:search for|look for|find) (?P<text>.+) in {_THE}{_MAIL}", scripts.search_mail),
    (rf"(?:export|back ?up)(?: {_THE}(?:workspace|data|everything))?", scripts.export),
    (rf"{_SHOW}refunds", scripts.list_refunds),
    (rf"{_REFUND}(?: of)? {_AMOUNT}(?: on| for| to| from|,)? {_ORDER}{_REASON}", scripts.refund),
    (rf"{_REFUND}(?: for| on)? {_ORDER}(?: for| of| with|[:,])? {_AMOUNT}{_REASON}", scripts.refund),
    (rf"{_REFUND}\b.*", scripts.ask_about_refund),
    (rf"{_SHOW}receipts", scripts.list_receipts),
    (rf"(?:file|save|upload|add) {_THE}receipts?", scripts.ask_for_receipt),
    (rf"(?:delete|remove|destroy) {_THE}workspace", scripts.delete_workspace),
    (
        rf"(?P<text>(?:{_SHOW}|how(?:[’']s| is) the )(?:weather|forecast|temperature)\b.*"
        r"|(?:is it raining|will it rain)\b.*|\w+(?: \w+)? (?:weather|forecast))",
        scripts.weather,
    ),
    (rf"{_SHOW}(?:dashboard|overview)", scripts.dashboard),
    (
        rf"(?P<text>(?:{_SHOW}|(?:chart|graph|plot|draw) {_THE})(?:(?:chart|graph) of {_THE})?"
        rf"(?:{_PERIOD} of )?{_SIGN_UPS}(?: chart)?"
        rf"(?: (?:for|over|in|of|from) {_THE}(?:last |past )?{_PERIOD})?)",
        scripts.chart,
    ),
    (
        rf"(?:(?:turn|switch) off|disable|stop using|leave|no more) {_THE}(?P<theme>dark|light){_MODE}",
        scripts.leave_theme,
    ),
    (rf"(?:turn|switch) {_THE}(?P<theme>dark|light){_MODE} off", scripts.leave_theme),
    (
        rf"(?:(?:switch|change|set|go)(?: {_THE}theme| back)?(?: from \w+{_MODE}?)?(?: to)? "
        rf"|turn on |enable |use )?{_THE}(?P<theme>dark|light|system){_MODE}?(?: on)?",
        scripts.switch_theme,
    ),
    (rf"(?:(?:switch|change|toggle) {_THE})?theme(?P<theme>)", scripts.switch_theme),
    (
        rf"(?:(?:track|where(?:[’']s| is)) {_THE}(?:parcel|package)?|parcel|package)"
        r"(?: ?(?:number )?#?(?P<number>[a-z-]*\d[\w-]*))?",
        scripts.track_parcel,
    ),
    (r"(?P<number>[a-z]+-\d+)", scripts.track_parcel),
    (r"(?:thanks|thank you|cheers)(?: a lot| very much)?", scripts.thanks),
    (r"hi|hey|hello|help|what can you do|who are you", scripts.introduce),
]
_ABOUT_FILES = (
    r"(?:(?:file|save|upload|add|attach|keep|store|here(?:[’']s| is)|this is) ?)?"
    rf"{_THE}(?:it|this|these ?)?(?: as a )?(?:receipts?)?"
)


def rule_for(prompt: Prompt) -> Script:
    text = _OPENING.sub("", prompt.text.strip())
    request = _CLOSING.sub("", " ".join(text.split())) if len(text) <= _LONGEST_REQUEST else "…"
    if len(prompt.attachments) == 1 and re.fullmatch(_IMPORT, request, re.IGNORECASE):
        return shop.import_products(*prompt.attachments)
    if prompt.attachments:
        found = re.fullmatch(rf"{_ABOUT_FILES}(?: (?:for|as|from) (?P<note>.+))?", request, re.IGNORECASE)
        return (
            scripts.file_receipts(prompt.attachments, found["note"] or "")
            if found
            else scripts.cannot_read_files()
        )
    return _first_match(_QUOTING, text) or _first_match(_REQUESTS, request) or scripts.not_understood()


def _first_match(rules: Rules, text: str) -> Script | None:
    for pattern, script in rules:
        if found := re.fullmatch(pattern, text, re.IGNORECASE | re.DOTALL):
            return script(**{name: _unquoted(words) for name, words in found.groupdict("").items()})
    return None


def _unquoted(text: str) -> str:
    text = text.strip()
    quoted = re.fullmatch(r"[“\"'‘]([^“”\"]*)[”\"'’][.?!]?", text)
    return quoted[1] if quoted else text
