"""Celery tasks, which `autodiscover_tasks()` finds."""

from dataclasses import asdict

from kizuna_tools import threads
from kizuna_tools.calls import background, sweeping
from kizuna_tools.extras import require

require("celery", extra="celery")

from celery import shared_task  # noqa: E402


# Acknowledged late, so that a worker that dies before its claim leaves the call to another.
@shared_task(name=background.TASK_NAME, acks_late=True, ignore_result=True)  # type: ignore[untyped-decorator]
def run_call(record_id: str) -> None:
    with threads.like_a_request():
        background.run_queued(record_id)


@shared_task(name="kizuna_tools.sweep")  # type: ignore[untyped-decorator]
def sweep() -> dict[str, int]:
    return asdict(sweeping.sweep())
