"""Files that a person attaches. The model reads what it can of one, and hands it to a tool by reference."""

import json
import logging
import mimetypes
import re
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import partial
from io import BytesIO
from typing import Any
from uuid import UUID

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.template.defaultfilters import filesizeformat
from django.utils import timezone
from django.utils.formats import number_format
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from kizuna_tools.assistant import readings
from kizuna_tools.assistant.config import Principal
from kizuna_tools.assistant.history import tagged
from kizuna_tools.assistant.models import (
    Attachment,
    AttachmentContent,
    AttachmentReading,
    Conversation,
    has_attachment_storage,
)
from kizuna_tools.assistant.providers import Block
from kizuna_tools.calls import builtin
from kizuna_tools.calls.builtin.query_data import QUERY_DATA
from kizuna_tools.calls.builtin.query_data.tables import read_sheets
from kizuna_tools.calls.input.encoding import AttachedBase64
from kizuna_tools.catalog.schemas.shapes import FILE_FIELDS
from kizuna_tools.files import PDF, Table
from kizuna_tools.types import Call, Refusal

logger = logging.getLogger("kizuna_tools")

MAX_PER_PROMPT = 10
MAX_PER_CONVERSATION = 100
MAX_UNSENT = 50
"""For each person. Unlike messages, uploads count toward no other limit."""
KEEP_UNSENT = timedelta(days=1)

_REFERENCE = re.compile(r"\s*attachment:\s*([\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\s*", re.IGNORECASE)
_MEDIA_TYPE = re.compile(r"[\w.+-]{1,100}/[\w.+-]{1,100}", re.ASCII)
_HOW_TO_PASS = "To give it to a tool, pass exactly that reference as the value of a file field."


@dataclass(frozen=True)
class NewFile:
    """A file that has been read, and is not stored yet."""

    upload: UploadedFile
    name: str
    content_type: str
    reading: AttachmentReading


File = Attachment | NewFile


def upload(file: UploadedFile, principal: Principal) -> Attachment:
    """Store a file that a later prompt is to send."""
    conversation = principal.conversation
    own = {
        "conversation__owner": conversation.owner_id,
        "conversation__external_id": conversation.external_id,
    }
    delete_abandoned(**own)
    _check([file], principal)
    if Attachment.objects.filter(sent=False, **own).count() >= MAX_UNSENT:
        detail = _("You have %(limit)d files that are not sent yet. Send or remove some, or wait a day.")
        raise Refusal(429, detail % {"limit": MAX_UNSENT})
    return _store(_read_new(file, principal), conversation)


def gather(files: Sequence[UUID | UploadedFile], principal: Principal) -> list[File]:
    """Find, check and read a prompt's files. Nothing is stored until they are sent."""
    _check([file for file in files if not isinstance(file, UUID)], principal)
    return [
        find(file, principal.conversation) if isinstance(file, UUID) else _read_new(file, principal)
        for file in dict.fromkeys(files)
    ]


def send(files: Sequence[File], conversation: Conversation) -> list[Attachment]:
    """Store a prompt's files, and mark them as sent."""
    sent = [file if isinstance(file, Attachment) else _store(file, conversation) for file in files]
    conversation.attachments.filter(pk__in=[attachment.pk for attachment in sent]).update(sent=True)
    return sent


def find(attachment_id: UUID | str, conversation: Conversation) -> Attachment:
    if (attachment := conversation.attachments.filter(pk=attachment_id).first()) is None:
        raise Refusal(404, _("This conversation has no attachment %(id)s.") % {"id": attachment_id})
    return attachment


def opened(attachment: Attachment) -> Any:
    """Open the file for reading, or refuse with 410 if the storage has lost it."""
    try:
        if attachment.file:
            return attachment.file.open("rb")
        return BytesIO(AttachmentContent.objects.get(pk=attachment.pk).data)
    except (FileNotFoundError, AttachmentContent.DoesNotExist):
        logger.error("The storage has lost the file of attachment %s.", attachment.pk)
        detail = _("“%(name)s” is no longer in the storage. Attach it again.")
        raise Refusal(410, detail % {"name": attachment.name}) from None


