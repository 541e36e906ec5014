"""Errors as RFC 9457 Problem Details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any


class Refusal(Exception):
    """The library's own no: nothing ran, and `problem` says why, as RFC 9457 Problem Details."""

    def __init__(self, status: int, detail: str, **extensions: Any) -> None:
        super().__init__(detail)
        self.status = status
        self.detail = str(detail)
        self.problem = problem(status, detail, **extensions)


def problem(status: int, detail: str, **extensions: Any) -> dict[str, Any]:
    title = HTTPStatus(status).phrase
    return {"type": "about:blank", "title": title, "status": status, "detail": str(detail), **extensions}


def message_in(body: Any) -> str:
    """An error body as one line for a person, whether it is a problem or DRF's field errors."""
    if isinstance(body, Mapping):
        if isinstance(body.get("detail"), str):
            return str(body["detail"])
        found = ((field, message_in(errors)) for field, errors in body.items())
        return " ".join(
            text if field == "non_field_errors" else f"{field}: {text}" for field, text in found if text
        )
    if isinstance(body, list):
        return " ".join(filter(None, map(message_in, body)))
    return "" if body is None else str(body)
