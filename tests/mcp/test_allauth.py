"""The official client signs in through django-allauth, at a running server that has the manual's recipe."""

import asyncio
import json
import re
import ssl
from base64 import urlsafe_b64encode
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from html import unescape
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit

import httpx2
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from mcp import Client
from mcp.client.oauth import BrowserAuth, ServerSettings
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult

from tests.mcp.wire import request
from tests.support.stack import Stack

pytestmark = pytest.mark.slow

MEMO = "memos_create", {"body": {"text": "Tea"}}
CALLBACK = "http://127.0.0.1:9/callback"
FLOW = {"grant_types": ["authorization_code", "refresh_token"]}


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A file with a key and its certificate for localhost."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=localhost")
    signed = (
        x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
        .sign(key, hashes.SHA256())
    )
    pem, file = serialization.Encoding.PEM, tmp_path_factory.mktemp("tls") / "localhost.pem"
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(secret + signed.public_bytes(pem))
    return file


@pytest.fixture(scope="module")
def publish(certificate):
    """Serves a client's metadata document on loopback, and returns its address."""
    documents = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(documents[int(self.path[1:])]).encode())

    def publish(**document):
        address = f"https://localhost:{server.server_port}/{len(documents)}"
        documents.append({"client_id": address, "client_name": "Sample client", **document})
        return address

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, daemon=True).start()
        yield publish
        server.shutdown()


@pytest.fixture(scope="module")
def stack(tmp_path_factory, certificate):
    env = {
        "DJANGO_SETTINGS_MODULE": "tests.mcp.allauth_settings",
        "REQUESTS_CA_BUNDLE": str(certificate),
        "no_proxy": "*",
    }
    with Stack(tmp_path_factory.mktemp("allauth"), env=env) as stack:
        stack.manage("shell", "-c", "User.objects.create_user('alice', password='sample-password')")
        yield stack


@pytest.fixture(scope="module")
def server(stack):
    return stack.daphne()


@pytest.fixture
def memos(stack):
    stack.sql("DELETE FROM project_note")
    stack.sql("DELETE FROM allauth_idp_oidc_token")
    return lambda: [text for (text,) in stack.sql("SELECT text FROM project_note")]


class Person:
    """Follows a client's link as a browser would: signs in, agrees, and goes back to the client."""

    def __init__(self):
        self.http = httpx2.Client(follow_redirects=True, trust_env=False, timeout=60)
        self.agreed_to = []

    def submit(self, page, **fields):
        hidden = re.findall(r'<input type="hidden" name="(\w+)" value="([^"]*)"', page.text)
        return self.http.post(page.url, data={name: unescape(value) for name, value in hidden} | fields)

    def agree(self, address):
        page = self.http.get(address)
        if page.url.path == "/accounts/login/":
            page = self.submit(page, login="alice", password="sample-password")
        scopes = re.findall(r'name="scopes" value="([^"]*)"', page.text)
        assert scopes, page.text
        self.agreed_to.append(sorted(scopes))
        self.submit(page, action="grant", scopes=scopes)


@asynccontextmanager
async def connect(server, person, *, scopes=None, **options):
    """The official client, and the credentials of its latest request."""
    url, sent = f"{server.url}/mcp", {}

    async def open_url(address):
        visits.create_task(asyncio.to_thread(person.agree, address))

    async def accept(context, params):
        return ElicitResult(action="accept")

    async def watch(request):
        sent["Authorization"] = request.headers.get("Authorization")

    settings = {url: ServerSettings(scopes=scopes)}
    auth = BrowserAuth("Sample client", open_url=open_url, server_settings=settings, **options)
    async with (
        asyncio.timeout(90),
        asyncio.TaskGroup() as visits,
        httpx2.AsyncClient(auth=auth, event_hooks={"request": [watch]}, trust_env=False, timeout=60) as http,
        Client(streamable_http_client(url, http_client=http), elicitation_callback=accept) as client,
    ):
        yield client, sent


def send(method, server, path, **options):
    return httpx2.request(method, server.url + path, trust_env=False, timeout=60, **options)


def list_memos(server, headers):
    body, protocol = request("tools/call", {"name": "memos_list"})
    return send("POST", server, "/mcp", json=body, headers=protocol | headers)


