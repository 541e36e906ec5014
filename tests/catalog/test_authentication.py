"""Each kind of authentication gives a tool call what it gives an HTTP request."""

from datetime import timedelta

import pytest
from django.contrib.auth.models import User
from django.urls import include, path
from django.utils import timezone
from oauth2_provider.contrib.rest_framework import OAuth2Authentication, TokenHasReadWriteScope
from oauth2_provider.models import AccessToken
from rest_framework import authentication, permissions
from rest_framework.response import Response
from rest_framework.test import APIClient
from rest_framework.views import APIView
from rest_framework_simplejwt.authentication import JWTAuthentication
from rest_framework_simplejwt.tokens import AccessToken as JWT

from kizuna_tools.testing import call_tool
from tests.catalog.views import definitions, routed
from tests.shop import api
from tests.support.declared import expose_ungated


class ByHeader(authentication.BaseAuthentication):
    def authenticate(self, request):
        user = User.objects.filter(username=request.headers.get("X-Api-Key")).first()
        return user and (user, "key")


@pytest.fixture
def compare(serve, settings):
    """The status that a client gets for a read and a write, which must be the same both ways."""

    def compare(client, scheme, permission=permissions.IsAuthenticated):
        @expose_ungated(group="me")
        class Me(APIView):
            authentication_classes, permission_classes = [scheme], [permission]

            def get(self, request):
                by = type(request.successful_authenticator).__name__
                return Response([request.user.username, by, type(request.auth).__name__])

            def post(self, request):
                return self.get(request)

        settings.KIZUNA_TOOLS = {"AUTHENTICATION_CLASSES": [f"{scheme.__module__}.{scheme.__name__}"]}
        serve(path("me/", Me.as_view()), path("tools/", include("kizuna_tools.urls")))
        statuses = []
        for method in ("get", "post"):
            direct, through = getattr(client, method)("/me/"), client.post(f"/tools/run/me_{method}/")
            called = (
                (through.json()["status"], through.json()["body"]) if through.status_code == 200 else None
            )
            assert (called or (through.status_code, through.json())) == (direct.status_code, direct.json())
            statuses.append(direct.status_code)
        return statuses

    return compare


def sending(**headers):
    return APIClient(enforce_csrf_checks=True, headers=headers)


def test_a_token_a_password_and_a_custom_header(compare, alice):
    assert compare(alice.api, authentication.TokenAuthentication) == [200, 200]
    assert compare(sending(Authorization="Token wrong"), authentication.TokenAuthentication) == [401, 401]
    basic = sending(Authorization="Basic YWxpY2U6c2FtcGxlLXBhc3N3b3Jk")
    assert compare(basic, authentication.BasicAuthentication) == [200, 200]
    assert compare(sending(**{"X-Api-Key": "alice"}), ByHeader) == [200, 200]


def test_a_session_with_its_csrf_token(compare, alice):
    client = sending(**{"X-CSRFToken": "t" * 32})
    client.force_login(alice)
    client.cookies["csrftoken"] = "t" * 32
    assert compare(client, authentication.SessionAuthentication) == [200, 200]


def test_a_jwt(compare, alice):
    token = JWT.for_user(alice)
    assert compare(sending(Authorization=f"Bearer {token}"), JWTAuthentication) == [200, 200]
    token.set_exp(lifetime=-timedelta(minutes=1))
    assert compare(sending(Authorization=f"Bearer {token}"), JWTAuthentication) == [401, 401]


@pytest.mark.parametrize(("scope", "statuses"), [("read", [200, 403]), ("read write", [200, 200])])
def test_oauth_scopes(compare, alice, scope, statuses):
    AccessToken.objects.create(
        user=alice, token="t", scope=scope, expires=timezone.now() + timedelta(hours=1)
    )
    client = sending(Authorization="Bearer t")
    assert compare(client, OAuth2Authentication, TokenHasReadWriteScope) == statuses


def test_credentials_that_the_view_does_not_take_are_nobody(serve, alice):
    view = type("Products", (api.ProductViewSet,), {"permission_classes": [permissions.IsAuthenticated]})
    view.authentication_classes = [JWTAuthentication]
    serve(routed(expose_ungated(view)))
    assert (
        call_tool("things.list", user=alice, headers={"Authorization": f"Token {alice.token}"}).status == 401
    )
    assert call_tool("things.list", user=alice).status == 200


def guarded(basename, permission):
    view = type("Products", (api.ProductViewSet,), {"permission_classes": [permission]})
    return routed(expose_ungated("list", "create")(view), basename)


class ReadsTheCall(permissions.BasePermission):
    def has_permission(self, request, view):
        return request.query_params.get("title") == "Tea"


class Crashes(permissions.BasePermission):
    def has_permission(self, request, view):
        return request.user.profile.is_paid


def test_hide_forbidden_hides_what_is_sure_to_be_refused(serve, alice, person):
    serve(
        guarded("admin", permissions.IsAdminUser),
        guarded("model", permissions.DjangoModelPermissions),
        guarded("either", permissions.IsAdminUser | permissions.IsAuthenticated),
        guarded("input", ReadsTheCall),
        guarded("crash", Crashes),
    )
    everything = definitions(alice, hide_forbidden=False).keys()
    assert everything - definitions(alice).keys() == {*("admin.list", "admin.create", "model.create")}
    staff = person("staff", is_staff=True, permissions=["shop.add_product"])
    assert definitions(staff).keys() == everything
    assert [call_tool(key, user=alice).status for key in ("admin.list", "input.list")] == [403, 403]
