"""A waiting call's input as labelled form fields, and those fields as an input again."""

import re
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.text import camel_case_to_spaces, capfirst
from django.utils.translation import gettext as _
from rest_framework.utils import json

from kizuna_tools.calls.redaction import HIDDEN, holds_hidden
from kizuna_tools.pages.text import as_json, readable

# Both keep the form well inside Django's default limits on a POST.
MAX_FIELDS = 100
MAX_CHARS = 200_000

_PARTS = ("params", "query", "body")


@dataclass(frozen=True)
class Slot:
    """One value in the input. A list, or an object with nothing to label, is edited as JSON."""

    path: tuple[str, ...]
    value: Any
    schema: Mapping[str, Any]

    @property
    def is_json(self) -> bool:
        return isinstance(self.value, list | dict)

    @property
    def text(self) -> str:
        return "" if self.value == HIDDEN else text_of(self.value)

    def field(self) -> forms.Field:
        help_text = str(self.schema.get("description", ""))
        if self.is_json:
            help_text = _("Written as JSON.")
        if self.value == HIDDEN:
            help_text = _("This value is hidden. Leave the field empty to keep it.")
        elif holds_hidden(self.value):
            help_text = _("Leave “%(hidden)s” as it is to keep the value.") % {"hidden": HIDDEN}
        return forms.CharField(
            label=label_for(self.path, self.schema),
            widget=self._widget(),
            initial=self.text,
            help_text=help_text,
            required=False,
            strip=False,
        )

    def read(self, typed: str) -> Any:
        """Text that is as it was shown gives the value as it was, whatever a browser did to line breaks."""
        typed = with_newlines(typed)
        if typed == self.text:
            return self.value
        if self.is_json:
            return parse_json(typed)
        if chosen := [choice for choice in self.schema.get("enum", ()) if text_of(choice) == typed]:
            return chosen[0]
        if isinstance(self.value, bool | int | float):
            return parse_json(typed.strip() or "null", or_text=True)
        return typed

    def _widget(self) -> forms.Widget:
        if self.value == HIDDEN:
            return forms.PasswordInput({"autocomplete": "new-password"})
        if isinstance(self.value, bool):
            return forms.Select(choices=[("true", _("Yes")), ("false", _("No"))])
        if "enum" in self.schema and not self.is_json and "\n" not in self.text:
            choices = dict.fromkeys([*map(text_of, self.schema["enum"]), self.text])
            return forms.Select(choices=[(text, text or _("(empty)")) for text in choices])
        if self.is_json or "\n" in self.text or len(self.text) > 80:
            rows = min(self.text.count("\n") + 2 + len(self.text) // 200, 14)
            return forms.Textarea({"rows": rows, "class": "kz-code" if self.is_json else False})
        return forms.TextInput({"autocomplete": "off"})


def slots_in(input: Any, schema: Mapping[str, Any]) -> list[Slot]:
    """None at all for an input that is empty, or too large to go through a form."""
    if not input or len(as_json(input)) > MAX_CHARS:
        return []
    slots = list(_slots((), input, schema))
    return slots if len(slots) <= MAX_FIELDS else [Slot((), input, {})]


def with_values(input: Any, values: list[tuple[Slot, Any]]) -> Any:
    edited = {"": deepcopy(input)}
    for slot, value in values:
        *parents, name = ("", *slot.path)
        holder = edited
        for parent in parents:
            holder = holder[parent]
        holder[name] = value
    return edited[""]


def label_for(path: tuple[str, ...], schema: Mapping[str, Any]) -> str:
    names = path[1:] if len(path) > 1 and path[0] in _PARTS else path
    words = [capfirst(camel_case_to_spaces(name).replace("_", " ")) for name in names] or [_("Input")]
    label = readable(" › ".join([*words[:-1], str(schema.get("title") or words[-1])]))
    # The body may have a field of the same name, as when a slug is renamed.
    return _("%(label)s (in the path)") % {"label": label} if path[:-1] == ("params",) else label


def parse_json(text: str, *, or_text: bool = False) -> Any:
    """With `or_text`, what is not JSON stays text, for the view to judge."""
    try:
        return json.loads(text)
    except ValueError as error:
        if or_text:
            return text
        raise forms.ValidationError(_("This is not valid JSON: %(error)s") % {"error": error}) from None
    except RecursionError:
        raise forms.ValidationError(_("This JSON is nested too deeply.")) from None


def _slots(path: tuple[str, ...], value: Any, schema: Any) -> Iterator[Slot]:
    schema = schema if isinstance(schema, Mapping) else {}
    if isinstance(value, dict) and value:
        for name, item in value.items():
            yield from _slots((*path, name), item, schema.get("properties", {}).get(name))
    else:
        yield Slot(path, value, schema)


def text_of(value: Any) -> str:
    if value is None:
        return ""
    return with_newlines(readable(value)) if isinstance(value, str) else as_json(value)


def with_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)
