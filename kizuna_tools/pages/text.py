"""Values as people read them on a page."""

import json
import re
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.timesince import timesince, timeuntil
from django.utils.translation import gettext as _
from rest_framework.utils.encoders import JSONEncoder

# HTML cannot carry NUL or a lone surrogate, and a direction override makes "001" read as "100".
_UNREADABLE = re.compile("[\0\ud800-\udfff\u202d\u202e]")


def readable(text: Any) -> str:
    return _UNREADABLE.sub("\ufffd", str(text))


def as_json(value: Any) -> str:
    """Indented JSON that parses back to the same value."""
    text = json.dumps(value, indent=2, ensure_ascii=False, cls=JSONEncoder)
    return _UNREADABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


@dataclass(frozen=True)
class Moment:
    at: datetime

    @property
    def relative(self) -> str:
        ahead = self.at - timezone.now()
        if abs(ahead) < timedelta(minutes=1):
            return _("in under a minute") if ahead > timedelta() else _("just now")
        if ahead > timedelta():
            return _("in %(time)s") % {"time": timeuntil(self.at, depth=1)}
        return _("%(time)s ago") % {"time": timesince(self.at, depth=1)}


def moment(at: datetime | None) -> Moment | None:
    return Moment(at) if at else None


def elapsed(start: datetime | None, end: datetime | None) -> str:
    if not (start and end):
        return ""
    seconds = (end - start).total_seconds()
    if seconds < 1:
        return _("%(count)d ms") % {"count": seconds * 1000}
    return _("%(count).1f s") % {"count": seconds} if seconds < 120 else timesince(start, end)
