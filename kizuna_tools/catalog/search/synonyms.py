"""An API's own word for one that a request has and the API does not: a synonym, a short form, a spelling."""

from collections import defaultdict
from collections.abc import Iterable
from difflib import get_close_matches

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
        """Those that may be meant by a word that is not one of them."""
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
