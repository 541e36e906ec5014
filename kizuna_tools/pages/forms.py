"""The form that answers a call, on its page and in admin, and the fields in which a person writes an input.

Admin's form that tries a tool uses those fields too.
"""

import re
from base64 import b64encode
from collections.abc import Iterator, Mapping
from copy import deepcopy
from dataclasses import replace
from decimal import Decimal
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from rest_framework.fields import empty
from rest_framework.utils import json

from kizuna_tools.calls import approvals, permissions
from kizuna_tools.calls.previews.formats import joined, label_of
from kizuna_tools.calls.previews.inspection import PARTS
from kizuna_tools.calls.running import Requester, tool_of
from kizuna_tools.calls.secrets import HIDDEN, Secrets, holds_hidden
from kizuna_tools.calls.serializers import MAX_NOTE_CHARS
from kizuna_tools.catalog.schemas.shapes import FILE_FIELDS
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.context import Moment, as_json, readable
from kizuna_tools.types import Answer, EntryPoint, HistoryEvent, Refusal, State

UNSENT_ANSWER = "kizuna_tools.unsent_answer"
"""The session's key for the path and the note of an answer that came after its session had ended."""

# Both keep the form well inside Django's default limits on a POST.
MAX_FIELDS = 100
MAX_CHARS = 200_000

_ANSWERS = {
    "approve": Answer(approved=True),
    "always": Answer(approved=True, always=True),
    "decline": Answer(approved=False),
    "cancel": Answer(cancel=True),
    "revoke": Answer(always=False),
}
_TYPES = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}

Path = tuple[str, ...]


class InputForm(forms.Form):
    """A form, some of whose fields each hold one value of a tool's input."""

    @property
    def input_fields(self) -> list[forms.BoundField]:
        return [bound for bound in self if isinstance(bound.field, InputField | UploadField)]

    @property
    def is_edited(self) -> bool:
        return self.is_bound and any(bound.name in self.changed_data for bound in self.input_fields)

    def input_over(self, original: Any) -> Any:
        """Copy an input, with the cleaned value of each field put in its place."""
        edited = {"": deepcopy(original)}
        for bound in self.input_fields:
            if (value := self.cleaned_data.get(bound.name, empty)) is not empty:
                path: tuple[str, ...] = bound.field.path  # type: ignore[attr-defined]
                *parents, name = ("", *path)
                holder = edited
                for parent in parents:
                    holder = holder.setdefault(parent, {})
                holder[name] = value
        return edited[""]


class NoteField(forms.CharField):
    def __init__(self) -> None:
        label, widget = gettext_lazy("Note (optional)"), forms.Textarea({"rows": 2})
        super().__init__(label=label, widget=widget, required=False, max_length=MAX_NOTE_CHARS)

    def to_python(self, value: Any) -> Any:
        # A browser counts a line break as one character, and sends two.
        return super().to_python(value and with_newlines(value))


class AnswerForm(InputForm):
    """A person's answer to one call, with a note and, if they may edit it, its input."""

    answer = forms.ChoiceField(
        choices=[(name, name) for name in _ANSWERS],
        error_messages=dict.fromkeys(("required", "invalid_choice"), gettext_lazy("Approve or decline.")),
    )
    note = NoteField()
    version = forms.CharField(required=False)

    def __init__(self, request: Any, record: ToolCall) -> None:
        super().__init__(request.POST if request.method == "POST" else None, label_suffix="")
        self._request, self._record = request, record
        self.fields.update((f"input-{number}", field) for number, field in enumerate(self._editable()))
        self.status = 200
        self.was_unsent = request.session.get(UNSENT_ANSWER, {}).get("path") == request.path
        if self.was_unsent:
            self.initial["note"] = request.session.pop(UNSENT_ANSWER)["note"]

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if said := _ANSWERS.get(data.get("answer", "")):
            data["said"] = replace(said, note=data.get("note", ""), version=data.get("version") or None)
        if said and said.approved and self.is_edited:
            data["said"] = replace(data["said"], input=self.input_over(self._record.input_as_run))
        else:
            # What was typed matters only to a yes.
            for bound in self.input_fields:
                self.errors.pop(bound.name, None)
        return data

    def submit(self, entry_point: EntryPoint) -> bool:
        """Give the answer that was posted, if any. If it is not taken, the form's errors say why."""
        if self.is_valid():
            try:
                self._answer(self.cleaned_data["said"], Requester(self._request, entry_point))
                return True
            except approvals.Conflict as conflict:
                self._refuse(conflict.status, conflict.detail if conflict.is_stale else self._too_late())
            except Refusal as refusal:
                self._refuse(refusal.status, refusal.detail)
        elif self.is_bound:
            self.status = 400
        return False

    def _answer(self, said: Answer, by: Requester) -> None:
        was_approved = self._record.state == State.APPROVED
        if approvals.answer(self._record, said, by).state is State.APPROVED and was_approved:
            detail = _(
                "This tool does not accept a browser’s session. Run the call from where you asked for it."
            )
            raise Refusal(403, detail)

    def _refuse(self, status: int, detail: str) -> None:
        self.status = status
        self.add_error(None, readable(detail))

    def _editable(self) -> list["InputField"]:
        tool = tool_of(self._record)
        if tool is None or not permissions.rights(self._request, self._record).edit:
            return []
        schema = tool.input(self._request).schema
        labels = (self._record.preview or {}).get("labels", {})
        return fields_to_edit(self._record.input_as_run, schema, Secrets(tool.options.redact), labels)

    def _too_late(self) -> str:
        """Say why an answer that came too late changed nothing."""
        if self._record.state == State.EXPIRED:
            return _("This call expired before your answer came, so nothing ran.")
        deciding = (
            HistoryEvent.APPROVED,
            HistoryEvent.DECLINED,
            HistoryEvent.WITHDRAWN,
            HistoryEvent.CANCEL_REQUESTED,
        )
        first = self._record.history.filter(event__in=deciding).last()
        if first is None or first.by is None:
            return _("This call no longer waits for an answer. Yours changed nothing.")
        if first.user_id == self._request.user.pk:
            return _("You had already answered this call, so this answer changed nothing.")
        words = {"name": first.by, "when": Moment(first.at).relative}
        if first.event == HistoryEvent.WITHDRAWN:
            return _("%(name)s withdrew this call %(when)s. Your answer changed nothing.") % words
        return _("%(name)s answered this call first, %(when)s. Your answer changed nothing.") % words


