"""Find credentials with which a call that has waited still runs as the person who asked."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from django.http.request import HttpHeaders

from kizuna_tools.calls.plans import Plan
from kizuna_tools.conf import conf
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.probe import probe
from kizuna_tools.values.caller import Caller
from kizuna_tools.values.problems import Refusal

logger = logging.getLogger("kizuna_tools")


def first_working(plan: Plan, record: ToolCall, callers: Iterable[Caller]) -> Plan | None:
    """The plan with the first of these callers' credentials that work. Its host and prefix never change."""
    for caller in callers:
        candidate = replace(plan, caller=plan.caller.with_credentials_of(caller))
        if _runs_as_asker(candidate, record):
            return candidate
    return None


def renewed(plan: Plan, record: ToolCall) -> Plan | None:
    """The plan with the headers that `RENEW_CREDENTIALS` gives, if they are the asker's."""
    if (renew := conf.RENEW_CREDENTIALS) is None or not _is_active(record):
        return None
    try:
        headers = HttpHeaders.to_wsgi_names(renew(record) or {})
    except Exception:
        logger.exception("RENEW_CREDENTIALS raised for call %s, which goes on waiting.", record.pk)
        return None
    if not headers:
        return None
    # The server made these headers itself, so no other site can have forged the request.
    caller = plan.caller.with_credentials_of(Caller({}, same_site=True))
    candidate = replace(plan, caller=replace(caller, meta={**caller.meta, **headers}))
    if _runs_as_asker(candidate, record):
        return candidate
    logger.warning("RENEW_CREDENTIALS gave headers that do not sign in the asker of call %s.", record.pk)
    return None


def _is_active(record: ToolCall) -> bool:
    return bool(record.user.is_active if record.user else record.external_id)


def _runs_as_asker(plan: Plan, record: ToolCall) -> bool:
    if not _is_active(record):
        return False
    context = replace(plan.context(), is_check=True)
    try:
        findings = probe(plan.tool.route, plan.arguments.parts, plan.caller, context, permissions=False)
    except Refusal:
        # The address no longer leads to the view. Running the call reports that, and reaches no view.
        return True
    if plan.view_tenant not in (None, findings.tenant) and conf.TENANT:
        return False  # the person has moved, and the view would act on their new tenant
    signed_in = None if findings.user is None else str(findings.user.pk)
    return not findings.refusal and (signed_in == plan.identity or record.is_by(findings.user))
