import re
from base64 import urlsafe_b64encode
from datetime import timedelta
from hashlib import sha256
from urllib.parse import parse_qs, urlencode, urlsplit

import pytest
from django.core.cache import cache
from django.test import Client
from django.urls import set_script_prefix
from django.utils import timezone
from oauth2_provider.cimd import SafeMetadataFetcher
from oauth2_provider.models import AccessToken, Application
from rest_framework.permissions import BasePermission
from rest_framework.routers import SimpleRouter
from rest_framework.viewsets import ModelViewSet

from kizuna_tools import expose
from kizuna_tools.models import ToolCall
from kizuna_tools.types import Reason
from tests.mcp.site import OddViewSet, urlpatterns
from tests.mcp.wire import Wire, body, saying, status
from tests.project.models import Note
from tests.project.views import NoteSerializer
from tests.support.calls import answer, effects
from tests.support.examples import route

pytestmark = pytest.mark.usefixtures("oauth", "db")

SITE = "http://testserver"
CALLBACK = "http://127.0.0.1:9/callback"
VERIFIER = "v" * 50


class App:
    """An MCP client that registers itself."""

    def __init__(self, **metadata):
        self.metadata = {"redirect_uris": [CALLBACK], "token_endpoint_auth_method": "none", **metadata}
        self.registration = Client().post("/oauth/register/", self.metadata, "application/json").json()
        self.id = self.registration["client_id"]

    def ask(self, person, **query):
        """The person's browser, and the consent page in it."""
        query = {
            "client_id": self.id,
            "response_type": "code",
            "redirect_uri": self.metadata["redirect_uris"][0],
            "code_challenge": urlsafe_b64encode(sha256(VERIFIER.encode()).digest()).rstrip(b"="),
            "code_challenge_method": "S256",
            "resource": f"{SITE}/mcp",
            **query,
        }
        (browser := Client()).force_login(person)
        return browser, browser.get("/oauth/authorize/", {k: v for k, v in query.items() if v is not None})

    def authorize(self, person, button="Authorize", **query):
        """What the redirect back to the app says."""
        browser, response = self.ask(person, **query)
        if response.status_code == 200:
            fields = {name: value for name, value in response.context["form"].initial.items() if value}
            response = browser.post("/oauth/authorize/", {**fields, "allow": button})
        back = urlsplit(response["Location"])
        return {name: value for name, (value,) in parse_qs(back.query or back.fragment).items()}

    def grant(self, **form):
        form = urlencode({"client_id": self.id, **form})
        return Client().post("/oauth/token/", form, "application/x-www-form-urlencoded").json()

    def tokens(self, person, verifier=VERIFIER, **query):
        code, back = self.authorize(person, **query)["code"], self.metadata["redirect_uris"][0]
        return self.grant(
            grant_type="authorization_code", code=code, redirect_uri=back, code_verifier=verifier
        )


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def signed_in(person, **query):
    return bearer(App().tokens(person, **query)["access_token"])


def own_token(person, *resources):
    """A token of an application that the site registered by hand."""
    app = Application.objects.create(
        client_type="confidential", authorization_grant_type="client-credentials"
    )
    expires = timezone.now() + timedelta(hours=1)
    fields = {"user": person, "application": app, "expires": expires, "scope": "read write"}
    return bearer(AccessToken.objects.create(token=f"own-{app.pk}", resource=list(resources), **fields).token)


def direct(path, headers):
    return Client().get(path, headers=headers).status_code


@pytest.mark.parametrize("path", ["/mcp", "/mcp/", "/mcp/notes"])
def test_the_challenge_leads_to_the_endpoint_s_metadata_and_on_to_registration(path):
    response = Wire(path=path).post("tools/list")
    address = f"{SITE}/.well-known/oauth-protected-resource{path}"
    assert (response.status_code, response["WWW-Authenticate"]) == (
        401,
        f'Bearer scope="read write",resource_metadata="{address}"',
    )
    metadata = Client().get(address).json()
    assert (metadata["resource"], metadata["authorization_servers"]) == (SITE + path, [SITE])
    server = Client().get("/.well-known/oauth-authorization-server").json()
    assert server["registration_endpoint"] == f"{SITE}/oauth/register/"
    assert server["code_challenge_methods_supported"] == ["S256"]


