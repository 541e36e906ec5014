"""The form that calls a tool as the person who is signed in to admin."""

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass
from itertools import islice
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from rest_framework.exceptions import APIException
from rest_framework.request import Request

from kizuna_tools.admin.profiles import Profile
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.calls.toolset import Toolset
from kizuna_tools.pages.editing import MAX_FIELDS, label_for, parse_json, text_of, with_newlines
from kizuna_tools.values.calls import Result
from kizuna_tools.values.context import Door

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
    def is_json(self) -> bool:
        return not (self.choices or self.types <= _PLAIN)

    def field(self, secrets: Secrets) -> forms.Field:
        label = label_for(self.path, self.schema)
        notes = (self.schema.get("description"), self.is_json and _("Written as JSON."))
        return forms.CharField(
            label=_("%(label)s (required)") % {"label": label} if self.is_required else label,
            help_text=" ".join(str(note) for note in notes if note),
            widget=self._widget(secrets),
            required=False,  # the view is the judge
            strip=False,
        )

    def read(self, typed: str) -> Any:
        if self.is_json:
            return parse_json(typed)
        if self.types & {"integer", "number"} and "string" not in self.types:
            return parse_json(typed, or_text=True)
        return self.choices.get(typed, with_newlines(typed))

    def _widget(self, secrets: Secrets) -> forms.Widget:
        if self.choices:
            return forms.Select(choices=[("", "—"), *((text, text) for text in self.choices)])
        if self.is_json:
            return JSONInput(secrets, self.path[-1], rows=2)
        if secrets.covers(self.path[-1], "text"):
            return forms.PasswordInput({"autocomplete": "new-password"})
        return forms.TextInput({"autocomplete": "off"})


class JSONInput(forms.Textarea):
    """Like a password field, it comes back empty if it held a secret."""

    def __init__(self, secrets: Secrets, name: str, rows: int) -> None:
        super().__init__({"rows": rows, "class": "kz-code", "spellcheck": "false", "dir": "ltr"})
        self._secrets, self._name = secrets, name

    def format_value(self, value: Any) -> str | None:
        typed = {self._name: value}
        return super().format_value(value if self._secrets.hide_unparsed(typed) == typed else None)


class TryForm(forms.Form):
    def __init__(self, request: Any, profile: Profile) -> None:
        super().__init__(request.POST if request.method == "POST" else None, label_suffix="")
        self._request, self._profile, tool = request, profile, profile.tool
        secrets = Secrets(tool.options.redact)
        blanks = _blanks((), tool.input(request).schema, depth=1 if tool.target else 2)
        self._blanks = {f"input.{'.'.join(blank.path)}": blank for blank in islice(blanks, MAX_FIELDS)}
        self.fields.update((name, blank.field(secrets)) for name, blank in self._blanks.items())
        self.fields["json"] = forms.CharField(
            label=_("The whole input, as JSON"), required=False, widget=JSONInput(secrets, "", rows=6)
        )
        if not profile.takes_session:
            self.fields["authorization"] = forms.CharField(
                label=_("Your Authorization header"),
                help_text=_(
                    "This view does not read admin’s session. Give your own “Token …” or “Bearer …”."
                ),
                required=False,
                widget=forms.PasswordInput({"autocomplete": "new-password"}),
            )

    @property
    def input_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self._blanks]

    def submit(self) -> Result | None:
        if not self.is_valid():
            return None
        key = self._profile.tool.key
        tools = Toolset("*").bind(self._request, door=Door.ADMIN)
        return tools.call({"name": key, "input": self.cleaned_data["input"]})

    def clean_authorization(self) -> None:
        if not (header := self.cleaned_data["authorization"]):
            return
        request = copy(self._request)
        request.META = {**request.META, "HTTP_AUTHORIZATION": header.encode().decode("latin-1")}
        vars(request).pop("headers", None)
        try:
            user = Request(copy(request), authenticators=self._profile.authenticators).user
        except APIException as refusal:
            raise forms.ValidationError(str(refusal)) from None
        if str(getattr(user, "pk", None)) != str(request.user.pk):
            raise forms.ValidationError(
                _("This header does not sign you in. It has to be your own.")
            )
        self._request = request

    def clean(self) -> dict[str, Any]:
        typed = {name: text for name, text in self.cleaned_data.items() if text}
        if "json" in typed and len(typed) > 1:
            raise forms.ValidationError(_("Fill in the fields or write the JSON, not both."))
        input: Any = {}
        for name, text in typed.items():
            try:
                if name == "json":
                    input = parse_json(text)
                else:
                    *part, last = self._blanks[name].path
                    (input.setdefault(*part, {}) if part else input)[last] = self._blanks[name].read(text)
            except forms.ValidationError as error:
                self.add_error(name, error)
        return {"input": input}


def _blanks(path: tuple[str, ...], schema: Mapping[str, Any], depth: int) -> Iterator[Blank]:
    for name, inner in schema.get("properties", {}).items():
        if depth > 1 and inner.get("properties"):
            yield from _blanks((*path, name), inner, depth - 1)
        else:
            yield Blank((*path, name), inner, name in schema.get("required", ()))
