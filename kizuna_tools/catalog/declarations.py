"""`tool`, `expose` and `declare`, their options, and the record of what they have declared."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, Protocol, Self, TypedDict, TypeVar, Unpack, overload

from asgiref.sync import iscoroutinefunction
from django.utils.functional import Promise
from rest_framework.permissions import SAFE_METHODS, IsAuthenticated
from rest_framework.serializers import BaseSerializer, Serializer
from rest_framework.views import APIView

from kizuna_tools.catalog.names import did_you_mean
from kizuna_tools.conf import duration
from kizuna_tools.targets.base import Target

Given = Mapping[str, Any]
"""The options of one `tool`, `expose` or `declare` call, as they were written."""

# None is the same as leaving an option out.
Name = str | None
Names = str | Sequence[str] | Set[str] | None
Text = str | Promise | None
Flag = bool | None
Duration = timedelta | float | None
Function = Callable[..., Any] | None
ApprovalRule = bool | Callable[[Any, Any], bool] | None
Approvers = str | Callable[[Any, Any], bool] | None

_LISTS = ("redact", "query", "hide", "reveal", "headers")

MARK = "_kizuna_tool"
"""The attribute that `@tool` sets on a function. `functools.wraps` carries it through decorators."""

F = TypeVar("F", bound=Callable[..., Any])


class CommonKeywords(TypedDict, total=False):
    """The options that `tool`, `expose` and `declare` all take."""

    group: Name
    """The first part of the key, by which a toolset can select the tool."""
    title: Text
    """What people see as the tool's name."""
    description: Text
    """What the model reads about the tool."""
    needs_approval: ApprovalRule
    """Whether a call waits for a yes, as writes do by default. Or a function of `(request, input)`."""
    approve_writes: Flag
    """False lets writes run at once. A `needs_approval` function still decides."""
    confirm: Text
    """The question that the person is asked. `${input.…}` reads the input."""
    approvers: Approvers
    """Who answers in place of the asker: a permission's name, or a function of `(request, record)`."""
    min_approvals: int | None
    """How many different people of the `approvers` have to say yes."""
    expires_in: Duration
    """How long a call can wait for its answer, as a timedelta or in seconds."""
    preview: Function
    """A function that writes the lines of the approval card."""
    allow_always: Flag
    """Whether the asker may allow the tool for the rest of a conversation."""
    validate_first: Flag
    """False leaves the serializer's validation until after the yes."""
    background: Flag
    """Whether a worker runs the call."""
    present: Function
    """A function that turns the response's body into a rich result."""
    ui: str | bool | None
    """The template that MCP Apps hosts show for the result. True is the library's page, and False none."""
    redact: Names
    """Fields to hide from records and people, besides the default ones."""
    hide: Names
    """Fields of the result that the model does not read."""
    reveal: Names
    """Fields that are named like secrets, and that the model may read all the same."""
    headers: Names
    """Request headers that the model may set."""
    allow_unknown: Flag
    """Whether to send names that the schema lacks without watching the view."""
    read_only_hint: Flag
    """True says that a POST is a read, and False that a GET is a write."""
    destructive_hint: Flag
    """Tells MCP clients whether a call can destroy something. Such a tool is a write."""
    idempotent_hint: Flag
    """Tells MCP clients whether repeating a call changes nothing more."""
    open_world_hint: Flag
    """Tells MCP clients whether the tool reaches outside this project."""


class ViewKeywords(CommonKeywords, total=False):
    """The options of `tool` and `expose`."""

    key: Name
    """The tool's key, such as "notes.create". By default it is `<group>.<action>`."""
    query: Names
    """The filters to describe to the model."""
    route: Name
    """For a view that is routed twice: a URL name, a namespace, or the start of a path."""


class Action(Protocol):
    """`tool` or `tool(...)`, given to `expose` under the name of an action."""

    def __call__(self, function: F, /) -> F: ...


@dataclass(frozen=True)
class ToolDecorator:
    """What `tool(...)` returns: a decorator, or one action's options in `expose`."""

    options: Given

    def __call__(self, function: F) -> F:
        if isinstance(function, type):
            raise TypeError(f"@tool marks a method or a function. Use @expose for {function.__name__}.")
        if not callable(function):
            raise TypeError(f"tool() takes its options by keyword, as in tool(key={function!r}).")
        if hasattr(function, "cls"):
            declarations.add(Exposure(_view_of(function), {}, self.options))
        else:
            earlier = getattr(function, MARK, None)
            mark = Mark(function, {**(earlier.options if earlier else {}), **self.options})
            setattr(function, MARK, mark)
            declarations.add(mark)
        return function


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(**options: Unpack[ViewKeywords]) -> ToolDecorator: ...
def tool(function: Any = None, /, **options: Any) -> Any:
    """Make a tool of a viewset's action, an `APIView`'s method or an `@api_view` function.

    Write `@tool`, or give options, as in `@tool(needs_approval=False)`. `ViewKeywords` describes them.
    """
    decorator = ToolDecorator(checked(options, "tool"))
    return decorator if function is None else decorator(function)