def test_an_expired_token_is_told_so_in_any_language(alice):
    headers = signed_in(alice) | {"Accept-Language": "ja"}
    AccessToken.objects.update(expires=timezone.now())
    response = Wire(headers=headers).post("tools/list")
    assert response.status_code == 401
    assert response["WWW-Authenticate"].startswith('Bearer error="invalid_token",scope="read write",')


@pytest.mark.parametrize("resource", [f"{SITE}/mcp", f"{SITE}/mcp/", f"{SITE}/", None])
def test_a_client_s_token_works_in_tool_calls_and_nowhere_else(alice, resource):
    headers = signed_in(alice, resource=resource)
    client = Wire(headers=headers)
    assert body(client.call("scoped_whoami")) == {"as": "alice"}
    record_id = body(client.call("scoped_gated"))["recordId"]
    for path in ("/api/notes/", "/api/scoped/whoami/", "/tools/", f"/tools/calls/{record_id}/"):
        assert direct(path, headers) == 401, path
    for path in (f"/tools/calls/{record_id}/answer/", "/tools/run/jobs_plain/", "/sync/"):
        assert Client().post(path, {"approved": True}, "application/json", headers=headers).status_code == 401
    page = Client().post(f"/tools/approvals/{record_id}/", headers=headers)
    assert (page.status_code, b"login" in page.content) == (403, True)
    assert effects() == []


def test_a_client_that_asks_for_the_rest_api_gets_a_token_that_opens_nothing(alice):
    headers = signed_in(alice, resource=f"{SITE}/api")
    assert direct("/api/notes/", headers) == Wire(headers=headers).post("tools/list").status_code == 401


def test_a_token_is_good_at_its_own_endpoint_only(alice):
    def served(resource):
        headers = signed_in(alice, resource=resource)
        return [
            p for p in ("/mcp", "/mcp/notes") if Wire(path=p, headers=headers).post("ping").status_code != 401
        ]

    assert served(f"{SITE}/mcp") == ["/mcp"]
    assert served(f"{SITE}/mcp/notes") == ["/mcp/notes"]
    assert served("https://other.example.com/mcp") == []


def test_reads_at_its_own_endpoint_do_not_open_another_to_a_token(alice):
    headers = signed_in(alice)
    paths = ("/mcp", "/mcp", "/mcp/notes")
    responses = [Wire(path=each, headers=headers).post("tools/call", name="notes_list") for each in paths]
    assert [response.status_code for response in responses] == [200, 200, 401]


def test_a_token_that_has_just_expired_gets_its_401_also_from_a_toolset_that_reads_the_person(alice):
    client = Wire(path="/mcp/pinned", headers=signed_in(alice, resource=f"{SITE}/mcp/pinned"))
    assert status(client.call("notes_list")) == 200
    AccessToken.objects.update(expires=timezone.now())
    assert client.post("tools/call", name="notes_list").status_code == 401


def test_the_site_s_own_applications_keep_the_toolkit_s_rules(alice):
    assert direct("/api/notes/", own_token(alice)) == 200
    assert direct("/api/notes/", own_token(alice, f"{SITE}/api")) == 200
    assert Wire(headers=own_token(alice, f"{SITE}/api")).post("tools/list").status_code == 401
    for_mcp = own_token(alice, f"{SITE}/mcp")
    assert direct("/api/notes/", for_mcp) == 401
    assert status(Wire(headers=for_mcp).call("notes_list")) == 200


def test_a_token_works_under_a_script_prefix(alice):
    client = Wire(headers=own_token(alice, f"{SITE}/app/mcp"))
    client.http.defaults["SCRIPT_NAME"] = "/app"
    set_script_prefix("/app")  # as Django's real handlers do
    try:
        assert status(client.call("notes_list")) == 200
        assert client.http.get("/api/notes/", headers=client.headers).status_code == 401
    finally:
        set_script_prefix("/")


def refused_for_scope(response):
    """The scopes that a 403's challenge asks for."""
    assert response.status_code == 403, response.content
    address = re.escape(f"{SITE}/.well-known/oauth-protected-resource/mcp")
    challenge = f'Bearer error="insufficient_scope",scope="(.*)",resource_metadata="{address}.*"'
    return re.fullmatch(challenge, response["WWW-Authenticate"])[1]


