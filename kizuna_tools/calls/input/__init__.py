"""Turn input, as a model sends it, into the parts of a request, and send it.

The view judges values. Only what it would get wrong without a word is refused here.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from kizuna_tools.calls.input import encoding, guards, undeclared
from kizuna_tools.calls.input.encoding import as_object, as_text, bounded, clean_body, decoded, encode_body
from kizuna_tools.catalog.hidden import HiddenFields, hidden_fields
from kizuna_tools.catalog.names import did_you_mean, listing
from kizuna_tools.catalog.schemas.cache import Audience
from kizuna_tools.catalog.schemas.inputs import Input
from kizuna_tools.catalog.schemas.parameters import Parameters, public_name
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.conf import conf
from kizuna_tools.dispatch.handler import send
from kizuna_tools.dispatch.probe import check_context, probe
from kizuna_tools.dispatch.request import Caller, Parts
from kizuna_tools.dispatch.response import RawResponse
from kizuna_tools.dispatch.tenants import tenant_of
from kizuna_tools.types import Refusal, ToolContext

MAX_FIELDS = 200

_NOTHING: tuple[Any, ...] = (None, "", {}, [], "{}")


@dataclass(frozen=True)
class Arguments:
    """A call's input, cleaned and encoded, with what its checks found."""

    input: dict[str, Any]
    """In the model's own shape and aliases. Preparing it again gives the same."""
    parts: Parts
    undeclared: tuple[str, ...] = ()
    """Names that are sent though the view was not seen to read them, as in `body.lines[0].note`."""
    read_only: tuple[str, ...] = ()
    """Names that are sent though their fields are read-only, so that DRF ignores them."""
    pinned: Mapping[str, Any] = field(default_factory=dict)
    """The path parameters that the toolset set, which an edit cannot change."""
    is_checked: bool = True
    """Whether the view was watched for the names above. It was not if it refused the check."""
    is_watched: bool = False
    """Whether it is a read with filters that the view has yet to be seen to look up."""
    renamed: Mapping[str, list[str]] = field(default_factory=dict)
    """The serializer's other names for hidden fields, as in `HiddenFilters`."""
    filters: Parameters | None = field(default=None, repr=False, compare=False)
    """The filters that were known then. They are not stored."""

    def to_json(self) -> dict[str, Any]:
        return {
            "input": self.input,
            "parts": self.parts.to_json(),
            "undeclared": list(self.undeclared),
            "read_only": list(self.read_only),
            "pinned": dict(self.pinned),
            "renamed": dict(self.renamed),
            "is_checked": self.is_checked,
            "is_watched": self.is_watched,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            input=data["input"],
            parts=Parts.from_json(data["parts"]),
            undeclared=tuple(data["undeclared"]),
            read_only=tuple(data["read_only"]),
            renamed=data.get("renamed", {}),
            pinned=data["pinned"],
            is_checked=data["is_checked"],
            is_watched=data["is_watched"],
        )


def prepare(
    tool: Tool,
    input: Any,
    request: Any,
    *,
    pinned: Mapping[str, Any] | None = None,
    caller: Caller | None = None,
    is_new: bool = False,
    is_stored: bool = False,
) -> Arguments:
    """Check and encode a call's input. Raise `Refusal` with a message that tells the model what to change.

    `caller` is whose call it is, if not that of the sender of `request`. `is_new` is false for input that a
    person has already seen on a card, or edited.
    """
    input = bounded(input, is_stored=is_stored)
    arguments, takes, audience = _encoded(tool, input, Audience(request, sender=caller), pinned or {})
    parts, body = arguments.parts, arguments.input.get("body") if takes.has_parts else arguments.input
    if parts.headers:
        _refuse_other_tenant(tool, parts, audience.caller, request)
    if not (body or parts.query):
        return arguments
    if parts.query and takes.query.hidden:
        guards.check_query(parts.query, takes.query.hidden)
        if tool.may_need_row and tool.route.lookup:
            # Such a call is checked before anybody is asked, and a 404 from that would answer the filter.
            find = partial(_find_object, tool, audience.caller)
            guards.send_guarded(parts, takes.query.hidden, find, find)
    if tool.writes:
        fields = hidden_in(tool, arguments)
        guards.check_copied_marks(body, fields, is_update=tool.method in ("PUT", "PATCH"))
        if is_new and takes.body and tool.options.needs_approval is not False:
            guards.check_chosen_keys(body, takes.body.shape, fields)
    if body and not tool.route.is_safe:
        arguments = replace(arguments, read_only=undeclared.read_only_names(takes, body))
    is_document = bool(body and takes.body and takes.body.parsed_shape)
    if tool.options.allow_unknown or not (is_document or undeclared.unknown_names(takes, parts, body)):
        return arguments
    if tool.route.is_safe:
        return replace(arguments, is_watched=True)
    names = undeclared.check_write(tool, takes, parts, body, audience.caller)
    if names is None:
        return replace(arguments, undeclared=undeclared.check_unwatched(takes, parts, body), is_checked=False)
    return replace(arguments, undeclared=names)


