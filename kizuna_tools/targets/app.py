"""A tool or button that is carried out by this project, or by one of its services."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.db import connections, transaction
from django.db.models import Model
from django.http import Http404
from django.http.request import HttpHeaders
from django.urls import URLResolver, get_resolver, get_script_prefix, get_urlconf
from django.utils import translation
from django.utils.functional import Promise
from django.utils.module_loading import import_string
from django.utils.translation import gettext as _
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
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.request import Parts, Route, not_found
from kizuna_tools.dispatch.response import Invocation, RawResponse, Rich, Target
from kizuna_tools.runtime import internals, tracing
from kizuna_tools.targets.http import UrlTarget, fetch
from kizuna_tools.targets.identity import CONTEXT_HEADER, Component, write_context, write_token
from kizuna_tools.targets.templates import HttpTarget, Mask, RequestTemplate, pieces, plain
from kizuna_tools.types import ActionCard, Button, Refusal, message_in, problem

_Found = tuple[Callable[..., Any], tuple[Any, ...]]
"""A view function, and the patterns that lead to it."""

# Stands for a reference while the view is looked for. A literal path cannot hold it.
_PLACEHOLDER = "\0"
_GROUP_START = re.compile(r"\\.|\[\^?\]?(?:\\.|[^\]])*\]|(\((?:\?P<\w+>|(?!\?)))")


@dataclass(frozen=True, eq=False)
class _Address(Route):
    """A route whose path is already written out."""

    written: str = "/"

    def path(self, params: Mapping[str, str]) -> str:
        return self.written


def problems(request_template: RequestTemplate) -> list[str]:
    found = _find(request_template.path, get_script_prefix())
    if found is None:
        near = request_template.path + "/"
        hint = f" Did you mean “{near}”?" if _find(near, get_script_prefix()) else ""
        return [f"No view is routed at “{request_template.path}”.{hint}"]
    if not _serves(found[0], request_template.method.lower()):
        return [f"The view at “{request_template.path}” does not accept {request_template.method}."]
    return []


def call(request_template: RequestTemplate, invocation: Invocation) -> RawResponse:
    """The template chooses the view before any value is read, and `send` lets the request reach no other."""
    caller = invocation.caller
    found = _find(request_template.path, caller.script_name)
    if found is None:
        raise Refusal(404, _("Not found: no view is routed at “%(path)s”.") % {"path": request_template.path})
    callback, patterns = found
    prepared = request_template.fill(invocation.input, slashes=False).with_key(invocation.idempotency_key)
    path = without_prefix(unquote(prepared.path), caller.script_name)
    # `send` compares views, and one view may have several URLs: `5.json` would choose a format.
    if _locate(path) != found:
        raise not_found({"path": path})
    route = _Address(callback, getattr(callback, "cls", APIView), prepared.method, patterns, written=path)
    headers = {name: value.decode("latin-1") for name, value in prepared.headers.items()}
    content_type = headers.pop("content-type", "")
    caller = replace(caller, meta={**caller.meta, **HttpHeaders.to_wsgi_names(headers)})
    parts = Parts({"path": path}, prepared.query, prepared.body, content_type)
    return _masked(send(route, parts, caller, invocation.context), prepared.mask)


def check(request_template: RequestTemplate) -> None:
    """The request is the caller's own, so the target has no say in who they are."""
    request_template.forbid("Cookie", *conf.CREDENTIAL_HEADERS)
    if any(piece[0] == "env" for piece in pieces(request_template.path) if isinstance(piece, tuple)):
        raise ValueError("Django logs the paths of this project, so one cannot hold an ${env…} value.")


def _masked(reply: RawResponse, mask: Mask) -> RawResponse:
    if not mask:
        return reply
    rich, card = reply.rich, reply.card
    if rich:
        rich = Rich(*mask(plain([rich.content, rich.markdown, rich.embed_url])))
    if card:
        buttons = tuple(
            replace(button, label=mask(str(button.label)), input=mask(plain(button.input)))
            for button in card.buttons
        )
        card = replace(card, title=mask(card.title), description=mask(card.description), buttons=buttons)
    return replace(reply, body=mask(reply.body), rich=rich, card=card, headers=mask(dict(reply.headers)))