def test_each_view_enforces_its_own_scopes(alice):
    headers = signed_in(alice, scope="read")
    client = Wire(headers=headers, asks=True)
    assert status(client.call("scoped_whoami")) == 200
    for name in ("scoped_write", "scoped_gated"):
        assert refused_for_scope(client.post("tools/call", name=name)) == "read write"
    offered = Wire(path="/mcp/mine", headers=signed_in(alice, scope="read", resource=None)).tools()
    assert [name for name in offered if name.startswith("scoped")] == ["scoped_whoami"]
    assert effects() == []


def test_only_the_scope_that_the_view_needs_is_asked_for(alice, settings):
    scopes = dict.fromkeys(["billing", "read", "reports", "write"], "")
    settings.OAUTH2_PROVIDER = {**settings.OAUTH2_PROVIDER, "SCOPES": scopes}
    client = Wire(path="/mcp/search", headers=signed_in(alice, scope="reports", resource=None))
    for tool, wanted in [("scoped_whoami", "reports read"), ("scoped_write", "reports write")]:
        response = client.post("tools/call", name="call_tool", arguments={"name": tool})
        assert refused_for_scope(response) == wanted
    assert AccessToken.objects.get(user=alice).scope == "reports"


def test_a_refusal_that_no_scope_would_lift_is_for_the_model_to_read(alice):
    assert status(Wire(headers=signed_in(alice, scope="read")).call("odd_staff")) == 403


def test_the_endpoint_s_own_permission_classes_can_ask_for_a_scope(alice, settings):
    rule = "oauth2_provider.contrib.rest_framework.TokenHasReadWriteScope"
    settings.KIZUNA_TOOLS = {"PERMISSION_CLASSES": [rule]}
    assert refused_for_scope(Wire(headers=signed_in(alice, scope="read")).post("tools/list")) == "read write"


def test_the_project_chooses_the_scopes_that_clients_ask_for(settings):
    settings.KIZUNA_TOOLS = {"MCP_SCOPES": ["read"]}
    assert Wire().post("tools/list")["WWW-Authenticate"].startswith('Bearer scope="read",')
    assert Client().get("/.well-known/oauth-protected-resource/mcp").json()["scopes_supported"] == ["read"]


@pytest.mark.parametrize(
    ("asked", "given"), [("read offline_access", "read"), ("offline_access", "read write")]
)
def test_offline_access_is_accepted_and_widens_nothing(alice, asked, given):
    app = App()
    tokens = app.tokens(alice, scope=asked)
    again = app.grant(grant_type="refresh_token", refresh_token=tokens["refresh_token"], scope=asked)
    assert tokens["scope"] == again["scope"] == given
    wider = app.grant(
        grant_type="refresh_token", refresh_token=again["refresh_token"], scope="offline_access everything"
    )
    assert wider["error"] == "invalid_scope"


def test_a_tool_whose_rule_needs_a_real_request_is_offered_to_an_oauth_client(alice, monkeypatch):
    class UnderOdd(BasePermission):
        def has_permission(self, request, view):
            return request.path.startswith("/api/odd/") and request.user.is_authenticated

    monkeypatch.setattr(OddViewSet, "permission_classes", [UnderOdd])
    assert "odd_deep" in Wire(headers=signed_in(alice)).tools()


def find_shop(get_response):
    def middleware(request):
        request.shop = request.headers.get("X-Shop", "north")
        return get_response(request)

    return middleware


def shop_of(request):
    return request.shop


@pytest.fixture
def shops(settings):
    @expose("list", "create", headers=["X-Shop"])
    class ShopNoteViewSet(ModelViewSet):
        serializer_class, queryset = NoteSerializer, Note.objects.all()

    settings.MIDDLEWARE = [*settings.MIDDLEWARE, f"{__name__}.find_shop"]
    settings.KIZUNA_TOOLS = {"TENANT": f"{__name__}.shop_of"}
    (router := SimpleRouter()).register("shop", ShopNoteViewSet, basename="shop")
    route(settings, *urlpatterns, *router.urls)


@pytest.mark.parametrize("name", ["shop_list", "shop_create"])
def test_a_client_s_headers_cannot_choose_another_tenant(alice, shops, name):
    client = Wire(headers=signed_in(alice))
    sent = {"body": {"text": "Tea"}} if name == "shop_create" else {}

    answers = [client.call(name, {**sent, "headers": {"X-Shop": shop}}) for shop in ("north", "south")]

    assert ["another tenant" in str(each) for each in answers] == [False, True]
    assert status(answers[0]) == (None if sent else 200)


