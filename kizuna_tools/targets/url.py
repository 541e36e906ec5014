"""`UrlTarget`: a tool or a button that is carried out by an outside endpoint."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

from django.utils.functional import cached_property

from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.targets.base import Invocation
from kizuna_tools.targets.http import fetch, is_base_url
from kizuna_tools.targets.templates import HttpTarget, RequestTemplate

_ORIGIN = re.compile(r"[^/?#]*//[^/?#]*|")


@dataclass(frozen=True)
class UrlTarget(HttpTarget):
    """Calls an outside endpoint, which gets only what is written here. Its reply is only ever data."""

    url: str
    method: str = ""
    """Left out, it is POST with a body and GET without."""
    query: Mapping[str, Any] | str | None = field(default=None, hash=False)
    headers: Mapping[str, Any] | None = field(default=None, hash=False)
    body: Any = field(default=None, hash=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self).update(url=str(self.url).strip())
        if not is_base_url(self._origin):
            raise ValueError(
                "A UrlTarget's url starts with a literal origin, such as https://example.com/. "
                "References go after it, and credentials go in a header."
            )
        # The origin is literal, and on a shared server this header would choose another.
        self.request_template.forbid("Host")

    @property
    def _origin(self) -> str:
        return str(_ORIGIN.findall(self.url)[0])

    @cached_property
    def request_template(self) -> RequestTemplate:
        address = self.url.removeprefix(self._origin)
        return RequestTemplate(address, self.method, self.query, self.headers or {}, self.body)

    def run(self, invocation: Invocation) -> RawResponse:
        prepared = self.request_template.fill(invocation, slashes=True)
        return fetch(self._origin, prepared, urlsplit(self._origin).netloc)
