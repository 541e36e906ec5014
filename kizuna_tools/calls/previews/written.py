"""A card's lines as the tool's `preview=` function writes them."""

import logging
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from django.utils.functional import Promise

from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews.formats import text_of
from kizuna_tools.calls.previews.objects import fixed_locale
from kizuna_tools.calls.previews.reading import rolled_back
from kizuna_tools.values.previews import Change

logger = logging.getLogger("kizuna_tools")


@dataclass(frozen=True)
class Written:
    lines: list[Change]
    stored: str
    """For the digest: the lines in the project's own language and time zone."""


def written_by(plan: Plan, request: Any) -> Written | None:
    """None if the tool has no such function or it fails, and the usual lines are to be shown."""
    if (write := plan.tool.options.preview) is None:
        return None
    try:
        with rolled_back():
            lines = _lines(write, plan, request)
            with fixed_locale():
                return Written(lines, repr(_lines(write, plan, request)))
    except Exception as error:
        why = plan.secrets.scrub(repr(error))
        logger.warning("preview of %s raised %s, so the card has its usual lines.", plan.tool.key, why)
        return None


def _lines(write: Callable[..., Any], plan: Plan, request: Any) -> list[Change]:
    lines = write(request, deepcopy(plan.shown_input))
    if isinstance(lines, str | Promise):
        lines = [lines]
    return [_line(line) for line in (lines.items() if isinstance(lines, Mapping) else lines)]


def _line(line: Any) -> Change:
    if isinstance(line, str | Promise):
        return Change("", str(line))
    if isinstance(line, Mapping):
        line = (line["label"], line["value"], *([line["old"]] if "old" in line else []))
    label, value, *old = line
    return Change(str(label), text_of(value), *map(text_of, old))
