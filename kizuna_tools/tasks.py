"""Celery tasks, which `autodiscover_tasks()` finds."""

from dataclasses import asdict
from typing import Any

from kizuna_tools.calls import retention, workers
from kizuna_tools.extras import require
from kizuna_tools.runtime import shutdown

require("celery", extra="celery")

from celery import shared_task  # noqa: E402
from celery.signals import worker_process_shutdown  # noqa: E402


# A worker that dies before its claim should leave the call to another. `acks_late` sees to that when the
# whole worker dies, and `reject_on_worker_lost` when only a process of its pool does.
@shared_task(  # type: ignore[untyped-decorator]
    name=workers.CELERY_TASK, acks_late=True, reject_on_worker_lost=True, ignore_result=True
)
def run_call(record_id: str, sealed_caller: str | None = None) -> None:
    workers.run_queued(record_id, sealed_caller)


@shared_task(name="kizuna_tools.sweep")  # type: ignore[untyped-decorator]
def sweep() -> dict[str, int]:
    return asdict(retention.sweep())


@worker_process_shutdown.connect  # type: ignore[untyped-decorator]
def finish_work(**kwargs: Any) -> None:
    """Wait for the turns that this process carries on. Celery ends it with `os._exit`, past any exit hook."""
    shutdown.drain()
