import gzip
import os
import ssl
import subprocess
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import pytest

from kizuna_tools import UrlTarget
from kizuna_tools.targets import http
from tests.support.programs import need
from tests.targets.conftest import run
from tests.targets.far_end import FarEnd

URL = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "${input.url}"}, "literal origin"),
        ({"url": "http://${input.host}/a"}, "literal origin"),
        ({"url": URL + "${input.path}"}, "literal origin"),
        ({"url": "http://localhost${input.path}"}, "literal origin"),
        ({"url": "${env.BASE}/a"}, "literal origin"),
        ({"url": "http://me:sample@localhost/"}, "credentials go in a header"),
        ({"url": "http://localhost:99999/"}, "literal origin"),
        ({"url": "ftp://localhost/a"}, "literal origin"),
        ({"url": "/relative/"}, "literal origin"),
        ({"url": URL + "/a#b"}, "fragment"),
        ({"url": URL + "/a/%2e%2e/b"}, "segment"),
        ({"url": URL + "/?${input.a}"}, "name of a query parameter"),
        ({"method": "${input.method}"}, "method is literal"),
        ({"query": {"${input.a}": 1}}, "name of a query parameter"),
        ({"query": "a=${input.a}"}, "query is a mapping"),
        ({"headers": {"${input.a}": "1"}}, "literal name"),
        ({"headers": {"X-A": "1\r\nX-B: 2"}}, "one line"),
        ({"headers": {"Host": "${input.a}"}}, "cannot set the Host"),
        ({"headers": {"Content-Type": "${input.a}"}}, "Content-Type is literal"),
        ({"headers": {"Content-Type": "text/plain"}, "body": {"a": 1}}, "cannot be sent as text/plain"),
        ({"body": "${inptu.a}"}, "not a reference"),
        ({"body": "${env}"}, "not a reference"),
        ({"body": "${input.a"}, "closing brace"),
    ],
)
def test_a_mistake_is_named_when_the_target_is_made(options, cause):
    with pytest.raises(ValueError, match=cause):
        UrlTarget(**{"url": URL, **options})


def test_a_target_is_a_frozen_value():
    headers = {"X-Key": "${env.KEY}"}
    target = UrlTarget(URL, "post", headers=headers)
    headers["Host"] = "changed"
    assert {target} == {UrlTarget(URL, "POST", headers={"X-Key": "${env.KEY}"})}
    with pytest.raises(FrozenInstanceError):
        target.url = "changed"


def test_only_what_is_written_is_sent(far):
    credentials = {"Authorization": "Token sample", "Cookie": "sessionid=sample", "X-Api-Key": "sample"}
    run(UrlTarget(far.url + "/a", "POST"), {"unused": 1}, headers=credentials)
    assert (far.last.method, far.last.target, far.last.body) == ("POST", "/a", b"")
    sent = {name.lower() for name in far.last.headers}
    assert sent == {"host", "accept", "accept-encoding", "user-agent", "content-length"}


def test_the_method_follows_from_the_body_when_it_is_left_out():
    assert (UrlTarget(URL).method, UrlTarget(URL, body={}).method) == ("GET", "POST")


def test_a_cookie_from_one_call_is_not_sent_with_the_next(far):
    far.answers({}, headers={"Set-Cookie": "session=alices"})
    run(UrlTarget(far.url))
    run(UrlTarget(far.url))
    assert "Cookie" not in far.last.headers


@pytest.mark.parametrize(
    "body",
    [
        {"content": "x", "markdown": "**x**", "embedUrl": URL},
        {"type": "action_required", "title": "Sign in", "elements": []},
    ],
)
def test_a_reply_is_only_ever_data(far, body):
    far.answers(body)
    reply = run(UrlTarget(far.url))
    assert (reply.status, reply.body, reply.rich, reply.card) == (200, body, None, None)


