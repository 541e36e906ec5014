"""Run one query in DuckDB. This file runs as a script, which imports nothing of Django.

DuckDB's own limits do not cover every function, and it cannot interrupt all of them. A process can be
capped and killed, and it holds none of the project's settings or connections.
"""

import json
import math
import os
import pickle
import sys
from contextlib import suppress
from decimal import Decimal
from typing import Any

MAX_MEMORY_BYTES = 2**30
OUT_OF_MEMORY = "The query needs more memory than it may use. Join or group fewer rows."

_CPU_SECONDS = 60
"""The server ends the process much sooner, unless it has died itself."""
_EXACT_IN_JSON = 2**53
_SETTINGS: dict[str, Any] = {
    "threads": 1,
    "memory_limit": "640MB",
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_KINDS = {
    "number": ("int", "decimal", "double", "float", "bignum"),
    "boolean": ("boolean",),
    "date": ("date", "time", "timestamp", "time zone", "_s", "_ms", "_ns"),
    "json": ("list", "struct", "map", "array"),
}


def main() -> None:
    """Start DuckDB, then read a job from standard input and write its result as JSON."""
    _limit_resources()
    sys.path[:] = sys.argv[1:]
    import duckdb

    connection = duckdb.connect(config=_SETTINGS)
    connection.execute("SET temp_directory = ''; SET enable_external_access = false")
    tables, sql, time_zone, limits = pickle.load(sys.stdin.buffer)
    try:
        connection.execute("SET TimeZone = ?", [time_zone])
        connection.execute("SET lock_configuration = true")
        while tables:
            _create(connection, *tables.pop())
        reply = _select(connection, sql, *limits)
    except (MemoryError, duckdb.OutOfMemoryException):
        reply = {"error": OUT_OF_MEMORY}
    except (duckdb.Error, ValueError, OverflowError) as error:
        reply = {"error": str(error)}
    print(json.dumps(reply), flush=True)
    os._exit(0)  # The server waits, and nothing here has to be closed.


def _limit_resources() -> None:
    if sys.platform != "win32":
        import resource

        limits = {"DATA": MAX_MEMORY_BYTES, "CPU": _CPU_SECONDS, "CORE": 0}
        for name, limit in limits.items():
            with suppress(ValueError):  # The process already has a lower limit.
                resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (limit, limit))


def _create(connection: Any, name: str, columns: list[tuple[str, str, bytes]]) -> None:
    """Make a table from each column's name, type and values, which are a JSON array."""
    selected = ", ".join(
        f"""unnest(from_json_strict(?, '["{kind if kind.endswith("[]") else "VARCHAR"}"]'))::{kind} """
        f"AS {quoted(column)}"
        for column, kind, _values in columns
    )
    values = [values.decode() for _column, _kind, values in columns]
    connection.execute(f"CREATE TABLE {quoted(name)} AS SELECT {selected}", values)


def _select(connection: Any, sql: str, max_rows: int, room: int) -> dict[str, Any]:
    """Return as many of a query's rows as fit, and count them all."""
    # A PIVOT is several statements in one.
    if [each.type.name for each in connection.extract_statements(sql)] not in (["SELECT"], ["MULTI"]):
        raise ValueError("“sql” must be one SELECT. A query changes nothing.")
    cursor = connection.execute(sql)
    names, kinds, *_rest = zip(*cursor.description, strict=True)
    are_json = [str(kind).startswith("JSON") for kind in kinds]
    rows: list[list[Any]] = []
    count = 0
    while fetched := cursor.fetchmany(2048):
        count += len(fetched)
        for row in fetched:
            if room < 0 or len(rows) == max_rows:
                break
            values = [plain(value, is_json) for value, is_json in zip(row, are_json, strict=True)]
            if (room := room - len(json.dumps(values)) - 1) >= 0:
                rows.append(values)
    types = [
        "json" if is_json else next((each for each in _KINDS if kind.id.endswith(_KINDS[each])), "text")
        for kind, is_json in zip(kinds, are_json, strict=True)
    ]
    scales = [dict(kind.children)["scale"] if kind.id == "decimal" else 0 for kind in kinds]
    return {"columns": names, "types": types, "scales": scales, "rows": rows, "count": count}


def plain(value: Any, is_json: bool = False) -> Any:
    """Return a value as JSON carries it. A number that a reader would round becomes text."""
    if isinstance(value, str):
        return plain(json.loads(value, parse_constant=str)) if is_json else value
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, int | Decimal):
        if value == (whole := int(value)):
            return whole if abs(whole) <= _EXACT_IN_JSON else str(whole)
        return float(value) if Decimal(repr(float(value))) == value else f"{value:f}"
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, list | tuple):
        return [plain(item, is_json) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    return value.isoformat() if hasattr(value, "isoformat") else str(value)


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


if __name__ == "__main__":
    main()
