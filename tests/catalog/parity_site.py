"""The API that `tests.support.parity` calls, with every entry point beside it."""

from django.db import transaction
from django.http import HttpResponse, JsonResponse
from django.urls import include, path
from django.utils.translation import gettext as _
from drf_spectacular.utils import extend_schema
from rest_framework import permissions, serializers
from rest_framework.decorators import action
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.parsers import FormParser, MultiPartParser
from rest_framework.response import Response
from rest_framework.routers import DefaultRouter
from rest_framework.throttling import UserRateThrottle

from kizuna_tools import Event, Toolset
from kizuna_tools.streams import ToolStreamView
from tests.shop import api
from tests.shop.models import Product, Review
from tests.support.declared import expose_ungated


def gate(get_response):
    """Middleware that closes one address, and hands the views a value."""

    def middleware(request):
        if request.path.endswith("/closed/"):
            return JsonResponse({"detail": "Closed for stocktaking."}, status=423)
        request.tenant = request.headers.get("X-Tenant")
        return get_response(request)

    return middleware


class OwnerWrites(permissions.IsAuthenticated):
    def has_object_permission(self, request, view, product):
        return request.method in permissions.SAFE_METHODS or product.owner == request.user


class Once(UserRateThrottle):
    rate = "1/day"

    def wait(self):
        return None


class OutOfStock(APIException):
    status_code, default_detail = 409, "Out of stock."


class LabelSerializer(serializers.Serializer):
    title = serializers.CharField()
    file = serializers.FileField(required=False)


@expose_ungated(group="gated", needs_approval=True)
@expose_ungated(group="products")
class ProductViewSet(api.ProductViewSet):
    permission_classes = [OwnerWrites]
    lookup_field = "slug"

    def get_queryset(self):
        return super().get_queryset().exclude(slug="draft")

    def perform_create(self, serializer):
        product = serializer.save(owner=self.request.user)
        transaction.on_commit(lambda: Review.objects.create(product=product, stars=5))

    @action(detail=False, permission_classes=[permissions.IsAdminUser])
    def margins(self, request):
        return Response({"margin": 0.4})

    @action(detail=False, throttle_classes=[Once])
    def scarce(self, request):
        return Response({"left": 1})

    @action(detail=False)
    def closed(self, request):
        return Response({"open": True})

    @action(detail=False)
    def context(self, request):
        return Response(
            {
                "user": request.user.username,
                "token_of": request.auth.user.username,
                "by": type(request.successful_authenticator).__name__,
                "tenant": request.tenant,
                "url": request.build_absolute_uri(),
                "action": self.action,
                "word": _("Yes"),
            }
        )

    @action(detail=False)
    def sheet(self, request):
        return HttpResponse("slug\r\ncafé\r\n", content_type="text/csv; charset=utf-8")

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def oversell(self, request, slug):
        Product.objects.update(stock=0)
        raise ValidationError({"stock": ["Not enough."]})

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def reserve(self, request, slug):
        Product.objects.update(stock=1)
        raise OutOfStock

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def attempt(self, request, slug):
        Review.objects.create(product=self.get_object(), stars=1)
        return Response({"detail": "Noted, and refused."}, status=400)

    @extend_schema(request=LabelSerializer)
    @action(detail=True, methods=["post"], parser_classes=[FormParser, MultiPartParser])
    def label(self, request, slug):
        serializer = LabelSerializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        file = serializer.validated_data.get("file")
        title = serializer.validated_data["title"] + (f" {file.name} {file.read().decode()}" if file else "")
        Product.objects.filter(slug=slug).update(title=title)
        return Response({"title": title})

    @extend_schema(request=api.ReviewSerializer(many=True))
    @action(detail=False, methods=["post"])
    def reviews(self, request):
        serializer = api.ReviewSerializer(data=request.data, many=True)
        serializer.is_valid(raise_exception=True)
        serializer.save()
        return Response(serializer.data, status=201)


class OutcomeView(ToolStreamView):
    """Makes one call, and tells its outcome, since `tool_result` has no status and `tool_error` no body."""

    toolset = Toolset("*")
    events = {"outcome": None}

    def stream(self, data, tools):
        result = yield from tools.run(data)
        yield Event("outcome", {"status": result.status, "body": result.body})


router = DefaultRouter()
router.register("products", ProductViewSet)

urlpatterns = [
    path("api/", include(router.urls)),
    path("tools/", include("kizuna_tools.urls")),
    path("outcome/", OutcomeView.as_view()),
    path("", include("kizuna_tools.mcp.urls")),
]
