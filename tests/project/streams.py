"""Streams that do what their request's `steps` say, in place of a model."""

import asyncio
import time

from rest_framework import serializers

from kizuna_tools import Event, Toolset
from kizuna_tools.streams import ToolAnswerSerializer, ToolStreamView


class ScriptSerializer(serializers.Serializer):
    steps = serializers.ListField(child=serializers.JSONField(), default=list)
    answer = ToolAnswerSerializer(required=False)


class DeltaSerializer(serializers.Serializer):
    text = serializers.CharField()


def own_event(step):
    if step == "raise":
        raise RuntimeError("the database password is hunter2")
    return Event("delta", {"text": step}) if isinstance(step, str) else Event(*step)


def heard(result):
    return Event("delta", {"text": result.content})


class SyncView(ToolStreamView):
    toolset = Toolset("notes", "jobs")
    serializer_class = ScriptSerializer
    events = {"delta": DeltaSerializer}

    def get_thread_id(self, data):
        return "thread-1"

    def stream(self, data, tools):
        if answer := data.get("answer"):
            yield heard((yield from tools.resume(answer)))
        for step in data["steps"]:
            if isinstance(step, dict):
                yield heard((yield from tools.run(step)))
            elif isinstance(step, float):
                time.sleep(step)
            else:
                yield own_event(step)


class AsyncView(SyncView):
    async def stream(self, data, tools):
        if answer := data.get("answer"):
            async for event in (run := tools.resume(answer)):
                yield event
            yield heard(run.result)
        for step in data["steps"]:
            if isinstance(step, dict):
                async for event in (run := tools.run(step)):
                    yield event
                yield heard(run.result)
            elif isinstance(step, float):
                await asyncio.sleep(step)
            else:
                yield own_event(step)
