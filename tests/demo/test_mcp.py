"""The official client signs in to the demo with OAuth, through a person at a real browser."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client
from mcp_types import ElicitResult
from playwright.sync_api import expect

from tests.mcp.host import host_for

pytestmark = pytest.mark.release


async def save_a_note(url, mode, addresses):
    """The result, and the credentials that the client ended up with."""
    sent = []

    async def open_url(address):
        addresses.put(address)

    async def accept(context, params):
        return ElicitResult(action="accept")

    async def watch(request):
        sent.append(request.headers.get("Authorization"))

    auth, hooks = BrowserAuth("Sample client", open_url=open_url), {"request": [watch]}
    async with (
        asyncio.timeout(60),
        httpx2.AsyncClient(auth=auth, event_hooks=hooks, trust_env=False) as http,
        Client(
            streamable_http_client(url, http_client=http), mode=mode, elicitation_callback=accept
        ) as client,
    ):
        return await client.call_tool("notes_create", {"body": {"text": "From MCP"}}), sent[-1]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_discovery_registration_consent_and_an_approved_call(demo, visit, mode):
    addresses = Queue()
    with ThreadPoolExecutor() as threads:
        client = threads.submit(asyncio.run, save_a_note(f"{demo.url}/mcp", mode, addresses))
        tab = visit("member", addresses.get(timeout=30))
        expect(tab.page.get_by_role("heading", level=1)).to_contain_text("Sample client")
        posts = []
        tab.page.on("request", lambda request: request.method == "POST" and posts.append(request.url))
        # A double click whose second half comes while the first is still on its way.
        tab.button("Connect").evaluate("button => { button.click(); setTimeout(() => button.click(), 5); }")
        tab.page.wait_for_url(lambda url: not url.startswith(demo.url))
        result, authorization = client.result()
    assert len(posts) == 1

    waiting = result.structured_content["body"]
    refused = [
        demo.api().get(path, headers={"Authorization": authorization})
        for path in ("/api/notes/", "/tools/calls/")
    ]
    assert authorization.startswith("Bearer ")
    assert [response.status_code for response in refused] == [401, 401]
    if mode == "legacy":
        tab.page.goto(waiting["approvalUrl"])
        tab.button("Approve").click()
        expect(tab.page.get_by_text("It ran and succeeded")).to_be_visible()
    assert [note["text"] for note in demo.api("member").get("/api/notes/").json()] == ["From MCP"]

    tab.page.goto("/oauth/authorized_tokens/")
    expect(tab.page.get_by_role("heading", name="Sample client")).to_be_visible()
    tab.button("Revoke").click()
    expect(tab.page.get_by_text("None is connected")).to_be_visible()
    assert demo.api().post("/mcp", headers={"Authorization": authorization}).status_code == 401


def test_cancel_tells_the_client_that_access_was_denied(demo, visit):
    addresses = Queue()
    with ThreadPoolExecutor() as threads:
        client = threads.submit(asyncio.run, save_a_note(f"{demo.url}/mcp", "auto", addresses))
        visit("member", addresses.get(timeout=30)).button("Cancel").click()
        assert "access_denied" in repr(client.exception())


def test_the_chart_and_the_dashboard_show_in_an_mcp_apps_host(demo, browser):
    with host_for(browser, demo.url, demo.token("member")) as host:
        chart = host.show("signups_chart", {"query": {"months": 9}}).content_frame
        expect(chart.get_by_role("listitem")).to_have_count(9)
        dashboard = host.show("dashboard_show").content_frame.locator("iframe").content_frame
        expect(dashboard.get_by_role("heading")).to_contain_text("Acme")
