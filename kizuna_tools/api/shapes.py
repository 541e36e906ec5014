"""The JSON of the Tools API."""

from typing import Any

from kizuna_tools.catalog.tools import Definition
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result


def definition_json(definition: Definition) -> dict[str, Any]:
    return {
        "name": definition.name,
        "key": definition.key,
        "title": definition.title,
        "description": definition.description,
        "inputSchema": definition.input_schema,
        "outputSchema": definition.output_schema,
    }


def result_json(result: Result, key: str) -> dict[str, Any]:
    rich = {"markdown": result.markdown, "embedUrl": result.embed_url}
    return {
        "id": result.call.id,
        "name": key,
        "state": result.state.value,
        "status": result.status,
        "body": result.body,
        "recordId": result.record_id,
        **{name: value for name, value in rich.items() if value is not None},
        **({} if result.state.is_settled else _request_json(result)),
    }


def record_json(result: Result, record: ToolCall) -> dict[str, Any]:
    return {
        **result_json(result, record.key),
        **_request_json(result),
        "message": result.shown.message,
        "requestedBy": record.requested_by,
        "withdrawn": result.shown.withdrawn,
        "always": result.shown.always,
        "createdAt": record.created_at,
        "expiresAt": record.expires_at,
    }


def history_json(record: ToolCall) -> list[dict[str, Any]]:
    return [
        {
            "event": entry.event,
            "by": entry.by,
            "at": entry.at,
            "through": entry.through or None,
            "note": entry.note,
            "reason": entry.reason_code or None,
            "message": entry.reason_text,
            "status": entry.status,
        }
        for entry in record.history.select_related("user")
    ]


def _request_json(result: Result) -> dict[str, Any]:
    """What a person needs in order to answer."""
    shown = result.shown
    return {
        "title": shown.title,
        "input": shown.input,
        "confirm": shown.confirm,
        "preview": shown.preview and shown.preview.to_json(),
        "needsApprover": shown.needs_approver,
        "version": shown.version,
        "allowAlways": shown.offers_always,
        "cancellable": shown.cancellable,
        "card": result.card and result.card.to_json(),
        "progress": shown.progress and vars(shown.progress),
    }
