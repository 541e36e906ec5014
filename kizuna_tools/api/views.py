"""The Tools API: list tools, call one, list calls a page at a time, read one, and answer it."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Self

from django.core import signing
from django.db.models import Q, QuerySet
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import OpenApiExample, OpenApiResponse
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.utils.urls import replace_query_param

from kizuna_tools.api.base import BaseAPIView, LazySchema
from kizuna_tools.api.openapi import RUN_TOOL, TEXT, Endpoint, Register, array, noted, problem
from kizuna_tools.api.serializers import (
    STATE,
    AnswersSerializer,
    CallPageSerializer,
    CallResultsSerializer,
    CallStatusSerializer,
    ToolListSerializer,
    definition_json,
    detail_json,
    record_json,
    result_json,
)
from kizuna_tools.calls import approvals, batches, lists, permissions, queues, store
from kizuna_tools.calls.running import Requester
from kizuna_tools.calls.serializers import AnswerSerializer, answer_from
from kizuna_tools.calls.toolset import BoundToolset, Toolset
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall, in_states
from kizuna_tools.types import OPEN_STATES, EntryPoint, Refusal, Result, State

PAGE_SIZE = 50

_SALT = "kizuna_tools.cursor"

_OUTCOMES = {
    200: OpenApiResponse(CallStatusSerializer, "The call is settled."),
    202: OpenApiResponse(CallStatusSerializer, "The call waits or runs."),
}


def _no_such_call(register: Register) -> dict[Any, Any]:
    return problem(register, 404, "There is no such call.")


def _example(name: str, value: Any, description: str) -> OpenApiExample:
    return OpenApiExample(name, value, description=description, request_only=True)


class ToolListView(BaseAPIView):
    """The tools on offer, with their schemas."""

    openapi_endpoint = Endpoint("list_tools", lambda register: {200: ToolListSerializer})

    def get(self, request: Request, **kwargs: Any) -> Response:
        return Response(
            {"tools": [definition_json(definition) for definition in _bound(request).definitions]}
        )


class RunView(BaseAPIView):
    """Call a tool, with its input as the body. `GET` the list of tools for each one's `inputSchema`.

    A call that needs approval runs nothing yet. The status is then 202, and you answer its `recordId`.
    """

    openapi_endpoint = Endpoint(
        RUN_TOOL,
        lambda register: {**_OUTCOMES, **problem(register, 404, "There is no such tool.")},
        OpenApiTypes.OBJECT,
    )
    schema = LazySchema("kizuna_tools.api.schema.RunSchema")
    needs_write_scope = False

    def post(self, request: Request, name: str, **kwargs: Any) -> Response:
        tools = _bound(request)
        tool = tools.find(name)
        result = tools.call({"name": name, "input": request.data if request.stream else {}})
        return Response(result_json(result, tool.key), _status(result))


class CallListView(BaseAPIView):
    """The person's calls and those that they may answer, newest first."""

    openapi_endpoint = Endpoint(
        "list_calls",
        lambda register: {200: CallPageSerializer},
        query={
            "state": noted(array(STATE), "Only the calls in these states."),
            "cursor": noted(TEXT, "From a `next` or `previous` link."),
            "batch": noted(TEXT, "Only the calls with this `batchId`."),
        },
    )

    def get(self, request: Request, **kwargs: Any) -> Response:
        rows: QuerySet[ToolCall] = ToolCall.objects.all()
        if (batch := request.query_params.get("batch")) is not None:
            rows = batches.rows_of(batch)
        if wanted := request.query_params.getlist("state"):
            if not set(wanted) <= set(State):
                raise Refusal(400, f"“state” is one of: {', '.join(State)}.")
            rows = rows.filter(in_states(*wanted))
        if only_open := bool(wanted) and set(wanted) <= set(OPEN_STATES):
            # Overdue calls would fill the page and then drop out of it. As a subquery, which has no order
            # to serve, this takes the index of deadlines.
            rows = ToolCall.objects.filter(pk__in=rows.filter(expires_at__gt=timezone.now()).values("pk"))
        page = Page.of(request, rows, are_few=only_open or batch is not None)
        queues.carry_on(page.records)
        current = [
            row for row in map(store.apply_deadline, page.records) if not wanted or row.state in wanted
        ]
        results = [record_json(permissions.result_for(request, row), row) for row in current]
        return Response({"next": page.next, "previous": page.previous, "results": results})


class CallView(BaseAPIView):
    """Where one call stands, with its history."""

    openapi_endpoint = Endpoint(
        "get_call", lambda register: {200: CallStatusSerializer, **_no_such_call(register)}
    )

    def get(self, request: Request, record_id: str, **kwargs: Any) -> Response:
        record = permissions.find(request, record_id)
        return Response(detail_json(approvals.review(record, Requester(request, EntryPoint.API)), record))


