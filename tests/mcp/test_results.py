"""What the model reads of a result, and that an MCP client gets no more than that."""

import gzip
import json
from base64 import b64decode
from io import BytesIO
from unittest import mock
from urllib.parse import parse_qsl, urlsplit

import pytest
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.urls import include, path
from drf_spectacular.utils import extend_schema
from jsonschema import Draft202012Validator
from rest_framework import pagination, serializers
from rest_framework.decorators import api_view
from rest_framework.generics import ListAPIView
from rest_framework.response import Response
from rest_framework.viewsets import ModelViewSet

from kizuna_tools import ToolResponse, expose, tool
from kizuna_tools.models import ToolCall
from kizuna_tools.testing import call_tool
from tests.files import samples
from tests.mcp.wire import Wire, body, text
from tests.project.models import Note
from tests.project.views import NoteSerializer
from tests.support.calls import answer
from tests.support.declared import declarations  # noqa: F401
from tests.support.examples import route

SECRET = "k24fiuwvu8kxz3y1"
ORDER = {
    "code": "A1",
    "secret": SECRET,
    "url": f"https://shop.example.com/order/A1/{SECRET}/",
    "buyer": {"name": "Ann", "apiKey": "ak-1", "email": "ann@example.com"},
    "email": "shop@example.com",
    "positions": [{"id": 1, "secret": "p-1"}],
}
PNG = samples.picture("PNG")


class OrderSerializer(serializers.Serializer):
    code = serializers.CharField()
    secret = serializers.CharField()


@pytest.fixture
def client(settings, declarations, alice):  # noqa: F811
    """An MCP client of a site whose one tool, `it`, is this view or returns this."""

    def serve(returned, method="GET", **options):
        view = returned
        if not hasattr(returned, "cls"):
            make = returned if callable(returned) else lambda: Response(returned)
            view = extend_schema(request=None, responses=OrderSerializer)(
                api_view([method])(lambda r: make())
            )
        ours = path("", include("kizuna_tools.mcp.urls")), path("tools/", include("kizuna_tools.urls"))
        route(settings, path("it/", tool(key="it", approve_writes=False, **options)(view)), *ours)
        return Wire(alice)

    return serve


def read(client, **input):
    result = client.call("it", input)
    assert result["structuredContent"] == json.loads(text(result))
    return result["structuredContent"]


