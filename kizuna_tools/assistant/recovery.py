"""Choose what to leave out of a history that the model's provider refuses, or that is too long.

Providers word their refusals as they like, so the wording is not read. Each `Omission` is tried in turn, the
smallest first, and only the one that gets an answer is stored. A fault that is not in the history, such as
a bad option, outlasts them all and so costs no history.
"""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial

from kizuna_tools.assistant.exceptions import TurnFailed
from kizuna_tools.assistant.history import File, History, Omission
from kizuna_tools.assistant.leases import Lease
from kizuna_tools.assistant.providers import Block

REFUSALS = ("rejected", "too-long", "refused", "broken")
"""The failures that a history can cause. Some servers answer 500 to a file or a message they cannot read."""

_MAX_NEW_FILES_ALONE = 10
_MAX_OLD_FILES_ALONE = 3
_MAX_SUMMARIES = 3
_WORTH_TRIMMING = 0.3
_NOT_SHOWN = "[A file is here, but you cannot be shown it.]"

# An error names a place in the request as "messages.2.content.0" or as "messages[2].content[0]".
_BLOCK_PATH = re.compile(r"messages\W(\d+)\W+content\W(\d+)(?:\W+(?:tool_result\W)?content\W(\d+))?")
_ARGUMENT = re.compile(r"""["'](?:param["']: ["'](\w+)|message["']: ["'](\w+)(?:\.[\w.]+)?:)""")


@dataclass(frozen=True)
class Recovery:
    """Yields the omissions that are worth trying for one request."""

    history: History
    system: list[Block]
    """The system text as it is now."""
    lease: Lease
    summarize: Callable[[str, str], Awaitable[str]]
    """Adds a transcript to a summary."""

    async def steps(self, failure: TurnFailed, options: Collection[str]) -> AsyncIterator[Omission]:
        """Yield each different omission that may get past this failure. `options` are the assistant's."""
        if (named := _ARGUMENT.search(failure.detail)) and (named[1] or named[2]) in {*options, "tools"}:
            return
        # Changes to the system text take room, and a gateway may take no system message within the history.
        always, tried = self.history.system_changes(self.system), [Omission()]
        if always and failure.code in ("rejected", "too-long", "broken"):
            yield always
        async for step in self._steps(failure):
            if step not in tried:
                tried.append(step)
                yield always | step

    async def shortenings(self, *, unread: bool) -> AsyncIterator[Omission]:
        """Yield ever shorter histories: old results trimmed, older turns summarised, and then both.

        With `unread`, the last one trims even the results that the model has yet to read.
        """
        history, in_pool = self.history, self.lease.in_pool
        if trimmed := await in_pool(partial(history.trim, share=_WORTH_TRIMMING)):
            yield trimmed
        summarized = Omission()
        for _round in range(_MAX_SUMMARIES):
            if summary := await self._summary(history):
                summarized, history = summary, self.history.without(summary)
                yield summarized
            if trimmed := await in_pool(history.trim):
                yield summarized | trimmed
            if unread and (trimmed := await in_pool(partial(history.trim, unread=True))):
                yield summarized | trimmed
            if not summary:
                return

    async def _steps(self, failure: TurnFailed) -> AsyncIterator[Omission]:
        history = self.history
        files = history.files()
        new, old = [file for file in files if file.is_new], [file for file in files if not file.is_new]
        of_new_files = [_withhold(self._named(failure)), *_by_file(new, _MAX_NEW_FILES_ALONE)]
        of_old_files = [*_by_file(old, _MAX_OLD_FILES_ALONE), *_by_file(files, 0)]
        unanswered = history.unanswered()
        all_new = unanswered | history.unread() | _withhold(new)
        of_turns = [history.last_turn(), history.earlier_turns(), history.earlier_turns() | all_new]
        before_length: list[Omission] = []
        match failure.code:
            case "rejected" | "broken":
                before_length = [*of_new_files, history.thinking(), unanswered, unanswered | _withhold(new)]
                before_length += of_old_files
                rest = [history.unread(), all_new, *of_turns]
            case "too-long":
                before_length = [unanswered]
                rest = [*of_old_files, *of_new_files, *of_turns]
            case "refused":  # After two in a row, the cause may lie in a turn that was answered.
                rest = [unanswered, *(of_turns if history.was_refused() else ())]
            case _:
                return
        for step in before_length:
            yield step
        if before_length:
            async for step in self.shortenings(unread=True):
                yield step
        for step in rest:
            yield step

    def _named(self, failure: TurnFailed) -> list[File]:
        """Return the files at the places in the request that the error names."""
        paths = [[int(index) for index in path if index] for path in _BLOCK_PATH.findall(failure.detail)]
        return [file for path in paths for file in self.history.files_at(*path)]

    async def _summary(self, history: History) -> Omission | None:
        """Summarise the older turns. Returns None if there are none, or if the model refuses them too."""
        if (older := await self.lease.in_pool(history.older_turns)) is None:
            return None
        last, transcript = older
        try:
            summary = await self.summarize(history.conversation.summary, transcript)
        except TurnFailed as failure:
            if failure.code in REFUSALS:
                return None
            raise
        return Omission(fields=history.rewritten(summary=summary, summarized_to=last), told=("summary",))


def _by_file(files: list[File], most_alone: int) -> Iterator[Omission]:
    """Withhold each of the newest files alone, then those of each type, and then all."""
    newest_first = files[::-1]
    for file in newest_first[:most_alone]:
        yield _withhold([file])
    for media_type in dict.fromkeys(file.media_type for file in newest_first):
        yield _withhold([file for file in files if file.media_type == media_type])
    yield _withhold(files)


def _withhold(files: list[File]) -> Omission:
    return Omission(files={file.key: _NOT_SHOWN for file in files})