def without_prefix(path: str, script_prefix: str) -> str:
    """`reverse()` writes the script prefix, and the URLconf does not know it."""
    prefix = script_prefix.rstrip("/")
    return path.removeprefix(prefix) if path.startswith(f"{prefix}/") else path


def _find(template: str, script_prefix: str) -> _Found | None:
    """The first view whose URL takes a parameter wherever the template has a reference."""
    shape = "".join(unquote(piece) if isinstance(piece, str) else _PLACEHOLDER for piece in pieces(template))
    return _locate(without_prefix(shape, script_prefix))


def _locate(path: str) -> _Found | None:
    with translation.override(translation.get_language_from_path(path) or translation.get_language()):
        return _search(get_resolver(get_urlconf()).url_patterns, path[1:])


def _search(entries: Iterable[Any], rest: str) -> _Found | None:
    for entry in entries:
        if not (match := _widened(entry.pattern.regex.pattern).search(rest)):
            continue
        if not isinstance(entry, URLResolver):
            return entry.callback, (entry.pattern,)
        if found := _search(entry.url_patterns, rest[match.end() :]):
            return found[0], (entry.pattern, *found[1])
    return None


@lru_cache(maxsize=20_000)
def _widened(regex: str) -> re.Pattern[str]:
    """The same pattern, whose groups also take any part of a segment that has a placeholder."""
    return re.compile(_GROUP_START.sub(lambda m: m[0] + (r"[^/]*\x00[^/]*|" if m[1] else ""), regex))


def _serves(callback: Any, method: str) -> bool:
    view = getattr(callback, "cls", None) or getattr(callback, "view_class", None)
    if view is None or method in ("head", "options"):
        return True
    actions = getattr(callback, "actions", None)
    return method in view.http_method_names and (method in actions if actions else hasattr(view, method))


MAX_BUTTONS = 50

ReadTarget = Callable[[Any], Target]
"""Makes a button's target from its JSON, or raises `ValueError`."""


class _ButtonSerializer(serializers.Serializer):
    type = serializers.ChoiceField(["button"], default="button")
    id = serializers.CharField(max_length=200)
    label = serializers.CharField(max_length=200)  # type: ignore[assignment]
    variant = serializers.CharField(max_length=50, default=None, allow_null=True, allow_blank=True)
    input = serializers.JSONField(default=None, allow_null=True)
    target = serializers.JSONField(default=None, allow_null=True)

    def validate_target(self, data: Any) -> Target | None:
        read_target: ReadTarget = self.context["read_target"]
        try:
            return None if data is None else read_target(data)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


class _CardSerializer(serializers.Serializer):
    title = serializers.CharField(max_length=500)
    description = serializers.CharField(max_length=10_000, default=None, allow_null=True, allow_blank=True)
    assignee = serializers.CharField(max_length=200, default=None, allow_null=True, allow_blank=True)
    elements = serializers.ListField(child=_ButtonSerializer(), max_length=MAX_BUTTONS, default=list)

    def validate(self, data: dict[str, Any]) -> ActionCard:
        buttons = tuple(
            Button(each["id"], each["label"], each["variant"] or "default", each["input"], each["target"])
            for each in data["elements"]
        )
        try:
            return ActionCard(data["title"], data["description"] or "", buttons, data["assignee"] or None)
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from None


def interpret(reply: RawResponse, name: str, read_target: ReadTarget) -> RawResponse:
    body = reply.body
    if not isinstance(body, Mapping):
        return reply
    if body.get("type") == "action_required" and reply.status < 300:
        return _with_card(reply, name, read_target)
    if _is_rich(body):
        return replace(reply, rich=Rich(body["content"], body.get("markdown"), body.get("embedUrl")))
    return reply