def to_json(attachment: Attachment) -> dict[str, Any]:
    """Describe a file for a front end. It has a `note` if the model cannot read all of it."""
    described = {"name": attachment.name, "contentType": attachment.content_type, "size": attachment.size}
    if note := readings.note_for_person(_reading_of(attachment)):
        described["note"] = note
    return {"id": str(attachment.pk), **described}


def blocks(attachments: Sequence[Attachment]) -> list[Block]:
    """Describe the files for the history. A picture or a PDF is only referred to, for `load_into`."""
    content = []
    for file in attachments:
        reading = _reading_of(file)
        text = f"Attached file “{file.name}” ({file.content_type}, {file.size} bytes): attachment:{file.pk}"
        content.append(tagged("attachment", f"{text}\n{_HOW_TO_PASS} {reading.text}"))
        if reading.media_type:
            content.append({"type": "attachment", "id": str(file.pk), "media_type": reading.media_type})
    return content


def load_into(messages: list[dict[str, Any]], conversation: Conversation) -> list[dict[str, Any]]:
    """Put in the files that the history refers to: the latest, up to what one request can carry."""
    room = readings.MAX_BYTES_SHOWN
    for message in reversed(messages):
        for index, block in enumerate(message["content"]):
            if block["type"] != "attachment":
                continue
            try:
                file = find(block["id"], conversation)
                picture = _scaled_picture(file)
                if (room := room - (len(picture) or file.size)) < 0:
                    message["content"][index] = tagged("note", "That file is not shown, to save room.")
                    continue
                data = b64encode(picture or _read(file)).decode()
                source = {"type": "base64", "media_type": block["media_type"], "data": data}
            except Refusal as refusal:  # Or no later turn could be answered.
                message["content"][index] = tagged("note", refusal.detail)
                continue
            kind = "document" if block["media_type"] == PDF else "image"
            message["content"][index] = {"type": kind, "source": source}
    return messages


