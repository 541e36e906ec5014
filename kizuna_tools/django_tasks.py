"""Tasks for Django's tasks framework. Importing this module needs a back end in `TASKS`."""

from dataclasses import asdict

from django.conf import settings

from kizuna_tools.calls import retention, workers

_alias = workers.tasks_alias()
_queues = getattr(settings, "TASKS", {}).get(_alias, {}).get("QUEUES") or ["default"]
_task = workers.tasks_framework().task(
    backend=_alias, queue_name="default" if "default" in _queues else next(iter(_queues))
)


@_task  # type: ignore[untyped-decorator]
def run_call(record_id: str, sealed_caller: str | None = None) -> None:
    workers.run_queued(record_id, sealed_caller)


@_task  # type: ignore[untyped-decorator]
def sweep() -> dict[str, int]:
    return asdict(retention.sweep())