def _is_rich(body: Mapping[str, Any]) -> bool:
    """An object with any other key is a record that happens to have a `content` field."""
    return "content" in body and all(
        name in ("markdown", "embedUrl") and isinstance(value, str | None)
        for name, value in body.items()
        if name != "content"
    )


def _with_card(reply: RawResponse, name: str, read_target: ReadTarget) -> RawResponse:
    serializer = _CardSerializer(data=reply.body, context={"read_target": read_target})
    if not serializer.is_valid():
        detail = _("%(name)s answered with a card that cannot be shown. %(cause)s")
        return RawResponse(502, problem(502, detail % {"name": name, "cause": message_in(serializer.errors)}))
    card: ActionCard = serializer.validated_data
    # Inputs and targets stay on the server, as for a view's card.
    return replace(reply, body={"type": "action_required", **card.to_json()}, card=card)


logger = logging.getLogger("kizuna_tools")

_REQUEST_FIELDS = ("component", "path", "method", "query", "headers", "body")


@dataclass(frozen=True)
class AppTarget(HttpTarget):
    """A service is told who is calling. With no `component`, the request is the caller's own, in-process."""

    component: str | None = None
    path: str = "/"
    method: str = ""
    """Left out, it is POST with a body and GET without."""
    query: Mapping[str, Any] | str | None = field(default=None, hash=False)
    headers: Mapping[str, Any] | None = field(default=None, hash=False)
    body: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        name = self.component
        if name is not None and not (isinstance(name, str) and name and "/" not in name and "${" not in name):
            raise ValueError("An AppTarget's component is a literal name. Its address goes in `path=`.")
        # `reverse_lazy()` cannot be read until the URLconf has loaded, so another path is checked until then.
        self._request_template("/" if isinstance(self.path, Promise) else self.path)

    def __repr__(self) -> str:
        """The same in every process and language, since a waiting call is tied to it."""
        options = {name: getattr(self, name) for name in _REQUEST_FIELDS}
        if isinstance(self.path, Promise):
            with translation.override(settings.LANGUAGE_CODE):
                options["path"] = without_prefix(str(self.path), get_script_prefix())
        return f"AppTarget({', '.join(f'{name}={value!r}' for name, value in options.items())})"

    @property
    def request_template(self) -> RequestTemplate:
        return self._request_template(str(self.path))

    def _request_template(self, path: str) -> RequestTemplate:
        if not isinstance(path, str) or path.startswith("//") or "://" in path.partition("?")[0]:
            raise ValueError(
                "An AppTarget's path is text with no origin. For an outside endpoint, use UrlTarget."
            )
        address = "/" + path.removeprefix("/")
        request_template = RequestTemplate(address, self.method, self.query, self.headers or {}, self.body)
        request_template.forbid("Host", "Authorization", CONTEXT_HEADER)
        if self.component is None:
            check(request_template)
        return request_template

    def problems(self) -> list[str]:
        found = self.request_template.problems()
        if self.component is None:
            return found + problems(self.request_template)
        try:
            Component.named(self.component)
        except ImproperlyConfigured as error:
            found.append(str(error))
        return found

    def run(self, invocation: Invocation) -> RawResponse:
        if self.component is None:
            return call(self.request_template, invocation)
        try:
            component = Component.named(self.component)
        except ImproperlyConfigured as error:
            logger.error("%s", error)
            detail = _("This tool is not set up: the settings for “%(name)s” are missing or wrong.")
            raise Refusal(500, detail % {"name": self.component}) from None
        return self._call_service(component, invocation)

    def _call_service(self, component: Component, invocation: Invocation) -> RawResponse:
        name = f"“{component.name}”"
        if not getattr(invocation.user, "is_authenticated", False):
            raise Refusal(403, _("Only a signed-in person can use %(name)s.") % {"name": name})
        # Most frameworks decode `%2F` before they route, so a slash in a value could reach another endpoint.
        prepared = self.request_template.fill(invocation.input, slashes=False).with_key(
            invocation.idempotency_key
        )
        context = write_context(invocation.context)
        token = write_token(invocation.user, context, component=component.name, key=component.key)
        identity = {"authorization": f"Bearer {token}".encode(), CONTEXT_HEADER.lower(): context.encode()}
        if traceparent := tracing.traceparent():
            identity["traceparent"] = traceparent.encode()
        prepared = replace(
            prepared, headers={**prepared.headers, **identity}, secrets=(*prepared.secrets, token)
        )
        return interpret(fetch(component.url, prepared, name), name, self._button_target)

    def _button_target(self, data: Any) -> "AppTarget":
        """A service's button can only call that service again, and can read none of the project's secrets."""
        is_app = isinstance(data, Mapping) and data.get("type", "app") == "app"
        if not is_app or data.get("component") != self.component:
            raise ValueError(f"A service's button can only target its own component, “{self.component}”.")
        if unknown := sorted(data.keys() - {"type", *_REQUEST_FIELDS}):
            raise ValueError(f"A target takes {', '.join(_REQUEST_FIELDS)}, and not {', '.join(unknown)}.")
        target = AppTarget(**{name: data[name] for name in _REQUEST_FIELDS if name in data})
        if any(reference[0] == "env" for reference in target.references):
            raise ValueError("A service's button cannot use ${env…}.")
        return target


