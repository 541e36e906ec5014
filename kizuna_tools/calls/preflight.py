"""Check a call before anybody is asked about it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.core import validators
from django.db import transaction
from rest_framework import fields, serializers
from rest_framework.exceptions import APIException, ValidationError
from rest_framework.request import Request

from kizuna_tools.calls import previews
from kizuna_tools.calls.plans import Plan
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.targets.declared import validated_input
from kizuna_tools.targets.probe import forgiving, probe
from kizuna_tools.values.previews import Preview
from kizuna_tools.values.problems import Refusal, message_in
from kizuna_tools.values.targets import Reply

_ON_AN_OBJECT = ("retrieve", "update", "partial_update", "destroy")
_UPDATES = ("update", "partial_update")
_LIMITS = (validators.BaseValidator, validators.RegexValidator)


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
    context = replace(plan.context(), is_check=True)
    route, parts = plan.tool.route, plan.arguments.parts
    findings = probe(route, parts, plan.caller, context, inspect=partial(_inspect, plan))
    if refusal := findings.refusal:
        # Middleware that answers in the view's place, say with a redirect to sign in, has refused it too.
        raise BoundToFail(refusal if refusal.status >= 400 else replace(refusal, status=403))
    identity = None if findings.user is None else str(findings.user.pk)
    plan = replace(plan, identity=identity, view_tenant=findings.tenant)
    return Checked(plan, findings.user, previews.build(plan, findings.seen))


def _inspect(plan: Plan, view: Any, request: Request) -> Any:
    tool = plan.tool
    with forgiving(view):
        instance = _object(tool, view)
        if tool.options.validate_first and not tool.route.is_safe:
            with _undone_if_valid():
                _validate(tool, view, request, instance)
    return previews.observe(plan, view, request)


def _object(tool: Tool, view: Any) -> Any:
    # An overridden PUT may create what it does not find, and an extra action may never look.
    is_certain = tool.is_standard or (tool.route.lookup and tool.route.method != "PUT")
    if tool.standard_action in _ON_AN_OBJECT and is_certain and hasattr(view, "get_object"):
        return view.get_object()
    return None


def _validate(tool: Tool, view: Any, request: Request, instance: Any) -> None:
    is_partial = tool.route.method == "PATCH"
    if tool.target is not None:
        validated_input(view, request)
    elif tool.is_standard:
        if tool.standard_action != "destroy":
            found = [instance] if tool.standard_action in _UPDATES else []
            view.get_serializer(*found, data=request.data, partial=is_partial).is_valid(raise_exception=True)
    elif (declared := tool.request_serializer(view)) is not None:
        declared.partial = is_partial
        if errors := _plain_errors(declared, request.data):
            raise ValidationError(errors)


def _plain_errors(field: Any, value: Any) -> Any:
    """What is wrong with a value however the handler uses its serializer.

    The handler may give it an instance or a context, so only presence and DRF's simple fields are judged.
    """
    if isinstance(field, serializers.ListSerializer) and isinstance(value, list):
        found = [_plain_errors(field.child, item) or {} for item in value]
        return found if any(found) else None
    if isinstance(field, serializers.Serializer) and isinstance(value, Mapping):
        if type(field).to_internal_value is not serializers.Serializer.to_internal_value:
            return None
        writable = (child for child in field.fields.values() if not child.read_only)
        errors = {child.field_name: _plain_errors(child, child.get_value(value)) for child in writable}
        return {name: each for name, each in errors.items() if each}
    try:
        if value is fields.empty:
            with suppress(fields.SkipField):
                if field.required:
                    field.validate_empty_values(value)
        elif type(field).__module__ == fields.__name__ and not hasattr(field, "child"):
            field.validators = [each for each in field.validators if isinstance(each, _LIMITS)]
            field.run_validation(value)
    except ValidationError as error:
        return error.detail
    return None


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