def encode(tool: Tool, input: Any, request: Any, *, pinned: Mapping[str, Any] | None = None) -> Arguments:
    """Encode stored input that is not going to be sent, without trying the view."""
    return _encoded(tool, bounded(input, is_stored=True), Audience(request), pinned or {})[0]


def is_still_valid(tool: Tool, stored: Arguments, request: Any, caller: Caller) -> bool:
    """Say whether a call that has waited would still be accepted, with no more of it ignored."""
    try:
        now = prepare(tool, stored.input, request, pinned=stored.pinned, caller=caller, is_stored=True)
    except Refusal:
        return False
    if not (now.is_checked and stored.is_checked):
        return True
    return {*now.undeclared, *now.read_only} <= {*stored.undeclared, *stored.read_only}


def send_to_view(tool: Tool, arguments: Arguments, caller: Caller, context: ToolContext) -> RawResponse:
    """Make the call. Raises `Refusal` for a read whose filter is ignored, or uses a hidden field."""
    parts, make = arguments.parts, partial(_send, tool, arguments, caller, context)
    if tool.writes:
        return make(parts)
    filters = (arguments.filters or tool.input().query).hidden
    path = parts.params.keys() - {tool.route.lookup} if tool.is_standard else parts.params
    if filters and (parts.query or parts.body or path or filters.cursor):
        return guards.read_guarded(
            parts, filters, make, lambda other: send(tool.route, other, caller, context)
        )
    return make(parts)


def hidden_in(tool: Tool, arguments: Arguments) -> HiddenFields:
    """Return the fields that are hidden in a call, under the names that its serializer gives them too."""
    return hidden_fields(tool.options, **arguments.renamed)


def _send(
    tool: Tool, arguments: Arguments, caller: Caller, context: ToolContext, parts: Parts
) -> RawResponse:
    if arguments.is_watched:
        return undeclared.send_watched(tool, parts, arguments.filters or tool.input().query, caller, context)
    reply = send(tool.route, parts, caller, context)
    return replace(reply, undeclared=arguments.undeclared) if arguments.undeclared else reply


def _find_object(tool: Tool, caller: Caller, parts: Parts) -> None:
    """Have the view look for the call's object, without running its handler."""

    def find(view: Any, request: Any) -> None:
        with suppress(Exception):  # The call's own check reports it.
            view.get_object()

    probe(tool.route, parts, caller, check_context(caller), inspect=find, silent=True)


def pinned_for(tool: Tool, values: Mapping[str, Any]) -> dict[str, str]:
    """Pick the values that belong in a tool's path, as text and by the URL pattern's names."""
    if not values:
        return {}
    names = tool.route.parameters
    found = {name: values.get(name, values.get(public_name(name, names))) for name in names}
    return {name: as_text(value) for name, value in found.items() if value not in (None, "")}


