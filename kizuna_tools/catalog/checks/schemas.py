"""Can each tool be described, and is the description sure and small?"""

import json
from collections.abc import Iterator
from contextlib import suppress

from django.core import checks

from kizuna_tools.catalog.names import listing
from kizuna_tools.catalog.registry import Catalog
from kizuna_tools.catalog.schemas import inspection
from kizuna_tools.catalog.schemas.variants import quietly
from kizuna_tools.catalog.tools import Definition, Tool

MAX_DEFINITION_BYTES = 12_000


def check_bodies(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    """One warning for all, since a large API has hundreds."""
    if keys := [tool.key for tool in catalog.tools if _body_is_guessed(tool)]:
        yield checks.Warning(
            f"These tools declare no body, so a model has to guess what they read: {listing(keys)}.",
            hint=(
                "Say what each reads with @extend_schema(request=SomeSerializer), or request=None "
                "if it reads nothing. For a view that you don't own, allow_unknown=True accepts the guess."
            ),
            id="kizuna_tools.W030",
        )


def check_schemas(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    need_requests: dict[str, Exception] = {}
    for tool in catalog.tools:
        for side, described in (("input", tool.input()), ("output", tool.output())):
            if not described.error or described.is_provisional:
                continue
            if described.reads or isinstance(described.error, AttributeError):
                need_requests.setdefault(tool.key, described.error)
            else:
                yield checks.Warning(
                    f"Its {side} schema cannot be built, so it is left open: {described.error!r}",
                    hint="Describe the view with @extend_schema. `manage.py spectacular` may say more.",
                    obj=tool.key,
                    id="kizuna_tools.W031",
                )
    if need_requests:
        key, error = next(iter(need_requests.items()))
        yield checks.Warning(
            f"These tools have whole schemas only within a person's request: {', '.join(need_requests)}. "
            f"Without one, {key} raises {error!r}.",
            hint=(
                "Generated clients get only the fields that their serializers declare. So does a model, if "
                "they need a value from the path: pin it with Toolset(params=…), or use @extend_schema."
            ),
            id="kizuna_tools.W033",
        )
    yield from _sizes(catalog)


def definition_bytes(tool: Tool | Definition) -> int:
    """What a model reads of a tool on every turn."""
    return len(
        json.dumps([tool.description, tool.input_schema], separators=(",", ":"), ensure_ascii=False).encode()
    )


def _sizes(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    for tool in sorted(catalog.tools, key=definition_bytes, reverse=True):
        if (size := definition_bytes(tool)) <= MAX_DEFINITION_BYTES:
            return
        yield checks.Warning(
            f"Its definition is {size:,} bytes, which a model reads on every turn.",
            hint="Choose its filters with query=[…], or give it a smaller serializer or description.",
            obj=tool.key,
            id="kizuna_tools.W032",
        )


def _body_is_guessed(tool: Tool) -> bool:
    route = tool.route
    if tool.declared or route.is_safe or tool.options.allow_unknown or tool.is_standard:
        return False
    if route.method == "DELETE":
        return False
    with suppress(Exception), quietly():
        return not inspection.declared_request(route)[0]
    return False
