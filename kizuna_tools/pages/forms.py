"""The form that answers a call, on its page and in admin."""

from dataclasses import replace
from typing import Any

from django import forms
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from kizuna_tools.calls import access, answers
from kizuna_tools.calls.plans import Requester, tool_of
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.calls.serializers import MAX_NOTE_CHARS
from kizuna_tools.models import ToolCall
from kizuna_tools.pages.inputs import InputField, InputForm, fields_to_edit, with_newlines
from kizuna_tools.pages.text import Moment, readable
from kizuna_tools.values.calls import Answer, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.history import Happening
from kizuna_tools.values.problems import Refusal

UNSENT_ANSWER = "kizuna_tools.unsent_answer"
"""The session's key for the path and the note of an answer that came after its session had ended."""

_ANSWERS = {
    "approve": Answer(approved=True),
    "always": Answer(approved=True, always=True),
    "decline": Answer(approved=False),
    "cancel": Answer(cancel=True),
    "revoke": Answer(always=False),
}


class NoteField(forms.CharField):
    def __init__(self) -> None:
        label, widget = gettext_lazy("Note (optional)"), forms.Textarea({"rows": 2})
        super().__init__(label=label, widget=widget, required=False, max_length=MAX_NOTE_CHARS)

    def to_python(self, value: Any) -> Any:
        # A browser counts a line break as one character, and sends two.
        return super().to_python(value and with_newlines(value))


class AnswerForm(InputForm):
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

    def submit(self, door: EntryPoint) -> bool:
        """Give the answer that was posted, if any. If it is not taken, the form's errors say why."""
        if self.is_valid():
            try:
                self._answer(self.cleaned_data["said"], Requester(self._request, door))
                return True
            except answers.Conflict as conflict:
                self._refuse(conflict.status, conflict.detail if conflict.is_stale else self._too_late())
            except Refusal as refusal:
                self._refuse(refusal.status, refusal.detail)
        elif self.is_bound:
            self.status = 400
        return False

    def _answer(self, said: Answer, by: Requester) -> None:
        was_approved = self._record.state == State.APPROVED
        if answers.answer(self._record, said, by).state is State.APPROVED and was_approved:
            detail = _(
                "This tool does not accept a browser’s session. Run the call from where you asked for it."
            )
            raise Refusal(403, detail)

    def _refuse(self, status: int, detail: str) -> None:
        self.status = status
        self.add_error(None, readable(detail))

    def _editable(self) -> list[InputField]:
        tool = tool_of(self._record)
        if tool is None or not access.rights(self._request, self._record).edit:
            return []
        schema = tool.input(self._request).schema
        labels = (self._record.preview or {}).get("labels", {})
        return fields_to_edit(self._record.input_as_run, schema, Secrets(tool.options.redact), labels)

    def _too_late(self) -> str:
        if self._record.state == State.EXPIRED:
            return _("This call expired before your answer came, so nothing ran.")
        deciding = (Happening.APPROVED, Happening.DECLINED, Happening.WITHDRAWN, Happening.CANCEL_REQUESTED)
        first = self._record.history.filter(event__in=deciding).last()
        if first is None or first.by is None:
            return _("This call no longer waits for an answer. Yours changed nothing.")
        if first.user_id == self._request.user.pk:
            return _("You had already answered this call, so this answer changed nothing.")
        words = {"name": first.by, "when": Moment(first.at).relative}
        if first.event == Happening.WITHDRAWN:
            return _("%(name)s withdrew this call %(when)s. Your answer changed nothing.") % words
        return _("%(name)s answered this call first, %(when)s. Your answer changed nothing.") % words
