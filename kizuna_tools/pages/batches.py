"""The page of a batch, which the approval pages and admin share: a table of calls to tick, and one answer.

It needs no script. Turning a page posts the form, which carries every call's tick and version in one field,
since Django takes only 1,000 fields.
"""

import unicodedata
from collections import Counter
from dataclasses import dataclass
from typing import Any

from django import forms
from django.core.paginator import Paginator
from django.http import HttpResponse
from django.utils.functional import cached_property
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from kizuna_tools.calls import batches, permissions
from kizuna_tools.calls.previews import builder
from kizuna_tools.calls.running import Requester
from kizuna_tools.models import HistoryEntry, ToolCall
from kizuna_tools.pages.context import Detail, readable, state_label
from kizuna_tools.pages.forms import NoteField, parse_json
from kizuna_tools.types import Answer, EntryPoint, HistoryEvent, Preview, Reason, Refusal, State

PAGE_SIZE = 25
REFRESH_SECONDS = 2

_TROUBLE = (State.FAILED, State.UNKNOWN, State.EXPIRED)


@dataclass(frozen=True)
class Line:
    """One call in the table."""

    call: Detail
    row: int | None
    is_ticked: bool | None
    """None if the call does not wait for this person's yes."""
    is_asked_again: bool


class ChoicesField(forms.JSONField):
    """For each call that a yes covers, by its id: whether it is ticked, and the version that was shown."""

    def to_python(self, value: Any) -> Any:
        # Django's own lets some faults through, such as JSON that is nested too deeply.
        return parse_json(value) if value else None

    def validate(self, value: Any) -> None:
        pairs = value.values() if isinstance(value, dict) else [None] if value else []
        if not all(isinstance(pair, list) and list(map(type, pair)) == [bool, str] for pair in pairs):
            raise forms.ValidationError(_("This form is damaged. Load the page again."))


class BatchForm(forms.Form):
    """What a person has ticked so far, and what they pressed."""

    answer = forms.ChoiceField(
        choices=[(name, name) for name in ("approve", "decline", "withdraw", "stop")], required=False
    )
    choices = ChoicesField(required=False)
    note = NoteField()

    def clean_choices(self) -> dict[str, tuple[bool, str]]:
        """Bring in the boxes of the page that was shown, of which a browser sends only the ticked."""
        data: Any = self.data
        shown, ticked = data.getlist("shown"), data.getlist("tick")
        return {
            id: (id in ticked if id in shown else is_ticked, version)
            for id, (is_ticked, version) in (self.cleaned_data["choices"] or {}).items()
        }


