from typing import Any

from django.utils.module_loading import import_string
from rest_framework.request import Request
from rest_framework.response import Response

from kizuna_tools.api.base import BaseAPIView
from kizuna_tools.api.openapi import endpoints
from kizuna_tools.api.pagination import Page
from kizuna_tools.api.shapes import definition_json, history_json, record_json, result_json
from kizuna_tools.calls import access, answers, states
from kizuna_tools.calls.serializers import AnswerSerializer, answer_from
from kizuna_tools.calls.starting import Requester
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.values.calls import Result, State
from kizuna_tools.values.context import EntryPoint
from kizuna_tools.values.problems import Refusal


def api_toolset() -> Toolset:
    chosen = conf.API_TOOLSET
    if isinstance(chosen, str):
        chosen = import_string(chosen)
    return chosen if isinstance(chosen, Toolset) else Toolset(*chosen)


def _bound(request: Request) -> BoundToolset:
    return api_toolset().bind(request, door=EntryPoint.API)


def _status(result: Result) -> int:
    return 200 if result.state.is_settled else 202


class ToolListView(BaseAPIView):
    """The tools on offer, with their schemas."""

    openapi_endpoint = endpoints.TOOL_LIST

    def get(self, request: Request, **kwargs: Any) -> Response:
        return Response(
            {"tools": [definition_json(definition) for definition in _bound(request).definitions]}
        )


class RunView(BaseAPIView):
    """Call a tool, with its input as the body."""

    openapi_endpoint = endpoints.RUN
    needs_write_scope = False

    def post(self, request: Request, name: str, **kwargs: Any) -> Response:
        tools = _bound(request)
        tool = tools.find(name)
        result = tools.call({"name": name, "input": request.data if request.stream else {}})
        return Response(result_json(result, tool.key), _status(result))


class CallListView(BaseAPIView):
    """The person's calls and those that they may answer, newest first. `?state=` narrows them."""

    openapi_endpoint = endpoints.CALL_LIST

    def get(self, request: Request, **kwargs: Any) -> Response:
        rows = ToolCall.objects.all()
        if wanted := request.query_params.getlist("state"):
            if not set(wanted) <= set(State):
                raise Refusal(400, f"“state” is one of: {', '.join(State)}.")
            rows = rows.filter(state__in=wanted)
        page = Page.of(request, rows)
        current = [
            row for row in map(states.apply_deadline, page.records) if not wanted or row.state in wanted
        ]
        results = [record_json(access.result_for(request, row), row) for row in current]
        return Response({"next": page.next, "previous": page.previous, "results": results})


class CallView(BaseAPIView):
    """Where one call stands, with its history."""

    openapi_endpoint = endpoints.CALL

    def get(self, request: Request, record_id: str, **kwargs: Any) -> Response:
        record = access.find(request, record_id)
        return Response(_in_full(answers.review(record, Requester(request, EntryPoint.API)), record))


class AnswerView(BaseAPIView):
    """Answer a waiting call. After a yes, the response holds its outcome."""

    openapi_endpoint = endpoints.ANSWER

    def post(self, request: Request, record_id: str, **kwargs: Any) -> Response:
        record = access.find(request, record_id)
        serializer = AnswerSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        said = answer_from(serializer.validated_data)
        if said.is_silent:
            raise Refusal(400, "An answer needs “approved”, “button”, “output” or “cancel”.")
        try:
            result = answers.answer(record, said, Requester(request, EntryPoint.API))
        except answers.Conflict as conflict:
            return Response({**_in_full(conflict.result, record), "detail": conflict.detail}, 409)
        return Response(_in_full(result, record), _status(result))


def _in_full(result: Result, record: ToolCall) -> dict[str, Any]:
    return {**record_json(result, record), "history": history_json(record)}
