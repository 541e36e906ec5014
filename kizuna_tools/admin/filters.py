"""The search box and the filters above a list of calls."""

import operator
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import date, datetime, time
from functools import cached_property, reduce
from typing import Any
from uuid import UUID

from django import forms
from django.contrib.auth import get_user_model
from django.core.exceptions import ObjectDoesNotExist, ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db.models import Q, QuerySet
from django.forms.utils import from_current_timezone
from django.utils.translation import gettext_lazy as _

from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import ENTRY_POINTS, STATES
from kizuna_tools.pages.lists import MAX_SEARCHED, Section, Source
from kizuna_tools.pages.rows import in_state, stored_as
from kizuna_tools.values.calls import State

ANY = ("", _("All"))

# Never the outcome, which only the person who asked may learn, even a guess at a time.
_SEARCHED = ("confirm", "title", "key", "input", "edited_input", "note", "thread_id")


class FilterForm(forms.Form):
    """A filter that is not valid shows its error, and filters nothing."""

    q = forms.CharField(label=_("Search"), required=False, max_length=200, widget=forms.SearchInput)

    def __init__(self, data: Any) -> None:
        super().__init__(data, label_suffix="")

    @cached_property
    def given(self) -> dict[str, Any]:
        self.is_valid()
        return {name: value for name, value in self.cleaned_data.items() if value}


class DayField(forms.DateField):
    # A day at either end of the calendar has no equal in UTC.
    default_validators = [MinValueValidator(date(1970, 1, 2)), MaxValueValidator(date(2999, 12, 31))]

    def __init__(self, label: Any) -> None:
        super().__init__(label=label, required=False, widget=forms.DateInput({"type": "date"}))


class CallFilters(FilterForm):
    state = forms.ChoiceField(label=_("State"), required=False, choices=[ANY, *STATES])
    tool = forms.CharField(label=_("Tool"), required=False, max_length=255)
    door = forms.ChoiceField(label=_("Asked through"), required=False, choices=[ANY, *ENTRY_POINTS])
    since = DayField(_("From"))
    until = DayField(_("To"))

    def __init__(self, data: Any, keys: Iterable[str]) -> None:
        super().__init__(data)
        self.fields["q"].widget.attrs["placeholder"] = _("Words, a username or an id")
        self._reach = None if data.get("all") else MAX_SEARCHED
        # A tool that has been removed still has its history.
        keys = sorted({*keys, self.given.get("tool", "")} - {""})
        self.fields["tool"].widget = forms.Select(choices=[ANY, *((key, key) for key in keys)])

    def choose_from(self, records: QuerySet) -> Section:
        """Walk the index of the filter that is likely to leave the fewest, and try the rest on its rows."""
        records, conditions = records.filter(self._on_any_index), dict(self._conditions)
        if name := next((name for name in ("user", "named", "tool") if name in conditions), None):
            choices = [conditions.pop(name)]
        elif "state" in conditions:
            choices = [Q(state=state) for state in stored_as(State(self.given["state"]))]
        else:
            choices = [conditions.pop("door", Q())]
        return [self._with(Source(records.filter(choice)), conditions.values()) for choice in choices]

    def narrow(self, source: Source) -> Source:
        source = replace(source, records=source.records.filter(self._on_any_index))
        return self._with(source, self._conditions.values())

    def _with(self, source: Source, conditions: Iterable[Q]) -> Source:
        if not (condition := Q(*conditions)):
            return source
        return replace(source, condition=condition & (source.condition or Q()), reach=self._reach)

    @cached_property
    def _id(self) -> UUID | None:
        with suppress(KeyError, ValueError):
            return UUID(self.given["q"])
        return None

    @cached_property
    def _on_any_index(self) -> Q:
        found = Q(pk=self._id) if self._id else Q()
        for name, lookup, edge in (("since", "gte", time.min), ("until", "lte", time.max)):
            if day := self.given.get(name):
                found &= Q((f"created_at__{lookup}", from_current_timezone(datetime.combine(day, edge))))
        return found

    @cached_property
    def _conditions(self) -> dict[str, Q]:
        given = self.given
        found = _search(given["q"]) if "q" in given and not self._id else {}
        if "tool" in given:
            found["tool"] = Q(key=given["tool"])
        if "state" in given:
            found["state"] = in_state(State(given["state"]))
        if "door" in given:
            found["door"] = Q(door=given["door"])
        return found


def _search(text: str) -> dict[str, Q]:
    """A tool's key or a username has an index. Any other text is looked for word by word."""
    if tool := get_catalog().find(text):
        return {"named": Q(key=tool.key)}
    users = get_user_model()
    with suppress(ObjectDoesNotExist, ValidationError, ValueError):
        return {"user": Q(user=users._default_manager.get(**{users.USERNAME_FIELD: text}))}
    columns = (*_SEARCHED, f"user__{users.USERNAME_FIELD}", f"answered_by__{users.USERNAME_FIELD}")
    words = (reduce(operator.or_, (Q((f"{c}__icontains", word)) for c in columns)) for word in text.split())
    return {"words": Q(*words)}