@overload
def expose(view: F, /, *actions: str, **options: Unpack[ViewKeywords]) -> F: ...
@overload
def expose(view: F, /, *actions: str, **named: Action) -> F: ...
# A signature cannot unpack `ViewKeywords` and take other names too, so this one repeats them.
@overload
def expose(
    *actions: str,
    key: Name | Action = None,
    group: Name | Action = None,
    title: Text | Action = None,
    description: Text | Action = None,
    needs_approval: ApprovalRule = None,
    approve_writes: Flag = None,
    confirm: Text | Action = None,
    approvers: Approvers | Action = None,
    min_approvals: int | None = None,
    expires_in: Duration = None,
    preview: Function = None,
    allow_always: Flag = None,
    validate_first: Flag = None,
    background: Flag | Action = None,
    present: Function = None,
    ui: str | bool | None = None,
    redact: Names | Action = None,
    hide: Names | Action = None,
    reveal: Names | Action = None,
    headers: Names | Action = None,
    allow_unknown: Flag = None,
    read_only_hint: Flag = None,
    destructive_hint: Flag = None,
    idempotent_hint: Flag = None,
    open_world_hint: Flag = None,
    query: Names | Action = None,
    route: Name | Action = None,
    **named: Action,
) -> Callable[[F], F]: ...
def expose(*actions: Any, **keywords: Any) -> Any:
    """Make tools of a view's actions: those named, as strings or as `name=tool(...)`, or else all.

    Any other keyword is an option for all of them, as `ViewKeywords` describes.
    Subclasses of the view are not exposed.
    """
    if actions and callable(actions[0]):
        return expose(*actions[1:], **keywords)(actions[0])
    if not all(isinstance(action, str) for action in actions):
        raise TypeError('expose() takes each action as a string of its own: expose("list", "retrieve").')
    named: dict[str, Given] = {action: {} for action in actions}
    for name, value in list(keywords.items()):
        if value is tool or isinstance(value, ToolDecorator):
            named[name] = getattr(keywords.pop(name), "options", {})
    options = checked(keywords, "expose")

    def decorator(view: F) -> F:
        declarations.add(Exposure(_view_of(view), named, options))
        return view

    return decorator


def declare(
    key: str,
    *,
    target: Target,
    input: type[Serializer] | Serializer | None = None,
    output: type[BaseSerializer] | BaseSerializer | None = None,
    permission_classes: Sequence[Any] = (IsAuthenticated,),
    authentication_classes: Sequence[Any] | None = None,
    **options: Unpack[CommonKeywords],
) -> None:
    """Make a tool that has no view. `input` and `output` are serializers, and `target` carries it out.

    `permission_classes` and `authentication_classes` are as on a DRF view. `CommonKeywords` has the rest.
    """
    if not isinstance(target, Target):
        raise TypeError(
            f"declare(): “target” must be a UrlTarget, AppTarget or ClientTarget, not {target!r}."
        )
    if not (input is None or issubclass(input if isinstance(input, type) else type(input), Serializer)):
        raise TypeError(f"declare(): “input” must be a serializer of named fields, not {input!r}.")
    for name in options.keys() & {"query", "route"}:
        raise TypeError(f"declare() has no option “{name}”, since its tool has no URL.")
    given = checked({**options, "key": key}, "declare")
    permissions = tuple(permission_classes)
    declarations.add(Declared(key, target, input, output, permissions, authentication_classes, given))


def _view_of(view: Any) -> type[APIView]:
    view = getattr(view, "cls", view)
    if not (isinstance(view, type) and issubclass(view, APIView)):
        raise TypeError(
            f"{view!r} is not a DRF view. Expose a viewset, an APIView or an @api_view function; "
            "mark a single method with @tool."
        )
    return view


@dataclass(frozen=True)
class Options:
    """One tool's options, once all its declarations are combined. `ViewKeywords` says what each means."""

    key: str | None = None
    group: str | None = None
    title: Any = None
    description: Any = None
    needs_approval: bool | Callable[[Any, Any], bool] = False
    confirm: Any = None
    approvers: str | Callable[[Any, Any], bool] | None = None
    min_approvals: int = 1
    expires_in: timedelta | None = None
    preview: Callable[..., Any] | None = None
    allow_always: bool = False
    background: bool = False
    present: Callable[..., Any] | None = None
    ui: str | bool | None = None
    redact: tuple[str, ...] | None = None
    hide: tuple[str, ...] = ()
    reveal: tuple[str, ...] = ()
    headers: tuple[str, ...] = ()
    query: tuple[str, ...] | None = None
    route: str | None = None
    allow_unknown: bool = False
    validate_first: bool = True
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None

    @classmethod
    def merge(cls, *layers: Given, method: str) -> Self:
        """Combine one tool's declarations, given from the most general to the most specific."""
        merged = {name: value for layer in layers for name, value in layer.items()}
        merged.pop("approve_writes", None)
        options = cls(**merged)
        return replace(options, needs_approval=_approval_rule(layers, writes=options.writes(method)))

    def writes(self, method: str) -> bool:
        """Say whether a request with this method changes anything. Only a POST can be called a read."""
        if self.read_only_hint is False or self.destructive_hint:
            return True
        return method not in SAFE_METHODS and not (method == "POST" and self.read_only_hint)


