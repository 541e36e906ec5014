import pytest
import tree_sitter_swift
from tree_sitter import Language, Parser

from tests.clients.toolchains import PROGRAMS, assert_answers_many, assert_folds, assert_talks, generate
from tests.support.examples import example
from tests.support.programs import need, succeed

pytestmark = pytest.mark.release


def nodes(node):
    yield node
    for child in node.children:
        yield from nodes(child)


def faults(source):
    """What does not parse, and any name that has broken out of a comment."""
    tree = Parser(Language(tree_sitter_swift.language())).parse(source)
    return [
        (node.start_point.row + 1, node.text[:80])
        for node in nodes(tree.root_node)
        if node.is_error or node.is_missing or node.text == b"escaped"
    ]


@pytest.mark.parametrize("project", ["demo", "odd"])
def test_the_client_parses(project, tmp_path):
    generate(project, "swift", tmp_path)
    source = (tmp_path / "Kizuna.swift").read_bytes()

    assert faults(source) == []
    assert faults(source.replace(b"/// ", b"", 20))


def test_the_programs_that_use_it_parse():
    assert faults(example("clients.md", "func remember").encode()) == []
    assert [faults(program.read_bytes()) for program in PROGRAMS.glob("*.swift")] == [[], []]


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("swift")
    (folder / "Remember.swift").write_text(example("clients.md", "func remember"))
    return compiled(folder, "demo", "Talk.swift")


@pytest.mark.may_skip
@pytest.mark.timeout(500)
class TestCompiled:
    def test_it_saves_a_note_through_an_approval_and_uses_the_other_routes(self, talk, demo):
        assert_talks(demo, talk, "talk")

    def test_it_answers_many_calls_at_once(self, talk, scripted_demo):
        assert_answers_many(scripted_demo, talk, "many")

    def test_events_fold_as_in_python_and_odd_types_hold_their_values(self, tmp_path):
        assert_folds(compiled(tmp_path, "odd", "Fold.swift"))


def compiled(folder, project, program):
    swiftc = need("swiftc", how="install Swift 5.9 or later")
    generate(project, "swift", folder)
    succeed(
        swiftc, "-warnings-as-errors", *folder.glob("*.swift"), PROGRAMS / program, "-o", folder / "program"
    )
    return folder / "program"
