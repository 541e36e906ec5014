"""Give each call of releases 0.1 and 0.2 its site.

A call that is still open has its caller sealed in it, which tells its site. Any other stays visible on every
site, as it was, unless the stored calls show that the project has several sites.
"""

from typing import Any

from django.db import migrations
from django.utils import translation

from kizuna_tools.calls.secrets import SealBroken, unseal
from kizuna_tools.dispatch.request import Caller
from kizuna_tools.dispatch.tenants import ANY_SITE, site_of

OPEN_STATES = ("needs-approval", "action-required", "approved", "running")


def site_in(call: Any) -> str | None:
    try:
        caller = Caller.from_json(unseal(call.sealed, purpose=f"plan:{call.pk}")["caller"])
    except SealBroken:  # it can never run
        return None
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


def write_sites(apps: Any, schema_editor: Any) -> None:
    calls = apps.get_model("kizuna_tools", "ToolCall").objects.using(schema_editor.connection.alias)
    calls.filter(door="command", site=None).update(site=ANY_SITE)
    for pk in list(calls.filter(state__in=OPEN_STATES, site=None).values_list("pk", flat=True)):
        row = calls.filter(pk=pk)
        row.update(site=site_in(row.only("sealed", "urlconf").get()))
    if not any(has_several(calls, column) for column in ("site", "urlconf", "tenant")):
        calls.filter(site=None).update(site=ANY_SITE)


class Migration(migrations.Migration):
    dependencies = [("kizuna_tools", "0004_site")]

    operations = [
        migrations.RunPython(write_sites, migrations.RunPython.noop, hints={"model_name": "toolcall"})
    ]