class BatchPage:
    """The calls of a batch that one person may see. `records` are from `batches.find`."""

    def __init__(self, request: Any, records: list[ToolCall], entry_point: EntryPoint) -> None:
        self._request, self._records, self._by = request, records, Requester(request, entry_point)
        self._data = request.POST if request.method == "POST" else request.GET
        self.form = BatchForm(request.POST if request.method == "POST" else None, label_suffix="")
        self.search = readable(self._data.get("q", "")[:200])
        self.problem, self.status = "", 200

    # Answering

    def submit(self) -> bool:
        """Give the answer that was posted, if any. If it is not taken in full, `problem` says why."""
        if not self.form.is_valid():
            self.status = 400 if self.form.is_bound else 200
        elif pressed := self.form.cleaned_data["answer"]:
            try:
                self._answer(pressed)
                return True
            except Refusal as refusal:
                self.problem, self.status = readable(refusal.detail), refusal.status
        return False

    def _answer(self, pressed: str) -> None:
        if pressed == "stop":
            return batches.stop(self._records, self._by)
        choices, note = self.form.cleaned_data["choices"], self.form.cleaned_data["note"]
        if pressed == "withdraw":
            choices = {str(each.pk): (False, "") for each in self._records if self._is_with_approver(each)}
        if pressed == "approve" and not any(is_ticked for is_ticked, _version in choices.values()):
            raise Refusal(400, _("Nothing is ticked, so nothing was approved or declined."))
        answers = []
        for record in self._records:
            # A no would stop a call that has its yes, as after a form that was sent twice.
            if str(record.pk) in choices and not record.is_queued:
                is_ticked, version = choices[str(record.pk)]
                is_yes = is_ticked and pressed == "approve"
                answers.append((record, Answer(approved=is_yes, note=note, version=version or None)))
        answered = batches.answer(answers, self._by, wait=False)
        if left := len(choices) - sum(not each.conflict for each in answered):
            current = {each.record.pk: each.record for each in answered}
            self._records = [current.get(record.pk, record) for record in self._records]
            detail = ngettext(
                "%(count)d call had changed or no longer waited, so your answer to it was not taken.",
                "%(count)d calls had changed or no longer waited, so your answer to them was not taken.",
                left,
            )
            raise Refusal(409, detail % {"count": left})
        return None

    def _is_with_approver(self, record: ToolCall) -> bool:
        is_own = record.is_by(self._request.user)
        return is_own and record.state == State.NEEDS_APPROVAL and bool(record.approvers)

    # Showing

    @property
    def title(self) -> str:
        titles = ", ".join(dict.fromkeys(record.title for record in self._records))
        count = len(self._records)
        text = ngettext("%(title)s: %(count)d call", "%(title)s: %(count)d calls", count)
        return readable(text % {"title": titles, "count": count})

    def follow(self, response: HttpResponse) -> HttpResponse:
        """Have the browser load the page again while calls are under way, unless that would undo ticks."""
        if not (self._choices or all(record.paused for record in self._under_way)):
            response["Refresh"] = str(REFRESH_SECONDS)
        return response

    def context(self) -> dict[str, Any]:
        """Return what the template shows. It makes requests, for the cards of one page of calls."""
        records, user = self._records, self._request.user
        found = sorted(filter(self._matches, records), key=self._urgency)
        if "tick_all" in self._data:
            for id in self._choices.keys() & {str(record.pk) for record in found}:
                self._choices[id] = (self._data["tick_all"] == "yes", self._choices[id][1])
        page = Paginator(found, PAGE_SIZE).get_page(self._data.get("page"))
        lines = [self._line(record) for record in page]
        shown = {line.call.id for line in lines}
        unseen = Counter(is_ticked for id, (is_ticked, _version) in self._choices.items() if id not in shown)
        finished = sum(record.state in (State.DONE, State.FAILED, State.UNKNOWN) for record in records)
        is_own = records[0].is_by(user)
        return {
            "batch": self,
            "form": self.form,
            "page": page,
            "lines": lines,
            "is_long": len(records) > PAGE_SIZE,
            "is_mixed": len({record.key for record in records}) > 1,
            "is_own": is_own,
            "asked_by": records[0].requested_by,
            "counts": Counter((record.state, state_label(record)) for record in records).most_common(),
            "refused": batches.refused(records) if is_own else [],
            "notes": batches.notes(records) if is_own else [],
            "choices": self.form.fields["choices"].prepare_value(self._choices) if self._choices else "",
            "unseen_ticked": unseen[True],
            "unseen_unticked": unseen[False],
            "can_withdraw": any(map(self._is_with_approver, records)),
            "finished": finished,
            "why_paused": Reason.SWITCHED_OFF.label if any(each.paused for each in records) else "",
            "to_run": finished + len(self._under_way) if self._under_way else 0,
            "can_stop": any(permissions.rights(self._request, each).decline for each in self._under_way),
        }

    @cached_property
    def _choices(self) -> dict[str, tuple[bool, str]]:
        """The ticks and versions that were posted. A call that has none yet starts ticked."""
        posted = getattr(self.form, "cleaned_data", {}).get("choices", {})
        return {
            str(record.pk): posted.get(str(record.pk), (True, record.version))
            for record in self._records
            if record.state != State.ACTION_REQUIRED and permissions.rights(self._request, record).approve
        }

    @cached_property
    def _under_way(self) -> list[ToolCall]:
        return [record for record in self._records if record.is_queued or record.state == State.RUNNING]

    @cached_property
    def _changed(self) -> set[Any]:
        entries = HistoryEntry.objects.filter(call__batch_id=self._records[0].batch_id)
        return set(entries.filter(event=HistoryEvent.CHANGED).values_list("call", flat=True))

    def _urgency(self, record: ToolCall) -> int:
        """Put first what waits for this person, and then what went wrong."""
        return 0 if str(record.pk) in self._choices else 1 if record.state in _TROUBLE else 2

    def _line(self, record: ToolCall) -> Line:
        version = record.version
        call, is_ticked = Detail.shown_to(self._request, record, self._by.entry_point), None
        if call.id in self._choices:
            is_ticked = self._choices[call.id][0]
            self._choices[call.id] = (is_ticked, call.version)
        has_changed = record.pk in self._changed or record.version != version
        return Line(call, record.batch_row, is_ticked, has_changed and call.state is State.NEEDS_APPROVAL)

    def _matches(self, record: ToolCall) -> bool:
        """Look in the card as this person reads it. The asker's may name what an approver may not know."""
        if not (words := _folded(self.search).split()):
            return True
        if record.preview is None:
            card = builder.from_input(record)
        elif record.is_by(self._request.user):
            card = Preview.from_json(record.preview)
        else:
            card = builder.for_reader(self._request, record)
        lines = (f"{line.label} {line.old or ''} {line.value}" for line in (*card.fields, *card.details))
        text = _folded(" ".join((record.title, state_label(record), card.subject, *lines)))
        return all(word in text for word in words)


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()
