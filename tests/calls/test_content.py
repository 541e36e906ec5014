import json

from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from kizuna_tools.calls import output
from kizuna_tools.testing import call_tool
from tests.project.models import Note

VALUES = st.recursive(
    st.none() | st.integers() | st.builds(str.__mul__, st.text(max_size=4), st.integers(0, 3000)),
    lambda inner: (
        st.builds(list.__mul__, st.lists(inner, max_size=3), st.integers(1, 12))
        | st.dictionaries(st.text(max_size=30), inner, max_size=6)
    ),
    max_leaves=8,
)


def test_many_rows_reach_the_client_whole_and_the_model_cut(alice):
    Note.objects.bulk_create(Note(owner=alice, text=f"note {n}") for n in range(3000))
    result = call_tool("notes.list", user=alice)
    read = json.loads(result.content)
    assert len(result.body) == 3000
    assert 30_000 < len(result.content) <= 40_000
    assert read["body"] == result.body[: len(read["body"])]
    assert read["truncated"]["cut"] == [f"body: the first {len(read['body'])} of 3000 items are shown"]
    assert "To see the rest" in read["truncated"]["hint"]


def test_one_huge_field_is_cut_and_its_neighbours_are_kept():
    read = json.loads(output.of_body(None, 200, {"id": 7, "text": "é" * 2_000_000, "tags": ["a", "b"]}))
    assert (read["status"], read["body"]["id"], read["body"]["tags"]) == (200, 7, ["a", "b"])
    assert read["truncated"]["cut"][0].startswith("body.text: the first")
    assert len(read["body"]["text"]) > 30_000


def test_a_file_reaches_the_model_without_its_bytes():
    file = {"contentType": "image/png", "filename": "a.png", "size": 3, "base64": "QUJD"}
    assert "QUJD" not in output.of_body(None, 200, file)


@hypothesis_settings(max_examples=60)
@given(VALUES)
def test_any_body_gives_json_under_the_cap_that_is_whole_or_says_it_is_not(settings, body):
    settings.KIZUNA_TOOLS = {"MAX_CONTENT_CHARS": 2000}
    text = output.of_body(None, 200, body)
    read = json.loads(text.encode())
    assert len(text) <= 2000
    assert read["status"] == 200
    assert read["truncated"]["cut"] if "truncated" in read else read["body"] == body
