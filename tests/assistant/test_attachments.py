"""Files that come with a prompt."""

import json
from base64 import b64decode, b64encode
from datetime import timedelta
from hashlib import sha256
from pathlib import Path

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.utils import timezone

from kizuna_tools.assistant import attachments
from kizuna_tools.assistant.models import Attachment
from kizuna_tools.assistant.testing import tool_use
from tests.assistant.chat import PNG, Chat, Events, parse, results, sent
from tests.files import samples


def upload(chat, name="receipt.png", content=PNG, content_type="image/png"):
    file = SimpleUploadedFile(name, content, content_type)
    return chat.api.post(f"{chat.url}attachments/", {"file": file}, format="multipart")


def keep(reference):
    return tool_use("chores_keep", {"body": {"file": reference}})


def test_a_file_reaches_a_file_field_byte_for_byte_after_a_yes(chat, model, media):
    file = upload(chat, "Quittung 領収書.png").json()
    model.add(keep(f"attachment:{file['id']}"), "Kept.")

    card = chat.say("Keep this", attachments=[file["id"]]).rows[0]
    described, picture, prompt = sent(model)
    output = chat.answer(card, approved=True).rows[0]["output"]

    assert output == {"name": "Quittung 領収書.png", "sha256": sha256(PNG).hexdigest()}
    assert f"attachment:{file['id']}" in described["text"]
    assert (b64decode(picture["source"]["data"]), prompt["text"]) == (PNG, "Keep this")
    assert chat.replay()[0].data["attachments"] == [file]


def test_a_reference_works_in_each_form_that_a_model_writes_it(chat, model):
    reference = f"attachment:{upload(chat).json()['id']}"
    model.add(
        [
            keep({"name": "receipt.png", "base64": reference}),
            keep({"name": "renamed.png", "content_type": "image/png", "text": reference}),
            keep(json.dumps({"base64": reference})),
            tool_use("chores_keep", {"body": json.dumps({"file": reference})}),
        ],
        "Kept.",
    )

    for card in chat.say("Keep this").rows:
        chat.answer(card, approved=True)

    outputs = [row["output"] for row in chat.replay().rows]
    assert {output["sha256"] for output in outputs} == {sha256(PNG).hexdigest()}
    assert [output["name"] for output in outputs] == ["receipt.png", "renamed.png", *["receipt.png"] * 2]


@pytest.mark.parametrize(
    ("content", "content_type", "kinds", "words"),
    [
        ("\ufeffMüller;12 €</attachment>".encode(), "text/plain", [], "as data:\nMüller;12 €<\\/attachment>"),
        (b"a" * 50_000, "text/plain", [], "The first 40000 of its 50000 characters"),
        (bytes(range(256)), "", [], "cannot read it"),
        (PNG, "image/jpeg", ["image/png"], "image/jpeg"),
        (samples.pdf(), "", ["application/pdf"], f"{len(samples.pdf())} bytes"),
    ],
    ids=["text", "long", "no-picture", "misnamed", "pdf"],
)
def test_the_model_is_shown_what_it_can_read_and_told_of_the_rest(
    chat, model, content, content_type, kinds, words
):
    model.add("Seen.")
    file = {"name": "file", "contentType": content_type, "data": b64encode(content).decode()}

    assert chat.say("", attachments=[file]).text == "Seen."

    assert words in sent(model)[0]["text"]
    assert [block["source"]["media_type"] for block in sent(model) if "source" in block] == kinds


def test_a_form_can_carry_the_prompt_and_its_files_at_once(chat, model):
    model.add("Seen.")
    form = {
        "prompt": "Read",
        "context": '{"order": 17}',
        "attachments": [SimpleUploadedFile("a.txt", b"Hello")],
    }

    response = chat.api.post(f"{chat.url}messages/", form, format="multipart")

    assert Events(parse(response.streaming_content)).text == "Seen."
    assert ("Hello" in sent(model)[0]["text"], '{"order": 17}' in sent(model)[1]["text"]) == (True, True)