# Fields for an input


def fields_to_edit(
    input: Any, schema: Mapping[str, Any], secrets: Secrets, labels: Mapping[str, str]
) -> list["InputField"]:
    """Make a field for each value of an input. One that is empty or too large for a form gets none."""

    def walk(path: Path, value: Any, inner: Any) -> Iterator[InputField]:
        inner = inner if isinstance(inner, Mapping) else {}
        if not (isinstance(value, dict) and value):
            title = labels.get(".".join(path)) or inner.get("title")
            yield InputField(path, {**inner, "title": title}, secrets, value)
            return
        for name, item in value.items():
            if not _is_for_the_model((*path, name), input):
                yield from walk((*path, name), item, inner.get("properties", {}).get(name))

    if not input or len(as_json(input)) > MAX_CHARS:
        return []
    fields = list(walk((), input, schema))
    return fields if len(fields) <= MAX_FIELDS else [InputField((), {}, secrets, input)]


def blank_fields(
    schema: Mapping[str, Any], secrets: Secrets, *, has_parts: bool, path: Path = ()
) -> Iterator["InputField | UploadField"]:
    """Make a field for each parameter and each of the body's own fields. Anything deeper is JSON."""
    for name, inner in schema.get("properties", {}).items():
        here = (*path, name)
        note = _("Required.") if name in schema.get("required", ()) else ""
        if inner.get("properties") == FILE_FIELDS:
            yield UploadField(here, inner, note)
        elif has_parts and inner.get("properties"):
            yield from blank_fields(inner, secrets, has_parts=False, path=here)
        elif not has_parts or name in PARTS:
            yield InputField(here, inner, secrets, note=note)


