"""A search of conversations finds a word however it was written."""

from unicodedata import normalize

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from kizuna_tools.assistant.models import Message
from kizuna_tools.assistant.testing import Reply
from tests.assistant.chat import Chat

SPELLINGS = ["änderungen", "ÄNDERUNGEN", normalize("NFD", "Änderungen")]


def found(person, words):
    page = person.api.get("/assistant/conversations/", {"search": words}).json()
    return [row["id"] for row in page["results"]]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_a_title_is_found_in_any_case_and_normal_form(chat, alice, bob, form):
    chat.api.put(chat.url, {"title": normalize(form, "Änderungen im Mai")})
    Chat(alice.api)

    assert [found(alice, words) for words in SPELLINGS] == [[chat.id]] * 3
    assert found(bob, "änderungen") == found(alice, "änderungen juni") == []


def test_the_name_of_a_file_is_found_once_it_is_sent(chat, model, alice):
    model.add("Read.")
    file = SimpleUploadedFile(normalize("NFD", "ガス代 Änderungen.txt"), b"Twelve")
    uploaded = chat.api.post(f"{chat.url}attachments/", {"file": file}, format="multipart").json()
    assert found(alice, "ガス代") == []

    chat.say("Look", attachments=[uploaded["id"]])

    assert found(alice, "ガス代 änderungen.TXT look") == [chat.id]
    assert found(alice, "カス代") == []


def test_a_word_that_an_earlier_release_stored_in_two_blocks_is_found(chat, model, alice):
    model.add(Reply("Jean-", "Luc"))
    chat.say("Who?")
    Message.objects.filter(role="assistant").update(search_text="jean-\n\nluc")

    assert found(alice, "Jean-Luc") == [chat.id]


@pytest.mark.parametrize(
    ("written", "typed"),
    [
        ("Jean\u2011Luc", "Jean-Luc"),
        ("Jean\\-Luc", "jean-luc"),
        ("**Jean**-Luc", "Jean\u2013Luc"),
        ("O\u2019Brien", "o'brien"),
        ("İstanbul", "istanbul"),
        ("Ände\u00adrungen", "änderungen"),
        ("due\\_date", "due_date"),
        ("C:\\Temp (a+b)[0]", "c:\\temp (a+b)[0]"),
        ("2 * 3", "*"),
        (normalize("NFD", "ガス代 한국어"), "ガス代 한국어"),
        ("हिन्दी", "हिन्दी"),
    ],
)
def test_a_word_in_a_reply_is_found_as_it_is_typed_wherever_it_was_cut(chat, model, alice, written, typed):
    model.add(Reply(*written), "Jean met Luc.")
    chat.say("Who?")
    Chat(alice.api).say("Who?")

    assert found(alice, typed) == [chat.id]
