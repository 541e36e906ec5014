"""A long history, in the shape that is hardest on a list: most of it belongs to the people who look at it."""

from django.db import connection
from django.utils import timezone

from kizuna_tools.models import ToolCall
from tests.support.forms import ADMIN

PAGES = {
    "queue": f"{ADMIN}approval/",
    "queue, by a rare state": f"{ADMIN}approval/?state=unknown",
    "queue, by words": f"{ADMIN}approval/?q=no+such+words",
    "history": f"{ADMIN}toolcall/",
    "history, by a common state": f"{ADMIN}toolcall/?state=done",
    "history, by a rare state": f"{ADMIN}toolcall/?state=unknown",
    "history, expired": f"{ADMIN}toolcall/?state=expired",
    "history, failed in chat": f"{ADMIN}toolcall/?state=failed&door__exact=chat",
    "history, expired, by tool": f"{ADMIN}toolcall/?state=expired&tool=jobs.refund",
    "history, by a rare door": f"{ADMIN}toolcall/?door=command",
    "history, by tool": f"{ADMIN}toolcall/?tool=jobs.refund",
    "history, by person": f"{ADMIN}toolcall/?q=alice",
    "history, by words": f"{ADMIN}toolcall/?q=no+such+words",
    "history, by three filters": f"{ADMIN}toolcall/?tool=jobs.plain&state=done&door=mcp",
    "history, long ago": f"{ADMIN}toolcall/?until=2001-01-01",
    "inventory": f"{ADMIN}toolinventory/",
    "tool": f"{ADMIN}toolinventory/jobs.refund/change/",
    "approvals page": "/tools/approvals/",
}

_BY_VENDOR = {
    "sqlite": ("lower(hex(randomblob(16)))", "datetime(%s, '-' || n || ' seconds')"),
    "postgresql": ("gen_random_uuid()", "%s - n * interval '1 second'"),
}


def crowd(first, last, asker, approver):
    """Add the calls numbered `first` to `last`, each a second older than the one before.

    Half were gated, and `approver` answered those. One in a hundred lapsed and was never swept.
    """
    new_id, then = _BY_VENDOR[connection.vendor]
    columns = {
        "id": new_id,
        "state": "CASE WHEN mod(n, 100) = 0 THEN 'needs-approval' ELSE 'done' END",
        "waiting": "mod(n, 100) = 0",
        "expires_at": f"CASE WHEN mod(n, 100) = 0 THEN {then} END",
        "gated": "mod(n, 2) = 0",
        "key": "CASE WHEN mod(n, 2) = 0 THEN 'jobs.refund' ELSE 'jobs.plain' END",
        "answered_by_id": f"CASE WHEN mod(n, 2) = 0 AND mod(n, 100) > 0 THEN {approver.pk} END",
        "user_id": f"CASE WHEN mod(n, 4) = 1 THEN {approver.pk} ELSE {asker.pk} END",
        "site": "''",
        "door": "'chat'",
        "confirm": "'Refund order ' || n || '?'",
        "call_id": "'\"toolu_1\"'",
        "input": '\'{"body": {"amount": "250.00"}}\'',
        "created_at": then,
        "updated_at": then,
    }
    blank = ToolCall()
    rest = [f for f in ToolCall._meta.concrete_fields if f.column not in columns and not f.null]
    now = connection.ops.adapt_datetimefield_value(timezone.now())
    names = ", ".join(map(connection.ops.quote_name, [*columns, *(field.column for field in rest)]))
    values = ", ".join([*columns.values(), *["%s"] * len(rest)])
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {ToolCall._meta.db_table} ({names}) "
            f"WITH RECURSIVE s(n) AS (SELECT {first} UNION ALL SELECT n + 1 FROM s WHERE n < {last}) "
            f"SELECT {values} FROM s",
            [now] * 3 + [field.get_db_prep_save(getattr(blank, field.attname), connection) for field in rest],
        )
        if connection.vendor == "postgresql":
            cursor.execute(f"ANALYZE {ToolCall._meta.db_table}")  # as autovacuum soon would
