import pytest
import tree_sitter_swift
from tree_sitter import Language, Parser

from tests.clients.toolchains import PROGRAMS, assert_folds, generate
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
    assert faults((PROGRAMS / "Fold.swift").read_bytes()) == []


@pytest.mark.may_skip
@pytest.mark.timeout(500)
def test_it_compiles_and_events_fold_as_in_python(tmp_path):
    swiftc = need("swiftc", how="install Swift 5.9 or later")
    generate("demo", "swift", tmp_path)
    (tmp_path / "Remember.swift").write_text(example("clients.md", "func remember"))
    succeed(swiftc, "-typecheck", *tmp_path.glob("*.swift"))

    generate("odd", "swift", tmp_path)
    succeed(swiftc, tmp_path / "Kizuna.swift", PROGRAMS / "Fold.swift", "-o", tmp_path / "fold")
    assert_folds(tmp_path / "fold")