@pytest.mark.parametrize(
    ("content", "content_type", "body"),
    [
        ("café".encode("latin-1"), "text/plain; charset=latin-1", "café"),
        (b"plain", None, "plain"),
        (b"{cut", "application/json", "{cut"),
        (b"", "application/json", None),
        (b"\x89P", "image/png", {"contentType": "image/png", "filename": None, "size": 2, "base64": "iVA="}),
    ],
)
def test_a_reply_that_is_not_json_is_still_read(far, content, content_type, body):
    far.answers(content, content_type=content_type)
    assert run(UrlTarget(far.url)).body == body


def test_the_far_ends_refusal_comes_back_as_it_is(far):
    far.answers({"error": "No such folder."}, 404)
    reply = run(UrlTarget(far.url, "POST"))
    assert (reply.status, reply.body, reply.uncertain) == (404, {"error": "No such folder."}, False)


def test_a_crash_at_the_far_end_reaches_the_model_without_its_text(far):
    far.answers(b"Traceback: sample", 500, "text/html")
    reply = run(UrlTarget(far.url, "POST"))
    assert (reply.status, reply.body["status"], reply.uncertain) == (500, 500, False)
    assert "Traceback" not in str(reply.body)


def test_a_gateway_that_timed_out_leaves_a_write_uncertain(far):
    far.answers(b"", 504)
    assert [run(UrlTarget(far.url, method)).uncertain for method in ("GET", "POST")] == [False, True]


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_a_redirect_fails_and_is_not_followed(far, status):
    far.answers(b"", status, headers={"Location": far.url + "/elsewhere"})
    reply = run(UrlTarget(far.url, "POST"))
    assert (reply.status, len(far.requests)) == (502, 1)
    assert "redirect" in reply.body["detail"]


def test_a_redirect_to_nonsense_is_still_a_redirect(far):
    far.answers(b"", 302, headers={"Location": "http://[oops"})
    assert "redirect" in run(UrlTarget(far.url)).body["detail"]


def test_a_write_to_a_server_that_is_down_certainly_did_not_run(down):
    reply = run(UrlTarget(down, "POST"))
    assert (reply.status, reply.uncertain) == (502, False)
    assert "refused the connection" in reply.body["detail"]


@pytest.mark.parametrize(
    "respond",
    [
        pytest.param(lambda handler: handler.hang(), id="silent"),
        pytest.param(lambda handler: handler.drip(b"HTTP/1.1 200 OK\r\nX-Slow: "), id="dripping headers"),
        pytest.param(lambda handler: handler.drip(b"HTTP/1.1 200 OK\r\n\r\n"), id="dripping body"),
    ],
)
@pytest.mark.parametrize("method", ["GET", "POST"])
def test_the_timeout_covers_the_whole_exchange(far, configure, respond, method):
    run(UrlTarget(far.url))
    far.respond = respond
    configure(TARGET_TIMEOUT=0.25)
    started = time.monotonic()
    reply = run(UrlTarget(far.url, method))
    assert time.monotonic() - started < 5
    assert (reply.status, reply.uncertain) == (504, method == "POST")
    assert "timed out" in reply.body["detail"]
    assert len(far.requests) <= 2


