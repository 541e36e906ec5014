"""An ordinary API that knows nothing of tools. Tests subclass its views and expose the subclasses."""

from django_filters import rest_framework as django_filters
from rest_framework import filters, pagination, serializers, viewsets

from tests.shop.models import Product, Review


class ProductSerializer(serializers.ModelSerializer):
    class Meta:
        model = Product
        fields = ["id", "slug", "title", "price", "stock", "is_active", "colour"]


class ReviewSerializer(serializers.ModelSerializer):
    class Meta:
        model = Review
        fields = ["id", "product", "stars"]


class NumberInFilter(django_filters.BaseInFilter, django_filters.NumberFilter):
    pass


class ProductFilter(django_filters.FilterSet):
    ids = NumberInFilter(field_name="id")
    colour = django_filters.MultipleChoiceFilter(choices=Product.Colour.choices)

    class Meta:
        model = Product
        fields = ["is_active", "stock", "title"]


class Pages(pagination.PageNumberPagination):
    page_size = 2


class ProductViewSet(viewsets.ModelViewSet):
    queryset = Product.objects.all()
    serializer_class = ProductSerializer
    pagination_class = Pages
    filter_backends = [django_filters.DjangoFilterBackend, filters.SearchFilter, filters.OrderingFilter]
    filterset_class = ProductFilter
    search_fields = ["title"]