class InputField(forms.CharField):
    """One value of the input. None is required, since the view is the judge."""

    def __init__(
        self, path: Path, schema: Mapping[str, Any], secrets: Secrets, value: Any = empty, note: str = ""
    ) -> None:
        """Without a `value`, a field that is left blank cleans to `empty` and is not sent."""
        self.path, self.value, self._schema = path, value, schema
        kinds = schema.get("type", "object") if value is empty else _TYPES.get(type(value), "string")
        self._types = {kinds} if isinstance(kinds, str) else set(kinds) - {"null"}
        self._text = "" if value in (empty, HIDDEN) else _text_of(value)
        self._choices = self._find_choices()
        self._is_json = not self._choices and bool(self._types & {"array", "object"})
        super().__init__(
            label=_label_for(path, schema),
            widget=self._widget(secrets),
            initial=self._text,
            help_text=" ".join(filter(None, (note, self._help_text()))),
            required=False,
            strip=False,
        )

    def clean(self, value: Any) -> Any:
        """Text that is as it was shown gives the value as it was, whatever a browser did to line breaks."""
        if not self.has_changed(self._text, value):
            return self.value
        typed = with_newlines(super().clean(value))
        if typed in self._choices:
            return self._choices[typed]
        if self._is_json:
            return parse_json(typed)
        return typed if "string" in self._types else _number(typed)

    def has_changed(self, initial: Any, data: Any) -> bool:
        # A field that was not sent was not changed.
        return data is not None and with_newlines(data) != initial

    def bound_data(self, data: Any, initial: Any) -> Any:
        return initial if data is None else data

    def _find_choices(self) -> dict[str, Any]:
        values = self._schema.get("enum") or ([True, False] if self._types == {"boolean"} else [])
        if isinstance(self.value, list | dict) or self.value == HIDDEN or "\n" in self._text:
            return {}
        return {_text_of(value): value for value in values}

    def _help_text(self) -> str:
        if self.value == HIDDEN:
            return _("This value is hidden. Leave the field empty to keep it.")
        if holds_hidden(self.value):
            return _("Leave “%(hidden)s” as it is to keep the value.") % {"hidden": HIDDEN}
        description = str(self._schema.get("description", ""))
        return f"{description} {_('Written as JSON.')}".strip() if self._is_json else description

    def _widget(self, secrets: Secrets) -> forms.Widget:
        name = self.path[-1] if self.path else ""
        rows = min(self._text.count("\n") + 2 + len(self._text) // 200, 14)
        if self._is_json:
            return JSONInput(secrets, name, rows, shown=self._text)
        is_secret = self.value is empty and secrets.covers(name, "text") and self._types != {"boolean"}
        if is_secret or self.value == HIDDEN:
            return forms.PasswordInput({"autocomplete": "new-password"})
        if self._choices:
            labels = {"": "—", "true": _("Yes"), "false": _("No")}
            texts = [*self._choices] if self._text in self._choices else [self._text, *self._choices]
            return forms.Select(choices=[(text, labels.get(text, text)) for text in texts])
        if "\n" in self._text or len(self._text) > 80:
            return forms.Textarea({"rows": rows})
        return forms.TextInput(
            {"autocomplete": "off", "placeholder": _text_of(self._schema.get("default")) or False}
        )


class UploadField(forms.FileField):
    """A file of the input, which cleans to what a tool takes: its name, its type and base64."""

    def __init__(self, path: Path, schema: Mapping[str, Any], note: str) -> None:
        self.path = path
        super().__init__(
            label=_label_for(path, schema), help_text=note, required=False, allow_empty_file=True
        )

    def clean(self, data: Any, initial: Any = None) -> Any:
        if (upload := super().clean(data, initial)) is None:
            return empty
        if upload.size > conf.MAX_INPUT_BYTES:
            words = {"size": upload.size, "limit": conf.MAX_INPUT_BYTES}
            raise forms.ValidationError(
                _("The file is %(size)d bytes, and an input’s limit is %(limit)d.") % words
            )
        content = b64encode(upload.read()).decode()
        return {"name": upload.name, "content_type": upload.content_type or "", "base64": content}


class JSONInput(forms.Textarea):
    """A box for JSON. Like a password field, it does not send back a secret that was typed into it."""

    def __init__(self, secrets: Secrets, name: str, rows: int, shown: str = "") -> None:
        super().__init__({"rows": rows, "class": "kz-code", "spellcheck": "false", "dir": "ltr"})
        self._secrets, self._name, self._shown = secrets, name, shown

    def format_value(self, value: Any) -> Any:
        typed = {self._name: value}
        is_safe = self._secrets.hide_unparsed(typed) == typed or HIDDEN in self._shown
        return super().format_value(value if is_safe else self._shown)


def parse_json(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise forms.ValidationError(_("This is not valid JSON: %(error)s") % {"error": error}) from None
    except RecursionError:
        raise forms.ValidationError(_("This JSON is nested too deeply.")) from None


def with_newlines(text: str) -> str:
    return re.sub(r"\r\n?", "\n", text)


def _is_for_the_model(path: Path, input: Any) -> bool:
    """Whether this is the top-level `fields`, which narrows the result and is no part of the request."""
    return path == ("fields",) and input.keys() <= {*PARTS, "fields"}


def _number(typed: str) -> Any:
    """Parse a number. Anything else, or more digits than a float holds, stays text for the view to judge."""
    try:
        value = parse_json(typed.strip() or "null")
    except forms.ValidationError:
        return typed
    return typed if isinstance(value, float) and Decimal(repr(value)) != Decimal(typed) else value


def _label_for(path: Path, schema: Mapping[str, Any]) -> str:
    names = path[1:] if len(path) > 1 and path[0] in PARTS else path
    words = [label_of(name) for name in names] or [_("Input")]
    label = readable(joined(*words[:-1], str(schema.get("title") or words[-1])))
    # The body may have a field of the same name, as when a slug is renamed.
    return _("%(label)s (in the path)") % {"label": label} if path[:-1] == ("params",) else label


def _text_of(value: Any) -> str:
    if value is None:
        return ""
    return with_newlines(readable(value)) if isinstance(value, str) else as_json(value)