class TestWhatIsKeptFromTheModel:
    def test_hidden_fields_are_gone_at_any_depth_and_from_links(self, client, alice):
        mcp = client(ORDER, hide=["secret", "api_key", "buyer.email"])
        assert read(mcp)["body"] == {
            "code": "A1",
            "url": "https://shop.example.com/order/A1/[hidden]/",
            "buyer": {"name": "Ann"},
            "email": "shop@example.com",
            "positions": [{"id": 1}],
        }
        assert call_tool("it", user=alice).body == ORDER

    def test_secret_fields_are_hidden_with_no_option(self, client, alice):
        account = {**ORDER, "pin": 1234, "has_password": True, "password": "", "next_page_token": "p2"}
        mcp = client(account, redact=["pin"])
        assert read(mcp)["body"] == {
            **account,
            "secret": "[hidden]",
            "pin": "[hidden]",
            "positions": [{"id": 1, "secret": "[hidden]"}],
            "url": "https://shop.example.com/order/A1/[hidden]/",
            "buyer": {**ORDER["buyer"], "apiKey": "[hidden]"},
        }
        assert call_tool("it", user=alice).body == account

    def test_a_revealed_field_reaches_the_model_and_no_row(self, client):
        result = read(client(ORDER, "POST", reveal=["secret"], needs_approval=False))["body"]
        assert (result["secret"], result["buyer"]["apiKey"]) == (SECRET, "[hidden]")
        assert "p-1" not in str(ToolCall.objects.get().outcome)

    def test_a_secret_is_gone_from_text_that_was_made_from_the_body(self, client):
        mcp = client(ORDER, present=lambda order: {"content": f"See {order['url']}."})
        assert text(mcp.call("it")) == "See https://shop.example.com/order/A1/[hidden]/."

    @pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-be", "utf-32"])
    @pytest.mark.parametrize("filename", ["staff.csv", "staff.bin"])
    @pytest.mark.parametrize(("column", "options"), [("Lohnhöhe", {"hide": ["lohnhöhe"]}), ("API key", {})])
    def test_a_hidden_column_is_kept_from_the_model_in_any_encoding(
        self, client, encoding, filename, column, options
    ):
        data = f"name;{column}\r\nAnn;91000".encode(encoding)
        result = client(lambda: FileResponse(BytesIO(data), filename=filename), **options).call("it")
        assert [block["type"] for block in result["content"]] == ["text"]
        assert "91000" not in text(result).replace("\\u0000", "")
        assert ("Ann" in text(result)) is (filename == "staff.csv")

    @pytest.mark.parametrize(
        ("said", "is_read"),
        [
            ("To change your password, open Settings.\nA token is sent to you.", True),
            ("name: Ann\napi_key: abc", False),
            ("<user><password>abc</password></user>", False),
            ('{"id": 1, "accessToken": "abc"}\n{"id": 2}', False),
        ],
    )
    def test_text_is_withheld_only_if_it_has_a_secret_field(self, client, said, is_read):
        assert (
            read(client(lambda: HttpResponse(said, content_type="text/plain")))["body"] == said
        ) is is_read

    @pytest.mark.parametrize("depth", [600, 900, 5000])
    def test_the_outcome_of_a_write_is_recorded_however_deep_its_response(self, client, alice, depth):
        nested = '{"a":' * depth + '{"secret":"p-1"}' + "}" * depth
        mcp = client(
            lambda: HttpResponse(nested, content_type="application/json"), "POST", needs_approval=True
        )
        assert answer(alice, body(mcp.call("it"))["recordId"]).json()["state"] == "done"
        assert ToolCall.objects.get().state == "done"
        assert "p-1" not in json.dumps(mcp.call("it"))

    def test_the_outcome_of_a_write_is_recorded_if_formatting_fails(self, client, alice):
        mcp = client(lambda: ToolResponse({"a": 1}), "POST", needs_approval=True)
        record_id = body(mcp.call("it"))["recordId"]
        with mock.patch("kizuna_tools.calls.output.of_rich", side_effect=MemoryError):
            assert answer(alice, record_id).json()["state"] == "done"
        assert "could not be read" in text(mcp.call("it"))

    def test_a_hidden_token_is_gone_from_a_longer_word_and_its_like_are_not(self, client):
        order = {"secret": f"{SECRET}1", "file": f"ticket-{SECRET}1_a.pdf", "batch": f"{SECRET}2"}
        assert read(client(order, hide=["secret"]))["body"] == {
            "file": "ticket-[hidden]_a.pdf",
            "batch": f"{SECRET}2",
        }

    def test_a_hidden_field_cannot_be_asked_for(self, client):
        assert SECRET not in json.dumps(
            client(ORDER, hide=["secret"]).call("it", {"fields": ["secret", "url"]})
        )

    @pytest.mark.parametrize(
        "make",
        [
            lambda: Response(ORDER, status=409),
            lambda: Response(ORDER, status=201, headers={"Location": ORDER["url"]}),
            lambda: ToolResponse(ORDER, markdown=SECRET),
            lambda: HttpResponse(f"code,secret\nA1,{SECRET}", content_type="text/csv"),
            lambda: HttpResponse(b"PK" + SECRET.encode(), content_type="application/zip"),
            lambda: StreamingHttpResponse([json.dumps([ORDER] * 50)], content_type="application/json"),
        ],
    )
    @pytest.mark.parametrize("option", ["hide", "redact"])
    def test_no_form_of_response_gets_round_hiding(self, client, settings, make, option):
        settings.KIZUNA_TOOLS = {"MAX_OUTPUT_BYTES": 1000}
        result = client(make, **{option: ["secret"]}).call("it")
        assert SECRET not in json.dumps(result)
        assert [block["type"] for block in result["content"]] == ["text"]

    def test_what_is_wrong_with_a_hidden_field_can_be_read(self, client):
        errors = {"secret": ["This field is required."]}
        assert read(client(lambda: Response(errors, status=400), hide=["secret"]))["body"] == errors

    @pytest.mark.parametrize("content", ["One order", {"code": "A1"}, '{"status"'])
    def test_a_presented_result_has_only_its_content(self, client, content):
        result = client(ORDER, present=lambda order: {"content": content, "markdown": SECRET}).call("it")
        assert result["structuredContent"] == {"status": 200, "body": {"content": content}}
        assert SECRET not in json.dumps(result)

    def test_a_presented_file_is_not_attached(self, client):
        mcp = client(
            lambda: HttpResponse(PNG, content_type="image/png"), present=lambda file: {"content": "Hi"}
        )
        assert mcp.call("it")["content"] == [{"type": "text", "text": "Hi"}]

    def test_what_is_past_the_cap_is_nowhere(self, client):
        assert "the end" not in json.dumps(client({"text": "x" * 100_000 + "the end"}).call("it"))

    def test_the_outcome_of_an_approved_call_is_held_to_the_same(self, client, alice):
        mcp = client(ORDER, "POST", hide=["secret"], needs_approval=True)
        mcp.capabilities = {"elicitation": {}}
        state = mcp.call("it", {"fields": ["code", "url"]})["requestState"]
        yes = {"requestState": state, "inputResponses": {"approval": {"action": "accept"}}}
        first, again = (mcp.call("it", {"fields": ["code", "url"]}, **yes) for _ in range(2))
        assert list(body(first)) == list(body(again)) == ["code", "url"]
        assert SECRET not in json.dumps([first, again])
        assert "Nothing ran just now" in again["structuredContent"]["notice"]

    def test_a_hidden_field_that_the_person_filled_in_is_not_told(self, client, alice):
        mcp, input = client(ORDER, "POST", hide=["pin"], needs_approval=True, allow_unknown=True), {"a": 1}
        answer(alice, body(mcp.call("it", {"body": input}))["recordId"], input={"body": {"a": 2, "pin": 7}})
        assert json.loads(text(mcp.call("it", {"body": input})))["editedInput"] == {"body": {"a": 2}}

    @pytest.mark.parametrize(("method", "input"), [("patch", {"body": {"text": "New"}}), ("delete", {})])
    @pytest.mark.usefixtures("declarations")
    def test_a_question_has_no_stored_value_of_a_hidden_field(self, settings, alice, method, input):
        class Relabelled(NoteSerializer):
            text = serializers.CharField(label="Inhalt")

        @expose("partial_update", "destroy", group="it", hide=["text"], needs_approval=True)
        class Notes(ModelViewSet):
            queryset, serializer_class = Note.objects.all(), Relabelled

        view = Notes.as_view({"get": "retrieve", "patch": "partial_update", "delete": "destroy"})
        route(settings, path("it/<int:pk>/", view), path("", include("kizuna_tools.mcp.urls")))
        note = Note.objects.create(owner=alice, text="Open sesame", pinned=True)
        name = {"patch": "it_partial_update", "delete": "it_destroy"}[method]
        mcp = Wire(alice, asks=True, headers={"Accept-Language": "de"})
        asked = json.dumps(mcp.call(name, {"params": {"id": note.pk}, **input})["inputRequests"])
        assert ("Inhalt" if input else "Pinned") in asked
        assert "sesame" not in asked

    @pytest.mark.parametrize(
        ("options", "names"),
        [
            ({}, ["code", "secret"]),
            ({"hide": ["secret"]}, ["code"]),
            ({"present": lambda o: {"content": 1}}, ["content"]),
        ],
    )
    def test_the_output_schema_describes_what_is_sent(self, client, options, names):
        mcp = client(ORDER, **options)
        described = mcp.tools()["it"]["outputSchema"]["properties"]["body"]["anyOf"][0]
        assert list(described["properties"]) == names
        assert Draft202012Validator(described).is_valid(body(mcp.call("it", {"fields": ["url"]})))


