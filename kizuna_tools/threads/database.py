"""What a thread's database connections hold: a transaction, and perhaps a tenant's schema."""

import asyncio
from collections.abc import Hashable, Mapping
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, router
from django.db.models import Model

from kizuna_tools.threads.serving import has_schemas, in_transaction

Schemas = Mapping[str, tuple[Any, bool]]
"""For each database that has a schema for each tenant, the arguments of its `set_tenant`."""


def is_pinned() -> bool:
    """Whether work must stay on this thread, since no other could share its rows, as in a `TestCase`."""
    if asyncio._get_running_loop() is not None:
        return in_transaction()
    default: Any = connections[DEFAULT_DB_ALIAS]
    return in_transaction() or (default.vendor == "sqlite" and bool(default.is_in_memory_db()))


def release_connections() -> None:
    """Give back this thread's database connections before a wait. The next query opens a new one."""
    if not in_transaction():
        for connection in connections.all(initialized_only=True):
            if connection.connection is not None:
                connection.close()


def pool_size() -> int | None:
    """How many connections Django's pool of the default database gives out, if it has one."""
    options = connections.settings[DEFAULT_DB_ALIAS]["OPTIONS"].get("pool")
    if not options:
        return None
    options = {} if options is True else options
    # The defaults are psycopg's.
    return int(options.get("max_size") or options.get("max") or options.get("min_size", 4))


def current_schemas() -> Schemas:
    """Back ends with a schema for each tenant keep it on the connection, which no other thread sees."""
    if not has_schemas():
        return {}
    opened: Any = connections.all(initialized_only=True)
    return {
        connection.alias: (connection.tenant, connection.include_public_schema)
        for connection in opened
        if hasattr(connection, "set_tenant")
    }


def database_key(model: type[Model]) -> Hashable:
    """Equal for any two threads whose writes of this model go to the same table."""
    connection = connections[router.db_for_write(model)]
    return connection.alias, getattr(connection, "schema_name", None)


def enter_schemas(schemas: Schemas) -> None:
    """Put this thread in these schemas, and take it out of any that earlier work left it in."""
    current = current_schemas()
    for alias in {*current, *schemas}:
        connection: Any = connections[alias]
        if alias not in schemas:
            connection.set_schema_to_public()
        elif alias not in current or current[alias][0] is not schemas[alias][0]:
            connection.set_tenant(*schemas[alias])