def _approval_rule(layers: Sequence[Given], *, writes: bool) -> bool | Callable[[Any, Any], bool]:
    """Work out when a call waits. A write does by default, and a later declaration has the last word."""
    rule: bool | Callable[[Any, Any], bool] = writes
    for layer in layers:
        if writes and layer.get("approve_writes"):
            rule = True
        elif "needs_approval" in layer:
            rule = layer["needs_approval"]
        elif callable(rule):
            continue
        elif "approvers" in layer:
            rule = True
        elif writes and "approve_writes" in layer:
            rule = False
    return rule


@dataclass(frozen=True, eq=False)
class Mark:
    """What `@tool` said about a function."""

    function: Callable[..., Any]
    options: Given


@dataclass(frozen=True)
class Exposure:
    """What `expose` said about a view."""

    view: type[APIView]
    actions: Mapping[str, Given]
    """The actions that were named, each with its own options. None named means all."""
    options: Given


@dataclass(frozen=True)
class Declared:
    """What `declare` said about a tool that has no view."""

    key: str
    target: Target
    input: Any
    output: Any
    permission_classes: Sequence[Any]
    authentication_classes: Sequence[Any] | None
    options: Given


@dataclass
class Declarations:
    """All declarations so far. Each change replaces `entries`, so a catalog can tell that it is stale."""

    entries: tuple[Mark | Exposure | Declared, ...] = field(default=())

    def add(self, entry: Mark | Exposure | Declared) -> None:
        self.entries = (*self.entries, entry)


declarations = Declarations()


def checked(options: Given, caller: str) -> dict[str, Any]:
    """Return the options in their stored form. Raise `TypeError` for a wrong name or value."""
    for name, value in options.items():
        if name not in _RULES:
            raise TypeError(f"{caller}() has no option “{name}”.{did_you_mean(name, _RULES)}")
        fits, wanted = _RULES[name]
        if value is not None and not fits(value):
            raise TypeError(f"{caller}(): “{name}” must be {wanted}, not {value!r}.")
    given = {name: value for name, value in options.items() if value is not None}
    if given.get("min_approvals", 1) > 1:
        if "approvers" not in given:
            raise TypeError(f"{caller}(): “min_approvals” needs “approvers” beside it, to say who counts.")
        for name, value in (("needs_approval", False), ("allow_always", True)):
            if given.get(name) is value:
                raise TypeError(f"{caller}(): “min_approvals” contradicts {name}={value}.")
    if "expires_in" in given:
        given["expires_in"] = duration(given["expires_in"])
    for name in given.keys() & _LISTS:
        given[name] = (given[name],) if isinstance(given[name], str) else tuple(given[name])
    return given


def _is_text(value: Any) -> bool:
    return isinstance(value, str | Promise)


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _is_flag(value: Any) -> bool:
    return isinstance(value, bool)


def _is_function(value: Any) -> bool:
    # A coroutine is always true, so an async rule would say yes to everything.
    return callable(value) and not iscoroutinefunction(value)


def _is_names(value: Any) -> bool:
    return _is_name(value) or (
        isinstance(value, list | tuple | set | frozenset) and all(map(_is_name, value))
    )


def _is_duration(value: Any) -> bool:
    return (
        isinstance(value, timedelta | int | float) and not _is_flag(value) and duration(value) > timedelta()
    )


_RULES: dict[str, tuple[Callable[[Any], bool], str]] = {
    **dict.fromkeys(("key", "group", "route"), (_is_name, "a string")),
    **dict.fromkeys(("title", "description", "confirm"), (_is_text, "a string")),
    **dict.fromkeys(_LISTS, (_is_names, "a list of names")),
    **dict.fromkeys(
        (
            *("approve_writes", "allow_always", "background", "allow_unknown", "validate_first"),
            *("read_only_hint", "destructive_hint", "idempotent_hint", "open_world_hint"),
        ),
        (_is_flag, "True or False"),
    ),
    "needs_approval": (
        lambda value: _is_flag(value) or _is_function(value),
        "True, False or a sync function of (request, input)",
    ),
    "approvers": (
        lambda value: _is_name(value) or _is_function(value),
        "a permission's name or a sync function of (request, record)",
    ),
    "ui": (lambda value: _is_name(value) or _is_flag(value), "a template's name, True or False"),
    "min_approvals": (lambda value: type(value) is int and 1 <= value <= 100, "a whole number from 1 to 100"),
    "expires_in": (_is_duration, "a positive timedelta or number of seconds"),
    **dict.fromkeys(("present", "preview"), (_is_function, "a sync function")),
}
