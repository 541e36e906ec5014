"""The usual case: a ModelViewSet opts in, and its writes wait for the person's yes."""

from django.utils.translation import gettext_lazy as _
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.filters import SearchFilter
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ModelViewSet

from demo_project.workspace.api.items import OwnItemViewSet
from demo_project.workspace.models import Note
from kizuna_tools import expose, tool


class NoteSerializer(serializers.ModelSerializer):
    class Meta:
        model = Note
        fields = ["id", "text", "pinned", "created_at"]
        read_only_fields = ["pinned"]


@expose(
    list=tool(description="The person's notes, pinned ones first. `search` narrows them by their text."),
    retrieve=tool(description="One of the person's notes."),
    create=tool(
        title=_("Save a note"),
        description="Save a note for the person. Use it when they ask you to remember something.",
        confirm=_("Save “${input.body.text}” to your notes?"),
        allow_always=True,
    ),
    partial_update=tool(description="Change the text of one of the person's notes."),
    destroy=tool(description="Delete one of the person's notes for good."),
)
class NoteViewSet(OwnItemViewSet, ModelViewSet):
    queryset = Note.objects.all()
    serializer_class = NoteSerializer
    filter_backends = [SearchFilter]
    search_fields = ["text"]

    @tool(title=_("Pin a note"))
    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def pin(self, request: Request, pk: str) -> Response:
        """Keep a note at the top of the list."""
        note = self.get_object()
        note.pinned = True
        note.save(update_fields=["pinned"])
        return Response(self.get_serializer(note).data)
