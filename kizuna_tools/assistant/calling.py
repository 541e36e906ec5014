"""Carry out a step's calls: reads side by side, and writes one at a time in the order asked."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import takewhile

from kizuna_tools.assistant import errands
from kizuna_tools.assistant.journal import Journal
from kizuna_tools.assistant.step import Slot, Step
from kizuna_tools.calls import answers
from kizuna_tools.calls.progress import Emit
from kizuna_tools.calls.toolset import BoundToolset
from kizuna_tools.values.calls import Call, Result
from kizuna_tools.values.events import Event
from kizuna_tools.values.problems import Refusal

_MAX_SIDE_BY_SIDE = 8


class Calls:
    """The calls that a turn has in hand."""

    def __init__(self, journal: Journal, step: Step) -> None:
        self._journal, self._step = journal, step
        self._running: dict[Slot, Future[Result]] = {}
        self._only_reads = False

    @property
    def busy(self) -> bool:
        """Stop leaves reads behind, but waits to learn what came of a write."""
        return bool(self._running) and not (self._only_reads and self._journal.stopping)

    def start_next(self, tools: BoundToolset) -> None:
        unstarted = self._step.unstarted[:_MAX_SIDE_BY_SIDE]
        reads = list(takewhile(lambda slot: not _describe(tools, slot)[1], unstarted))
        slots, self._only_reads = reads or unstarted[:1], bool(reads)
        for slot in slots:
            slot.start(key=_describe(tools, slot)[0])
        # Stored first, so that whoever takes over after a crash looks for the call's row.
        self._journal.save(calls=self._step.to_json())
        for slot in slots:
            self._start(slot, partial(self._perform, tools, slot))

    def answer(
        self, slot: Slot, give: Callable[[Emit], Result], then: Callable[[], object]
    ) -> Future[Result]:
        slot.in_hand = True
        future = self._start(slot, give)
        future.add_done_callback(lambda _future: then())
        return future

    def collect(self) -> None:
        """Take the results that are in."""
        for slot, future in list(self._running.items()):
            if future.done():
                del self._running[slot]
                slot.in_hand = False
                try:
                    slot.take(future.result())
                except Refusal:
                    continue  # A refused answer is told to its sender. The row says where the call stands.
                except Exception:
                    slot.in_hand = True
                    raise

    def _perform(self, tools: BoundToolset, slot: Slot, emit: Emit) -> Result:
        result = tools.perform(Call(slot.id, slot.name, slot.input), emit)
        if slot.reported and result.state.is_waiting:  # Stop left it behind, so nobody would see its card
            answers.withdraw(result.record_id)
        return result

    def _start(self, slot: Slot, work: Callable[[Emit], Result]) -> Future[Result]:
        def emit(event: Event) -> None:
            if slot.state is None or slot.is_open:
                self._journal.add(event.name, event.data)
                self._journal.subscription.notify()

        self._running[slot] = errands.start(partial(work, emit), then=self._journal.subscription.notify)
        return self._running[slot]


def _describe(tools: BoundToolset, slot: Slot) -> tuple[str, bool]:
    """The tool's key, and whether it writes."""
    try:
        tool = tools.find(slot.name)
    except Refusal:
        return slot.name, False
    return tool.key, tool.writes
