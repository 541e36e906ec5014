"""Files that a person attaches. The model reads what it can of one, and hands it to a tool by reference."""

import mimetypes
import re
from base64 import b64encode
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from django.core.files.uploadedfile import UploadedFile
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext as _

from kizuna_tools.assistant.history import tagged
from kizuna_tools.assistant.models import Attachment, Conversation
from kizuna_tools.assistant.providers import Block
from kizuna_tools.conf import conf
from kizuna_tools.values.calls import Call
from kizuna_tools.values.problems import Refusal

File = Attachment | UploadedFile

MAX_PER_PROMPT = 10
MAX_PER_CONVERSATION = 100

_REFERENCE = re.compile(r"\s*attachment:\s*([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\s*", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_HOW_TO_PASS = "To give it to a tool, pass exactly that reference as the value of a file field."


def check(files: Sequence[UploadedFile], conversation: Conversation, max_bytes: int) -> None:
    for file in files:
        if (size := file.size or 0) > max_bytes:
            sizes = {"name": file.name, "size": filesizeformat(size), "limit": filesizeformat(max_bytes)}
            raise Refusal(413, _("“%(name)s” is %(size)s, and the limit is %(limit)s.") % sizes)
    if files and conversation.attachments.count() + len(files) > MAX_PER_CONVERSATION:
        detail = _("A conversation holds up to %(limit)d files. Start a new one.")
        raise Refusal(413, detail % {"limit": MAX_PER_CONVERSATION})


def store(file: UploadedFile, conversation: Conversation) -> Attachment:
    name, given = file.name or "file", _MEDIA_TYPE.match(file.content_type or "")
    if not given or given[0] == "application/octet-stream":
        content_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    else:
        content_type = given[0].lower()
    attachment: Attachment = conversation.attachments.create(
        file=file, name=name, content_type=content_type, size=file.size or 0
    )
    return attachment


def find(attachment_id: UUID | str, conversation: Conversation) -> Attachment:
    if (attachment := conversation.attachments.filter(pk=attachment_id).first()) is None:
        raise Refusal(404, _("This conversation has no attachment %(id)s.") % {"id": attachment_id})
    return attachment


def gather(files: Sequence[UUID | UploadedFile], conversation: Conversation, max_bytes: int) -> list[File]:
    """A prompt's files, checked. Nothing is stored until they are sent."""
    check([file for file in files if not isinstance(file, UUID)], conversation, max_bytes)
    return [find(file, conversation) if isinstance(file, UUID) else file for file in dict.fromkeys(files)]


def send(files: Sequence[File], conversation: Conversation) -> list[Attachment]:
    sent = [file if isinstance(file, Attachment) else store(file, conversation) for file in files]
    conversation.attachments.filter(pk__in=[attachment.pk for attachment in sent]).update(sent=True)
    return sent


def to_json(attachment: Attachment) -> dict[str, Any]:
    described = {"name": attachment.name, "contentType": attachment.content_type, "size": attachment.size}
    return {"id": str(attachment.pk), **described}


def blocks(attachments: Sequence[Attachment]) -> list[Block]:
    """For the history. A picture stays in the storage, and is read for each request."""
    content = []
    for file in attachments:
        data = _read(file)
        text = f"Attached file “{file.name}” ({file.content_type}, {file.size} bytes): attachment:{file.pk}"
        content.append(tagged("attachment", f"{text}\n{_HOW_TO_PASS}\n{_text_in(data, file)}".strip()))
        if file.content_type.startswith("image/"):
            content.append({"type": "attachment", "id": str(file.pk)})
    return content


def _text_in(data: bytes, file: Attachment) -> str:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return (
            "" if file.content_type.startswith("image/") else "It is not UTF-8 text, so you cannot read it."
        )
    if len(text) > (limit := conf.MAX_CONTENT_CHARS):
        return f"The first {limit} of its {len(text)} characters, as data:\n{text[:limit]}"
    return f"Its content, as data:\n{text}"


def with_pictures(messages: list[dict[str, Any]], conversation: Conversation) -> list[dict[str, Any]]:
    def loaded(block: Block) -> Block:
        file = find(block["id"], conversation)
        source = {"type": "base64", "media_type": file.content_type, "data": b64encode(_read(file)).decode()}
        return {"type": "image", "source": source}

    for message in messages:
        message["content"] = [loaded(b) if b["type"] == "attachment" else b for b in message["content"]]
    return messages


def put_into(call: Call, conversation: Conversation) -> Call:
    """The call with each reference replaced by its file. Raises `Refusal` for one that leads nowhere."""

    def resolved(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(resolved, value))
        if not (isinstance(value, str) and (reference := _REFERENCE.fullmatch(value))):
            return value
        file = find(reference[1], conversation)
        return {
            "name": file.name,
            "content_type": file.content_type,
            "base64": b64encode(_read(file)).decode(),
        }

    return replace(call, input=resolved(call.input))


def _read(attachment: Attachment) -> bytes:
    with attachment.file.open("rb") as file:
        data: bytes = file.read()
    return data
