"""Find tools by what they do. SQLite's full-text search, in memory, stems words and ranks by BM25."""

import re
import sqlite3
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, pairwise
from typing import Any

from django.utils.text import Truncator
from django.utils.translation import get_language

from kizuna_tools.catalog.search.documents import document_for, kind_of
from kizuna_tools.catalog.search.queries import SearchQuery, Vocabulary, read_request
from kizuna_tools.catalog.tools import Tool

MAX_SUMMARY_CHARS = 160

_WEIGHTS = {"subjects": 1.0, "action": 0.8, "place": 0.4, "prose": 0.25, "fields": 0.2}
_GUESSED = {"subjects": 0.7, "action": 0.6, "place": 0.2}
_HEAD = {"subjects": 0.5}
_SAME_GROUP = 0.8
"""For each better match in its group, so that one kind of object does not fill the list."""
# BM25 gives nothing for a word that most documents have, as any word is in a small toolset.
_ANY_MATCH = 0.2
_FITS = {
    "read": {"list": 1.0, "get": 0.8},
    "create": {"create": 1.0, "update": 0.55},
    "update": {"update": 1.0, "replace": 0.6, "create": 0.5},
    "delete": {"delete": 1.0, "update": 0.5},
    "write": {"update": 1.0, "create": 0.95, "delete": 0.65, "list": 0.5},
    None: {"list": 0.9, "update": 0.9, "create": 0.85, "get": 0.7, "delete": 0.6, "replace": 0.5},
}
_MISFIT = 0.3
_UNASKED = 0.6
"""For an action of a view's own whose name is not in the request."""
_MARKED = re.compile("<[^>]*>")


@dataclass(frozen=True)
class Summary:
    """Enough about a tool to choose it. Its definition says how to call it."""

    name: str
    key: str
    title: str
    description: str
    writes: bool

    def keys(self) -> list[str]:
        return list(vars(self))

    def __getitem__(self, name: str) -> Any:
        return vars(self)[name]


def search(
    tools: Sequence[Tool], text: str, limit: int = 10, keep: Callable[[list[Tool]], list[Tool]] = list
) -> list[Summary]:
    """Return the tools that best match some words, best first.

    `keep` filters them a few at a time, so that people share an index and only the best are judged.
    """
    ranked = _index(tuple(tools), get_language()).rank(text)
    found: list[Tool] = []
    while len(found) < limit and (some := list(islice(ranked, limit))):
        found += keep(some)
    return [_summary(tool) for tool in found[:limit]]


def _summary(tool: Tool) -> Summary:
    first = " ".join(tool.description.strip().partition("\n\n")[0].split())
    short = first if len(first) <= MAX_SUMMARY_CHARS else Truncator(first).chars(MAX_SUMMARY_CHARS)
    return Summary(tool.name, tool.key, str(tool.title), short, tool.writes)


class _Index:
    """A full-text table for each part of a `SearchDocument`. Tools with the same text there share a row."""

    def __init__(self, tools: tuple[Tool, ...]) -> None:
        self._tools = tools
        self._kinds = [(*kind_of(tool), tool.writes) for tool in tools]
        self._named = {
            label.casefold(): at for at, tool in enumerate(tools) for label in (tool.key, tool.name)
        }
        self._lock = threading.Lock()
        self._database = sqlite3.connect(":memory:", check_same_thread=False, isolation_level=None)
        weakref.finalize(self, self._database.close)
        self._rows: dict[str, list[list[int]]] = {}
        documents = [document_for(tool) for tool in tools]
        names = {name for each in documents for name in (*each.subjects, each.place, each.action)}
        self._vocabulary = Vocabulary(word for name in names for word in name.split())
        for part in _WEIGHTS:
            sharing: dict[str, list[int]] = defaultdict(list)
            for at, document in enumerate(documents):
                for text in document.subjects if part == "subjects" else [getattr(document, part)]:
                    sharing[text].append(at)
            sharing.pop("", None)
            self._rows[part] = list(sharing.values())
            self._database.execute(f"CREATE VIRTUAL TABLE in_{part} USING fts5(text, tokenize='porter')")
            self._database.executemany(
                f"INSERT INTO in_{part} (rowid, text) VALUES (?, ?)", enumerate(sharing)
            )

    def rank(self, text: str) -> Iterator[Tool]:
        """Yield every tool that matches, best first."""
        request = read_request(text)
        joined = tuple(word for word in request.joined if word in self._vocabulary)
        guessed = self._guessed(request.nouns)
        head = (*request.head, *self._guessed(request.head))
        scores: dict[int, float] = defaultdict(float)
        for words, weights in (((*request.nouns, *joined), _WEIGHTS), (guessed, _GUESSED), (head, _HEAD)):
            for part, weight in weights.items():
                for at, score in self._matches(part, words).items():
                    scores[at] += weight * score
        fits = {kind: _fit(request, *kind) for kind in set(self._kinds)}
        asked = self._matches("action", (*request.words, *joined, *guessed))
        for at in scores:
            is_unasked = self._kinds[at][0] == "other" and at not in asked
            scores[at] *= fits[self._kinds[at]] * (_UNASKED if is_unasked else 1)
        if (named := self._named.get(text.strip().casefold())) is not None:
            scores[named] = float("inf")
        earlier: Counter[str] = Counter()
        for at in _best_first(scores):
            scores[at] *= _SAME_GROUP ** earlier[self._tools[at].group]
            earlier[self._tools[at].group] += 1
        return map(self._tools.__getitem__, _best_first(scores))

    def _guessed(self, words: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(guess for word in words for guess in self._vocabulary.in_place_of(word))

    def _matches(self, part: str, words: tuple[str, ...]) -> dict[int, float]:
        """Score each tool that matches in one part."""
        terms = dict.fromkeys([*words, *(f"{a} {b}" for a, b in pairwise(words))])
        if not terms:
            return {}
        # Words hold only letters and digits, so in quotes they cannot be read as operators.
        query = " OR ".join(f'"{term}"' for term in terms)
        marked = f"highlight(in_{part}, 0, '<', '>')" if part in ("subjects", "action") else "''"
        sql = f"SELECT rowid, {marked}, -rank FROM in_{part} WHERE in_{part} MATCH ?"
        with self._lock:
            rows = self._database.execute(sql, [query]).fetchall()
        scored = sorted(((score + _ANY_MATCH) * _share(text), row) for row, text, score in rows)
        return {at: score for score, row in scored for at in self._rows[part][row]}


def _best_first(scores: dict[int, float]) -> list[int]:
    return sorted(sorted(scores), key=scores.__getitem__, reverse=True)


def _share(marked: str) -> float:
    """Lower a name's score if only some of its words were asked for: `device` is not `device type`."""
    missed = len(_MARKED.sub("", marked).split())
    return 1 - 0.6 * missed / len(marked.split()) if missed else 1


@lru_cache(maxsize=32)
def _index(tools: tuple[Tool, ...], language: str | None) -> _Index:
    return _Index(tools)


def _fit(request: SearchQuery, kind: str, is_for_many: bool, writes: bool) -> float:
    """Rate from 0 to 1 how well a kind of tool answers a kind of search."""
    if kind == "other":
        fit = 0.5 if writes and request.kinds == {"read"} else 1.0
    else:
        if request.is_for_one and kind in ("list", "get"):
            kind = "list" if kind == "get" else "get"
        fit = max(_FITS[each].get(kind, _MISFIT) for each in request.kinds or [None])
    return fit * (1.05 if request.is_for_many else 0.55) if is_for_many else fit


__all__ = ["Summary", "search"]
