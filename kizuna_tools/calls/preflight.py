"""Check a call before anybody is asked about it, and check who it would run as."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.http import Http404
from rest_framework.exceptions import APIException
from rest_framework.fields import Field
from rest_framework.relations import RelatedField
from rest_framework.request import Request

from kizuna_tools.calls.plans import Plan
from kizuna_tools.calls.previews import Lookup, preview_of, related
from kizuna_tools.calls.redaction import Secrets
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.models import ToolCall
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.probe import Findings, probe
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal, message_in
from kizuna_tools.values.targets import Reply

_ON_AN_OBJECT = ("retrieve", "update", "partial_update", "destroy")
_UPDATES = ("update", "partial_update")


class BoundToFail(Refusal):
    """The view itself would turn the call away, with this reply."""

    def __init__(self, reply: Reply) -> None:
        detail = message_in(reply.body) if reply.status >= 400 else ""
        super().__init__(400, detail or "The view would refuse this call.")
        self.reply = reply


@dataclass(frozen=True)
class Checked:
    plan: Plan
    user: Any
    preview: Preview


def check(plan: Plan) -> Checked:
    """The view's authentication, permissions, look-up and validation, without its handler or throttles."""
    findings = _probe(plan, inspect=partial(_inspect, plan.tool))
    if refusal := findings.refusal:
        # Middleware that answers in the view's place, say with a redirect to sign in, has refused it too.
        raise BoundToFail(refusal if refusal.status >= 400 else replace(refusal, status=403))
    plan = replace(plan, identity=_identity(findings))
    return Checked(plan, findings.user, preview_of(plan, findings.seen or Lookup()))


def runs_as_asker(plan: Plan, record: ToolCall) -> bool:
    """Whether the plan's credentials still authenticate the person who asked."""
    if record.user is None or not record.user.is_active:
        return False
    try:
        findings = _probe(plan, permissions=False)
    except Refusal:
        # The address no longer leads to the view. Running the call reports that, and reaches no view.
        return True
    return not findings.refusal and _identity(findings) in (plan.identity, str(record.user_id))


def _probe(plan: Plan, **options: Any) -> Findings:
    context = replace(plan.context(), is_check=True)
    return probe(plan.tool.route, plan.arguments.parts, plan.caller, context, **options)


def _identity(findings: Findings) -> str | None:
    return None if findings.user is None else str(findings.user.pk)


def _inspect(tool: Tool, view: Any, request: Request) -> Lookup:
    if tool.target is not None:
        if tool.options.validate_first:
            with _undone_if_valid():
                validated_input(view, request)
        declared = getattr(view, "serializer_class", None)
        return Lookup(fields=declared(context={"request": request}).fields if declared else {})
    instance = _object(tool, view)
    subject = "" if instance is None else Secrets(tool.options.redact).name_of(instance)
    if tool.standard_action not in ("create", *_UPDATES) or not hasattr(view, "get_serializer"):
        return Lookup(subject)
    updated = [instance] if instance is not None and tool.standard_action in _UPDATES else []
    old = _current_values(view.get_serializer(*updated)) if updated else {}
    serializer = view.get_serializer(*updated, data=request.data, partial=tool.route.method == "PATCH")
    # A handler of the project's own may complete or reshape the data first, so only DRF's own is judged.
    if tool.is_standard and tool.options.validate_first:
        with _undone_if_valid():
            serializer.is_valid(raise_exception=True)
    fields = getattr(serializer, "fields", {})
    named = {name: _objects_in(field, request.data) for name, field in fields.items()}
    return Lookup(subject, fields, old, {name: value for name, value in named.items() if value is not None})


@contextmanager
def _undone_if_valid() -> Iterator[None]:
    """Validators that write, say with `get_or_create`, must leave nothing behind after a No.

    What they write on refusing input is kept, since it may count a wrong guess.
    """
    refusal = None
    with transaction.atomic():
        try:
            yield
        except APIException as error:
            refusal = error
        else:
            transaction.set_rollback(True)
    if refusal:
        raise refusal


def _objects_in(field: Field, data: Any) -> Any:
    """The names of the objects that a relation's input stands for. Only DRF's look-ups never write."""
    relation = getattr(field, "child_relation", field)
    if (
        isinstance(relation, RelatedField)
        and relation.to_internal_value.__module__ == RelatedField.__module__
    ):
        with suppress(APIException):
            if not field.read_only and isinstance(data, Mapping) and data.get(str(field.field_name)):
                return related(field.to_internal_value(field.get_value(data)))
    return None


def _object(tool: Tool, view: Any) -> Any:
    if not hasattr(view, "get_object"):
        return None
    named = (getattr(view, "lookup_url_kwarg", None) or getattr(view, "lookup_field", None)) in view.kwargs
    # An overridden PUT may create what it does not find, and an extra action may never look.
    certain = tool.is_standard or (named and tool.route.method != "PUT")
    if tool.standard_action in _ON_AN_OBJECT and certain:
        return view.get_object()
    if named:
        with suppress(Http404, APIException, PermissionDenied):
            return view.get_object()
    return None


def _current_values(serializer: Any) -> dict[str, Any]:
    fields = serializer.fields
    return {
        name: related(getattr(serializer.instance, fields[name].source, None)) or value
        for name, value in serializer.data.items()
        if name in fields and not fields[name].read_only
    }