class TestFields:
    ROWS = [{"id": n, "name": f"sw{n}", "site": {"id": 1, "name": "AMS"}, "tags": []} for n in range(2)]
    NARROW = [{"id": n, "site": {"name": "AMS"}} for n in range(2)]

    @pytest.mark.parametrize(
        "wrap",
        [
            lambda rows: rows,
            lambda rows: rows[0],
            lambda rows: {"count": 2, "next": "/?page=2", "results": rows},
            lambda rows: {"data": rows, "links": {"next": None}, "included": []},
            lambda rows: {"ok": True, "data": {"total": 2, "devices": rows}},
        ],
    )
    def test_they_narrow_an_object_or_each_row(self, client, wrap):
        assert read(client(wrap(self.ROWS)), fields=["id", "site.name"]) == {
            "status": 200,
            "body": wrap(self.NARROW),
        }

    @pytest.mark.parametrize(
        "fields",
        [
            ["results.id", "results.site.name"],
            ["count", "results[].id", " site.name "],
            ["id", "site.name", "id"],
            ["body.results.id", "body.results.site.name"],
            ["$.results[*].id", "results.*.site.name"],
            "id, site.name",
        ],
    )
    def test_they_may_be_spelled_from_the_page(self, client, fields):
        found = read(client({"count": 2, "results": self.ROWS}), fields=fields)
        assert found == {"status": 200, "body": {"count": 2, "results": self.NARROW}}

    def test_a_row_can_be_named_by_its_index_and_an_object_by_a_star(self, client):
        found = read(client({"count": 2, "results": self.ROWS}), fields=["results[1].site.*"])
        assert found["body"]["results"] == [{"site": {"id": 1, "name": "AMS"}}]

    def test_a_field_named_body_is_a_field(self, client):
        posts = [{"title": "Hi", "body": {"title": "Inner", "text": "…"}}]
        assert read(client(posts), fields=["body.title"])["body"] == [{"body": {"title": "Inner"}}]

    @pytest.mark.parametrize("more", [{"total": "5.00"}, {"shipping": {"total": 1, "items": [{"code": 1}]}}])
    def test_an_object_that_has_a_total_and_a_list_is_not_taken_for_a_page(self, client, more):
        order = {"code": "A1", "status": "paid", "lines": [{"id": 1, "code": "L1"}], **more}
        assert read(client(order), fields=["code", "lines.id"])["body"] == {
            "code": "A1",
            "lines": [{"id": 1}],
        }

    def test_the_count_can_be_had_alone(self, client):
        assert read(client({"count": 2, "results": self.ROWS}), fields=["count"])["body"] == {"count": 2}

    def test_a_path_that_matches_nothing_is_named(self, client):
        mcp = client(self.ROWS)
        found = read(mcp, fields=["id", "site.nmae", "tags.name"])
        assert found["fieldsNotFound"]["asked"] == ["site.nmae"]
        assert "site.name" in found["fieldsNotFound"]["available"]
        assert read(mcp, fields=["nmae"])["body"] == self.ROWS

    def test_an_error_is_not_narrowed(self, client):
        assert read(client(lambda: Response({"detail": "No."}, 403)), fields=["id"])["body"] == {
            "detail": "No."
        }

    def test_thirty_wide_rows_fit_once_they_are_narrowed(self, client):
        wide = {f"link_{n}": {"id": n, "url": f"https://example.com/api/things/{n}/"} for n in range(30)}
        mcp = client({"count": 30, "results": [{"id": n, **wide} for n in range(30)]})
        assert "`fields`" in read(mcp)["truncated"]["hint"]
        assert read(mcp, fields=["id"])["body"]["results"] == [{"id": n} for n in range(30)]


