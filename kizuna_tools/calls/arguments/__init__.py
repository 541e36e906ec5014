"""From input as a model sends it to the parts of a request.

The view judges values. Only what it would get wrong without a word is refused here.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from kizuna_tools.calls.arguments import limits, parameters
from kizuna_tools.calls.arguments.bodies import clean_body
from kizuna_tools.calls.arguments.encoding import encode_body
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.schemas.inputs import Input
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.targets.routes import Parts
from kizuna_tools.values.problems import Refusal

_PARTS = ("params", "query", "body")


@dataclass(frozen=True)
class Arguments:
    input: dict[str, Any]
    """In the model's own shape and aliases. Preparing it again gives the same."""
    parts: Parts
    undeclared: tuple[str, ...] = ()
    """Names that are sent though the view was not seen to read them, as in `body.lines[0].note`."""
    read_only: tuple[str, ...] = ()
    """Names that are sent though their fields are read-only, so that DRF ignores them."""
    pinned: Mapping[str, Any] = field(default_factory=dict)
    """The path parameters that the toolset set, which an edit cannot change."""

    def to_json(self) -> dict[str, Any]:
        return {
            "input": self.input,
            "parts": self.parts.to_json(),
            "undeclared": list(self.undeclared),
            "read_only": list(self.read_only),
            "pinned": dict(self.pinned),
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        # 0.1.0 stored only the first two.
        return cls(
            input=data["input"],
            parts=Parts.from_json(data["parts"]),
            undeclared=tuple(data.get("undeclared", ())),
            read_only=tuple(data.get("read_only", ())),
            pinned=data.get("pinned", {}),
        )


def prepare(tool: Tool, input: Any, request: Any) -> Arguments:
    """Raises `Refusal`, with a message that tells the model what to change."""
    given = limits.as_object(limits.bounded(input), "The input")
    takes = tool.input(request)
    if tool.declared and takes.body:
        fields = clean_body(given, takes.body, ())
        return Arguments(fields, encode_body(fields, takes.body, Parts()))

    _refuse_strays(given, takes)
    params, path = parameters.path(limits.as_object(given.get("params"), "“params”"), takes.params)
    query, query_string = parameters.query(limits.as_object(given.get("query"), "“query”"), takes.query)
    cleaned = {name: part for name, part in (("params", params), ("query", query)) if part}
    parts = Parts(path, query_string)
    if takes.body:
        if given.get("body") not in (None, ""):
            cleaned["body"] = clean_body(given["body"], takes.body, ("body",))
        parts = encode_body(cleaned.get("body"), takes.body, parts)
    return Arguments(cleaned, parts)


def _refuse_strays(given: dict[str, Any], takes: Input) -> None:
    for key, value in given.items():
        if key in ("params", "query") or (
            key == "body" and (takes.body or value in (None, "", {}, [], "{}"))
        ):
            continue
        parts = list(takes.schema["properties"])
        advice = f"The input's parts are: {listing(parts)}." if parts else "This tool takes no input."
        homes = {
            "params": key in takes.params.by_alias or key in takes.params.aliases,
            "query": key in takes.query.by_alias,
            "body": takes.body and key in takes.body.shape.names,
        }
        home = next((part for part in _PARTS if homes[part]), None)
        hint = f" Put it inside “{home}”." if home else did_you_mean(key, parts)
        raise Refusal(400, f"“{key[:200]}” is not a part of this tool's input.{hint} {advice}")
