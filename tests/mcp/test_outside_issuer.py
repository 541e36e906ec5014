"""The manual's recipe for an outside issuer, with a key that the tests hold."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from django.core.checks import run_checks
from django.http import HttpResponse
from django.test import Client
from django.urls import include, path
from rest_framework.authentication import TokenAuthentication
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.views import APIView
from rest_framework_simplejwt import settings as simple_jwt
from rest_framework_simplejwt import state
from rest_framework_simplejwt.authentication import JWTAuthentication
from rest_framework_simplejwt.backends import TokenBackend

from kizuna_tools.mcp import MCPView
from tests.mcp.wire import Wire, body, saying, status
from tests.project import urls as project
from tests.project.views import NoteViewSet
from tests.support.examples import example, execute, route

ISSUER, SITE = "https://login.example.com", "https://app.example.com"
NOTE = "notes_create", {"body": {"text": "Tea"}}


class HasScope(BasePermission):
    def has_permission(self, request, view):
        needed = "notes.read" if request.method in SAFE_METHODS else "notes.write"
        return needed in request.auth["scope"].split(" ")


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture(autouse=True)
def recipe(db, site, settings, monkeypatch, key):
    code = example("oauth.md", "SIMPLE_JWT") + example("oauth.md", "AudienceMixin")
    chosen = execute(code, REST_FRAMEWORK={}, MIDDLEWARE=[*settings.MIDDLEWARE])
    settings.MIDDLEWARE = chosen["MIDDLEWARE"]
    settings.KIZUNA_TOOLS, options = chosen["KIZUNA_TOOLS"], chosen["SIMPLE_JWT"]
    # Simple JWT reads its settings at import. The key is given to it, in place of the address of the keys.
    for name in ("USER_ID_CLAIM", "USER_ID_FIELD", "TOKEN_TYPE_CLAIM", "JTI_CLAIM"):
        monkeypatch.setattr(simple_jwt.api_settings, name, options[name])
    public = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()
    backend = TokenBackend(options["ALGORITHM"], None, public, options["AUDIENCE"], options["ISSUER"])
    monkeypatch.setattr(state, "token_backend", backend)
    monkeypatch.setattr(APIView, "authentication_classes", [chosen["IssuerAuthentication"]])
    monkeypatch.setattr(NoteViewSet, "permission_classes", [*NoteViewSet.permission_classes, HasScope])
    settings.SECURE_PROXY_SSL_HEADER = "HTTP_X_FORWARDED_PROTO", "https"
    included = [path("", include(f"kizuna_tools.mcp.{name}")) for name in ("urls", "metadata")]
    others = [
        path("mcp/other", MCPView.as_view()),
        path("mcp/plain", MCPView.as_view(authentication_classes=[JWTAuthentication])),
        path("page/", lambda request: HttpResponse()),
    ]
    route(settings, *project.urlpatterns, *included, *others)


PROXY = {"Host": "app.example.com", "X-Forwarded-Proto": "https"}


@pytest.fixture
def issued(alice, key):
    def headers(audience=f"{SITE}/mcp", scope="notes.read notes.write"):
        claims = {"iss": ISSUER, "sub": "alice", "aud": audience, "scope": scope, "exp": time.time() + 600}
        return {**PROXY, "Authorization": f"Bearer {jwt.encode(claims, key, 'RS256')}"}

    return headers


def test_the_challenge_leads_to_the_issuer():
    address = f"{SITE}/.well-known/oauth-protected-resource/mcp"
    challenge = Wire(headers=PROXY).post("tools/list")["WWW-Authenticate"]
    assert challenge == f'Bearer scope="notes.read notes.write",resource_metadata="{address}"'
    assert Client().get(address, headers=PROXY).json() == {
        "resource": f"{SITE}/mcp",
        "authorization_servers": [ISSUER],
        "scopes_supported": ["notes.read", "notes.write"],
        "bearer_methods_supported": ["header"],
    }


@pytest.mark.parametrize("resource", ["", "/api/notes/", "/nowhere", "/admin/"])
def test_only_an_endpoint_has_metadata(resource):
    assert Client().get(f"/.well-known/oauth-protected-resource{resource}").status_code == 404


@pytest.mark.parametrize("audience", [f"{SITE}/mcp", ["account", "http://[", f"{SITE}/mcp"]])
def test_a_token_for_mcp_reads_and_approves_there_and_works_nowhere_else(issued, audience):
    headers = issued(audience)
    client = Wire(headers=headers, asks=True)
    assert status(client.call(*NOTE, **saying("accept", client.call(*NOTE)))) == 201
    assert [note["text"] for note in body(client.call("notes_list"))] == ["Tea"]
    for address in ("/api/notes/", "/tools/calls/"):
        assert Client().get(address, headers=headers).status_code == 401
    assert Wire(path="/mcp/other", headers=headers).post("tools/list").status_code == 401
    assert Wire(headers=headers | {"Host": "other.example.com"}).post("tools/list").status_code == 401


def test_a_token_for_the_rest_api_works_there_and_not_at_mcp(issued):
    headers = issued(f"{SITE}/api")
    assert Client().get("/api/notes/", headers=headers).status_code == 200
    response = Wire(headers=headers).post("tools/list")
    assert response.status_code == 401
    assert response["WWW-Authenticate"].startswith('Bearer error="invalid_token",')


def test_a_read_token_reads_and_is_told_the_scope_that_a_write_needs(issued):
    client = Wire(headers=issued(scope="openid notes.read"), asks=True)
    assert status(client.call("notes_list")) == 200
    response = client.post("tools/call", name=NOTE[0], arguments=NOTE[1])
    assert response.status_code == 403
    assert 'error="insufficient_scope",scope="notes.read notes.write",' in response["WWW-Authenticate"]


def test_a_view_that_has_the_plain_class_takes_a_token_for_mcp_only_in_a_call(issued, monkeypatch):
    monkeypatch.setattr(NoteViewSet, "authentication_classes", [JWTAuthentication])
    refused = Client().get("/api/notes/", headers=issued())
    assert (refused.status_code, "not issued for this address" in refused.text) == (401, True)
    assert Client().get("/page/", headers=issued()).status_code == 401
    assert Wire(path="/mcp/plain", headers=issued()).post("tools/list").status_code == 401

    client = Wire(headers=issued(), asks=True)
    assert status(client.call(*NOTE, **saying("accept", client.call(*NOTE)))) == 201
    assert Client().get("/.well-known/oauth-protected-resource/mcp", headers=issued()).status_code == 200
    assert Client().get("/api/notes/", headers=issued(f"{SITE}/api")).status_code == 200


def test_other_credentials_are_left_to_the_view(alice, monkeypatch):
    monkeypatch.setattr(NoteViewSet, "authentication_classes", [TokenAuthentication])
    monkeypatch.setattr(NoteViewSet, "permission_classes", NoteViewSet.permission_classes[:-1])
    assert alice.api.get("/api/notes/").status_code == 200
    assert Client().get("/page/", headers={"Authorization": "Bearer of-another-kind"}).status_code == 200


def test_without_the_middleware_no_client_can_sign_in(settings, caplog):
    def errors():
        return [each.id for each in run_checks(tags=["kizuna_tools"]) if each.is_serious()]

    assert errors() == []
    settings.MIDDLEWARE = settings.MIDDLEWARE[:-1]
    assert errors() == ["kizuna_tools.E710"]
    assert Wire(headers=PROXY).post("tools/list").status_code == 500
    assert 'AudienceMiddleware" to MIDDLEWARE' in caplog.text
