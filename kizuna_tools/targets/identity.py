"""The tokens that tell a service who is calling. A service can import this module with no Django settings."""

import json
import time
from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import TYPE_CHECKING, Any
from uuid import uuid4

from django.core.exceptions import ImproperlyConfigured

from kizuna_tools.conf import conf
from kizuna_tools.extras import lazy_module
from kizuna_tools.types import Source, ToolContext

if TYPE_CHECKING:
    import jwt
else:
    jwt = lazy_module("jwt")

CONTEXT_HEADER = "Kizuna-Tool-Context"
ALGORITHM = "HS256"
MIN_KEY_CHARS = 32
LIFETIME_SECONDS = 60
LEEWAY_SECONDS = 10


def write_context(context: ToolContext) -> str:
    """Write the header that tells a service where a call comes from."""
    approver = context.approved_by
    data = {
        "source": context.source,
        "threadId": None if context.thread_id is None else str(context.thread_id),
        "callId": context.call_id,
        "device": context.device,
        "approvedBy": None if approver is None else str(approver.pk),
    }
    return json.dumps(data, separators=(",", ":"))


def write_token(user: Any, context_header: str, *, component: str, key: str) -> str:
    """Sign a short-lived token that tells one service who is calling."""
    now = int(time.time())
    claims = {
        "iss": conf.INSTALLATION,
        "aud": component,
        "sub": str(user.pk),
        "preferred_username": str(user.get_username()),
        "iat": now,
        "exp": now + LIFETIME_SECONDS,
        "jti": uuid4().hex,
        # The context says who approved the call, so the signature has to cover it.
        "ctx": _digest(context_header),
    }
    return jwt.encode(claims, key, ALGORITHM)


class InvalidIdentity(Exception):
    """The request does not prove that it is a tool call for this service."""


@dataclass(frozen=True)
class Identity:
    """The person whose tool call a service is serving."""

    user_id: str
    username: str
    installation: str
    context: ToolContext
    """Its `approved_by` is a user id."""

    is_authenticated = True
    is_anonymous = False

    @property
    def pk(self) -> str:
        """What DRF's throttles tell people apart by."""
        return f"{self.installation}:{self.user_id}"

    def __str__(self) -> str:
        return self.username


def verify_identity(
    headers: Mapping[str, str], *, component: str, key: str, installation: str | None = None
) -> Identity:
    """Return who made a request with these headers, or raise `InvalidIdentity`, which names the cause."""
    # An unset environment variable must not become a key that anyone could sign with.
    if len(key) < MIN_KEY_CHARS:
        raise ImproperlyConfigured(f"A service's key has at least {MIN_KEY_CHARS} characters.")
    headers = {name.lower(): value for name, value in headers.items()}
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise InvalidIdentity("The request has no identity token.")
    try:
        claims = jwt.decode(
            token.strip().encode(errors="replace"),
            key,
            algorithms=[ALGORITHM],
            audience=component,
            issuer=installation,
            leeway=LEEWAY_SECONDS,
            options={"require": ["iss", "sub", "preferred_username", "exp", "ctx"]},
        )
    except jwt.InvalidTokenError as error:
        raise InvalidIdentity(f"The identity token is not valid: {error}.") from None
    context_header = headers.get(CONTEXT_HEADER.lower(), "")
    if claims["ctx"] != _digest(context_header):
        raise InvalidIdentity(f"The {CONTEXT_HEADER} header is not the one that the token was signed for.")
    return Identity(claims["sub"], claims["preferred_username"], claims["iss"], _read_context(context_header))


def _read_context(header: str) -> ToolContext:
    data = json.loads(header)
    return ToolContext(
        Source(data["source"]), data["callId"], data["threadId"], data["device"], data["approvedBy"]
    )


def _digest(text: str) -> str:
    return sha256(text.encode(errors="replace")).hexdigest()