class LinkPagination(pagination.PageNumberPagination):
    def get_paginated_response(self, data):
        link = self.get_next_link()
        return Response(data, headers={"Link": f'<{link}>; rel="next"'} if link else {})


class TestACut:
    @pytest.mark.parametrize(
        "style",
        [
            pagination.PageNumberPagination,
            pagination.LimitOffsetPagination,
            pagination.CursorPagination,
            LinkPagination,
        ],
    )
    @pytest.mark.parametrize("fields", [[], ["id", "text"]])
    def test_a_model_that_follows_what_it_reads_gets_every_row_once(self, client, alice, style, fields):
        notes = Note.objects.bulk_create(Note(owner=alice, text="x" * 2000) for _ in range(110))
        paging = type("Paging", (style,), {"page_size": 50, "default_limit": 50, "ordering": "id"})
        options = {"queryset": Note.objects.order_by("id"), "serializer_class": NoteSerializer}
        mcp = client(type("Notes", (ListAPIView,), {**options, "pagination_class": paging}).as_view())
        seen, input = [], {"fields": fields}
        while input:
            found = read(mcp, **input)
            page = found["body"] if style is not LinkPagination else {"results": found["body"]}
            seen += [row["id"] for row in page["results"]]
            if (
                link := page.get("next")
                or found.get("headers", {}).get("Link", "").strip("<").partition(">")[0]
            ):
                input = {"fields": fields, "query": dict(parse_qsl(urlsplit(link).query))}
            else:
                input = "truncated" in found and {**input, **found["truncated"]["rest"]}
        assert seen == [note.pk for note in notes]

    @pytest.mark.parametrize(
        ("wrap", "unwrap"),
        [
            (lambda long: long, lambda found: found),
            (lambda long: {"id": 1, "log": {"text": long}}, lambda found: found["log"]["text"]),
            (lambda long: [{"text": "a"}, {"text": long}], lambda found: found[-1]["text"]),
        ],
    )
    def test_a_long_text_can_be_read_to_its_end(self, client, wrap, unwrap):
        long = "".join(f'line "{n}" é\n' for n in range(8000))
        mcp, pieces, input = client(wrap(long)), [], {}
        while input is not None:
            found = read(mcp, **input)
            pieces.append(unwrap(found["body"]).removesuffix("…"))
            input = found.get("truncated", {}).get("rest")
        assert (len(pieces) > 2, "".join(pieces)) == (True, long)

    def test_a_write_is_not_to_be_repeated(self, client):
        cut = read(client(["x" * 1000] * 100, "POST"))["truncated"]
        assert ("do not repeat" in cut["hint"], "rest" in cut) == (True, False)


