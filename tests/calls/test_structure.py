"""Bounds on how much of the library a newcomer has to read at once."""

import sys
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import kizuna_tools
from tests.project.models import Note

PACKAGE = Path(kizuna_tools.__file__).parent
MAX_FILES_OF_A_READ = 20


def files_entered(work):
    names, before = set(), sys.getprofile()
    sys.setprofile(lambda frame, event, argument: names.add(frame.f_code.co_filename))
    try:
        work()
    finally:
        sys.setprofile(before)
    return sorted(str(path.relative_to(PACKAGE)) for path in map(Path, names) if PACKAGE in path.parents)


def test_a_read_through_the_tools_api_enters_few_files(alice):
    input = {"params": {"id": Note.objects.create(owner=alice, text="Tea").pk}}

    def read():
        assert alice.api.post("/tools/run/notes_retrieve/", input).json()["body"]["text"] == "Tea"

    read()  # the first one builds the tool's schema
    entered = files_entered(read)
    assert {"api/views.py", "dispatch/handler.py"} <= set(entered)
    assert len(entered) <= MAX_FILES_OF_A_READ, entered


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("kizuna_tools", cache_dir=None, exclude_type_checking_imports=True)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    order = list(TopologicalSorter(imports).static_order())  # raises, naming the circle
    assert order.index("kizuna_tools.types") < order.index("kizuna_tools.api.views")
