"""Hand a claimed call to a worker, through Celery or Django's tasks framework."""

import logging
from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils.module_loading import import_string

from kizuna_tools import threads
from kizuna_tools.calls import records, states
from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.sealing import seal
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result
from kizuna_tools.values.history import Reason

logger = logging.getLogger("kizuna_tools")

CELERY_TASK = "kizuna_tools.run_call"
DJANGO_TASK = "kizuna_tools.django_tasks.run_call"
OWN_ALIAS = "kizuna_tools"
"""A back end of this name in `TASKS` is used in preference to Celery and to the default one."""

Send = Callable[[list[str]], None]


def goes_to_worker(plan: Plan) -> bool:
    """Without a queue, a background call runs in the request like any other."""
    return bool(plan.tool.options.background) and _sender() is not None


def enqueue(record: ToolCall, plan: Plan) -> Result:
    arguments = [str(record.pk)]
    if conf.TENANT or settings.DATABASE_ROUTERS or threads.RequestState().schemas:
        # The row may be in the tenant's own schema or database, so it cannot say where that is.
        arguments.append(seal(plan.caller.to_json(), purpose=f"caller:{record.pk}"))
    transaction.on_commit(partial(_publish, record, arguments), using=states.database())
    return records.result_of(record)


def tasks_framework() -> Any:
    """Django's own from 6.0 on, and before that its backport."""
    return import_module("django.tasks" if find_spec("django.tasks") else "django_tasks")


def tasks_alias() -> str:
    return OWN_ALIAS if OWN_ALIAS in getattr(settings, "TASKS", {}) else "default"


def _publish(record: ToolCall, arguments: list[str]) -> None:
    try:
        if send := _sender():
            send(arguments)
    except Exception as error:
        logger.error("Call %s could not be queued: %s", record.pk, type(error).__name__)
        # If the message did arrive and a worker has started, this changes nothing.
        if not states.end(record, Reason.NOT_QUEUED, status=503):
            states.reload(record)


def _sender() -> Send | None:
    alias = tasks_alias()
    if alias != OWN_ALIAS and _has_celery_broker():
        return _send_to_celery
    if alias not in getattr(settings, "TASKS", {}):
        return None
    framework = tasks_framework()
    immediate = import_string(f"{framework.__name__}.backends.immediate.ImmediateBackend")
    return None if isinstance(framework.task_backends[alias], immediate) else _send_to_django


def _has_celery_broker() -> bool:
    if find_spec("celery") is None:
        return False
    from celery import current_app

    options = current_app.conf
    return bool(options.broker_url or options.broker_write_url) and not options.task_always_eager


def _send_to_celery(arguments: list[str]) -> None:
    from celery import current_app

    # A connection of its own, since a pooled one would wait for a broker that is down.
    with current_app.connection_for_write() as connection:
        connection.ensure_connection(max_retries=1, interval_start=0.2)
        current_app.send_task(CELERY_TASK, arguments, connection=connection, retry=False, ignore_result=True)


def _send_to_django(arguments: list[str]) -> None:
    import_string(DJANGO_TASK).using(backend=tasks_alias()).enqueue(*arguments)
