"""Do a tool's options do what they seem to? Only tools that name fields have their schemas built."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.apps import apps
from django.contrib.auth import get_permission_codename
from django.core import checks

from kizuna_tools.catalog.headers import why_forbidden
from kizuna_tools.catalog.names import did_you_mean, folded, listing, snake_case
from kizuna_tools.catalog.registry import Catalog
from kizuna_tools.catalog.tools import Tool
from kizuna_tools.targets.references import Reference, check_references, references_in, spelled


def check_options(catalog: Catalog) -> Iterator[checks.CheckMessage]:
    for tool in catalog.tools:
        yield from _confirm(tool)
        yield from _target(tool)
        yield from _query(tool)
        yield from _headers(tool)
    yield from _approvers(catalog.tools)
    yield from _redact(catalog.tools)


def _confirm(tool: Tool) -> Iterator[checks.CheckMessage]:
    confirm = tool.options.confirm
    if confirm and not tool.options.needs_approval and tool.writes:
        yield checks.Warning(
            "It has a confirm= sentence but never waits, so nobody is asked.",
            hint="Remove confirm=, or the option that switches approval off.",
            obj=tool.key,
            id="kizuna_tools.W020",
        )
    if not (confirm and tool.options.needs_approval):
        return
    try:
        check_references(confirm)
    except ValueError as error:
        faults = [("confirm= cannot be read.", str(error))]
    else:
        references = references_in(confirm)
        secrets = [each for each in references if each[0] != "input"]
        faults = [
            (f"confirm= shows {spelled(each)}.", "A person is shown the input only.") for each in secrets
        ]
        faults += _misses(tool, "confirm=", references)
    for message, hint in faults:
        yield checks.Error(message, hint=hint, obj=tool.key, id="kizuna_tools.E020")


def _target(tool: Tool) -> Iterator[checks.CheckMessage]:
    target: Any = tool.target
    for message, hint in _misses(tool, "The target", getattr(target, "references", ())):
        yield checks.Error(message, hint=hint, obj=tool.key, id="kizuna_tools.E021")
    for problem in target.problems() if hasattr(target, "problems") else ():
        hint = "Correct the target, or add what it needs to the URLconf or to KIZUNA_TOOLS."
        yield checks.Error(problem, hint=hint, obj=tool.key, id="kizuna_tools.E022")
    body = tool.input().body if tool.declared and tool.declared.input else None
    for name, shape in body.shape.fields.items() if body else ():
        if shape.is_file or shape.items.is_file:
            hint = "Take its content as text or base64 in a CharField, or write a view for the upload."
            yield checks.Error(
                f"“{name}” is a file, and a target takes only JSON.", hint, tool.key, "kizuna_tools.E025"
            )


def _query(tool: Tool) -> Iterator[checks.CheckMessage]:
    if not tool.options.query or tool.input().personal:
        return
    query = tool.input().query
    for name in tool.options.query:
        if name not in query.by_alias and name not in query.aliases:
            advice = "If the view reads it by itself, describe it with @extend_schema(parameters=…)."
            yield checks.Error(
                f"query= names “{name}”, which is not one of the view's filters.",
                hint=f"{did_you_mean(name, query.by_alias)} {advice}".strip(),
                obj=tool.key,
                id="kizuna_tools.E023",
            )


def _headers(tool: Tool) -> Iterator[checks.CheckMessage]:
    for name in tool.options.headers:
        if why := "its tool has no URL" if tool.declared else why_forbidden(name):
            yield checks.Error(
                f"headers= names “{name}”, which a model may never set: {why}.",
                hint="Remove it. A call carries the person's own headers.",
                obj=tool.key,
                id="kizuna_tools.E035",
            )


def _approvers(tools: Sequence[Tool]) -> Iterator[checks.CheckMessage]:
    named = {tool.options.approvers: tool for tool in tools if isinstance(tool.options.approvers, str)}
    known = set(_permissions()) if named else set()
    for name, tool in named.items():
        if not re.fullmatch(r"\w+\.\S+", name):
            yield checks.Error(
                f"approvers=“{name}” is not a permission's name.",
                hint=f"Write it as “app_label.codename”.{did_you_mean(name, known)}",
                obj=tool.key,
                id="kizuna_tools.E024",
            )
        elif name not in known:
            yield checks.Warning(
                f"No model defines the permission “{name}”, so perhaps only superusers can approve.",
                hint=f"Add it to a model's Meta.permissions.{did_you_mean(name, known)}",
                obj=tool.key,
                id="kizuna_tools.W021",
            )


def _redact(tools: Sequence[Tool]) -> Iterator[checks.CheckMessage]:
    """A name that is given for a whole viewset need only be in one of its tools."""
    sharing: dict[str, list[Tool]] = {}
    for tool in tools:
        for name in tool.options.redact or ():
            sharing.setdefault(name.rpartition(".")[2], []).append(tool)
    for name, found in sharing.items():
        known: list[str] = []
        for tool in found:
            known += _names_in([tool.input_schema, tool.output_schema])
            if snake_case(name) in map(snake_case, known):
                break
        else:
            yield checks.Warning(
                f"redact= names “{name}”, which is in neither its input nor its output.",
                hint=did_you_mean(name, known).strip() or "Describe the field with @extend_schema.",
                obj=found[0].key,
                id="kizuna_tools.W022",
            )


def _names_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, dict):
        yield from schema["properties"] if isinstance(schema.get("properties"), dict) else ()
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from _names_in(part)


def _permissions() -> Iterator[str]:
    for model in apps.get_models():
        meta = model._meta
        defaults = (get_permission_codename(action, meta) for action in meta.default_permissions)
        for codename in (*defaults, *(codename for codename, _ in meta.permissions)):
            yield f"{meta.app_label}.{codename}"


def _misses(tool: Tool, where: str, references: Iterable[Reference]) -> Iterator[tuple[str, str]]:
    """A message and a hint for each reference to input that the tool does not take."""
    for reference in dict.fromkeys(references):
        if reference[0] == "input" and (miss := _miss(tool.input_schema, reference[1:])):
            name, known = miss
            hint = f"{did_you_mean(name, known)} The names there are: {listing(known) or 'none'}.".strip()
            yield f"{where} refers to {spelled(reference)}, but the input has no “{name}” there.", hint


def _miss(schema: dict[str, Any], names: Sequence[str]) -> tuple[str, list[str]] | None:
    """The first name that cannot be there, with those that can."""
    for name in names:
        known = schema.get("properties", {})
        # The input keeps a field's own name, where the schema has the one that its parser also takes.
        if key := name if name in known else next((key for key in known if _is_respelled(name, key)), None):
            schema = known[key]
        elif name.isdigit() and "items" in schema:
            schema = schema["items"]
        elif schema.get("additionalProperties") is False or "object" not in schema.get("type", "object"):
            return name, list(known)
        else:
            break
    return None


def _is_respelled(name: str, key: str) -> bool:
    return name == snake_case(name) and folded(name) == folded(key)
