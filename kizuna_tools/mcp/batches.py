"""Answer a `tools/call` of `call_many`, with one question for all of its calls.

Everything is read from the batch's rows, so any worker can take the answer, or the same call made again.
"""

import time
from collections import Counter
from collections.abc import Iterator
from functools import partial
from uuid import UUID, uuid4

from django.db import IntegrityError
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from kizuna_tools.calls import batches, builtin, repeats, running, store, switches
from kizuna_tools.calls.builtin import call_many
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.events import Emit, Event
from kizuna_tools.mcp import scopes
from kizuna_tools.mcp.calling import RESUME, Exchange, Question, Retry, one_line, paragraphs_of
from kizuna_tools.mcp.protocol import RPCMessage
from kizuna_tools.models import ToolCall
from kizuna_tools.types import OPEN_STATES, Answer, Call, Presentation, Progress, Refusal, Result, State

_PROGRESS_SECONDS = 0.5
_MAX_REFUSED_SHOWN = 10


class BatchExchange(Exchange):
    """One `call_many` and its reply. The calls run in the request that allows them to."""

    page_names = ("kizuna_tools:approval-batch", "admin:kizuna_tools_approval_batch")

    def __init__(
        self, message: RPCMessage, tools: BoundToolset, call: Call, built_in: builtin.BuiltIn | None
    ) -> None:
        super().__init__(message, tools, call, built_in)
        # To an older client, a connection that is lost is no cancellation.
        self.can_be_cancelled = message.is_modern
        self._batch_id: UUID | str = self.retry.id if self.retry else uuid4()
        self._records: list[ToolCall] = []
        self._reported_at = time.monotonic()
        self._lacking: list[str] = []

    def perform(self, emit: Emit | None = None) -> Result:
        try:
            if self.retry or self._find_earlier():
                self._go_on(emit)
            elif refused := self._start(emit):
                return refused
        except Refusal as refusal:
            return running.refused(self.call, None, refusal)
        if open_calls := [record for record in self._records if record.state in OPEN_STATES]:
            return self._unfinished(open_calls)
        if not self.tools.hung_up.is_set():
            repeats.handed_over(self._records[0].pk)
        return call_many.result(self.call, self._records)

    def question(self, result: Result) -> Question:
        waiting = [record for record in self._records if record.state == State.NEEDS_APPROVAL]
        title = ngettext("%(title)s: %(count)d call", "%(title)s: %(count)d calls", len(waiting))
        title %= {"title": waiting[0].title, "count": len(waiting)}
        lines = [one_line(title), _("Accepting runs every call below. To choose among them, dismiss this.")]
        if self.has_changed:
            lines.append(_("These calls have changed since they were shown, so they have not run."))
        paragraphs = ["\n".join(lines), *map(_as_paragraph, waiting), "\n".join(self._left_out())]
        versions = {str(record.batch_row): record.version for record in waiting}
        return Question(title, "\n\n".join(filter(None, paragraphs)), {"versions": versions})

    def missing_scopes(self, result: Result) -> list[str]:
        return self._lacking or super().missing_scopes(result)

    def _require_scopes(self, first: Call) -> None:
        """Refuse before the inputs are checked, since a response that reports progress cannot be a 403."""
        self._lacking = scopes.missing_for_call(self.tools, first, is_answer=False)
        if self._lacking:
            raise Refusal(403, f"The token lacks these scopes: {' '.join(self._lacking)}.")

    def _find_earlier(self) -> bool:
        """Take up the batch of the same call made earlier, if its outcome has not been handed over."""
        earlier = repeats.earlier_batch(self._repeat_keys())
        self._batch_id = earlier or self._batch_id
        return bool(earlier)

    def _repeat_keys(self) -> list[str]:
        return repeats.batch_keys(self.tools.requester, call_many.TOOL.key, call_many.TOOL.input(self.call))

    def _start(self, emit: Emit | None) -> Result | None:
        """Make the batch, and run the calls that need no yes. Return a result only if no call was made."""
        context = builtin.Context(
            self.tools,
            emit,
            self.tools.hung_up.is_set,
            admit=self._require_scopes,
            batch_id=store.parse_id(self._batch_id),
            repeat_key=next(iter(self._repeat_keys()), None),
            after_each=partial(self._after_each, emit),
        )
        try:
            if (result := call_many.TOOL.perform(self.call, context)).state.is_settled:
                return result
        except IntegrityError:
            # The same call came twice at once, and the other one made the batch.
            if not self._find_earlier():
                raise
        self._read()
        return None

    def _go_on(self, emit: Emit | None) -> None:
        """Take the person's answer, and give fresh credentials to the calls that lack only those."""
        self._records = batches.find(self.tools.request, self._batch_id)
        if not self.tools.toolset.includes_key(self._records[0].key):
            raise Refusal(404, _("No such call."))
        self.is_repeat = not any(record.state in OPEN_STATES for record in self._records)
        if answers := [(each, said) for each in self._records if (said := _answer_to(each, self.retry))]:
            after_each = partial(self._after_each, emit)
            batches.take(answers, self.tools.requester, after_each=after_each)
            self._read()
            waiting = {record for record in self._records if record.state == State.NEEDS_APPROVAL}
            self.has_changed = any(record in waiting for record, _said in answers)

    def _read(self) -> None:
        self._records = list(
            map(store.apply_deadline, batches.rows_of(self._batch_id).select_related("user"))
        )

    def _after_each(self, emit: Emit | None) -> None:
        """Stop the rest if the client has cancelled, or else report how far the batch is."""
        rows = batches.rows_of(self._batch_id)
        if self.can_be_cancelled and self.tools.hung_up.is_set():
            batches.stop(rows.filter(state=State.APPROVED).select_related("user"), self.tools.requester)
        elif emit and time.monotonic() - self._reported_at > _PROGRESS_SECONDS:
            progress = _progress(rows.exclude(state__in=OPEN_STATES).count(), rows.count())
            emit(Event("tool_progress", {"id": self.call.id, "name": call_many.TOOL.key, **vars(progress)}))
            self._reported_at = time.monotonic()

    def _unfinished(self, open_calls: list[ToolCall]) -> Result:
        """Return the batch as one open call. It runs while any of its calls does, and only then asks."""
        states = {State.RUNNING if record.is_queued else State(record.state) for record in open_calls}
        state = next(
            (each for each in (State.RUNNING, State.NEEDS_APPROVAL) if each in states), State.APPROVED
        )
        total, ended = len(self._records), len(self._records) - len(open_calls)
        counts = Counter(filter(None, (record.count_text for record in open_calls)))
        shown = Presentation(
            call_many.TOOL.key,
            str(call_many.TOOL.title),
            None,
            message=" ".join(f"{text} ({calls} of the calls.)" for text, calls in counts.most_common(5)),
            needs_approver=any(record.approvers for record in open_calls),
            progress=_progress(ended, total),
            batch_id=str(self._batch_id),
            paused=any(each.paused or (each.waiting and switches.against(each)) for each in open_calls),
        )
        so_far = f"{ended} of {total} calls have ended, and the others have not run" if ended else ""
        return Result(self.call, state, lambda: shown, content=so_far)

    def _left_out(self) -> Iterator[str]:
        """Yield the lines about what a query left out, and the inputs that were refused."""
        yield from map(one_line, batches.notes(self._records))
        if refused := batches.refused(self._records):
            count = len(refused)
            heading = ngettext("%(count)d row is left out:", "%(count)d rows are left out:", count)
            yield heading % {"count": count}
            yield from (
                one_line(f"{each['row']}. {each['message']}") for each in refused[:_MAX_REFUSED_SHOWN]
            )
            if count > _MAX_REFUSED_SHOWN:
                yield "…"


def _answer_to(record: ToolCall, retry: Retry | None) -> Answer | None:
    """Return what a request says to one call. A form's answer is only to the calls that it showed."""
    if record.state == State.NEEDS_APPROVAL and retry and str(record.batch_row) in retry.versions:
        return Answer(approved=retry.answer.approved, version=retry.versions[str(record.batch_row)])
    return RESUME if record.state == State.APPROVED and not record.is_queued else None


def _as_paragraph(record: ToolCall) -> str:
    paragraphs = paragraphs_of(store.result_of(record, whole=False).shown)
    return f"{record.batch_row}. " + "\n   ".join(line for lines in paragraphs for line in lines)


def _progress(ended: int, total: int) -> Progress:
    counts = {"ended": ended, "total": total}
    return Progress(message=_("%(ended)d of %(total)d calls have ended") % counts, fraction=ended / total)
