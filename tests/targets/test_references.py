from urllib.parse import parse_qsl, unquote

import pytest
from django.utils.translation import gettext_lazy
from hypothesis import example, given, settings
from hypothesis import strategies as st

from kizuna_tools import UrlTarget
from kizuna_tools.targets.references import references_in, sentence
from tests.targets.conftest import SECRET, run
from tests.targets.far_end import FarEnd

AWKWARD = [*"/?#&=%+;:@\\. \r\n\0${}é☃", "..", "%2F", "%2e", "${env.KEY}", "${input.a}", "$${", "\r\nX-B: 1"]
texts = st.lists(st.sampled_from(AWKWARD) | st.text(max_size=3), max_size=5).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)


@pytest.fixture(scope="module")
def far():
    with FarEnd() as server:
        yield server


def sent(far, input, address="/", **options):
    """What the far end received, or None if the call was refused."""
    far.requests.clear()
    reply = run(UrlTarget(far.url + address, **options), input)
    assert (reply.status, len(far.requests)) in ((200, 1), (400, 0))
    return far.last if far.requests else None


@given(texts)
@example("a/b?c#d")
def test_a_value_stays_inside_its_path_segment(far, text):
    if request := sent(far, {"a": text}, "/b/${input.a}/end"):
        root, before, segment, after = request.target.split("/")
        assert (root, before, unquote(segment), after) == ("", "b", text, "end")
    else:
        assert text == "" or "." in text


@given(texts)
def test_a_value_stays_inside_its_query_parameter(far, text):
    request = sent(far, {"a": text}, "/?u=${input.a}&v=1", query={"q": "${input.a}", "r": "<${input.a}>"})
    assert request.query == [("u", text), ("v", "1"), ("q", text), ("r", f"<{text}>")]


@given(texts)
def test_a_value_stays_inside_its_header(far, text):
    if request := sent(far, {"a": text}, headers={"X-A": "<${input.a}>"}):
        assert request.headers["X-A"].encode("latin-1").decode() == f"<{text}>"
        assert [name for name in request.headers if name.startswith("x-")] == ["x-a"]
    else:
        assert not text.isprintable()


@given(values)
def test_a_whole_reference_keeps_its_type_and_is_never_read_again(far, configure, value):
    body = {"one": "${input.a}", "all": "${input}", "deep": [{"n": 1, "a": "${ input.a }"}]}
    request = sent(far, {"a": value}, body=body)
    assert request.json == {"one": value, "all": {"a": value}, "deep": [{"n": 1, "a": value}]}


@given(texts)
@settings(max_examples=50)
def test_any_text_can_be_written_literally(far, text):
    assert sent(far, {}, body=[text.replace("${", "$${")]).json == [text]


@given(texts)
@settings(max_examples=50)
def test_a_value_stays_inside_its_form_field(far, text):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    request = sent(far, {"a": text}, headers=form, body={"a": "${input.a}", "b": 2})
    assert parse_qsl(request.body.decode(), keep_blank_values=True) == [("a", text), ("b", "2")]


@given(texts, values)
def test_a_sentence_never_fails_and_never_reads_the_environment(configure, template, input):
    assert SECRET not in sentence(template + " ${env.KEY} ${input} ${input.0}", input)


@pytest.mark.parametrize("value", ["", ".", "..", "../admin", "a/../b", "..\\x", "..;x", None, [1], {"a": 1}])
def test_a_path_value_that_would_lead_elsewhere_is_refused(far, value):
    assert sent(far, {"a": value}, "/b/${input.a}/") is None


def test_two_values_cannot_add_up_to_a_parent_segment(far):
    assert sent(far, {"a": "."}, "/b/${input.a}${input.a}/") is None


def test_values_in_text_are_written_as_json_writes_them(far):
    input = {"n": 9.5, "no": False, "list": ["é", 2]}
    request = sent(far, input, body=["${input.n} ${input.no} ${input.list} ${input.list.1}"])
    assert request.json == ['9.5 false ["é",2] 2']


def test_a_query_repeats_a_list_keeps_false_and_zero_and_drops_null(far):
    request = sent(far, {"tag": ["a", "b"], "on": False, "n": 0, "none": None}, query="${input}")
    assert request.query == [("tag", "a"), ("tag", "b"), ("on", "false"), ("n", "0")]


def test_a_value_inside_markup_is_text(far):
    request = sent(far, {"a": "<b>&"}, headers={"Content-Type": "text/xml"}, body="<a>${input.a}</a>")
    assert (request.headers["Content-Type"], request.body) == ("text/xml", b"<a>&lt;b&gt;&amp;</a>")


@pytest.mark.parametrize("name", ["b", "a.b", "a.upper", "list.2", "list.-1", "list.²"])
def test_a_missing_value_fails_the_call_and_is_named(far, name):
    reply = run(UrlTarget(far.url, body=f"${{input.{name}}}"), {"a": "text", "list": [1, 2]})
    assert reply.status == 400
    assert f"“{name}”" in reply.body["detail"]


def test_env_reads_the_setting_and_not_the_process(far, configure, monkeypatch):
    monkeypatch.setenv("OTHER", "sample")
    target = UrlTarget(far.url, query={"k": "${env.OTHER}", "l": "${env.KEY}"})
    assert run(target).status == 500
    assert target.problems() == ['${env.OTHER} has no value in KIZUNA_TOOLS["ENV"].']


def test_half_a_surrogate_pair_is_refused(far):
    assert sent(far, {"a": "\ud800"}, query="${input}") is None


@pytest.mark.parametrize(
    ("value", "reads"),
    [
        ("milk", "milk"),
        (0, "0"),
        (True, "yes"),
        (None, "nothing"),
        ([], "nothing"),
        (["a", "b", "c"], "a, b and c"),
        ({"name": "x", "tags": [1, 2]}, "name: x, tags: (1 and 2)"),
        ("${input.a}", "${input.a}"),
        ("x" * 1000, "x" * 299 + "…"),
    ],
)
def test_a_sentence_reads_naturally(value, reads):
    assert sentence("Save ${input.a}?", {"a": value}) == f"Save {reads}?"


def test_a_sentence_shows_a_gap_for_what_is_missing():
    assert sentence(gettext_lazy("${input.a.b} ${nope} $${input.a} ${"), {"a": 1}) == "… … ${input.a} ${"


def test_references_are_found_at_any_depth():
    found = references_in(
        {"a": ["${input.body.text} $${input.no}", {"b": gettext_lazy("${env.KEY}")}], "c": 1}
    )
    assert found == [("input", "body", "text"), ("env", "KEY")]
