"""Read a search in plain English for the things and the kind of action that it names, with synonyms."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import pairwise, takewhile

from kizuna_tools.catalog.search.documents import words_in

MAX_CHARS = 1000
MAX_WORDS = 40


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_FILLER = _set(
    """a about again all also am an and any anymore are as at be been by can could did do does don for from
    had has have he her here him his how i if in into is it its just let ll m many me more much my need no
    not now of on one or other our out please s she should so some still t than that the their them then
    there these they this those to tool too up us ve want was we were what when where which who whom whose
    why will with would you your"""
)
_PREPOSITIONS = _set("about at by for from in into of on to under with")
_QUESTIONS = _set("what which who whom whose when where why how is are was were do does did has have any")
_VERBS = {
    "read": _set(
        "show list find get search look lookup see view display fetch retrieve read tell count browse"
    ),
    "create": _set(
        """create add new make register open insert post write record upload attach book reserve schedule
        submit start define onboard provision allocate issue invite grant log file connect assign setup
        generate leave"""
    ),
    "update": _set(
        """update change edit modify set rename move fix correct adjust mark enable disable turn switch
        increase decrease raise lower reduce put assign reassign patch replace activate deactivate toggle"""
    ),
    "delete": _set("delete remove destroy drop erase discard purge rid release unassign revoke clear retire"),
}
_ONLY_VERBS = _set("add change create delete edit find get list make remove search set show update view")
_AFTER_A_VERB = _set("a an the this that these those my our them him her it up")
_PHRASES = {
    "set up": "create",
    "get rid": "delete",
    "give me": "show",
    "look up": "find",
    "take off": "remove",
}
_PHRASE = re.compile(rf"\b({'|'.join(_PHRASES)})\b", re.IGNORECASE)
_MANY = re.compile(r"\b(bulk|batch|several|multiple|all|these|those|every|at once)\b", re.IGNORECASE)
_PLURAL = re.compile(r"(?!details).+[^su]s")
_ONE = re.compile(r"\b(details?|retrieve|about|by id|one|single)\b|\s#?\d+\W*$", re.IGNORECASE)


@dataclass(frozen=True)
class SearchQuery:
    """What a search asks for."""

    words: tuple[str, ...]
    """Without its filler."""
    nouns: tuple[str, ...]
    """Without, too, an opening verb that names no thing."""
    head: tuple[str, ...]
    """The nouns before the first that a preposition leads to: in "a note on this order", the note."""
    joined: tuple[str, ...]
    """Each word with the next, since "check in" is also written `checkin`."""
    kinds: frozenset[str]
    """Of `read`, `create`, `update`, `delete` and `write` (any of those three). Empty if it does not say."""
    is_for_many: bool
    is_for_one: bool


def read_request(text: str) -> SearchQuery:
    text = text[:MAX_CHARS]
    words = words_in(_PHRASE.sub(lambda found: _PHRASES[found[0].casefold()], text))
    verb = next((word for word in words if any(word in verbs for verbs in _VERBS.values())), None)
    kinds = frozenset(kind for kind, verbs in _VERBS.items() if verb in verbs)
    # "How do I delete…" asks for the deletion, and "Who can delete…" does not.
    if words and words[0] in _QUESTIONS and not {"i", "to"} & {*words[1:3]}:
        kinds = frozenset(["read"])
    elif words and words[0] not in (*_FILLER, verb) and _AFTER_A_VERB.intersection(words[1:3]):
        # A command whose verb is not known, as in "Archive the invoice".
        kinds = frozenset(["write"])
    kept = tuple(word for word in words if word not in _FILLER and not word.isdecimal())[:MAX_WORDS]
    nouns = kept[1:] if len(kept) > 1 and kept[0] in _ONLY_VERBS else kept
    start = words.index(nouns[0]) if nouns else 0
    leading = set(takewhile(lambda word: word not in _PREPOSITIONS, words[start:]))
    head = tuple(word for word in nouns if word in leading)
    joined = tuple(a + b for a, b in pairwise(words))
    is_for_one = bool(_ONE.search(text)) and not (head and _PLURAL.fullmatch(head[-1]))
    return SearchQuery(kept, nouns, head, joined, kinds, bool(_MANY.search(text)), is_for_one)


# Each line is of words that business software uses for the same kind of thing or action.
_GROUPS = """
    user account person people member staff employee colleague teammate login profile me
    customer client buyer tenant contact
    organization organisation org company business tenant workspace organizer
    team group department
    vendor supplier provider manufacturer maker brand carrier
    product item article goods merchandise
    variant variation option
    order purchase booking reservation
    cart basket
    invoice bill receipt
    payment transaction charge
    refund reimburse reimbursement
    voucher coupon promo promotion discount
    tax vat
    stock inventory quota capacity
    shipment delivery shipping fulfillment parcel
    issue ticket bug incident
    task todo job
    comment note remark journal reply
    message email mail notification
    alert alarm notification reminder
    tag label
    file attachment document upload
    image photo picture avatar logo
    folder directory collection
    article post page
    history log audit activity change
    setting preference config configuration
    permission role privilege access
    token key credential secret
    site location branch office warehouse
    appointment meeting event
    report statistic stat summary analytics
    export exporter download csv spreadsheet
    bookmark favorite favourite star
    subscription subscribe follow watch
    device machine hardware equipment asset server
    subnet prefix network
    wifi wireless
    approve accept confirm
    reject deny decline refuse
    cancel void annul abort stop
    copy clone duplicate
    extend postpone prolong renew delay
    restore reactivate reopen undo
    close resolve complete finish done
    run execute trigger launch start
    sync synchronize refresh
    lock block ban suspend
    send resend
    available availability free
"""
_MIN_GUESSED = 4


def _singular(word: str) -> str:
    if word.endswith("ies"):
        return f"{word[:-3]}y"
    return word[:-2] if word.endswith(("sses", "xes", "ches")) else word.removesuffix("s")


_SYNONYMS: dict[str, list[str]] = defaultdict(list)
for _group in map(str.split, _GROUPS.splitlines()):
    for _word in _group:
        _SYNONYMS[_singular(_word)] += _group


class Vocabulary:
    """The words in the names of some tools."""

    def __init__(self, words: Iterable[str]) -> None:
        self._by_initial: dict[str, set[str]] = defaultdict(set)
        for word in words:
            self._by_initial[word[0]].add(_singular(word) or word)

    def __contains__(self, word: str) -> bool:
        return _singular(word) in self._by_initial.get(word[0], ())

    def in_place_of(self, word: str) -> list[str]:
        """Return the known words that may be meant by an unknown one."""
        if word in self:
            return []
        if synonyms := [each for each in _SYNONYMS.get(_singular(word), ()) if each in self]:
            return synonyms
        word = word.removesuffix("s")
        if len(word) < _MIN_GUESSED:
            return []
        names = self._by_initial.get(word[0], ())
        longer = sorted(name for name in names if name.startswith(word))
        return get_close_matches(word, names, n=1, cutoff=0.82) or longer[:2]
