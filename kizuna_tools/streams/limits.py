"""How many streams a process serves, and each person's share of them."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from django.utils.translation import gettext as _

from kizuna_tools import threads
from kizuna_tools.conf import conf
from kizuna_tools.tenants import tenant_of
from kizuna_tools.values.problems import Refusal

_holders: WeakKeyDictionary[threading.Event, Hashable] = WeakKeyDictionary()
_lock = threading.Lock()


@contextmanager
def admitted(request: Any, hung_up: threading.Event) -> Iterator[None]:
    """Take a place until `hung_up` is set or the block fails. Raises `Refusal` if there is none.

    Nobody may hold more places than are free. So one person gets at most half of them, and a smaller share
    as the server fills.
    """
    if threads.is_stopping():
        raise Refusal(503, _("The server is restarting. Try again in a moment."))
    person = tenant_of(request), getattr(request.user, "pk", None) or request.META.get("REMOTE_ADDR")
    with _lock:
        for ended in [event for event in _holders if event.is_set()]:
            del _holders[ended]
        holders = list(_holders.values())
        if (free := conf.MAX_STREAMS - len(holders)) <= 0:
            raise busy()
        if holders.count(person) >= free:
            raise Refusal(429, _("You have too many streams open. Close one, or wait for one to end."))
        _holders[hung_up] = person
    try:
        yield
    except BaseException:
        release(hung_up)
        raise


def release(hung_up: threading.Event) -> None:
    with _lock:
        _holders.pop(hung_up, None)


def busy() -> Refusal:
    return Refusal(503, _("The server is busy. Try again in a moment."))
