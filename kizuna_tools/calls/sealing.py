"""Encrypt JSON under `SECRET_KEY`. What was sealed under one of `SECRET_KEY_FALLBACKS` still opens."""

import json
from base64 import urlsafe_b64encode
from typing import TYPE_CHECKING, Any

from django.conf import settings
from django.utils.crypto import salted_hmac
from rest_framework.utils.encoders import JSONEncoder

from kizuna_tools.extras import lazy_module

if TYPE_CHECKING:
    from cryptography import fernet
else:
    fernet = lazy_module("cryptography.fernet")


class SealBroken(Exception):
    """The text was altered, was sealed for another purpose, or its key is gone."""


def seal(data: Any, *, purpose: str = "") -> str:
    """`purpose` has to be repeated to open it, so that sealed text cannot be moved between rows."""
    return _keys(purpose).encrypt(json.dumps(data, cls=JSONEncoder).encode()).decode()


def unseal(text: str, *, purpose: str = "") -> Any:
    try:
        return json.loads(_keys(purpose).decrypt(text))
    except fernet.InvalidToken:
        raise SealBroken from None


def digests(text: str, *, purpose: str) -> list[bytes]:
    """A keyed hash of the text under each of the project's keys, the current one first."""
    return [
        salted_hmac(f"kizuna_tools.{purpose}", text, secret=secret, algorithm="sha256").digest()
        for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    ]


def _keys(purpose: str) -> "fernet.MultiFernet":
    keys = digests(purpose, purpose="sealing")
    return fernet.MultiFernet([fernet.Fernet(urlsafe_b64encode(key)) for key in keys])
