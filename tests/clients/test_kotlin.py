import os

import pytest

from tests.clients.toolchains import (
    HOME,
    PROGRAMS,
    assert_answers_many,
    assert_folds,
    assert_talks,
    generate,
    installed,
)
from tests.support.examples import example
from tests.support.programs import attempt

pytestmark = [pytest.mark.release, pytest.mark.timeout(500)]

JDK, KOTLIN = HOME / "kotlin/lib/jvm", HOME / "kotlin/libexec/kotlin"
JARS = [HOME / "gson.jar", KOTLIN / "lib/kotlinx-coroutines-core-jvm.jar", KOTLIN / "lib/kotlin-stdlib.jar"]


def classpath(*more):
    return "-cp", os.pathsep.join(map(str, [*JARS, *more]))


def compiled(folder, project, *programs):
    kotlinc = installed("kotlinc", KOTLIN / "bin")
    generate(project, "kotlin", folder)
    (folder / "Remember.kt").write_text(example("clients.md", "suspend fun remember"))
    env = os.environ | {"JAVA_HOME": str(JDK), "JAVA_OPTS": "-Xmx2g -XX:TieredStopAtLevel=1"}
    return attempt(kotlinc, "-Werror", *classpath(), "-d", folder / "classes", folder, *programs, env=env)


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kotlin")
    generate("odd", "kotlin", folder / "odd", "--package", "odd")
    done = compiled(folder, "demo", *PROGRAMS.glob("*.kt"))
    assert done.returncode == 0, done.stderr
    return JDK / "bin/java", *classpath(folder / "classes")


def test_it_saves_a_note_through_an_approval_and_uses_the_other_routes(java, demo):
    assert_talks(demo, *java, "TalkKt")


def test_it_answers_many_calls_at_once(java, scripted_demo):
    assert_answers_many(scripted_demo, *java, "AnswerManyKt")


def test_events_fold_as_in_python_and_odd_types_hold_their_values(java):
    assert_folds(*java, "odd.FoldKt")


def test_a_renamed_field_stops_the_example_compiling(tmp_path):
    errors = [line for line in compiled(tmp_path, "renamed").stderr.splitlines() if "error:" in line]

    assert len(errors) == 2
    assert all("Remember.kt" in error and "unresolved reference 'text'" in error for error in errors)
