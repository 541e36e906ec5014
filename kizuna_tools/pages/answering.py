"""The form that answers a call, on its page and in admin."""

from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.calls import access, answers
from kizuna_tools.calls.serializers import MAX_NOTE_CHARS
from kizuna_tools.calls.starting import Requester
from kizuna_tools.catalog.registry import get_catalog
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.editing import Slot, slots_in, with_newlines, with_values
from kizuna_tools.pages.rows import Row
from kizuna_tools.pages.text import readable
from kizuna_tools.values.calls import Answer, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal


class NoteField(forms.CharField):
    def __init__(self) -> None:
        label, widget = gettext_lazy("Note (optional)"), forms.Textarea({"rows": 2})
        super().__init__(label=label, widget=widget, required=False, max_length=MAX_NOTE_CHARS)

    def to_python(self, value: Any) -> Any:
        # A browser counts a line break as one character, and sends two.
        return super().to_python(value and with_newlines(value))


class AnswerForm(forms.Form):
    answer = forms.ChoiceField(
        choices=[("approve", "approve"), ("decline", "decline")],
        error_messages=dict.fromkeys(("required", "invalid_choice"), gettext_lazy("Approve or decline.")),
    )
    note = NoteField()

    def __init__(self, request: Any, record: ToolCall) -> None:
        self._request, self._record = request, record
        self._slots = _editable(request, record)
        self.status = 200
        # A field that was not sent was not changed.
        shown = {name: slot.text for name, slot in self._slots.items()}
        super().__init__(shown | request.POST.dict() if request.method == "POST" else None, label_suffix="")
        self.fields.update((name, slot.field()) for name, slot in self._slots.items())

    @property
    def input_fields(self) -> list[forms.BoundField]:
        return [self[name] for name in self._slots]

    @property
    def is_edited(self) -> bool:
        slots = self._slots.items() if self.is_bound else ()
        return any(with_newlines(self.data[name]) != slot.text for name, slot in slots)

    def submit(self, door: EntryPoint) -> bool:
        """Give the answer that was posted, if any. If it is not taken, the form's errors say why."""
        if not self.is_bound:
            return False
        if not self.is_valid():
            self.status = 400
            return False
        data = self.cleaned_data
        said = Answer(approved=data["answer"] == "approve", note=data["note"], input=data.get("input"))
        try:
            answers.answer(self._record, said, Requester(self._request, door))
        except Refusal as refusal:
            late = isinstance(refusal, answers.Conflict)
            self.add_error(None, self._too_late() if late else readable(refusal.detail))
            self.status = refusal.status
            return False
        return True

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if data.get("answer") != "approve":
            for name in self._slots:
                self.errors.pop(name, None)
            return data
        values = []
        for name, slot in self._slots.items():
            try:
                if name in data:
                    values.append((slot, slot.read(data[name])))
            except forms.ValidationError as error:
                self.add_error(name, error)
        return {**data, "input": with_values(self._record.input_as_run, values) if values else None}

    def _too_late(self) -> str:
        row = Row.of(self._record, self._request.user)
        if row.answered and self._record.answered_by_id == self._request.user.pk:
            return _("You had already answered this call, so this answer changed nothing.")
        if row.answered:
            words = {"name": row.answered_by, "when": row.answered.relative}
            return _("%(name)s answered this call first, %(when)s. Your answer changed nothing.") % words
        if row.state is State.EXPIRED:
            return _("This call expired before your answer came, so nothing ran.")
        return _("This call no longer waits for an answer. Yours changed nothing.")


def _editable(request: Any, record: ToolCall) -> dict[str, Slot]:
    tool = get_catalog().find(record.key)
    if tool is None or not access.rights(request, record).edit:
        return {}
    slots = slots_in(record.input_as_run, tool.input(request).schema)
    return {f"input-{number}": slot for number, slot in enumerate(slots)}