@pytest.mark.parametrize(
    "start", [b"", b"nonsense\r\n\r\n", b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n{"]
)
def test_a_write_whose_connection_breaks_is_uncertain_and_is_not_retried(far, start):
    far.respond = lambda handler: handler.hang_up(start)
    reply = run(UrlTarget(far.url, "POST"))
    assert (reply.status, reply.uncertain, len(far.requests)) == (502, True, 1)
    assert "broke" in reply.body["detail"]


def test_the_size_limit_is_exact(far, configure):
    configure(MAX_TARGET_BYTES=1000)
    far.answers(b"x" * 1000, content_type="text/plain")
    assert run(UrlTarget(far.url)).status == 200
    far.answers(b"x" * 1001, content_type="text/plain")
    assert "too large: the limit is 1,000 bytes" in run(UrlTarget(far.url)).body["detail"]


def test_a_compressed_reply_is_not_unpacked_past_the_limit(far, configure):
    far.answers(gzip.compress(b'"small"'), headers={"Content-Encoding": "gzip"})
    assert run(UrlTarget(far.url)).body == "small"
    configure(MAX_TARGET_BYTES=100_000)
    far.answers(gzip.compress(bytes(40_000_000)), headers={"Content-Encoding": "gzip"})
    tracemalloc.start()
    try:
        reply = run(UrlTarget(far.url))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "too large" in reply.body["detail"]
    assert peak < 10_000_000


def test_a_reply_that_cannot_be_decoded_says_so(far):
    far.answers(b"text", headers={"Content-Encoding": "gzip"})
    assert "could not be decoded" in run(UrlTarget(far.url)).body["detail"]


def test_a_reply_that_is_compressed_twice_is_not_unpacked(far):
    far.answers(gzip.compress(gzip.compress(b"1")), headers={"Content-Encoding": "gzip, gzip"})
    assert "could not be decoded" in run(UrlTarget(far.url)).body["detail"]


def test_an_address_that_is_too_long_is_refused(far):
    assert run(UrlTarget(far.url, query="${input}"), {"q": "x" * 70_000}).status == 414
    assert far.requests == []


def test_a_large_body_arrives_whole(far):
    run(UrlTarget(far.url, body="${input}"), {"text": "é" * 100_000})
    assert far.last.json == {"text": "é" * 100_000}


def test_calls_share_a_connection(far):
    for _ in range(3):
        run(UrlTarget(far.url))
    assert len({request.client_port for request in far.requests}) == 1


def test_calls_on_many_threads_overlap_and_each_gets_its_own_reply(far):
    together = threading.Barrier(20, timeout=30)

    def respond(handler):
        together.wait()
        handler.answer(handler.received.json)

    far.respond = respond
    target = UrlTarget(far.url, body="${input.n}")
    with ThreadPoolExecutor(20) as pool:
        assert list(pool.map(lambda n: run(target, {"n": n}).body, range(20))) == list(range(20))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_opens_a_connection_of_its_own(far):
    target = UrlTarget(far.url)
    run(target)
    if not (child := os.fork()):
        try:
            run(target)
        finally:
            os._exit(0)
    os.waitpid(child, 0)
    assert run(target).status == 200
    before, forked, _ = (request.client_port for request in far.requests)
    assert forked != before


@pytest.fixture
def new_client():
    """The client reads proxies and certificates from the environment when it is made."""
    http._client.cache_clear()
    yield
    http._client.cache_clear()


@pytest.fixture
def secure(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = ["req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    command += ["-subj", "/CN=sample", "-days", "2"]
    command += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need("openssl", how="apt install openssl"), *command], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FarEnd(tls) as server:
        server.certificate = str(certificate)
        yield server


def test_an_untrusted_certificate_is_named_and_nothing_is_sent(secure):
    reply = run(UrlTarget(secure.url, "POST"))
    assert (reply.uncertain, secure.requests) == (False, [])
    assert "TLS" in reply.body["detail"]


def test_the_timeout_holds_over_tls(secure, new_client, monkeypatch, configure):
    monkeypatch.setenv("SSL_CERT_FILE", secure.certificate)
    assert run(UrlTarget(secure.url)).body == {"ok": True}
    secure.respond = lambda handler: handler.drip(b"HTTP/1.1 200 OK\r\nX-Slow: ")
    configure(TARGET_TIMEOUT=0.25)
    assert run(UrlTarget(secure.url)).status == 504


def test_the_environments_proxy_is_used(far, down, new_client, monkeypatch):
    monkeypatch.setenv("http_proxy", far.url)
    monkeypatch.setenv("no_proxy", "")
    assert run(UrlTarget(down + "/a")).status == 200
    assert far.last.target == down + "/a"


def test_paging_headers_come_back_without_secrets_and_no_others_do(far, configure):
    configure(ENV={"KEY": "sample-secret-key"})
    headers = {"Link": '</?page=2&key=sample-secret-key>; rel="next"', "Set-Cookie": "a=b"}
    far.respond = lambda handler: handler.answer([], headers=headers)
    reply = run(UrlTarget(far.url, query={"key": "${env.KEY}"}))
    assert list(reply.headers) == ["Link"]
    assert "page=2" in reply.headers["Link"]
    assert "sample-secret-key" not in reply.headers["Link"]
