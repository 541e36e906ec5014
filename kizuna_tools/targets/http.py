"""What URL and app targets share."""

from abc import abstractmethod
from typing import Any

from kizuna_tools.targets.request_templates import RequestTemplate, plain
from kizuna_tools.values.targets import Target


class HttpTarget(Target):
    """A target that makes a request. Subclasses are frozen dataclasses with these fields."""

    query: Any
    headers: Any
    body: Any

    def __post_init__(self) -> None:
        method = str(self.method or ("GET" if self.body is None else "POST")).upper()
        # Copies, so that what was checked here is what is sent later.
        query, headers, body = plain([self.query or {}, self.headers or {}, self.body])
        vars(self).update(method=method, query=query, headers=headers, body=body)

    @property
    @abstractmethod
    def request_template(self) -> RequestTemplate: ...

    @property
    def references(self) -> list[tuple[str, ...]]:
        return self.request_template.references