def put_into(call: Call, conversation: Conversation) -> Call:
    """Replace each reference in the call by its file. Raises `Refusal` for one that leads nowhere."""

    def resolved(value: Any) -> Any:
        if attachment_id := _referred_to(value):
            file = find(attachment_id, conversation)
            name = value.get("name") if isinstance(value, dict) else None
            return {"name": name or file.name, "content_type": file.content_type, "base64": _base64(file)}
        if isinstance(value, dict):
            return {key: resolved(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(resolved, value))
        if isinstance(value, str) and value.lstrip().startswith(("{", "[")) and _REFERENCE.search(value):
            with suppress(ValueError, RecursionError):  # Models also write an object as JSON text.
                parsed = json.loads(value)
                return value if (filled := resolved(parsed)) == parsed else filled
        return value

    return replace(call, input=resolved(call.input))


def sheets_in(conversation: Conversation, reference: str) -> list[Table]:
    """Return the tables of the file that a reference leads to, or raise `Refusal`."""
    if not (attachment_id := _referred_to(reference)):
        raise Refusal(400, "Give the attachment’s whole reference, as in attachment:<id>.")
    file = find(attachment_id, conversation)
    return read_sheets(_read(file), file.content_type, file.name)


def delete_abandoned(**filters: Any) -> None:
    """Delete the files that were uploaded more than a day ago and never sent."""
    Attachment.objects.filter(sent=False, created_at__lt=timezone.now() - KEEP_UNSENT, **filters).delete()


def move_to_database() -> None:
    """Take files out of the default storage, which a web server may publish.

    A migration does so too, but it may have run on a machine that does not have the files.
    """
    if has_attachment_storage():
        return
    rows = Attachment.objects.exclude(file="")
    for attachment in list(rows):
        try:
            with attachment.file.open("rb") as file:
                data = file.read()
        except FileNotFoundError:  # Another machine may have it.
            continue
        with transaction.atomic(using=rows.db):
            if rows.filter(pk=attachment.pk).update(file=""):
                AttachmentContent.objects.create(attachment=attachment, data=data)
                transaction.on_commit(partial(attachment.file.delete, save=False), rows.db)


def _in_bytes(count: int) -> str:
    number = number_format(count, force_grouping=True)
    return ngettext("%(number)s byte", "%(number)s bytes", count) % {"number": number}


def _check(files: Sequence[UploadedFile], principal: Principal) -> None:
    conversation, max_bytes = principal.conversation, principal.assistant.max_attachment_bytes
    for file in files:
        if (size := file.size or 0) > max_bytes:
            sizes = {"name": file.name, "size": filesizeformat(size), "limit": filesizeformat(max_bytes)}
            if sizes["size"] == sizes["limit"]:  # Rounding hides the difference.
                sizes |= {"size": _in_bytes(size), "limit": _in_bytes(max_bytes)}
            raise Refusal(413, _("“%(name)s” is %(size)s, and the limit is %(limit)s.") % sizes)
    if files and conversation.attachments.count() + len(files) > MAX_PER_CONVERSATION:
        detail = _("A conversation holds up to %(limit)d files. Start a new one.")
        raise Refusal(413, detail % {"limit": MAX_PER_CONVERSATION})


def _read_new(file: UploadedFile, principal: Principal) -> NewFile:
    """Read a file for the model. Raises `Refusal` if it is corrupt, or too large once unpacked."""
    name, given = file.name or "file", _MEDIA_TYPE.match(file.content_type or "")
    if not given or given[0] == "application/octet-stream":
        content_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    else:
        content_type = given[0].lower()
    can_query = builtin.is_included(QUERY_DATA, principal.tools)
    reading = readings.read(b"".join(file.chunks()), content_type, name, can_query=can_query)
    return NewFile(file, name, content_type, reading)


def _store(file: NewFile, conversation: Conversation) -> Attachment:
    attachment = Attachment(
        conversation=conversation, name=file.name, content_type=file.content_type, size=file.upload.size or 0
    )
    if has_attachment_storage():
        attachment.file.save(file.name, file.upload, save=False)
    with transaction.atomic(using=Attachment.objects.db):
        attachment.save()
        if not attachment.file:
            AttachmentContent.objects.create(attachment=attachment, data=b"".join(file.upload.chunks()))
        file.reading.attachment = attachment
        file.reading.save(force_insert=True)
    return attachment


def _reading_of(attachment: Attachment) -> AttachmentReading:
    """Return what was read of a file. One that release 0.2.0 stored and did not send is read now."""
    if not (reading := AttachmentReading.objects.defer("picture").filter(pk=attachment.pk).first()):
        reading = readings.read(_read(attachment), attachment.content_type, attachment.name, refuse=False)
        reading.attachment = attachment
        reading.save()
    return reading


def _scaled_picture(attachment: Attachment) -> bytes:
    """Return the picture that the model sees in place of the file, or nothing if it sees the file itself."""
    found = AttachmentReading.objects.filter(pk=attachment.pk).values_list("picture", flat=True).first()
    return bytes(found or b"")


def _referred_to(value: Any) -> str | None:
    """Return the id of the attachment that a value refers to, if any.

    A file's schema is an object, so a model may give the reference as that object's content.
    """
    if isinstance(value, dict) and value.keys() <= FILE_FIELDS.keys():
        value = value.get("base64") or value.get("text")
    return found[1] if isinstance(value, str) and (found := _REFERENCE.fullmatch(value)) else None


def _base64(attachment: Attachment) -> str:
    return AttachedBase64(b64encode(_read(attachment)).decode())


def _read(attachment: Attachment) -> bytes:
    with opened(attachment) as file:
        data: bytes = file.read()
    return data