def test_a_field_that_the_view_would_ignore_is_refused_for_an_oauth_client_too(alice, shops):
    refused = Wire(headers=signed_in(alice)).call("shop_create", {"body": {"text": "Tea", "colour": "red"}})

    assert (status(refused), "colour" in str(body(refused)), ToolCall.objects.exists()) == (400, True, False)


def test_a_call_is_approved_in_the_client_or_elsewhere(alice):
    client = Wire(headers=signed_in(alice), asks=True)
    assert body(client.call("scoped_gated", **saying("accept", client.call("scoped_gated")))) == {
        "as": "alice"
    }
    client.capabilities = {}
    # This view does not take her API token, so the call runs with the token that it was asked with.
    assert answer(alice, body(client.call("scoped_gated"))["recordId"]).json()["state"] == "done"
    assert body(client.call("scoped_gated")) == {"as": "alice"}
    assert effects() == ["approved", "approved"]


def test_a_refreshed_token_is_as_narrow_as_the_first(alice):
    app = App()
    tokens = app.grant(grant_type="refresh_token", refresh_token=app.tokens(alice)["refresh_token"])
    assert status(Wire(headers=bearer(tokens["access_token"])).call("notes_list")) == 200
    assert direct("/api/notes/", bearer(tokens["access_token"])) == 401


def test_a_revoked_token_or_a_deactivated_person_is_turned_away(alice, bob):
    app = App()
    token = app.tokens(alice)["access_token"]
    assert Client().post("/oauth/revoke_token/", {"client_id": app.id, "token": token}).status_code == 200
    assert Wire(headers=bearer(token)).post("tools/list").status_code == 401
    headers, bob.is_active = signed_in(bob), False
    bob.save()
    assert Wire(headers=headers).post("tools/list").status_code == 401


def test_pkce_is_required(alice):
    assert (
        App().authorize(alice, code_challenge=None, code_challenge_method=None)["error"] == "invalid_request"
    )
    assert App().tokens(alice, verifier="w" * 50)["error"] == "invalid_grant"


def test_a_client_that_registered_itself_has_only_the_code_flow(alice):
    guesser = App(grant_types=["password"])
    guesses = [
        guesser.grant(grant_type="password", username="alice", password=p) for p in ("sample-password", "x")
    ]
    assert guesses[0] == guesses[1]
    assert "access_token" not in guesses[0]
    machine = App(grant_types=["client_credentials"], token_endpoint_auth_method="client_secret_post")
    refusal = machine.grant(
        grant_type="client_credentials", client_secret=machine.registration["client_secret"]
    )
    assert refusal["error"] == "unauthorized_client"
    assert (
        App(grant_types=["implicit"]).authorize(alice, response_type="token")["error"]
        == "unauthorized_client"
    )


def test_a_registration_token_manages_its_registration_and_nothing_else():
    registration = App().registration
    headers = bearer(registration["registration_access_token"])
    assert direct(registration["registration_client_uri"], headers) == 200
    assert direct("/api/notes/", headers) == Wire(headers=headers).post("tools/list").status_code == 401


@pytest.mark.parametrize(
    ("callback", "shown"),
    [
        ("https://chat.example.com/back", "<strong>chat.example.com</strong>"),
        (CALLBACK, "a program on this device"),
    ],
)
def test_the_consent_page_says_who_and_where_to(alice, callback, shown):
    app = App(client_name="<b>Helper</b>", redirect_uris=[callback])
    page = app.ask(alice)[1].content.decode()
    assert shown in page
    assert "&lt;b&gt;Helper" in page
    assert "<strong>alice</strong>" in page
    assert "access_token" in app.tokens(alice)


def test_an_unregistered_callback_gets_a_page_and_no_redirect(alice):
    _, response = App().ask(alice, redirect_uri="https://other.example.com/back")
    assert response.status_code == 400
    assert "cannot be connected" in response.content.decode()


DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
CONNECTIONS = "/oauth/authorized_tokens/"


