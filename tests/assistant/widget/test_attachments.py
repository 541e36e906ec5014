"""What goes with a message besides its text: files, and what the page knows."""

import re
from base64 import b64decode, b64encode
from hashlib import sha256

import pytest
from playwright.sync_api import expect

from kizuna_tools.assistant.testing import tool_use
from tests.support.browser import give_files, serious_findings

pytestmark = pytest.mark.slow

PNG = b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


@pytest.fixture
def pick(tmp_path):
    """Pick files from the disk. Playwright takes a second for each megabyte that it is given as bytes."""

    def pick(chat, **files):
        for name, data in files.items():
            (tmp_path / name).write_bytes(data)
        with chat.page.expect_file_chooser() as chooser:
            chat.press("Attach a file")
        chooser.value.set_files([tmp_path / name for name in files])

    return pick


def test_a_dropped_picture_reaches_the_model_and_a_tool_and_can_be_downloaded(chat, model):
    def file_it(request):
        reference = re.search(r"attachment:[\w-]{36}", str(request["messages"]))[0]
        return tool_use("show_receipt", {"body": {"file": reference}})

    model.add(file_it, "Filed.")
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()

    give_files(chat.page.locator(".scroller"), "drop", {"<b>領収書 #1.png": ("image/png", PNG)})
    expect(chat.page.locator(".composer .file canvas")).to_be_visible()
    chat.press("Send")

    expect(chat.card).to_contain_text("<b>領収書 #1.png")
    assert b64encode(PNG).decode() in str(model.last_prompt())
    chat.page.reload()
    chat.press("Yes")
    chat.hears("Filed.")
    assert sha256(PNG).hexdigest() in model.last_result()
    expect(chat.log.locator(".file canvas")).to_be_visible()
    with chat.page.expect_download() as download:
        chat.press("Download “<b>領収書 #1.png”")
    assert download.value.path().read_bytes() == PNG


def test_files_are_picked_pasted_and_removed_and_one_past_a_limit_is_refused(chat, model, pick):
    model.add("Read.")
    names = chat.page.locator(".file bdi")
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()

    pick(chat, kept=b"Kept words", removed=b"Removed words", empty=b"", huge=b"x" * 20_000_001)
    expect(chat.alert).to_have_text("“empty” is empty. “huge” is too large. A file may have up to 20 MB.")
    give_files(chat.box, "paste", {"pasted": ("text/plain", b"Pasted words")})
    chat.press("Remove “removed”")
    expect(names).to_have_text(["kept", "pasted"])
    chat.say("Read these")

    chat.hears("Read.")
    expect(chat.log.locator(".file bdi")).to_have_text(["kept", "pasted"])
    assert re.findall(r"[A-Z]\w+ words", str(model.last_prompt())) == ["Kept words", "Pasted words"]

    pick(chat, **{f"file{number}": b"x" for number in range(11)})
    expect(chat.alert).to_have_text("“file10” was left out. A message may have up to 10 files.")


def test_a_message_whose_upload_fails_goes_back_into_the_box_whole(chat, model, pick):
    model.add("Read.")
    chat.page.route(
        "**/attachments/", lambda route: route.fulfill(status=413, body="<h1>nginx</h1>"), times=1
    )
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    pick(chat, letter=b"Dear all")
    expect(chat.page.locator(".file")).to_be_visible()

    chat.say("Read it")

    expect(chat.page.locator(".composer .file")).to_contain_text("too large for the server")
    expect(chat.box).to_have_value("Read it")
    chat.press("Send")
    chat.hears("Read.")
    assert "Dear all" in str(model.last_prompt())


def test_the_pages_context_and_parameters_come_from_the_tag_and_from_script(device, model):
    chat = device("about=1")
    model.add(tool_use("show_event"), "One.", tool_use("show_event"), "Two.")

    chat.say("Which event?")
    chat.hears("One.")
    assert "onerror" in str(model.model.requests[0]["messages"])
    assert "spring" in model.last_result()

    chat.page.evaluate("chat.context = async () => ({open: 'Order 7'}); chat.params = {event: 'autumn'}")
    chat.say("And now?")
    chat.hears("Two.")
    assert "Order 7" in str(model.model.requests[2]["messages"][-1])
    assert "autumn" in model.last_result()


