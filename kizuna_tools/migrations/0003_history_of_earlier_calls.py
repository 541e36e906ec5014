"""Give each call of release 0.1.0 the history that its columns support."""

from collections.abc import Iterator
from typing import Any

from django.db import migrations

BATCH_SIZE = 1000

# The reason as 0.1.0 stored it: its code, and the event that it tells of.
ENDINGS = {
    "Declined, so nothing ran.": ("declined", "declined"),
    "Withdrawn, so nothing ran.": ("withdrawn", "withdrawn"),
    "Stopped.": ("stopped", "withdrawn"),
    "Not answered, so nothing ran.": ("not-answered", "skipped"),
    "Skipped.": ("skipped", "skipped"),
    "Cancelled.": ("cancelled", "cancelled"),
    "Nobody answered in time, so nothing ran.": ("expired", "expired"),
    "Nobody answered in time, so nothing more ran.": ("card-expired", "expired"),
    "No browser answered in time.": ("no-browser", "expired"),
    "No worker took this call in time, so nothing ran.": ("no-worker", "expired"),
    "Outcome unknown: the call started and never reported back. It may have run.": ("no-report", "unknown"),
    "Outcome unknown: the server stopped during this call. It may have run.": ("server-stopped", "unknown"),
    "The call could not be queued, so nothing ran. Try again later.": ("not-queued", "failed"),
    "The site’s secret key changed while this call waited, so nothing ran. Ask again.": (
        "key-changed",
        "failed",
    ),
    "This tool was removed while the call waited, so nothing ran.": ("tool-removed", "failed"),
    "This tool changed while the call waited, so nothing ran. Ask again.": ("tool-changed", "failed"),
}
# Only the person who asked could bring these about.
BY_ASKER = ("stopped", "not-answered", "skipped", "cancelled")


def steps(call: Any) -> Iterator[dict[str, Any]]:
    yield {"event": "asked", "at": call.created_at, "user_id": call.user_id, "through": call.door}
    answer = {"at": call.answered_at, "user_id": call.answered_by_id, "through": call.answered_through}
    # A no ends a call in one change. Any other answer that is on a gated row was a yes.
    was_no = call.state == "declined" and call.answered_at and (call.revision == 1 or not call.gated)
    if call.answered_at and not was_no:
        if call.edited_input is not None:
            yield {"event": "edited", **answer}
        event = "approved" if call.gated else "answered" if call.card or call.handler else "resumed"
        yield {"event": event, "note": call.note, **answer}
    if call.ended_at is None:
        return
    code, event = ending(call)
    if was_no and (call.gated or code in ("skipped", "cancelled")):
        who = {**answer, "note": call.note}
    else:
        by_asker = event == "ran" or code in BY_ASKER or call.reason == "Declined, so nothing ran."
        who = {"at": call.ended_at, "user_id": call.user_id if by_asker else None}
    yield {"event": event, "reason_code": code, "status": call.status if event == "ran" else None, **who}


def ending(call: Any) -> tuple[str, str]:
    if not call.reason:
        return "", "ran"
    code, event = ENDINGS.get(call.reason, ("", call.state))
    is_own = call.user_id is not None and call.answered_by_id == call.user_id
    if code == "declined" and (call.revision > 1 or not call.gated or (call.approvers and is_own)):
        return "withdrawn", "withdrawn"
    if code == "expired" and call.answered_at:
        return "approval-expired", event
    return code, event


def write_history(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    calls = apps.get_model("kizuna_tools", "ToolCall").objects.using(database)
    entry = apps.get_model("kizuna_tools", "HistoryEntry")
    rows = calls.defer("input", "sealed", "preview", "outcome", "sealed_outcome").order_by("pk")
    batch = list(rows[:BATCH_SIZE])
    while batch:
        entries = [entry(call_id=call.pk, **step) for call in batch for step in steps(call)]
        entry.objects.using(database).bulk_create(entries)
        codes = {call.pk: ending(call)[0] for call in batch}
        for code in set(codes.values()) - {""}:
            calls.filter(pk__in=[pk for pk in codes if codes[pk] == code]).update(reason_code=code)
        batch = list(rows.filter(pk__gt=batch[-1].pk)[:BATCH_SIZE])


def drop_history(apps: Any, schema_editor: Any) -> None:
    apps.get_model("kizuna_tools", "HistoryEntry").objects.using(
        schema_editor.connection.alias
    ).all().delete()


class Migration(migrations.Migration):
    dependencies = [("kizuna_tools", "0002_history_and_tenants")]

    operations = [migrations.RunPython(write_history, drop_history, hints={"model_name": "historyentry"})]