@dataclass(frozen=True)
class ClientTarget(Target):
    """The handler of this name is given the input, and what it returns is the result."""

    name: str

    # Nothing on the server can tell what a handler does, so it is taken to write.
    method = "POST"

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.strip() and self.name.isprintable()):
            raise ValueError("A ClientTarget needs the name of a handler.")
        if "${" in self.name:
            raise ValueError("The name of a ClientTarget's handler is literal.")

    @property
    def needs_thread(self) -> bool:
        return True

    def run(self, invocation: Invocation) -> RawResponse:
        return RawResponse(202, handler=self.name)


class DeclaredView(APIView):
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
        with ExitStack() as savepoints:
            for connection in connections.all(initialized_only=True):
                if connection.in_atomic_block:
                    savepoints.enter_context(transaction.atomic(connection.alias))
            return super().handle_exception(exc)


def route_for(
    serializer: Any, permission_classes: Sequence[Any] | None, authentication_classes: Sequence[Any] | None
) -> Route:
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
    """The input as JSON under the serializer's field names, with defaults and write-only fields."""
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
    """`to_representation`, but of the fields that can be written and not those that can be read."""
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


# A whole card as JSON, with its buttons' inputs and targets.
#
# Rows hold this format, so every later release has to open what an earlier one wrote.


VERSION = 1

_TYPES: dict[str, Any] = {"url": UrlTarget, "app": AppTarget, "client": ClientTarget}


def dump_card(card: ActionCard) -> dict[str, Any]:
    """References stay unresolved, so no `${env…}` value is stored."""
    shown = card.to_json()
    buttons = [
        {**entry, "input": button.input, "target": button.target and _dump_target(button.target)}
        for entry, button in zip(shown["buttons"], card.buttons, strict=True)
    ]
    return dict(plain({**shown, "version": VERSION, "buttons": buttons}))


def load_card(data: Mapping[str, Any]) -> ActionCard:
    if data["version"] != VERSION:
        raise ValueError(f"This card was stored in format {data['version']}, by a later release.")
    buttons = tuple(
        Button(each["id"], each["label"], each["variant"], each["input"], _load_target(each["target"]))
        for each in data["buttons"]
    )
    return ActionCard(data["title"], data["description"], buttons, data["assignee"], data["id"])


def _dump_target(target: Target) -> dict[str, Any]:
    for name, kind in _TYPES.items():
        # A subclass would come back as its parent, and do something else when pressed.
        if type(target) is kind:
            return {"type": name, **{f.name: getattr(target, f.name) for f in fields(_TYPES[name])}}
    raise TypeError(
        f"A button's target is a UrlTarget, AppTarget or ClientTarget, not {type(target).__name__}."
    )


def _load_target(data: Mapping[str, Any] | None) -> Target | None:
    if data is None:
        return None
    options = dict(data)
    target: Target = _TYPES[options.pop("type")](**options)
    return target
