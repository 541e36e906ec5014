"""Databases for other processes. Migrating is slow, so one that is like an earlier one is a copy of it."""

import sqlite3
from contextlib import closing
from uuid import uuid4

import psycopg

_templates = {}


class Database:
    def create(self, fill, *, like=None):
        """`fill` makes the tables, unless it has done so for another database with the same `like`."""
        template = _templates.get((self.server, like))
        self._begin(template)
        if template is None:
            fill()
            if like:
                _templates[self.server, like] = self._copy()


class SQLite(Database):
    server = None

    def __init__(self, path):
        self.name = str(path)

    def _begin(self, template):
        if template:
            with closing(sqlite3.connect(self.name)) as connection:
                template.backup(connection)

    def _copy(self):
        with closing(sqlite3.connect(self.name)) as connection:
            connection.backup(copy := sqlite3.connect(":memory:"))
        return copy


class Postgres(Database):
    def __init__(self, server):
        self.server, self.name = server, f"stack_{uuid4().hex}"

    def _begin(self, template):
        self._execute(f"CREATE DATABASE {self.name} TEMPLATE {template or 'template1'}")

    def _copy(self):
        self._execute(f"CREATE DATABASE {self.name}_copy TEMPLATE {self.name}")
        return f"{self.name}_copy"

    def _execute(self, statement):
        address = {"host": "127.0.0.1", "port": self.server.port, "user": "kizuna", "dbname": "postgres"}
        with psycopg.connect(**address, autocommit=True) as connection:
            connection.execute(statement)
