"""What the chat and a batch's page show while a tool is switched off."""

from uuid import UUID

import pytest
from playwright.sync_api import expect

from kizuna_tools.calls.switches import CACHE_SECONDS
from tests.assistant.widget.test_batches import call_many, lines

pytestmark = pytest.mark.slow


def test_a_paused_batch_says_so_and_goes_on(chat, model, stack):
    model.add(call_many("export_part", [{"query": {"part": part}} for part in range(3)]), "Exported.")
    chat.say("export in parts")
    chat.press("Yes to all 3")
    expect(lines(chat)).to_contain_text(["Done", "Running", "Waiting its turn"])
    stack.manage("kizuna_tools", "disable", "export")
    try:
        chat.page.wait_for_timeout(CACHE_SECONDS * 1000)
        chat.post("/notes/", {"text": "Go on"})
        expect(chat.calls.locator("summary").first).to_contain_text("Paused: 1 · Done: 2")
        [(batch_id,)] = stack.sql("SELECT batch_id FROM kizuna_tools_toolcall WHERE paused")
        page = chat.page.request.get(f"/tools/approvals/batch-{UUID(str(batch_id))}/")
        assert ("switched off for now" in page.text(), "refresh" in page.headers) == (True, False)
    finally:
        stack.manage("kizuna_tools", "enable", "export")
    chat.hears("Exported.")
