"""What admin's search needs in order to look through calls."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.db.models import Case, Lookup, Q, TextField, Value, When
from django.db.models.lookups import IContains, StartsWith

from kizuna_tools.calls.fields import JSONTextField

_USERNAME = get_user_model().USERNAME_FIELD
ASKER, ANSWERER = f"user__{_USERNAME}", f"answered_by__{_USERNAME}"

_ID_START = re.compile(r"[0-9a-f]{6,32}")


@JSONTextField.register_lookup
class HasText(Lookup):
    """`icontains` for text inside JSON, where `é` is stored as `\\u00e9` and so has no case."""

    lookup_name = "has_text"
    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: Any) -> Any:
        cases = {self.rhs, self.rhs.lower(), self.rhs.upper(), self.rhs.title()}
        texts = {unicodedata.normalize(form, text) for text in cases for form in ("NFC", "NFD")}
        escaped = sorted({json.dumps(text)[1:-1].lower() for text in texts})
        parts = [compiler.compile(IContains(self.lhs, Value(text, TextField()))) for text in escaped]
        return f"({' OR '.join(sql for sql, _params in parts)})", tuple(
            p for _sql, params in parts for p in params
        )


def readable_question(own: Q) -> Case:
    """Someone else's question may name an object, which a search would give away a guess at a time."""
    names_nothing = Q(preview__isnull=True) | Q(StartsWith(Case(default="preview"), Value('{"subject": "",')))
    return Case(When(own | names_nothing, then="confirm"), default="title", output_field=TextField())


def indexed_matches(term: str, search_fields: Collection[str]) -> Iterator[Q]:
    """Ways in which the whole term might match a search field, each of which an index answers."""
    for name in {"key", "thread_id"}.intersection(search_fields):
        yield Q((name, term))
    if "^id" in search_fields and _ID_START.fullmatch(start := term.replace("-", "").lower()):
        yield Q(pk__range=(start.ljust(32, "0"), start.ljust(32, "f")))
    user = None
    with suppress(ValidationError, ValueError):
        user = get_user_model()._default_manager.filter(**{_USERNAME: term}).first()
    if user and ASKER in search_fields:
        yield Q(user=user)
    if user and ANSWERER in search_fields:
        yield Q(answered_by=user)
