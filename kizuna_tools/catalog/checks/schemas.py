"""Can each tool be described, and is the description sure and small?"""

import json
from collections.abc import Iterator

from django.core import checks

from kizuna_tools.catalog import handlers
from kizuna_tools.catalog.names import listing
from kizuna_tools.catalog.registry import Catalog
from kizuna_tools.catalog.schemas import variants
from kizuna_tools.catalog.schemas.inspector import declares_body
from kizuna_tools.catalog.tools import Tool

MAX_DEFINITION_BYTES = 20_000
FEW_TOOLS = 60
"""Up to this many, building every schema is quick enough for the checks that run at each start."""


def check_bodies(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    """One warning for all, since a large API has hundreds."""
    if keys := [tool.key for tool in catalog.tools if _body_is_guessed(tool)]:
        yield checks.Warning(
            f"These tools declare no body, so a model has to guess and typos pass: {listing(keys)}.",
            hint=(
                "Say what each reads with @extend_schema(request=SomeSerializer), or request=None "
                "if it reads nothing. For a view that you don't own, allow_unknown=True accepts the guess."
            ),
            id="kizuna_tools.W030",
        )


def check_schemas(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    for tool in catalog.tools:
        for side, described in (("input", tool.input()), ("output", tool.output())):
            if described.error and not described.is_provisional:
                yield checks.Warning(
                    f"Its {side} schema cannot be built, so it is left open: {described.error!r}",
                    hint="Describe the view with @extend_schema. `manage.py spectacular` may say more.",
                    obj=tool.key,
                    id="kizuna_tools.W031",
                )
        size = len(json.dumps([tool.description, tool.input_schema], separators=(",", ":")))
        if size > MAX_DEFINITION_BYTES:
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
    if route.method == "DELETE" and "data" not in handlers.names_in(route):
        return False
    with variants.quietly():
        return not declares_body(route)
