"""A tool's input schema as empty form fields."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django import forms
from django.utils.translation import gettext as _

from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.catalog.schemas.rendering import FILE_FIELDS
from kizuna_tools.conf import conf
from kizuna_tools.pages.editing import label_for, parse_json, text_of, with_newlines

_PLAIN = {"string", "integer", "number", "boolean", "null"}


@dataclass(frozen=True)
class Blank:
    """One value that the tool takes. Left empty, it is not sent."""

    path: tuple[str, ...]
    schema: Mapping[str, Any]
    is_required: bool

    @property
    def types(self) -> set[str]:
        kinds = self.schema.get("type", "object")
        return {kinds} if isinstance(kinds, str) else set(kinds)

    @property
    def choices(self) -> dict[str, Any]:
        values = self.schema.get("enum") or ([True, False] if self.types - {"null"} == {"boolean"} else [])
        return {text_of(value): value for value in values if value not in (None, "")}

    @property
    def is_file(self) -> bool:
        return self.schema.get("properties") == FILE_FIELDS

    @property
    def is_json(self) -> bool:
        return not (self.choices or self.is_file or self.types <= _PLAIN)

    def field(self, secrets: Secrets) -> forms.Field:
        # Nothing is required here, since the view is the judge.
        options: dict[str, Any] = {"label": label_for(self.path, self.schema), "required": False}
        if self.is_file:
            return forms.FileField(
                **options, allow_empty_file=True, help_text=self.is_required * _("Required.")
            )
        notes = (
            self.is_required and _("Required."),
            self.schema.get("description"),
            self.is_json and _("Written as JSON."),
        )
        help_text = " ".join(str(note) for note in notes if note)
        return forms.CharField(**options, help_text=help_text, widget=self._widget(secrets), strip=False)

    def read(self, given: Any) -> Any:
        if self.is_file:
            return _file(given)
        if given in self.choices:
            return self.choices[given]
        if self.is_json or "string" not in self.types:
            return parse_json(given, or_text=not self.is_json)
        return with_newlines(given)

    def _widget(self, secrets: Secrets) -> forms.Widget:
        if self.is_json:
            return JSONInput(secrets, self.path[-1], rows=2)
        if secrets.covers(self.path[-1], "text") and "boolean" not in self.types:
            return forms.PasswordInput({"autocomplete": "new-password"})
        if self.choices:
            return forms.Select(choices=[("", "—"), *((text, text) for text in self.choices)])
        return forms.TextInput(
            {"autocomplete": "off", "placeholder": text_of(self.schema.get("default")) or False}
        )


class JSONInput(forms.Textarea):
    """Like a password field, it comes back empty if it held a secret."""

    def __init__(self, secrets: Secrets, name: str, rows: int) -> None:
        super().__init__({"rows": rows, "class": "kz-code", "spellcheck": "false", "dir": "ltr"})
        self._secrets, self._name = secrets, name

    def format_value(self, value: Any) -> Any:
        typed = {self._name: value}
        return super().format_value(value if self._secrets.hide_unparsed(typed) == typed else None)


def blanks_in(schema: Mapping[str, Any], *, has_parts: bool, path: tuple[str, ...] = ()) -> Iterator[Blank]:
    """A field for each parameter and each of the body's own fields. Anything deeper is written as JSON."""
    for name, inner in schema.get("properties", {}).items():
        blank = Blank((*path, name), inner, name in schema.get("required", ()))
        if has_parts and inner.get("properties") and not blank.is_file:
            yield from blanks_in(inner, has_parts=False, path=blank.path)
        else:
            yield blank


def _file(upload: Any) -> dict[str, str]:
    if upload.size > conf.MAX_INPUT_BYTES:
        words = {"size": upload.size, "limit": conf.MAX_INPUT_BYTES}
        raise forms.ValidationError(
            _("The file is %(size)d bytes, and an input’s limit is %(limit)d.") % words
        )
    content = b64encode(upload.read()).decode()
    return {"name": upload.name, "content_type": upload.content_type or "", "base64": content}