async def test_a_read_token_reads_a_write_token_approves_and_neither_opens_the_api(
    server, stack, publish, memos
):
    person = Person()
    # It prefers to sign its requests, as ChatGPT does.
    document = publish(
        redirect_uris=["http://127.0.0.1/cimd/callback"],
        grant_types=["authorization_code", "refresh_token"],
        token_endpoint_auth_method="private_key_jwt",
        token_endpoint_auth_methods_supported=["none", "private_key_jwt"],
    )
    async with connect(server, person, scopes=["api:read"], client_metadata_url=document) as (client, sent):
        assert (await client.call_tool("memos_list")).structured_content == {"status": 200, "body": []}
        reader = dict(sent)
        # The 403 names the missing scope, so the client asks the person for it and calls again.
        assert (await client.call_tool(*MEMO)).structured_content["status"] == 201
        writer = dict(sent)
    assert memos() == ["Tea"]
    assert [[s for s in each if s != "offline_access"] for each in person.agreed_to] == [
        ["api:read"],
        ["api:read", "api:write"],
    ]
    assert reader != writer
    assert stack.sql("SELECT DISTINCT client_id FROM allauth_idp_oidc_token") == [(document,)]
    for headers in (reader, writer):
        assert list_memos(server, headers).json()["result"]["structuredContent"]["status"] == 200
        for method, path in [("GET", "/api/memos/"), ("POST", "/api/memos/"), ("GET", "/tools/calls/")]:
            response = send(method, server, path, headers=headers)
            assert (response.status_code, "not issued for" in response.text) == (403, True)


async def test_a_client_that_registers_itself_is_told_which_scopes_to_ask_for(server, stack, memos):
    person = Person()
    async with connect(server, person) as (client, sent):
        assert (await client.call_tool(*MEMO)).structured_content["status"] == 201
    assert person.agreed_to == [["api:read", "api:write", "offline_access"]]
    assert stack.sql("SELECT DISTINCT gated FROM kizuna_tools_toolcall") == [(True,)]
    assert memos() == ["Tea"]
    stack.sql("DELETE FROM allauth_idp_oidc_token")
    response = list_memos(server, sent)
    assert response.status_code == 401
    assert response.headers["WWW-Authenticate"].startswith('Bearer error="invalid_token",')


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def register(server, **metadata):
    return send("POST", server, "/identity/o/api/clients", json={"redirect_uris": [CALLBACK], **metadata})


def test_only_https_and_loopback_redirects_register(server):
    uris = ["https://example.com/cb", "http://localhost/cb", "http://example.com/cb", "editor://cb"]
    assert [register(server, redirect_uris=[uri]).status_code for uri in uris] == [201, 201, 400, 400]


def test_a_document_s_unsafe_redirect_is_never_followed(server, publish):
    client_id, person = publish(redirect_uris=[CALLBACK, "http://example.com/cb"]), Person()
    person.submit(
        person.http.get(f"{server.url}/accounts/login/?next=/tools/"),
        login="alice",
        password="sample-password",
    )

    def answer(uri):
        # With no PKCE, the answer is an error that is sent straight to the client.
        query = {"client_id": client_id, "response_type": "code", "redirect_uri": uri, "scope": "api:read"}
        page = person.http.get(f"{server.url}/identity/o/authorize", params=query, follow_redirects=False)
        return page.headers.get("Location")

    assert answer("http://example.com/cb") is None
    assert parse_qs(urlsplit(answer(CALLBACK)).query)["iss"] == [server.url]


def test_a_client_that_registered_itself_has_only_the_code_flow(server):
    client = register(server, grant_types=["authorization_code", "client_credentials"]).json()
    assert client["grant_types"] == ["authorization_code"]
    form, secret = {"grant_type": "client_credentials"}, (client["client_id"], client["client_secret"])
    response = send("POST", server, "/identity/o/api/token", data=form, auth=secret)
    assert response.json()["error"] == "unauthorized_client"