def test_a_string_is_the_same_context_in_an_attribute_and_in_a_property(chat, model):
    told = []
    for script in ("chat.setAttribute('context', given)", "chat.context = given"):
        for given in ('{"order": 7}', "The orders page"):
            model.add(reply := f"Reply {len(told)}.")
            chat.page.evaluate(f"(given) => {{ {script}; }}", given)
            chat.say("Where am I?")
            chat.hears(reply)
            told.append(model.last_prompt()[0]["text"])

    assert told[:2] == told[2:]
    assert '{"order": 7}' in told[0]
    assert '"The orders page"' in told[1]


def throttle(session, bytes_a_second):
    session.send("Network.enable")
    speeds = {"downloadThroughput": -1, "uploadThroughput": bytes_a_second}
    session.send("Network.emulateNetworkConditions", {"offline": False, "latency": 0, **speeds})


@pytest.fixture
def uploading(device, model, pick):
    """A chat on a phone whose message is part of the way through an upload that would take a minute."""
    chat = device(viewport={"width": 390, "height": 780}, bypass_csp=True)  # for axe
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    chat.network = chat.page.context.new_cdp_session(chat.page)
    throttle(chat.network, 10_000)
    pick(chat, minutes=b"Some words. " * 50_000, agenda=b"First item")
    expect(chat.page.locator(".file")).to_have_count(2)
    chat.say("Read these")
    expect(chat.log.locator(".file").first).to_contain_text(re.compile(r"[1-9]\d?% of 600 kB"))
    return chat


def test_a_slow_upload_shows_its_progress_and_does_not_look_sent(uploading, model):
    chat = uploading
    model.add("Read.")

    bar = chat.page.get_by_role("progressbar", name="Uploading “minutes”")
    assert 0 < bar.evaluate("bar => bar.value") < 1
    expect(chat.log.get_by_role("status")).to_have_text("Uploading. Not sent yet.")
    assert serious_findings(chat.page) == []

    throttle(chat.network, 10_000_000)
    chat.hears("Read.")
    expect(
        chat.log.get_by_role("progressbar").or_(chat.log.locator(".prompt").get_by_role("status"))
    ).to_have_count(0)
    chat.page.on("dialog", lambda dialog: dialog.dismiss())  # A warning would keep the page from reloading.
    chat.page.reload()


@pytest.mark.parametrize("button", ["Stop", "Cancel the upload of “minutes”"])
def test_a_cancelled_upload_sends_nothing_and_goes_back_into_the_box(uploading, model, button):
    uploading.press(button)

    expect(uploading.box).to_have_value("Read these")
    expect(uploading.box).to_be_focused()
    expect(uploading.page.locator(".composer .file bdi")).to_have_text(["minutes", "agenda"])
    expect(uploading.prompts.or_(uploading.alert)).to_have_count(0)
    assert not model.model.requests


def test_a_reload_during_an_upload_warns_and_keeps_the_text(uploading):
    dialogs = []
    uploading.page.on("dialog", lambda dialog: (dialogs.append(dialog.type), dialog.accept()))

    uploading.page.reload()

    assert dialogs == ["beforeunload"]
    expect(uploading.box).to_have_value("Read these")


def test_a_refused_file_says_why_and_the_rest_of_the_message_is_kept(device, model, pick):
    chat, uploads = device(viewport={"width": 390, "height": 780}), []
    chat.page.on("request", lambda request: request.url.endswith("/attachments/") and uploads.append(request))
    model.add("Read.")
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    pick(chat, **{"photo.png": PNG[:40], "long.txt": b"Some words. " * 50_000, "a.bin": bytes(range(256))})
    expect(chat.page.locator(".file")).to_have_count(3)

    chat.say("Read these")

    refused = chat.page.locator(".composer .file").filter(has=chat.alert)
    expect(refused).to_contain_text(["“photo.png” cannot be attached."])
    expect(chat.box).to_have_value("Read these")
    chat.press("Remove “photo.png”")
    chat.press("Send")
    chat.hears("Read.")
    assert len(uploads) == 3
    chat.page.reload()
    expect(chat.log.locator(".file")).to_contain_text(["reads only the first", "cannot read this file"])


def test_an_upload_that_is_sent_to_a_login_page_is_made_again(chat, model, pick):
    model.add("Read.")
    login = {"status": 302, "headers": {"Location": "/"}}
    chat.page.route("**/attachments/", lambda route: route.fulfill(**login), times=1)
    expect(chat.page.get_by_text("How can I help?")).to_be_visible()
    pick(chat, letter=b"Dear all")
    expect(chat.page.locator(".file")).to_be_visible()

    chat.say("Read it")

    chat.hears("Read.")
    assert "Dear all" in str(model.last_prompt())