def _encoded(
    tool: Tool, input: Any, audience: Audience, pinned: Mapping[str, Any]
) -> tuple[Arguments, Input, Audience]:
    given = as_object(input, "The input")
    takes = tool.inputs.general(audience)
    if tool.declared and (takes := tool.inputs.get(audience, for_call=True)).body:
        fields = clean_body(given, takes.body, ())
        parts = encode_body(fields, takes.body, Parts())
        return Arguments(fields, parts, filters=takes.query), takes, audience

    _refuse_strays(given, takes)
    pinned = pinned_for(tool, pinned)
    params, path = encoding.path(as_object(given.get("params"), "“params”"), takes.params, pinned)
    headers = encoding.headers(as_object(given.get("headers"), "“headers”"), takes.headers)
    if (takes.reads or takes.error) and any(given.get(part) not in _NOTHING for part in ("query", "body")):
        audience = replace(audience, params=path, headers=headers)
        takes = tool.inputs.get(audience, for_call=True)
    query, query_string = encoding.query(as_object(given.get("query"), "“query”"), takes.query)
    named = {"params": params, "query": query, "headers": headers, "fields": _fields(given.get("fields"))}
    cleaned: dict[str, Any] = {name: part for name, part in named.items() if part}
    parts = Parts(path, query_string, headers=headers)
    if takes.body and (takes.body.offered or given.get("body") not in _NOTHING):
        if given.get("body") not in (None, ""):
            cleaned["body"] = clean_body(given["body"], takes.body, ("body",))
        parts = encode_body(cleaned.get("body"), takes.body, parts)
    renamed = takes.query.hidden.renamed if takes.query.hidden else {}
    return Arguments(cleaned, parts, pinned=pinned, renamed=renamed, filters=takes.query), takes, audience


def _fields(value: Any) -> list[str]:
    """Read the input's `fields` as a list of paths."""
    if value in _NOTHING:
        return []
    if isinstance(value, str):
        try:
            value = decoded(value, 1) if value.lstrip().startswith('["') else value.split(",")
        except ValueError:
            value = None
    if not (
        isinstance(value, list) and len(value) <= MAX_FIELDS and all(type(each) is str for each in value)
    ):
        raise Refusal(
            400, f'“fields” must be a list of at most {MAX_FIELDS} names, as in ["id", "owner.name"].'
        )
    return [path.strip() for each in value for path in each.split(",") if path.strip()]


def _refuse_other_tenant(tool: Tool, parts: Parts, caller: Caller, request: Any) -> None:
    """Refuse headers that choose another tenant, which only a request through the middleware shows."""
    if conf.TENANT is None or parts.headers.keys() <= {"If-Match"}:
        return
    context = check_context(caller)
    tenants = [
        probe(tool.route, each, caller, context).tenant for each in (parts, replace(parts, headers={}))
    ]
    # A request that is turned away with the headers reaches no handler. The view will say why.
    if tenants[0] is not None and tenants[0] != (tenant_of(request) if tenants[1] is None else tenants[1]):
        raise Refusal(400, "These headers would take the call to another tenant. Leave them out.")


def _refuse_strays(given: dict[str, Any], takes: Input) -> None:
    """Refuse a key that is no part of the input, and say where it may belong."""
    for key, value in given.items():
        if key in ("params", "query", "fields") or (key in ("body", "headers") and value in _NOTHING):
            continue
        if (key == "body" and takes.body) or (key == "headers" and takes.headers.by_alias):
            continue
        parts = [part for part in takes.schema["properties"] if part != "fields"]
        advice = f"The input's parts are: {listing(parts)}." if parts else "This tool takes no input."
        homes = {
            "params": key in takes.params.by_alias or key in takes.params.aliases,
            "query": key in takes.query.by_alias,
            "headers": key.lower() in takes.headers.aliases,
            "body": takes.body and takes.body.parsed_name(key) in takes.body.shape.names,
        }
        home = next((part for part, is_home in homes.items() if is_home), None)
        hint = f" Put it inside “{home}”." if home else did_you_mean(key, parts)
        raise Refusal(400, f"“{key[:200]}” is not a part of this tool's input.{hint} {advice}")
