"""The schema class of every `ToolStreamView`."""

from functools import partial
from typing import Any

from drf_spectacular.utils import OpenApiParameter, OpenApiResponse

from kizuna_tools.api.openapi.components import INTEGER, OBJECT, Schema, choice, noted, record, register
from kizuna_tools.api.openapi.endpoints import Register
from kizuna_tools.api.openapi.schema import BaseAPISchema
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.streams.openapi import events
from kizuna_tools.streams.openapi.tools import component_name, tool_unions
from kizuna_tools.values.context import EntryPoint

EVENT_STREAM = "text/event-stream"


class StreamSchema(BaseAPISchema):
    """The response is described as one event: a union on `event`, and for tool events on `data.name`."""

    def get_override_parameters(self) -> list[Any]:
        device = OpenApiParameter(
            "Kizuna-Device", str, "header", description="Names this device, for a card with an assignee."
        )
        has_query = self.method == "GET" and self.view.serializer_class
        return [device, self.view.serializer_class] if has_query else [device]

    def get_response_serializers(self) -> Any:
        return {(200, EVENT_STREAM): OpenApiResponse(self._union(), "Server-sent events.")}

    def get_tools(self) -> tuple[Tool, ...]:
        """There is no caller here, so a `get_toolset` that needs one leaves the view's `toolset`."""
        try:
            toolset = self.view.get_toolset()
        except Exception:
            toolset = self.view.toolset
        return self.listed(toolset)

    def listed(self, toolset: Any) -> tuple[Tool, ...]:
        """A document that is not public has only the operations and the tools that its reader may use.

        drf-spectacular checks a view's permissions for such a document, and for no other.
        """
        is_for_reader = self.view.has_checked_permissions
        return tuple(
            toolset.bind(self.view.request, door=EntryPoint.STREAM).offered
            if is_for_reader
            else toolset.tools
        )

    def get_stream_name(self) -> str:
        """What the union is named after. Streams with the same name and events share one."""
        return self.get_client_name()

    def get_events(self, add: Register) -> dict[str, Schema]:
        """The data of every event that is not a tool's."""
        last = events.last_events(add)
        own = {name: self._data(serializer, last.get(name)) for name, serializer in self.view.events.items()}
        return own | {name: schema for name, schema in last.items() if name not in own}

    def _union(self) -> Schema:
        add = partial(register, self.registry)
        stem = component_name(self.get_stream_name())
        data = {**self.get_events(add), **tool_unions(add, stem, self.get_tools())}
        seq = noted(INTEGER, "The server-sent event’s `id`.")
        arms = [record({"event": choice(name), "data": each}, {"seq": seq}) for name, each in data.items()]
        return add(f"{stem}StreamEvent", {"oneOf": arms})

    def _data(self, serializer: Any, usual: Schema | None) -> Schema:
        component = serializer and self.resolve_serializer(serializer, "response")
        if not component:
            return usual or OBJECT
        if usual is None:
            return dict(component.ref)
        # The library sends `done` and `error` too, without the fields that the view adds to them.
        return {"allOf": [usual, record({}, component.schema.get("properties"))]}