def test_the_model_reads_the_headers_that_say_what_comes_next(client):
    told = {"Location": "/jobs/7/", "Retry-After": "5", "ETag": '"v1"', "Link": '</it/?page=2>; rel="next"'}
    mcp = client(lambda: Response(status=202, headers={**told, "X-Internal": "db-3"}))
    assert read(mcp) == {"status": 202, "body": None, "headers": told}


class TestBytes:
    @pytest.mark.parametrize(
        ("content", "headers", "expected"),
        [
            (
                gzip.compress(b'{"a": 1}', mtime=0),
                {"Content-Type": "application/json", "Content-Encoding": "gzip"},
                {"a": 1},
            ),
            (
                '{"a": "é"}'.encode("latin-1"),
                {"Content-Type": "application/json; charset=latin-1"},
                {"a": "é"},
            ),
            (
                '{"a": "é"}'.encode("utf-8-sig"),
                {"Content-Type": "application/json; charset=utf-8"},
                {"a": "é"},
            ),
            ("名前".encode("shift_jis"), {"Content-Type": "TEXT/CSV; charset=Shift_JIS"}, "名前"),
            ("é".encode("utf-16"), {"Content-Type": "text/plain; charset=utf-16"}, "é"),
            ("é".encode(), {"Content-Type": "text/plain; charset=no-such-thing"}, "é"),
            (b"SELECT 1", {"Content-Type": "application/sql"}, "SELECT 1"),
        ],
    )
    def test_they_are_decoded_as_an_http_client_would(self, client, content, headers, expected):
        assert read(client(lambda: HttpResponse(content, headers=headers)))["body"] == expected

    def test_what_they_unpack_to_is_bounded(self, client, settings):
        settings.KIZUNA_TOOLS = {"MAX_OUTPUT_BYTES": 100}
        headers = {"Content-Type": "text/plain", "Content-Encoding": "gzip"}
        found = read(client(lambda: HttpResponse(gzip.compress(b"a" * 10_000, mtime=0), headers=headers)))
        assert found["body"]["start"] == "a" * 100

    @pytest.mark.parametrize(
        ("content", "said", "kind", "sent"),
        [
            (PNG, "image/png", "image", "image/png"),
            (samples.picture("JPEG"), "image/png", "image", "image/jpeg"),
            (b"\xff\xd8\xff\xe0JFIF", "image/jpeg", "resource", "application/octet-stream"),
            (PNG, "application/octet-stream", "image", "image/png"),
            (b"II*\0", "image/tiff", "resource", "image/tiff"),
            (b"not a picture", "image/png", "resource", "application/octet-stream"),
            (b"RIFF0000WAVE", "audio/wav", "audio", "audio/wav"),
        ],
        ids=lambda value: "" if isinstance(value, bytes) else None,
    )
    def test_a_file_is_sent_once_in_a_form_that_the_client_takes(self, client, content, said, kind, sent):
        result = client(lambda: HttpResponse(content, content_type=said)).call("it")
        _, block = result["content"]
        file = block.get("resource", block)
        assert (block["type"], file["mimeType"]) == (kind, sent)
        assert b64decode(file.get("data") or file["blob"]) == content
        assert "base64" not in body(result)

    def test_a_file_past_the_limit_is_only_described(self, client):
        result = client(lambda: HttpResponse(bytes(4_000_000), content_type="audio/wav")).call("it")
        assert len(json.dumps(result)) < 1000
        assert "cannot be shown" in body(result)["note"]
