"""Bring the calls that releases 0.1 and 0.2 stored into today's format, and give each its site.

The stored formats are written out here, so that later changes to the library do not change this migration.
Two values have to equal what the running library computes from the project's URLconf: a tool's fingerprint
and a request's site. The functions for those are imported only when there is an open call to upgrade.
"""

import json
from base64 import urlsafe_b64encode
from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.db import migrations
from django.utils import translation
from django.utils.crypto import salted_hmac

OPEN_STATES = ("needs-approval", "action-required", "approved", "running")
ANY_SITE = ""

# What a plan holds today, and did not in release 0.1.
PLAN_DEFAULTS: dict[str, Any] = {
    "undeclared": [],
    "read_only": [],
    "pinned": {},
    "is_checked": False,
    "is_watched": False,
    "view_tenant": None,
    "trace": None,
}


def upgrade(apps: Any, schema_editor: Any) -> None:
    calls = apps.get_model("kizuna_tools", "ToolCall").objects.using(schema_editor.connection.alias)
    calls.filter(door="command", site=None).update(site=ANY_SITE)
    for call, plan in open_calls(calls):
        plan = {**PLAN_DEFAULTS, **plan}
        plan["parts"].setdefault("headers", {})
        plan["caller"].setdefault("prefix", "")
        if not plan["fingerprint"].startswith("2:"):
            # The fingerprint of 0.1 cannot be compared with today's, so it is taken anew.
            plan["fingerprint"] = fingerprint_of(call)
        calls.filter(pk=call.pk).update(
            sealed=cipher_for(call).encrypt(json.dumps(plan).encode()).decode(),
            version=version_of(call),
            repeat_key=repeat_key_of(call, plan),
            site=site_in(call, plan) if call.site is None else call.site,
        )
    # Any other call stays visible on every site, as it was, unless the project evidently has several.
    if not any(has_several(calls, column) for column in ("site", "urlconf", "tenant")):
        calls.filter(site=None).update(site=ANY_SITE)


def open_calls(calls: Any) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield each open call with its plan. One whose key is gone can never run, and is passed over."""
    from cryptography.fernet import InvalidToken

    for pk in list(calls.filter(state__in=OPEN_STATES).values_list("pk", flat=True)):
        call = calls.get(pk=pk)
        try:
            plan = json.loads(cipher_for(call).decrypt(call.sealed))
        except InvalidToken:
            continue
        yield call, plan


def version_of(call: Any) -> str:
    """Give a version to a question from 0.1, which had none.

    The version of a card that shows only the input follows from that input. Any other would take requests as
    the person, so it gets one that matches no card, and the person is shown the card once more.
    """
    if call.version or call.state != "needs-approval":
        return str(call.version)
    card = call.preview or {}
    if card.get("subject") or any(line.get("old") is not None for line in card.get("fields", ())):
        return "unversioned"
    return digests(json.dumps([call.input, []], sort_keys=True), "preview")[0].hex()[:32]


def repeat_key_of(call: Any, plan: dict[str, Any]) -> Any:
    """Add the tenant and the address to a key from 0.1, by which an MCP client finds its call again."""

    def keys(*who_and_where: Any) -> list[str]:
        text = json.dumps([*who_and_where, call.key, plan["input"]], sort_keys=True)
        data = json.loads(text, parse_float=lambda n: int(float(n)) if float(n).is_integer() else float(n))
        return [digest.hex() for digest in digests(json.dumps(data), "repeats")]

    person, caller = str(call.user_id), plan["caller"]
    if call.repeat_key not in keys(person):
        return call.repeat_key
    hosts = [caller["meta"].get(name, "").lower() for name in ("HTTP_HOST", "HTTP_X_FORWARDED_HOST")]
    path = (caller["script_name"] + caller["prefix"] + caller["path"]).rstrip("/")
    return keys(person, call.tenant, *hosts, path)[0]


def fingerprint_of(call: Any) -> str:
    from kizuna_tools.calls.running import tool_of

    tool = tool_of(call)
    return tool.fingerprint if tool else ""


def site_in(call: Any, plan: dict[str, Any]) -> str:
    from kizuna_tools.dispatch.request import Caller
    from kizuna_tools.dispatch.tenants import site_of

    caller = Caller.from_json(plan["caller"])
    request: Any = caller.request("GET", caller.path)
    request.urlconf = call.urlconf or None
    with translation.override(caller.language):
        try:
            return site_of(request)
        except ModuleNotFoundError:  # its URLconf has been renamed, so it runs in the root one
            request.urlconf = None
            return site_of(request)


def has_several(calls: Any, column: str) -> bool:
    values = calls.exclude(site=ANY_SITE).filter(**{f"{column}__isnull": False}).values(column)
    return len(values.distinct()[:2]) > 1


def cipher_for(call: Any) -> Any:
    from cryptography.fernet import Fernet, MultiFernet

    return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in digests(f"plan:{call.pk}", "sealing")])


def digests(text: str, purpose: str) -> list[bytes]:
    return [
        salted_hmac(f"kizuna_tools.{purpose}", text, secret=secret, algorithm="sha256").digest()
        for secret in (settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS)
    ]


class Migration(migrations.Migration):
    dependencies = [("kizuna_tools", "0004_site_and_seen_versions")]

    operations = [migrations.RunPython(upgrade, migrations.RunPython.noop, hints={"model_name": "toolcall"})]