def test_an_editor_that_lists_every_grant_it_knows_is_registered_for_the_code_flow(alice):
    listed = Client().get("/.well-known/oauth-authorization-server").json()["grant_types_supported"]
    uris = ["https://editor.example.com/redirect", "http://127.0.0.1/", "http://127.0.0.1:33418/"]
    for grants in (listed, ["authorization_code", "refresh_token", DEVICE_GRANT]):
        app = App(grant_types=grants, redirect_uris=uris, response_types=["code"], application_type="native")
        assert app.registration["grant_types"] == ["authorization_code", "refresh_token"]
        assert status(Wire(headers=bearer(app.tokens(alice)["access_token"])).call("notes_list")) == 200


@pytest.mark.parametrize("body", ["", "[]", "{", '{"grant_types": "authorization_code"}'])
def test_a_malformed_registration_is_refused(body):
    response = Client().generic("POST", "/oauth/register/", body, "application/json")
    assert (response.status_code, response.json()["error"]) == (400, "invalid_client_metadata")


def test_every_answer_of_the_consent_page_names_the_issuer_once(alice):
    app = App()
    assert app.authorize(alice, button="", state="s") == {"error": "access_denied", "state": "s", "iss": SITE}
    assert app.authorize(alice, scope="everything")["iss"] == app.authorize(alice)["iss"] == SITE


def published(monkeypatch, **document):
    """A client that has a metadata document. The toolkit itself fetches only from public addresses."""
    app = App()
    app.id = "https://editor.example.com/client.json"
    document = {**app.metadata, "client_id": app.id, "client_name": "Editor", **document}
    monkeypatch.setattr(SafeMetadataFetcher, "fetch", lambda self, url: (document, 300))
    cache.clear()  # of documents that failed
    return app


SIGNS = {"token_endpoint_auth_method": "private_key_jwt", "jwks_uri": "https://editor.example.com/keys"}


@pytest.mark.parametrize(
    "document",
    [
        {"grant_types": ["authorization_code", "refresh_token", DEVICE_GRANT]},
        {**SIGNS, "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"]},
    ],
)
def test_a_client_is_known_by_its_metadata_document(alice, settings, monkeypatch, document):
    app = published(monkeypatch, **document)
    settings.OAUTH2_PROVIDER = {**settings.OAUTH2_PROVIDER, "DCR_ENABLED": False}
    server = Client().get("/.well-known/oauth-authorization-server").json()
    assert server["client_id_metadata_document_supported"]
    assert "described by <strong>editor.example.com</strong>" in app.ask(alice)[1].content.decode()
    headers = bearer(app.tokens(alice)["access_token"])
    assert status(Wire(headers=headers).call("notes_list")) == 200
    assert direct("/api/notes/", headers) == 401


@pytest.mark.parametrize("document", [SIGNS, {"redirect_uris": [CALLBACK, "http://example.com/cb"]}])
def test_a_document_that_must_sign_or_has_an_unsafe_redirect_is_refused(alice, monkeypatch, document):
    assert published(monkeypatch, **document).ask(alice)[1].status_code == 400


@pytest.mark.parametrize(
    "uri",
    [
        *("http://example.com/cb", "HTTP://example.com/cb", "http://localhost.example.com/cb"),
        *("http://localhost@example.com/cb", "http://example.com\\@localhost/cb", "cursor://editor/cb"),
        "https://example.com/cb http://example.com/cb",
    ],
)
def test_only_https_and_loopback_redirects_register(uri):
    app = App()
    metadata = {**app.metadata, "redirect_uris": [CALLBACK, uri]}
    headers = bearer(app.registration["registration_access_token"])
    for response in (
        Client().post("/oauth/register/", metadata, "application/json"),
        Client().put(
            app.registration["registration_client_uri"], metadata, "application/json", headers=headers
        ),
    ):
        assert (response.status_code, response.json()["error"]) == (400, "invalid_redirect_uri")


def test_the_settings_of_release_0_2_work_as_they_did(alice, settings):
    kept = {key: value for key, value in settings.OAUTH2_PROVIDER.items() if not key.startswith("CIMD")}
    settings.OAUTH2_PROVIDER = {**kept, "ALLOWED_REDIRECT_URI_SCHEMES": ["http", "https", "cursor"]}
    app = App(redirect_uris=["cursor://anysphere.cursor-mcp/oauth/callback"])
    assert "a program on this device" in app.ask(alice)[1].content.decode()
    headers = bearer(app.tokens(alice)["access_token"])
    client = Wire(headers=headers, asks=True)
    assert status(client.call("scoped_gated", **saying("accept", client.call("scoped_gated")))) == 200
    assert direct("/api/notes/", headers) == 401


