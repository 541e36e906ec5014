"""An upload. A file that the person attached in the chat reaches this `FileField` by reference."""

from django.http import FileResponse
from django.utils.translation import gettext_lazy as _
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.mixins import CreateModelMixin, ListModelMixin
from rest_framework.parsers import MultiPartParser
from rest_framework.request import Request

from demo_project.workspace.api.items import OwnItemViewSet
from demo_project.workspace.models import Receipt
from kizuna_tools import expose, tool


class ReceiptSerializer(serializers.ModelSerializer):
    size = serializers.IntegerField(source="file.size", read_only=True)
    url = serializers.HyperlinkedIdentityField("receipts-download")

    class Meta:
        model = Receipt
        fields = ["id", "file", "note", "name", "size", "url"]
        extra_kwargs = {"file": {"write_only": True}}


# The page links to each receipt, so the model has no use for the address.
@expose(
    list=tool(description="The receipts that the person has filed, newest first.", hide=["url"]),
    create=tool(
        title=_("File a receipt"),
        description="File a receipt that the person has attached.",
        confirm=_("File this receipt?"),
        hide=["url"],
    ),
)
class ReceiptViewSet(OwnItemViewSet, CreateModelMixin, ListModelMixin):
    queryset = Receipt.objects.all()
    serializer_class = ReceiptSerializer
    parser_classes = [MultiPartParser]

    @extend_schema(responses={(200, "application/octet-stream"): OpenApiTypes.BINARY})
    @action(detail=True)
    def download(self, request: Request, pk: str) -> FileResponse:
        """The receipt's file, as it was uploaded."""
        receipt = self.get_object()
        return FileResponse(receipt.file.open(), as_attachment=True, filename=str(receipt))
