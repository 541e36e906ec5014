import pytest
from django.db import connection
from django.middleware.csrf import get_token
from django.test import RequestFactory
from django.test.utils import CaptureQueriesContext
from rest_framework.authtoken.models import Token

from tests.mcp.wire import LEGACY, MODERN, Wire, body, status
from tests.support.calls import effects

SESSION = "rest_framework.authentication.SessionAuthentication"
TOKEN = "rest_framework.authentication.TokenAuthentication"


@pytest.mark.parametrize("version", [MODERN, LEGACY])
@pytest.mark.parametrize("headers", [{}, {"Authorization": "Token wrong"}])
def test_a_stranger_gets_a_challenge(db, version, headers):
    response = Wire(version=version, headers=headers).post("tools/call", name="open_gated")
    assert (response.status_code, response["WWW-Authenticate"]) == (401, "Token")


@pytest.mark.parametrize(("classes", "challenge"), [([SESSION, TOKEN], "Token"), ([SESSION], "Bearer")])
def test_the_challenge_is_a_401_also_where_sessions_come_first(db, settings, classes, challenge):
    settings.KIZUNA_TOOLS = {"AUTHENTICATION_CLASSES": classes}
    response = Wire().post("tools/list")
    assert (response.status_code, response["WWW-Authenticate"]) == (401, challenge)


def test_a_session_needs_its_csrf_token(alice):
    client = Wire()
    client.http.force_login(alice)
    assert client.post("tools/call", name="jobs_plain").status_code == 403
    client.headers["X-CSRFToken"] = client.http.cookies["csrftoken"] = get_token(RequestFactory().get("/"))
    assert body(client.call("jobs_plain"))["as"] == "alice"
    assert effects() == ["job"]


@pytest.mark.parametrize("origin", ["https://elsewhere.invalid", "http://testserver:81", "null", "http://["])
def test_a_foreign_origin_is_refused_before_anything_else(alice, origin):
    for person in (alice, None):
        assert (
            Wire(person, headers={"Origin": origin}).post("tools/call", name="jobs_plain").status_code == 403
        )
    assert effects() == []


@pytest.mark.parametrize("origin", ["http://testserver", "https://chat.example.com"])
def test_the_site_s_own_and_trusted_origins_are_served(alice, settings, origin):
    settings.CSRF_TRUSTED_ORIGINS = ["https://*.example.com"]
    assert status(Wire(alice, headers={"Origin": origin}).call("notes_list")) == 200


def test_a_site_that_requires_login_everywhere_still_sends_the_challenge(db, settings):
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    assert Wire().post("tools/list").status_code == 401


class TestAReadFromAKnownClient:
    @pytest.fixture
    def client(self, alice):
        client = Wire(alice)
        assert status(client.call("notes_list")) == 200
        return client

    def test_it_costs_no_query_but_the_view_s(self, client, alice, django_assert_num_queries):
        with CaptureQueriesContext(connection) as direct:
            alice.api.get("/api/notes/")
        with django_assert_num_queries(len(direct)):
            response = client.post("tools/call", name="notes_list")
        assert response.wsgi_request.user == alice

    @pytest.mark.parametrize(
        ("method", "params"),
        [
            ("tools/call", {"name": "notes_list"}),
            ("tools/call", {"name": "odd_erratic", "_meta": {"progressToken": 1}}),
            ("tools/call", {"name": "notes_list", "arguments": {"nope": 1}}),
            ("tools/call", {"name": "anyone_hello"}),
            ("tools/call", {"name": "anyone_write"}),
            ("tools/call", {"name": "nope"}),
            ("tools/list", {}),
            ("nope", {}),
        ],
    )
    def test_a_revoked_token_gets_nothing_from_its_very_next_request(self, client, method, params):
        Token.objects.all().delete()
        response = client.post(method, **params)
        assert (response.status_code, response["WWW-Authenticate"], effects()) == (401, "Token", [])

    def test_the_endpoint_s_own_rules_are_still_applied_first(self, client, settings):
        settings.KIZUNA_TOOLS = {"PERMISSION_CLASSES": ["rest_framework.permissions.IsAdminUser"]}
        assert client.post("tools/call", name="notes_list").status_code == 403
