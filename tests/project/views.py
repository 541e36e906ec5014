"""A small API whose views leave an `Effect` each time that they run."""

import time
from decimal import Decimal

from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import PermissionDenied
from rest_framework.permissions import AllowAny, BasePermission, IsAuthenticated
from rest_framework.response import Response
from rest_framework.viewsets import ModelViewSet, ViewSet

from kizuna_tools import ActionRequired, Button, ToolResponse, Toolset, expose, tool, tool_context
from tests.project.models import Effect, Note


class NoteSerializer(serializers.ModelSerializer):
    class Meta:
        model = Note
        fields = ["id", "text", "pinned"]


class NotBanned(BasePermission):
    def has_permission(self, request, view):
        return request.user.last_name != "Banned"


@expose(
    "list",
    "retrieve",
    "partial_update",
    create=tool(confirm="Save “${input.body.text}”?"),
    destroy=tool(expires_in=60),
)
class NoteViewSet(ModelViewSet):
    serializer_class = NoteSerializer
    permission_classes = [IsAuthenticated, NotBanned]
    queryset = Note.objects.none()

    def get_queryset(self):
        return Note.objects.filter(owner=self.request.user).order_by("pk")

    def perform_create(self, serializer):
        serializer.save(owner=self.request.user)

    @tool(needs_approval=False)
    @extend_schema(request=None, responses=NoteSerializer)
    @action(detail=True, methods=["post"])
    def pin(self, request, pk):
        note = self.get_object()
        note.pinned = True
        note.save()
        return Response(NoteSerializer(note).data)


class JobSerializer(serializers.Serializer):
    name = serializers.CharField(default="job")
    seconds = serializers.FloatField(default=0)
    amount = serializers.DecimalField(8, 2, default=Decimal(0))
    password = serializers.CharField(required=False)
    pin = serializers.IntegerField(required=False)


def post(**options):
    def decorate(method):
        method = action(detail=False, methods=["post"])(method)
        options.setdefault("approve_writes", False)
        return tool(**options)(extend_schema(request=JobSerializer, responses=dict)(method))

    return decorate


def read(**options):
    return lambda method: tool(**options)(extend_schema(responses=dict)(action(detail=False)(method)))


def is_large(request, input):
    return Decimal(str(input["body"]["amount"])) > 100


def same_team(request, record):
    return request.user.is_staff and request.user.first_name == record.user.first_name


class JobViewSet(ViewSet):
    permission_classes = [IsAuthenticated, NotBanned]

    @classmethod
    def as_view(cls, *args, **kwargs):
        # So that an effect is there to be counted even if the process is killed before the view returns.
        return transaction.non_atomic_requests(super().as_view(*args, **kwargs))

    def work(self, request):
        serializer = JobSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        job, context = serializer.validated_data, tool_context(request)
        Effect.objects.create(name=job["name"])
        if job["seconds"] and context:
            context.progress("Halfway", 0.5)
        time.sleep(job["seconds"])
        approver = context and context.approved_by and context.approved_by.username
        return Response({"ran": job["name"], "as": request.user.username, "approvedBy": approver})

    @post()
    def plain(self, request):
        return self.work(request)

    @post(needs_approval=True)
    def gated(self, request):
        return self.work(request)

    @post(needs_approval=is_large, approvers="project.change_effect")
    def refund(self, request):
        if Decimal(str(request.data.get("amount", 0))) > 100 and not getattr(
            tool_context(request), "approved_by", 0
        ):
            raise PermissionDenied("Refunds over 100 need a manager.")
        return self.work(request)

    @post(approvers=same_team)
    def team(self, request):
        return self.work(request)

    @post(background=True)
    def export(self, request):
        return self.work(request)

    @post(background=True, needs_approval=True)
    def gated_export(self, request):
        return self.work(request)

    @post(needs_approval=True, redact=["pin"], confirm="Set ${input.body.password}?")
    def secret(self, request):
        Effect.objects.create(name=f"{request.data['password']} {request.data.get('pin')}")
        return Response(
            {"said": f"Got {request.data['password']}", "api_token": "minted-token", "token_count": 3}
        )

    @post()
    def crash(self, request):
        raise RuntimeError("the database password is hunter2")

    @post()
    def self_approve(self, request):
        return Response(list(map(repr, Toolset("*").bind(request).resume(_yes(request.data["name"])))))

    @read()
    def recurse(self, request):
        return Response(Toolset("*").bind(request).call({"name": "jobs.recurse"}).body)

    @read()
    def nap(self, request):
        time.sleep(0.3)
        return Response({})

    @read()
    def context(self, request):
        context = tool_context(request)
        names = ("source", "thread_id", "call_id", "device")
        return Response(
            {
                "context": context and {name: getattr(context, name) for name in names},
                "url": request.build_absolute_uri(),
                "language": request.LANGUAGE_CODE,
                "address": request.META["REMOTE_ADDR"],
                "headers": dict(request.headers),
            }
        )

    @read()
    def rich(self, request):
        return ToolResponse(content="Saved.", markdown="**Saved**", embed_url="https://example.com/saved")

    @read(present=lambda body: ToolResponse(f"{body['count']} things", "*many*", "/relative"))
    def presented(self, request):
        return Response({"count": 3, "content": "just data"})

    @read(present=lambda body: body["missing"])
    def badly_presented(self, request):
        return Response({"count": 3})

    @read()
    def card(self, request):
        buttons = [Button(id="red", label="Red", variant="primary", input={"colour": "red"})]
        return ActionRequired("Pick one", "Any.", buttons, assignee=tool_context(request).device)


def _yes(record_id):
    return {"call": {"recordId": record_id}, "approved": True}


class OpenViewSet(ViewSet):
    permission_classes = [AllowAny]
    authentication_classes = []

    @post(needs_approval=True)
    def gated(self, request):
        Effect.objects.create(name="open")
        return Response({})