def test_where_each_kind_of_token_works(server, stack):
    stranger = register(server).json()["client_id"]
    cases = [
        # The client and the token's resource, then what the REST API and MCP answer.
        ("own", None, 200, 200),
        ("own", "/api", 200, 401),
        ("own", "/mcp", 403, 200),
        (stranger, None, 403, 200),
        (stranger, "/", 403, 200),
        (stranger, "/api", 403, 401),
    ]
    code = f"""if True:
        from allauth.idp.oidc.models import Client, Token
        Client.objects.create(id="own")
        for number, (client, path, *_) in enumerate({cases!r}):
            token = Token(type="at", client_id=client, user=User.objects.get(), scopes="api:read")
            token.set_value(f"sample-{{number}}")
            token.set_resources([{server.url!r} + path] if path else [])
            token.save()
    """
    stack.manage("shell", "-c", code)
    for number, case in enumerate(cases):
        headers = bearer(f"sample-{number}")
        responses = send("GET", server, "/api/memos/", headers=headers), list_memos(server, headers)
        assert tuple(each.status_code for each in responses) == case[2:], case


@pytest.mark.parametrize(
    ("paths", "at_mcp"), [([], 200), (["/"], 200), (["/plain"], 401), (["/mcp", "/plain"], 200)]
)
def test_no_resource_gets_a_stranger_s_token_into_a_view_with_allauth_s_own_class(server, paths, at_mcp):
    client = {"client_id": register(server, token_endpoint_auth_method="none", **FLOW).json()["client_id"]}
    person, verifier = Person(), "v" * 50
    query = {
        **client,
        "response_type": "code",
        "scope": "api:read",
        "code_challenge": urlsafe_b64encode(sha256(verifier.encode()).digest()).rstrip(b"=").decode(),
        "code_challenge_method": "S256",
        "redirect_uri": CALLBACK,
        "resource": [server.url + path for path in paths],
    }
    page = person.http.get(f"{server.url}/identity/o/authorize", params=query)
    page = person.submit(page, login="alice", password="sample-password")
    person.http.follow_redirects = False
    back = person.submit(page, action="grant", scopes=["api:read"]).headers["Location"]
    form = {"code": parse_qs(urlsplit(back).query)["code"], "code_verifier": verifier}

    for grant in FLOW["grant_types"]:
        form |= {**client, "grant_type": grant, "redirect_uri": CALLBACK}
        given = send("POST", server, "/identity/o/api/token", data=form).json()
        form, headers = {"refresh_token": given["refresh_token"]}, bearer(given["access_token"])
        assert list_memos(server, headers).status_code == at_mcp
        assert (at_mcp == 200) == ('"status":200' in list_memos(server, headers).text)
        for path in ("/plain/", "/api/memos/", "/identity/o/api/userinfo"):
            assert send("GET", server, path, headers=headers).status_code in (401, 403), (grant, path)


def test_deleting_a_client_ends_its_waiting_calls(server, stack):
    client_id = register(server).json()["client_id"]
    body, headers = request("tools/call", {"name": MEMO[0], "arguments": {"body": {"text": "Later"}}})
    headers["Authorization"] = "Bearer sample"
    code = f"""if True:
        from allauth.idp.oidc.models import Client, Token
        from django.test import Client as Browser
        token = Token(type="at", client_id={client_id!r}, user=User.objects.get(), scopes="api:write")
        token.set_value("sample")
        token.save()
        Browser().post("/mcp", {body!r}, "application/json", headers={headers!r})
        call = ToolCall.objects.get(state="needs-approval")
        token.client.delete()
        call.refresh_from_db()
        assert not call.waiting
    """
    stack.manage("shell", "-c", code)


def test_the_checks_pass_the_recipe_and_name_what_is_left_out(stack):
    code = """if True:
        from allauth.idp.oidc.contrib.rest_framework.authentication import TokenAuthentication
        from django.core.checks import run_checks
        from django.test import override_settings
        from rest_framework.views import APIView
        from tests.mcp.allauth_site import MemoViewSet, urlpatterns

        def report():
            print(*(each.id[-4:] for each in run_checks(tags=["kizuna_tools"]) if each.id[-3] == "7"))

        del urlpatterns[0]
        report()
        with override_settings(IDP_OIDC_ADAPTER="allauth.idp.oidc.adapter.DefaultOIDCAdapter"):
            report()
        MemoViewSet.authentication_classes = [TokenAuthentication]
        report()
        APIView.authentication_classes = [TokenAuthentication]
        report()
    """
    assert stack.manage("shell", "-v0", "-c", code).splitlines() == ["", "E706", "W703 W709", "W708"]