def browser_of(person):
    (browser := Client()).force_login(person)
    return browser


def revoke_buttons(browser):
    return re.findall(r'name="application" value="([^"]*)"', browser.get(CONNECTIONS).content.decode())


def works(tokens):
    return Wire(headers=bearer(tokens["access_token"])).post("tools/list").status_code == 200


def test_revoke_ends_every_token_of_one_application_for_one_person(alice, bob, settings):
    settings.OAUTH2_PROVIDER = {**settings.OAUTH2_PROVIDER, "REFRESH_TOKEN_GRACE_PERIOD_SECONDS": 60}
    app, browser = App(), browser_of(alice)
    first, second, bobs = app.tokens(alice), app.tokens(alice), app.tokens(bob)
    code = app.authorize(alice)["code"]
    (button,) = revoke_buttons(browser)
    other = App().tokens(alice)
    renewed = app.grant(grant_type="refresh_token", refresh_token=first["refresh_token"])

    for _ in range(2):
        assert browser.post(CONNECTIONS, {"application": button})["Location"] == CONNECTIONS
    assert [works(each) for each in (second, renewed, bobs, other)] == [False, False, True, True]
    for each in (first, second, renewed):
        assert "error" in app.grant(grant_type="refresh_token", refresh_token=each["refresh_token"])
    assert "error" in app.grant(
        grant_type="authorization_code", code=code, redirect_uri=CALLBACK, code_verifier=VERIFIER
    )
    assert len(revoke_buttons(browser)) == 1


def test_an_application_that_has_only_a_refresh_token_is_listed(alice):
    App(client_name="<i>Idle</i>").tokens(alice)
    AccessToken.objects.update(expires=timezone.now())
    assert "&lt;i&gt;Idle" in browser_of(alice).get(CONNECTIONS).content.decode()


def test_a_token_with_no_application_can_be_revoked(alice):
    headers, browser = own_token(alice), browser_of(alice)
    AccessToken.objects.update(application=None)
    assert revoke_buttons(browser) == [""]
    browser.post(CONNECTIONS, {"application": ""})
    assert direct("/api/notes/", headers) == 401


def test_the_toolkit_s_route_for_one_token_ends_its_application_s_others_too(alice):
    app, browser = App(), browser_of(alice)
    tokens = [app.tokens(alice), app.tokens(alice)]
    address = f"{CONNECTIONS}{AccessToken.objects.filter(user=alice).first().pk}/delete/"
    assert [browser.post(address).status_code for _ in range(2)] == [302, 302]
    assert not any(map(works, tokens))


@pytest.mark.parametrize("way", ["page", "client", "admin"])
def test_the_waiting_calls_of_a_client_end_with_its_access(alice, way):
    app, browser = App(), browser_of(alice)
    tokens = app.tokens(alice)
    ended = body(Wire(headers=bearer(tokens["access_token"])).call("scoped_gated"))["recordId"]
    tokens = app.grant(grant_type="refresh_token", refresh_token=tokens["refresh_token"])
    (button,) = revoke_buttons(browser)
    kept = body(Wire(headers=signed_in(alice)).call("notes_create", {"body": {"text": "Tea"}}))["recordId"]
    if way == "page":
        browser.post(CONNECTIONS, {"application": button})
    elif way == "client":
        Client().post("/oauth/revoke_token/", {"client_id": app.id, "token": tokens["refresh_token"]})
    else:
        Application.objects.filter(client_id=app.id).delete()
    assert answer(alice, ended).status_code == 409
    assert ToolCall.objects.get(pk=ended).reason_text == Reason.CLIENT_REVOKED.label
    assert ToolCall.objects.get(pk=kept).state == "needs-approval"


def test_a_token_that_may_only_read_cannot_say_yes_in_the_client(alice):
    call = "notes_create", {"body": {"text": "Tea"}}
    reader, writer = (
        Wire(headers=signed_in(alice, scope=each), asks=True) for each in ("read", "read write")
    )
    assert "approvalUrl" in body(reader.call(*call))
    yes = saying("accept", writer.call(*call))
    refusal = reader.post("tools/call", name=call[0], arguments=call[1], **yes)
    assert refused_for_scope(refusal) == "read write"
    assert status(writer.call(*call, **yes)) == 201
