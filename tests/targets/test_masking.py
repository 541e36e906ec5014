import html
import json
import logging
from base64 import b64decode
from urllib.parse import quote, quote_plus

import httpx2
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kizuna_tools import UrlTarget
from tests.targets.conftest import SECRET, run

ENCODERS = [
    str,
    quote,
    quote_plus,
    html.escape,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(text)[1:-1],
    lambda text: json.dumps(text, ensure_ascii=False)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    lambda text: text.encode().decode("latin-1"),
]


def keyed(url):
    return UrlTarget(
        url + "/${env.KEY}", query={"k": "${env.KEY}"}, headers={"X-Key": "${env.KEY}"}, body="${env.KEY}"
    )


def test_a_secret_is_sent_and_its_echo_is_hidden(far, configure):
    def echo(handler):
        got = handler.received
        handler.answer({"url": got.target, got.headers["X-Key"]: [got.json, got.body.decode()]}, 401)

    far.respond = echo
    reply = run(keyed(far.url))
    assert (far.last.json, far.last.query) == (SECRET, [("k", SECRET)])
    assert reply.body == {"url": "/[hidden]?k=[hidden]", "[hidden]": ["[hidden]", '"[hidden]"']}


@given(st.text(st.sampled_from("ab1/+=&%\"'\\ é☃😀.*"), max_size=8), st.sampled_from(ENCODERS))
@settings(max_examples=80)
def test_a_secret_is_hidden_however_it_is_encoded(far, configure, middle, encode):
    secret = f"S3{middle}3S"
    configure(ENV={"KEY": secret})
    far.answers(f"bad key: {encode(secret)}!".encode(), content_type="text/plain")
    assert run(UrlTarget(far.url, body="${env.KEY}")).body == "bad key: [hidden]!"


def test_a_secret_is_hidden_inside_a_file(far, configure):
    far.answers(b"\xff" + SECRET.encode(), content_type="application/octet-stream")
    assert b64decode(run(keyed(far.url)).body["base64"]) == b"\xff[hidden]"


def test_a_number_is_hidden_and_other_numbers_keep_their_type(far, configure):
    configure(ENV={"KEY": 123456})
    far.answers({"pin": 123456, "count": 3, "ok": True})
    assert run(keyed(far.url)).body == {"pin": "[hidden]", "count": 3, "ok": True}


def test_a_very_short_value_is_hidden_only_where_it_stands_alone(far, configure):
    configure(ENV={"KEY": "eu"})
    far.answers("region=eu, museum")
    assert run(keyed(far.url)).body == "region=[hidden], museum"


def test_a_key_read_from_a_file_with_its_newline_works_in_a_header(far, configure):
    configure(ENV={"KEY": "sample-key\n"})
    far.respond = lambda handler: handler.answer(handler.received.headers["Authorization"])
    assert run(UrlTarget(far.url, headers={"Authorization": "Bearer ${env.KEY}"})).body == "Bearer [hidden]"


@pytest.mark.parametrize(
    "respond",
    [
        lambda handler: handler.answer({}, headers={"X-Echo": handler.received.target}),
        lambda handler: handler.answer(b"", 302, headers={"Location": handler.received.target}),
        lambda handler: handler.answer(handler.received.body, 500),
        lambda handler: handler.hang_up(handler.received.body + b"\r\n\r\n"),
    ],
)
def test_no_log_error_or_repr_holds_a_secret(far, down, configure, caplog, respond):
    caplog.set_level(logging.DEBUG)
    far.respond = respond
    targets = [keyed(far.url), keyed(down)]
    replies = [run(target) for target in targets]
    assert "POST to 127.0.0.1" in caplog.text
    assert "s3cret" not in f"{caplog.text} {replies} {targets}"


def test_the_projects_own_requests_are_still_logged(far, caplog):
    run(UrlTarget(far.url))
    with caplog.at_level(logging.INFO):
        httpx2.get(far.url + "/own")
    assert "/own" in caplog.text
