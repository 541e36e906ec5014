"""Input and output past the limits."""

import json
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from websockets.sync.client import connect

from tests.load.conftest import peak_megabytes, read_to_end
from tests.mcp import wire

pytestmark = pytest.mark.urls("tests.load.urls")

JSON = {"Content-Type": "application/json"}
compact = json.JSONEncoder(separators=(",", ":")).encode


@pytest.mark.parametrize(
    ("rows", "status"),
    [
        ([{}] * 7, None),
        ([{}] * 8, 413),
        ([{"a": 1, "b": None}] * 3, 413),
        ([{'"a":': '[{,\\"' * 50}] * 3, None),
    ],
)
def test_an_inputs_values_are_counted_and_what_is_inside_its_texts_is_not(alice, settings, rows, status):
    settings.KIZUNA_TOOLS = {"MAX_INPUT_VALUES": 10}
    response = alice.api.post("/tools/run/rows/", {"body": {"rows": rows}})
    assert (response.json()["status"], "limit of 10 values" in response.text) == (status, status == 413)


@pytest.mark.parametrize(
    ("name", "body", "limit"),
    [
        ("rows", {"rows": [{"text": "x" * 2000}]}, "DATA_UPLOAD_MAX_MEMORY_SIZE, which is 1000"),
        ("write", {"until": "x" * 2000}, "DATA_UPLOAD_MAX_MEMORY_SIZE, which is 1000"),
        ("write", {"until": "x" * 6000}, "the limit is 5000"),
        ("rows", {"rows": [{}] * 200}, "limit of 100 values"),
    ],
)
def test_an_mcp_call_that_is_too_large_gets_a_json_rpc_error(alice, settings, name, body, limit):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 1000
    settings.KIZUNA_TOOLS = {"MAX_INPUT_BYTES": 5000, "MAX_INPUT_VALUES": 100}
    reply = wire.Wire(alice, path="/load/mcp/").post("tools/call", name=name, arguments={"body": body}).json()
    assert (reply["jsonrpc"], limit in reply["error"]["message"]) == ("2.0", True)


@pytest.mark.slow
def test_large_inputs_are_refused_and_a_large_result_is_cut_within_a_gigabyte(site):
    server, alice = site.serve("uvicorn"), site.person()
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (10**9, 10**9))

    def by_api(input):
        return site.http.post(
            f"{server.url}/tools/run/rows/", content=compact(input), headers=JSON | alice
        ).text

    def by_mcp(input):
        body, headers = wire.request("tools/call", {"name": "rows", "arguments": input})
        return site.http.post(
            f"{server.url}/load/mcp/", content=compact(body), headers=JSON | headers | alice
        ).text

    def by_socket(input):
        with connect(f"ws://127.0.0.1:{server.port}/", additional_headers=alice, proxy=None) as socket:
            socket.send(compact({"stream": 1, "path": "/async/", "body": input}))
            return socket.recv(60)

    def four_at_once(send, rows):
        began = time.monotonic()
        with ThreadPoolExecutor(4) as clients:
            replies = list(clients.map(send, [{"body": {"rows": rows}}] * 4))
        print(f"{send.__name__}: {time.monotonic() - began:.1f} s, {peak_megabytes(server):.0f} MB")
        return replies

    for send, count in [(by_api, 700_000), (by_mcp, 700_000), (by_mcp, 3_000_000), (by_socket, 3_000_000)]:
        assert all("limit of 100,000 values" in reply for reply in four_at_once(send, [{}] * count))
    for text in ("x" * 2_700_000, "x" * 11_000_000):
        assert all(
            " bytes" in json.loads(reply)["error"]["message"] for reply in four_at_once(by_mcp, [{"a": text}])
        )
    assert all("needs-approval" in reply for reply in four_at_once(by_api, [{}] * 99_000))

    chat = site.chat(server, alice)
    for response in (chat.ask_for("large"), chat.post("events", after=0)):
        text, [call], _end = read_to_end(response)
        assert (text, call["output"][0]["id"], "too large" in call["message"]) == ("All done.", 0, True)
        assert len(response.content) < 1_100_000
    print(f"A result of 46 MB: {peak_megabytes(server):.0f} MB")
