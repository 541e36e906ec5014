"""Columns for text that people and models write, which PostgreSQL's own types would sometimes refuse."""

import json
from typing import Any

from django.db import models
from rest_framework.utils.encoders import JSONEncoder

dump_json = JSONEncoder().encode
"""A value as `JSONTextField` stores it."""


class JSONTextField(models.TextField):
    """JSON stored as text. Unlike `jsonb` it keeps the order of keys, NUL and lone surrogates."""

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else json.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else dump_json(value)

    def value_to_string(self, obj: models.Model) -> Any:
        return self.get_prep_value(self.value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        return json.loads(value) if isinstance(value, str) else value


class LenientTextField(models.TextField):
    """Text in which a character that cannot be stored is replaced, rather than losing the row."""

    def get_prep_value(self, value: Any) -> Any:
        return (
            value if value is None else str(value).replace("\0", "\ufffd").encode(errors="replace").decode()
        )