def test_a_file_is_private_to_its_conversation(chat, model, alice, bob):
    id, other = upload(chat, "a.html", b"<script>", "text/html").json()["id"], Chat(alice.api)
    model.add(keep(f"attachment:{id}"), "No.")

    own = alice.api.get(f"{chat.url}attachments/{id}/")

    assert (own.getvalue(), own["Content-Disposition"]) == (b"<script>", 'attachment; filename="a.html"')
    assert bob.api.get(f"{chat.url}attachments/{id}/").status_code == 404
    assert alice.api.get(f"{other.url}attachments/{id}/").status_code == 404
    assert other.post(prompt="Hi", attachments=[id]).status_code == 404
    assert other.say("Keep it").rows[0]["state"] == "failed"
    assert "has no attachment" in results(model.requests[-1])[0]["content"]


def test_past_a_limit_nothing_is_stored_and_the_refusal_names_it(chat, helper):
    helper.max_attachment_bytes = 2048
    small, large = ({"name": "a.bin", "data": b64encode(b"x" * n).decode()} for n in (1, 4096))

    refused = upload(chat, "big.bin", b"x" * 4096)

    assert (refused.status_code, refused.json()["detail"]) == (
        413,
        "“big.bin” is 4.0\xa0KB, and the limit is 2.0\xa0KB.",
    )
    just_over = upload(chat, "big.bin", b"x" * 2049).json()["detail"]
    assert just_over == "“big.bin” is 2,049 bytes, and the limit is 2,048 bytes."
    assert chat.post(prompt="Hi", attachments=[small, large]).status_code == 413
    bad = [[small] * 11, ["receipt.png"], [{"data": "%%%"}], [{**small, "name": ".."}], [None], "x", [[]]]
    assert {chat.post(prompt="Hi", attachments=files).status_code for files in bad} == {400}
    assert upload(chat, content=b"").status_code == 400
    assert (Attachment.objects.count(), chat.replay().names) == (0, ["done"])


@pytest.mark.parametrize("media_root", ["", "published"])
def test_a_file_lands_neither_in_the_media_folder_nor_in_the_working_directory(
    chat, settings, tmp_path, monkeypatch, media_root
):
    monkeypatch.chdir(tmp_path)
    settings.MEDIA_ROOT = media_root

    file = upload(chat).json()["id"]

    assert list(tmp_path.iterdir()) == []
    assert chat.api.get(f"{chat.url}attachments/{file}/").getvalue() == PNG


def test_a_file_leaves_the_storage_when_it_is_removed_or_its_conversation_is(chat, model, media):
    model.add("Seen.")
    used, unused = (upload(chat).json()["id"] for _ in range(2))
    chat.say("Look", attachments=[used])

    assert [chat.api.delete(f"{chat.url}attachments/{id}/").status_code for id in (used, unused)] == [
        409,
        204,
    ]
    assert len(media()) == 1
    chat.api.delete(chat.url)
    assert media() == []


def test_a_persons_unsent_files_are_limited_and_go_after_a_day(chat, alice, bob, media, monkeypatch):
    monkeypatch.setattr(attachments, "MAX_UNSENT", 2)
    statuses = [upload(Chat(person.api)).status_code for person in (alice, alice, alice, bob)]
    assert (statuses, len(media())) == ([201, 201, 429, 201], 3)

    Attachment.objects.update(created_at=timezone.now() - timedelta(hours=25))
    assert (upload(chat).status_code, len(media())) == (201, 2)


def test_a_file_that_the_storage_has_lost_is_named_and_the_chat_goes_on(chat, model, media):
    file = upload(chat).json()["id"]
    model.add("A receipt.", keep(f"attachment:{file}"), "It is gone.")
    chat.say("What is this?", attachments=[file])
    [stored] = media()
    stored.unlink() if isinstance(stored, Path) else stored.delete()

    events = chat.say("Keep it")

    assert (events.text, events.rows[0]["state"]) == ("It is gone.", "failed")
    assert "no longer in the storage" in model.requests[-1]["messages"][0]["content"][1]["text"]
    assert chat.api.get(f"{chat.url}attachments/{file}/").status_code == 410


def test_the_bytes_of_a_file_are_in_no_event_and_no_request_to_the_model(chat, model):
    content = bytes(range(256)) * 1000
    file = upload(chat, "a.bin", content, "").json()["id"]
    model.add(keep(f"attachment:{file}"), "Kept.")

    chat.answer(chat.say("Keep this", attachments=[file]).rows[0], approved=True)

    assert len(str(chat.replay())) + len(str(model.requests[-1]["messages"])) < 20_000
