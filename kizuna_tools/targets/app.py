"""`AppTarget`: a tool or a button that is carried out by this project, or by one of its services.

A service may answer with a rich result or an action card, which are read here.
"""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from typing import Any, Self

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import get_script_prefix
from django.utils import translation
from django.utils.crypto import salted_hmac
from django.utils.functional import Promise
from django.utils.translation import gettext as _
from rest_framework import serializers

from kizuna_tools.conf import conf
from kizuna_tools.dispatch.response import RawResponse, Rich
from kizuna_tools.runtime import tracing
from kizuna_tools.targets import local
from kizuna_tools.targets.base import Invocation, Target
from kizuna_tools.targets.http import fetch, is_base_url
from kizuna_tools.targets.identity import CONTEXT_HEADER, MIN_KEY_CHARS, write_context, write_token
from kizuna_tools.targets.templates import HttpTarget, RequestTemplate
from kizuna_tools.types import ActionCard, Button, Refusal, message_in, problem

logger = logging.getLogger("kizuna_tools")

MAX_BUTTONS = 50
_REQUEST_FIELDS = ("component", "path", "method", "query", "headers", "body")


@dataclass(frozen=True)
class Component:
    """One of the project's services, as `COMPONENTS` lists it."""

    name: str
    url: str
    key: str = field(repr=False)
    """Signs this service's identity tokens, and no other's."""

    @classmethod
    def named(cls, name: str) -> Self:
        """Read a service from the settings, or raise `ImproperlyConfigured`."""
        if name not in conf.COMPONENTS:
            near = "".join(
                f" Did you mean “{match}”?" for match in get_close_matches(name, conf.COMPONENTS, 1)
            )
            raise ImproperlyConfigured(f'KIZUNA_TOOLS["COMPONENTS"] has no component “{name}”.{near}')
        entry = conf.COMPONENTS[name]
        given = entry if isinstance(entry, Mapping) else {"URL": entry}
        options = {str(option).upper(): value for option, value in given.items()}
        url, key = str(options.pop("URL", "")), options.pop("KEY", _derived_key(name))
        if options:
            raise ImproperlyConfigured(f"The component “{name}” takes URL and KEY, not {', '.join(options)}.")
        if not is_base_url(url):
            raise ImproperlyConfigured(
                f"The component “{name}” needs an http or https URL with no credentials, query or fragment."
            )
        if not isinstance(key, str) or len(key) < MIN_KEY_CHARS or key == settings.SECRET_KEY:
            raise ImproperlyConfigured(
                f"The KEY of the component “{name}” has to be a string of at least {MIN_KEY_CHARS} "
                "characters, and cannot be SECRET_KEY."
            )
        return cls(name, url.rstrip("/"), key)


def _derived_key(name: str) -> str:
    """Derive a key from `SECRET_KEY`, so that its service learns nothing of that or of another's key."""
    return salted_hmac("kizuna_tools.component", name, algorithm="sha256").hexdigest()


@dataclass(frozen=True)
class AppTarget(HttpTarget):
    """Calls one of the project's services, and tells it who is calling.

    With no `component`, it makes the caller's own request to a view of this project, in-process.
    """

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
        """Write the target the same way in every process and language, since a waiting call is tied to it."""
        options = {name: getattr(self, name) for name in _REQUEST_FIELDS}
        if isinstance(self.path, Promise):
            with translation.override(settings.LANGUAGE_CODE):
                options["path"] = local.without_prefix(str(self.path), get_script_prefix())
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
            local.check(request_template)
        return request_template

    def problems(self) -> list[str]:
        found = super().problems()
        if self.component is None:
            return found + local.problems(self.request_template)
        try:
            Component.named(self.component)
        except ImproperlyConfigured as error:
            found.append(str(error))
        return found

    def run(self, invocation: Invocation) -> RawResponse:
        if self.component is None:
            return local.call(self.request_template, invocation)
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
        prepared = self.request_template.fill(invocation, slashes=False)
        context = write_context(invocation.context)
        token = write_token(invocation.user, context, component=component.name, key=component.key)
        identity = {"authorization": f"Bearer {token}".encode(), CONTEXT_HEADER.lower(): context.encode()}
        if traceparent := tracing.traceparent():
            identity["traceparent"] = traceparent.encode()
        prepared = replace(
            prepared, headers={**prepared.headers, **identity}, secrets=(*prepared.secrets, token)
        )
        return _interpret(fetch(component.url, prepared, name), component.name)


def _interpret(reply: RawResponse, component: str) -> RawResponse:
    """Read a service's reply as a card or a rich result, if it has the form of one."""
    body = reply.body
    if not isinstance(body, Mapping):
        return reply
    if body.get("type") == "action_required" and reply.status < 300:
        return _with_card(reply, component)
    if _is_rich(body):
        return replace(reply, rich=Rich(body["content"], body.get("markdown"), body.get("embedUrl")))
    return reply


def _is_rich(body: Mapping[str, Any]) -> bool:
    """Whether a body is a rich result. One with any other key is a record that has a `content` field."""
    return "content" in body and all(
        name in ("markdown", "embedUrl") and isinstance(value, str | None)
        for name, value in body.items()
        if name != "content"
    )


def _with_card(reply: RawResponse, component: str) -> RawResponse:
    serializer = _CardSerializer(data=reply.body, context={"component": component})
    if not serializer.is_valid():
        detail = _("%(name)s answered with a card that cannot be shown. %(cause)s")
        facts = {"name": f"“{component}”", "cause": message_in(serializer.errors)}
        return RawResponse(502, problem(502, detail % facts))
    card: ActionCard = serializer.validated_data
    # Inputs and targets stay on the server, as for a view's card.
    return replace(reply, body={"type": "action_required", **card.to_json()}, card=card)


class _ButtonSerializer(serializers.Serializer):
    type = serializers.ChoiceField(["button"], default="button")
    id = serializers.CharField(max_length=200)
    label = serializers.CharField(max_length=200)  # type: ignore[assignment]
    variant = serializers.CharField(max_length=50, default=None, allow_null=True, allow_blank=True)
    input = serializers.JSONField(default=None, allow_null=True)
    target = serializers.JSONField(default=None, allow_null=True)

    def validate_target(self, data: Any) -> Target | None:
        try:
            return None if data is None else _button_target(data, self.context["component"])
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


def _button_target(data: Any, component: str) -> AppTarget:
    """Make the target of a service's button, which may only call that service and read no `${env…}`."""
    is_app = isinstance(data, Mapping) and data.get("type", "app") == "app"
    if not is_app or data.get("component") != component:
        raise ValueError(f"A service's button can only target its own component, “{component}”.")
    if unknown := sorted(data.keys() - {"type", *_REQUEST_FIELDS}):
        raise ValueError(f"A target takes {', '.join(_REQUEST_FIELDS)}, and not {', '.join(unknown)}.")
    target = AppTarget(**{name: data[name] for name in _REQUEST_FIELDS if name in data})
    if any(reference[0] == "env" for reference in target.references):
        raise ValueError("A service's button cannot use ${env…}.")
    return target
