"""A tool or button that is carried out by this project, or by one of its services."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.urls import get_script_prefix
from django.utils import translation
from django.utils.functional import Promise
from django.utils.translation import gettext as _

from kizuna_tools import tracing
from kizuna_tools.targets import local
from kizuna_tools.targets.components import Component
from kizuna_tools.targets.http import HttpTarget
from kizuna_tools.targets.identity import CONTEXT_HEADER, write_context, write_token
from kizuna_tools.targets.remote import fetch
from kizuna_tools.targets.request_templates import RequestTemplate
from kizuna_tools.targets.service_replies import interpret
from kizuna_tools.values.problems import Refusal
from kizuna_tools.values.targets import Invocation, Reply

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
        found = self.request_template.problems()
        if self.component is None:
            return found + local.problems(self.request_template)
        try:
            Component.named(self.component)
        except ImproperlyConfigured as error:
            found.append(str(error))
        return found

    def run(self, invocation: Invocation) -> Reply:
        if self.component is None:
            return local.call(self.request_template, invocation)
        try:
            component = Component.named(self.component)
        except ImproperlyConfigured as error:
            logger.error("%s", error)
            detail = _("This tool is not set up: the settings for “%(name)s” are missing or wrong.")
            raise Refusal(500, detail % {"name": self.component}) from None
        return self._call_service(component, invocation)

    def _call_service(self, component: Component, invocation: Invocation) -> Reply:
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
