"""The base of the library's own DRF views, with its parser, its renderer and its schema."""

from collections.abc import Mapping
from functools import wraps
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig
from django.db import transaction
from django.utils.cache import patch_cache_control
from django.utils.functional import cached_property
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import ParseError
from rest_framework.parsers import JSONParser
from rest_framework.permissions import IsAuthenticated
from rest_framework.renderers import JSONRenderer
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from kizuna_tools import runtime
from kizuna_tools.api.permissions import HasWriteScope
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import keep_tenant
from kizuna_tools.dispatch.request import too_large
from kizuna_tools.extras import lazy_module
from kizuna_tools.runtime import savepoints
from kizuna_tools.types import Refusal

PROBLEM_JSON = "application/problem+json"


class BoundedJSONParser(JSONParser):
    """Answers JSON that is nested too deeply to parse with a 400."""

    def parse(
        self, stream: IO[Any], media_type: str | None = None, parser_context: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            return super().parse(stream, media_type, parser_context)
        except RecursionError:
            raise ParseError(f"The JSON is nested deeper than {conf.MAX_INPUT_DEPTH} levels.") from None


class ASCIIJSONRenderer(JSONRenderer):
    ensure_ascii = True  # a lone surrogate has no UTF-8 form


def non_atomic(view: Any) -> Any:
    """Keep a view out of any transaction, since a call's claim has to commit before the call runs."""

    @wraps(view)
    def outside_transaction(*args: Any, **kwargs: Any) -> Any:
        with runtime.outside_transaction(), runtime.waiting_to_connect():
            return view(*args, **kwargs)

    for alias in settings.DATABASES:
        transaction.non_atomic_requests(alias)(outside_transaction)
    return outside_transaction


class LazySchema:
    """A view's `schema`, whose class is imported on first use, since drf-spectacular is slow to import."""

    def __init__(self, path: str) -> None:
        self._module, _dot, self._name = path.rpartition(".")

    @cached_property
    def _inspector(self) -> Any:
        return getattr(lazy_module(self._module), self._name)()

    def __get__(self, view: Any, owner: type) -> Any:
        return self._inspector.__get__(view, owner)

    def __set__(self, view: Any, inspector: Any) -> None:
        self._inspector.__set__(view, inspector)


class BaseAPIView(APIView):
    """A view that obeys `PERMISSION_CLASSES`, spends no default throttle, and runs in no transaction."""

    needs_write_scope = True
    """Whether its unsafe methods need the scope. A view that passes calls on leaves that to their views."""

    permission_classes: Any = [IsAuthenticated]
    """`PERMISSION_CLASSES` replaces this default, and adds to any other value."""
    throttle_classes: Any = []
    parser_classes: Any = [BoundedJSONParser]
    renderer_classes: Any = [ASCIIJSONRenderer]
    versioning_class: Any = None
    schema: Any = LazySchema("kizuna_tools.api.schema.BaseAPISchema")
    has_checked_permissions = False

    @classmethod
    def as_view(cls, **initkwargs: Any) -> Any:
        return non_atomic(super().as_view(**initkwargs))

    def get_authenticators(self) -> list[BaseAuthentication]:
        classes = conf.AUTHENTICATION_CLASSES
        if classes is None or self.authentication_classes is not APIView.authentication_classes:
            return super().get_authenticators()
        return [each() for each in classes]

    def get_authenticate_header(self, request: Request) -> Any:
        """Give a bare challenge such as "Token" a realm. Swift's Foundation on Linux crashes without one."""
        challenge = super().get_authenticate_header(request)
        return f'{challenge} realm="api"' if challenge and " " not in challenge else challenge

    def get_permissions(self) -> list[Any]:
        classes = conf.PERMISSION_CLASSES
        if classes is None:
            return [*super().get_permissions(), *([HasWriteScope()] if self.needs_write_scope else [])]
        is_default = self.permission_classes is BaseAPIView.permission_classes
        return [*(each() for each in classes), *(() if is_default else super().get_permissions())]

    def check_permissions(self, request: Request) -> None:
        super().check_permissions(request)
        self.has_checked_permissions = True

    def finalize_response(self, request: Request, response: Any, *args: Any, **kwargs: Any) -> Any:
        response = super().finalize_response(request, response, *args, **kwargs)
        # A shared cache cannot know which header says who is asking.
        patch_cache_control(response, private=True, no_store=True)
        return response

    def perform_content_negotiation(self, request: Request, force: bool = False) -> Any:
        # These views have one way to answer, so `Accept: text/event-stream` is no reason for a 406.
        return super().perform_content_negotiation(request, force=True)

    def initial(self, request: Request, *args: Any, **kwargs: Any) -> None:
        size = str(request.META.get("CONTENT_LENGTH", ""))
        if size.isdecimal() and int(size) > (limit := self.max_request_bytes()):
            raise Refusal(413, f"The request is {size} bytes, and the limit is {limit}.")
        super().initial(request, *args, **kwargs)
        keep_tenant(request)

    def max_request_bytes(self) -> int:
        return conf.MAX_INPUT_BYTES

    def handle_exception(self, exc: Exception) -> Response:
        if isinstance(exc, RequestDataTooBig):
            exc = too_large()
        if isinstance(exc, Refusal):
            headers = {"Retry-After": "1"} if exc.status == 503 else None
            return Response(exc.problem, exc.status, headers=headers, content_type=PROBLEM_JSON)
        # DRF marks whatever transaction is open for rollback. These views have none, so it would be a test's.
        with savepoints():
            return super().handle_exception(exc)
