"""What a large reply costs in memory."""

import tracemalloc

import pytest

from tests.mcp.wire import Wire
from tests.support.calls import call, run

pytestmark = pytest.mark.urls("tests.runtime.site")

ENTRY_POINTS = {
    "api": lambda person: run(person.api, "site.large").content,
    "mcp": lambda person: Wire(person, path="/mcp/").post("tools/call", name="site_large").content,
    "stream": lambda person: person.api.post("/sync/", {"steps": [call("site.large")]}).getvalue(),
}


@pytest.mark.parametrize("entry_point", ENTRY_POINTS)
def test_a_large_reply_takes_a_small_multiple_of_its_size(alice, entry_point):
    size = len(alice.api.get("/api/large/").content)
    assert b"Row 1" in ENTRY_POINTS[entry_point](alice)
    tracemalloc.start()
    try:
        ENTRY_POINTS[entry_point](alice)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8 * size
