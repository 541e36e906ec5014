"""Hold a stream to what its view declares, and number its events."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from django.core.exceptions import PermissionDenied
from django.http import Http404
from django.utils.translation import gettext as _
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.serializers import BaseSerializer
from rest_framework.utils.encoders import JSONEncoder
from rest_framework.views import exception_handler

from kizuna_tools.values.events import LAST_EVENTS, TOOL_EVENTS, Event, error_event
from kizuna_tools.values.problems import Refusal, message_in

logger = logging.getLogger("kizuna_tools")

# These are rules for input. A delta of one space is fine, and so is a row that exists.
_FINE_IN_OUTPUT = {"blank", "unique", "null_characters_not_allowed", "surrogate_characters_not_allowed"}

_dump = JSONEncoder(separators=(",", ":"), allow_nan=False).encode


class BadEvent(Exception):
    """A view yielded something that it has not declared."""


@dataclass(frozen=True)
class Frame:
    """An event that is ready to send."""

    event: Event
    seq: int
    data: str

    @property
    def is_last(self) -> bool:
        return self.event.name in LAST_EVENTS

    def as_server_sent(self) -> str:
        return f"id: {self.seq}\nevent: {self.event.name}\ndata: {self.data}\n\n"

    def as_socket_text(self, stream: Any) -> str:
        head = f'"stream":{json.dumps(stream)},"event":{json.dumps(self.event.name)}'
        return f'{{{head},"data":{self.data},"seq":{self.seq}}}'


class Framer:
    """Makes the frames of one stream."""

    def __init__(self, declared: Mapping[str, type[BaseSerializer] | None], view: str = "") -> None:
        self._declared, self._view = declared, view
        self._serializers: dict[str, BaseSerializer] = {}
        self._seq, self._step = 0, 1

    def frame(self, event: Any) -> Frame:
        if not isinstance(event, Event):
            raise BadEvent(f"{self._view} yielded a {type(event).__name__}, not an Event.")
        if event.name not in TOOL_EVENTS and event.name not in LAST_EVENTS:
            self._check(event)
        data = _dump(event.data)
        if event.seq is None:
            self._seq += self._step
        else:
            # A stream that can be replayed owns its numbers, so other events only repeat the last one.
            self._seq, self._step = event.seq, 0
        return Frame(event, self._seq, data)

    def done(self) -> Frame:
        return self.frame(Event("done"))

    def broken(self, error: Exception) -> Frame:
        if isinstance(error, Refusal):
            return self.frame(error_event(error.detail, error.status, error.problem))
        if isinstance(error, APIException | Http404 | PermissionDenied) and (
            response := exception_handler(error, {})
        ):
            return self.frame(error_event(message_in(response.data), response.status_code, response.data))
        logger.error("The stream of %s broke.", self._view, exc_info=error)
        return self.frame(error_event(_("Something went wrong on the server."), 500))

    def _check(self, event: Event) -> None:
        if event.name not in self._declared:
            raise BadEvent(f"{self._view} yielded the event {event.name!r}, which is not in its `events`.")
        if (declared := self._declared[event.name]) is None:
            return
        if event.name not in self._serializers:
            self._serializers[event.name] = declared()
        try:
            self._serializers[event.name].run_validation(event.data)
        except ValidationError as error:
            if not set(_leaves(codes := error.get_codes())) <= _FINE_IN_OUTPUT:
                raise BadEvent(
                    f"The event {event.name!r} of {self._view} fails its serializer: {codes}"
                ) from None


def _leaves(codes: Any) -> Iterator[Any]:
    if isinstance(codes, dict | list):
        for inner in codes.values() if isinstance(codes, dict) else codes:
            yield from _leaves(inner)
    else:
        yield codes