class AnswerView(BaseAPIView):
    """Answer a waiting call. After a yes, the response holds its outcome."""

    openapi_endpoint = Endpoint(
        "answer_call",
        lambda register: {
            **_OUTCOMES,
            **problem(register, 403, "This person may not give this answer."),
            **_no_such_call(register),
            409: OpenApiResponse(
                CallStatusSerializer, "It has changed, is already answered, or has expired."
            ),
        },
        AnswerSerializer,
        examples=[
            _example(
                "Approve", {"approved": True}, "Add the call’s `version`, to approve only what was shown."
            ),
            _example("Decline", {"approved": False, "note": "Not now."}, "The model reads the note."),
            _example("Cancel", {"cancel": True}, "Closes a card, or stops a background call."),
        ],
    )

    def post(self, request: Request, record_id: str, **kwargs: Any) -> Response:
        record = permissions.find(request, record_id)
        serializer = AnswerSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        said = answer_from(serializer.validated_data)
        if said.is_silent:
            raise Refusal(400, "An answer needs “approved”, “button”, “output” or “cancel”.")
        try:
            result = approvals.answer(record, said, Requester(request, EntryPoint.API))
        except approvals.Conflict as conflict:
            return Response(detail_json(conflict.result, record, detail=conflict.detail), 409)
        return Response(detail_json(result, record), _status(result))


class AnswerManyView(BaseAPIView):
    """Answer many calls at once. Those that get a yes run in the order asked, and then the response comes."""

    openapi_endpoint = Endpoint(
        "answer_calls",
        lambda register: {
            200: OpenApiResponse(CallResultsSerializer, "Where each call stands, in the order sent."),
            **problem(register, 403, "This person may not give one of the answers, so none was taken."),
            **problem(register, 404, "One of the calls does not exist, so no answer was taken."),
        },
        AnswersSerializer,
        examples=[
            _example(
                "Approve one and decline another",
                {"answers": [{"recordId": "…", "approved": each, "version": "…"} for each in (True, False)]},
                "Copy `recordId` and `version` from each call.",
            )
        ],
    )

    def post(self, request: Request, **kwargs: Any) -> Response:
        serializer = AnswersSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        given = serializer.validated_data["answers"]
        records = batches.find_calls(request, [each["recordId"] for each in given])
        answers = list(zip(records, map(answer_from, given), strict=True))
        results = [
            record_json(each.result, each.record, **({"detail": each.conflict} if each.conflict else {}))
            for each in batches.answer(answers, Requester(request, EntryPoint.API))
        ]
        return Response({"results": results})


def api_toolset() -> Toolset:
    chosen = conf.API_TOOLSET
    return chosen if isinstance(chosen, Toolset) else Toolset(*chosen)


def _bound(request: Request) -> BoundToolset:
    return api_toolset().bind(request, entry_point=EntryPoint.API)


def _status(result: Result) -> int:
    return 200 if result.state.is_settled else 202


# Pages of calls


@dataclass(frozen=True)
class Page:
    """One page of calls, newest first. It is short if `approvers` functions used up their budget."""

    records: list[ToolCall]
    next: str | None
    previous: str | None

    @classmethod
    def of(cls, request: Request, rows: QuerySet, *, are_few: bool = False) -> Self:
        """Read the page that the request's cursor names.

        `are_few` says that `rows` are quicker to read through than the person's own calls are.
        """
        start, backwards = _read_cursor(request)
        rows = rows.order_by(*(("created_at", "pk") if backwards else ("-created_at", "-pk")))
        selection = lists.visible(request, rows.filter(_from(start, backwards)) if start else rows)
        following = _place(selection.undecided) if selection.undecided else None
        decided = ~_from(following, backwards) if following else Q()
        # An index gives each ground's rows in order. Asked for together, all of them would be sorted.
        parts = [selection.rows] if are_few else map(selection.among.filter, selection.grounds)
        found = {
            row for part in parts for row in part.filter(decided).select_related("user")[: PAGE_SIZE + 1]
        }
        records = sorted(found, key=attrgetter("created_at", "pk"), reverse=not backwards)[: PAGE_SIZE + 1]
        if len(records) > PAGE_SIZE:
            following = _place(records.pop())
        onward = _link(request, following, backwards) if following else None
        back = (
            _link(request, {**start, "inclusive": not start["inclusive"]}, not backwards) if start else None
        )
        return cls(records[::-1], back, onward) if backwards else cls(records, onward, back)


def _place(record: ToolCall) -> dict[str, Any]:
    return {"at": record.created_at.isoformat(), "id": record.pk.hex, "inclusive": True}


def _from(place: dict[str, Any], backwards: bool) -> Q:
    """Select the rows from this place on."""
    beyond = "gt" if backwards else "lt"
    tied = {f"pk__{beyond}e" if place["inclusive"] else f"pk__{beyond}": place["id"]}
    at = place["at"]
    return Q(**{f"created_at__{beyond}e": at}) & (~Q(created_at=at) | Q(**tied))


def _link(request: Request, place: dict[str, Any], backwards: bool) -> str:
    cursor = signing.Signer(salt=_SALT).sign_object([place, backwards])
    return replace_query_param(request.build_absolute_uri(), "cursor", cursor)


def _read_cursor(request: Request) -> tuple[dict[str, Any] | None, bool]:
    if not (cursor := request.query_params.get("cursor")):
        return None, False
    try:
        place, backwards = signing.Signer(salt=_SALT).unsign_object(cursor)
    except signing.BadSignature:
        raise Refusal(400, "This “cursor” is not one from a “next” or “previous” link.") from None
    return place, backwards
