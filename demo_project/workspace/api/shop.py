"""Ordinary viewsets with no bulk endpoint or report. `query_data` and `call_many` do whole jobs on them."""

from django.db.models import QuerySet
from django.utils.translation import gettext_lazy as _
from rest_framework import serializers
from rest_framework.mixins import CreateModelMixin, ListModelMixin, RetrieveModelMixin, UpdateModelMixin
from rest_framework.pagination import PageNumberPagination
from rest_framework.viewsets import GenericViewSet

from demo_project.workspace.models import Order, Product
from demo_project.workspace.permissions import membership_of
from kizuna_tools import expose, tool


class Pagination(PageNumberPagination):
    page_size = 25
    page_size_query_param = "page_size"
    max_page_size = 250


class ProductSerializer(serializers.ModelSerializer):
    class Meta:
        model = Product
        fields = ["id", "sku", "name", "category", "price"]

    def validate_sku(self, sku: str) -> str:
        products = membership_of(self.context["request"]).workspace.products
        if (owner := products.filter(sku__iexact=sku).first()) and owner != self.instance:
            raise serializers.ValidationError(_("Another product already has this SKU."))
        return sku


class OrderSerializer(serializers.ModelSerializer):
    product = ProductSerializer()

    class Meta:
        model = Order
        fields = ["id", "number", "placed_on", "product", "quantity", "total"]


@expose(
    list=tool(description="The products that the workspace sells."),
    retrieve=tool(description="One product."),
    create=tool(title=_("Add a product"), description="Add a product to the workspace's shop."),
    partial_update=tool(title=_("Change a product"), description="Change a product, such as its price."),
)
class ProductViewSet(CreateModelMixin, ListModelMixin, RetrieveModelMixin, UpdateModelMixin, GenericViewSet):
    queryset = Product.objects.all()
    serializer_class = ProductSerializer
    pagination_class = Pagination

    def get_queryset(self) -> QuerySet:
        return super().get_queryset().filter(workspace=membership_of(self.request).workspace)

    def perform_create(self, serializer: serializers.BaseSerializer) -> None:
        serializer.save(workspace=membership_of(self.request).workspace)


@expose(list=tool(description="The workspace's orders, newest first. There are thousands. Sample data."))
class OrderViewSet(ListModelMixin, GenericViewSet):
    queryset = Order.objects.select_related("product")
    serializer_class = OrderSerializer
    pagination_class = Pagination

    def get_queryset(self) -> QuerySet:
        return super().get_queryset().filter(product__workspace=membership_of(self.request).workspace)
