"""The view that stands in for a declared tool, so that DRF authenticates its caller and checks its input."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.db.models import Model
from django.http import Http404
from django.utils.module_loading import import_string
from rest_framework import serializers
from rest_framework.exceptions import APIException, MethodNotAllowed
from rest_framework.parsers import JSONParser
from rest_framework.permissions import IsAuthenticated
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.settings import api_settings
from rest_framework.views import APIView

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.request import Route
from kizuna_tools.runtime import internals, savepoints
from kizuna_tools.targets.templates import plain

logger = logging.getLogger("kizuna_tools")


class DeclaredView(APIView):
    """A view that is only ever probed. `route_for` makes a subclass for each declared tool."""

    serializer_class: Any = None
    authentication_classes: Any = None
    parser_classes = [JSONParser]
    renderer_classes = [JSONRenderer]
    versioning_class = None

    def get_authenticators(self) -> list[Any]:
        classes = self.authentication_classes
        if classes is None:
            classes = conf.AUTHENTICATION_CLASSES
        if classes is None:
            classes = api_settings.DEFAULT_AUTHENTICATION_CLASSES
        return [(import_string(each) if isinstance(each, str) else each)() for each in classes]

    def get_serializer(self, **kwargs: Any) -> Any:
        context = {"request": self.request, "view": self, "format": None}
        return (self.serializer_class or serializers.Serializer)(context=context, **kwargs)

    def post(self, request: Request) -> Response:
        # The target runs after this request has ended, so that no transaction is open while it waits.
        raise MethodNotAllowed("POST")

    def handle_exception(self, exc: Exception) -> Response:
        # DRF marks any open transaction for rollback. This view opens none, so that would be the caller's.
        with savepoints():
            return super().handle_exception(exc)


def route_for(
    serializer: Any, permission_classes: Sequence[Any] | None, authentication_classes: Sequence[Any] | None
) -> Route:
    """Make the route, with no URL, through which a declared tool's calls are checked."""
    if isinstance(serializer, serializers.BaseSerializer):
        # Such as `inline_serializer` makes. Each request needs one of its own, made as DRF copies one.
        serializer = staticmethod(internals.constructor_of(serializer))
    options = {
        "serializer_class": serializer,
        "permission_classes": [IsAuthenticated] if permission_classes is None else permission_classes,
        "authentication_classes": authentication_classes,
    }
    view: Any = type("DeclaredView", (DeclaredView,), options)
    callback = view.as_view()
    for alias in connections:
        callback = transaction.non_atomic_requests(alias)(callback)
    return Route(callback, view, "POST")


def validated_input(view: Any, request: Request) -> dict[str, Any]:
    """Validate the input, and return it as JSON, with its defaults and write-only fields."""
    try:
        serializer = view.get_serializer(data=request.data)
        serializer.is_valid(raise_exception=True)
        return dict(plain(_written(serializer, serializer.validated_data)))
    except (APIException, Http404, PermissionDenied):
        raise
    except Exception:
        # A probe forgives a crash, because the view checks again when it runs. Nothing checks after this.
        logger.exception("%s could not validate a tool's input.", view.serializer_class)
        raise APIException from None


def _written(field: Any, value: Any) -> Any:
    """Do as `to_representation` does, but for the fields that can be written, not those that can be read."""
    if value is None:
        return None
    if isinstance(field, serializers.Serializer) and isinstance(value, Mapping):
        found = ((child, _at(value, child.source_attrs)) for child in field.fields.values())
        return {
            child.field_name: _written(child, item)
            for child, item in found
            if not child.read_only and item is not serializers.empty
        }
    if isinstance(field, serializers.ListSerializer | serializers.ListField):
        return [_written(field.child, item) for item in value]
    if isinstance(field, serializers.DictField):
        return {name: _written(field.child, item) for name, item in value.items()}
    if type(field).to_representation is serializers.Field.to_representation:
        # A field that is only ever written, such as `HiddenField`, has no representation.
        return value.pk if isinstance(value, Model) else value
    return field.to_representation(value)


def _at(data: Any, source: Sequence[str]) -> Any:
    for name in source:
        data = data.get(name, serializers.empty) if isinstance(data, Mapping) else serializers.empty
    return data
