import json
import shutil

import pytest

from tests.clients.toolchains import HOME, PROGRAMS, assert_answers_many, assert_folds, generate, installed
from tests.support.examples import example
from tests.support.programs import attempt, need, succeed

pytestmark = pytest.mark.release

STRICTEST = [
    *("--strict", "--exactOptionalPropertyTypes", "--noUncheckedIndexedAccess", "--noUnusedLocals"),
    *("--noImplicitReturns", "--noPropertyAccessFromIndexSignature", "--verbatimModuleSyntax"),
    *("--target", "es2022", "--module", "nodenext", "--jsx", "react-jsx", "--skipLibCheck"),
]


def compiled(folder, project):
    tsc = installed("tsc", "node_modules/.bin")
    generate(project, "typescript", folder)
    (folder / "package.json").write_text('{"type": "module"}')
    (folder / "node_modules").symlink_to(HOME / "node_modules")
    (folder / "remember.ts").write_text(example("clients.md", "export async function remember"))
    (folder / "Notes.tsx").write_text(example("clients.md", "useMutation"))
    return attempt(tsc, *STRICTEST, *folder.glob("*.ts*"), cwd=folder)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("typescript")
    generate("odd", "typescript", folder / "odd")
    for program in PROGRAMS.glob("*.ts"):
        shutil.copy(program, folder)
    done = compiled(folder, "demo")
    assert done.returncode == 0, done.stdout
    return folder


def node(file, function, *arguments):
    """A command that prints what a module's function returns."""
    code = f"""
        import {{ readFileSync }} from "node:fs";
        import {{ {function} }} from "{file.as_uri()}";
        console.log(JSON.stringify(await {function}({", ".join(arguments)})));
    """
    return need("node", how="install Node"), "--input-type=module", "--eval", code


def test_the_manuals_example_saves_a_note_through_an_approval(built, demo):
    printed = succeed(*node(built / "remember.js", "remember", repr(demo.url), repr(demo.token("member"))))

    assert printed.splitlines() == ["Approving: the demo is on Friday", '"the demo is on Friday"']
    assert demo.sql("SELECT text FROM workspace_note") == [("the demo is on Friday",)]


def test_the_tools_api_a_refusal_and_an_abort(built, demo):
    printed = succeed(*node(built / "talk.js", "talk", repr(f"{demo.url}/"), repr(demo.token("member"))))

    assert json.loads(printed) == [3, "needs-approval", "declined", 401, "AbortError"]


def test_an_uploaded_file_reaches_a_tool_byte_for_byte(built, demo):
    printed = succeed(*node(built / "talk.js", "fileReceipt", repr(demo.url), repr(demo.token("member"))))

    assert json.loads(printed) == ["File a receipt", "File this receipt?", "done"]
    [receipt] = demo.api("member").get("/api/receipts/").json()
    assert demo.api("member").get(receipt["url"]).content == bytes(range(256))


def test_a_yes_carries_always_and_the_version_that_was_shown(built, demo):
    printed = succeed(*node(built / "talk.js", "answerLate", repr(demo.url), repr(demo.token("member"))))

    assert json.loads(printed) == 409
    assert demo.sql("SELECT text FROM workspace_note ORDER BY id") == [("milk",), ("tea",)]


def test_it_answers_many_calls_at_once(built, scripted_demo):
    assert_answers_many(scripted_demo, *node(built / "talk.js", "answerMany", "...process.argv.slice(1)"))


def test_events_fold_as_in_python_and_odd_types_hold_their_values(built):
    assert_folds(*node(built / "fold.js", "fold", 'JSON.parse(readFileSync(0, "utf8"))'))


def test_a_renamed_field_stops_the_examples_compiling(tmp_path):
    errors = compiled(tmp_path, "renamed").stdout.splitlines()

    assert len(errors) == 4
    assert all("Property 'text' does not exist" in error for error in errors)
